"""Assignment of viewers' tasks from a separate table, for gaze data without a task column."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from gazenet.data.dataset import Dataset
from gazenet.data.item import Item
from gazenet.data.names import canonicalize_subject
from gazenet.data.tables import read_table, unify_cell_spellings
from gazenet.errors import InputError


def assign_tasks(dataset: Dataset, path: Path) -> Dataset:
    """Set the task of every fixation from its subject.

    Args:
        dataset: Dataset with gaze.
        path: Table with the columns `subject` and `task`.

    Returns:
        A copy of `dataset` with the tasks set.

    Raises:
        InputError: If a subject has no row or has two different tasks.
    """
    table = read_table(path, ["subject", "task"])
    tasks: dict[str, str] = {}
    for row, (subject, task) in enumerate(
        zip(table.get_strings("subject"), unify_cell_spellings(table.get_cells("task")), strict=True)
    ):
        first_task = tasks.setdefault(canonicalize_subject(subject), task)
        if first_task != task:
            raise InputError(
                f"{table.format_location(row)}: subject {subject!r} has two tasks, "
                f"{str(first_task)!r} and {str(task)!r}"
            )

    def assign_item_tasks(item: Item) -> Item:
        if item.gaze is None:
            return item
        subjects, subject_indices = np.unique(item.gaze.subject, return_inverse=True)
        if missing_subjects := [
            subject for subject in subjects.tolist() if canonicalize_subject(subject) not in tasks
        ]:
            raise InputError(f"{path}: no row for the subject {missing_subjects[0]!r}")
        return replace(
            item,
            gaze=replace(
                item.gaze,
                task=np.array([tasks[canonicalize_subject(name)] for name in subjects])[subject_indices],
            ),
        )

    return replace(dataset, items=list(map(assign_item_tasks, dataset.items)))
