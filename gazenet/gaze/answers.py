"""Confusion between the actions that viewers reported and the clips' labels (section 4.1)."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gazenet.data.gaze_table import group_rows_by_item
from gazenet.data.item import Item
from gazenet.data.names import canonicalize_name
from gazenet.data.tables import read_table, unify_cell_spellings
from gazenet.errors import InputError

Labels = tuple[str, ...]  # sorted
_MAX_COMBINATIONS = 4


class AnswerConfusion(NamedTuple):
    """Confusion matrix of the viewers' answers."""

    counts: np.ndarray  # (true label sets, answered label sets)
    true_labels: list[str]
    answer_labels: list[str]  # the row labels, then "other" for any other label set, including the empty one
    accuracy: float  # fraction of answers that equal the clip's labels
    unused_row_count: int  # number of rows whose clip is unlabeled or not in the dataset
    unknown_answers: list[str]  # answers that match no label, such as misspellings


def select_label_sets(items: Sequence[Item]) -> list[Labels]:
    """Select the label sets that are reported separately, as in the paper's Table 2 and Figure 2.

    Args:
        items: Clips with any number of labels each.

    Returns:
        Every single label in sorted order, then the most frequent label combinations.
    """
    combination_counts = Counter(tuple(sorted(item.labels)) for item in items if len(item.labels) > 1)
    single_labels = sorted({(label,) for item in items for label in item.labels})
    return [*single_labels, *(labels for labels, _ in combination_counts.most_common(_MAX_COMBINATIONS))]


def read_confusion(path: Path, items: Sequence[Item]) -> AnswerConfusion:
    """Read the viewers' answers and count them against the clips' labels.

    Args:
        path: Table with columns `path`, `subject` and `answer`, and one row per clip and viewer. Multiple
            answers are joined by `|`.
        items: Clips of the dataset.

    Returns:
        The confusion matrix over the label sets of `select_label_sets`.

    Raises:
        InputError: If a subject has two rows for a clip, no row names a labeled clip, or no answer is a label.
    """
    table = read_table(path, ["path", "subject", "answer"])
    labels_by_key = {canonicalize_name(label): label for item in items for label in item.labels}
    answers = [
        tuple(
            sorted(
                {labels_by_key.get(canonicalize_name(name), name) for name in cell.split("|") if name.strip()}
            )
        )
        for cell in table.get_strings("answer")
    ]
    subjects = unify_cell_spellings(table.get_cells("subject"))
    pair_counts: Counter[tuple[Labels, Labels]] = Counter()
    for item, rows in group_rows_by_item(
        table.get_cells("path"), [item for item in items if item.labels]
    ).items():
        seen_subjects = set()
        for row in rows:
            if subjects[row] in seen_subjects:
                raise InputError(
                    f"{table.format_location(row)}: second answer of subject {str(subjects[row])!r} for {item.name}. "
                    "Join multiple answers with | in one row."
                )
            seen_subjects.add(subjects[row])
            pair_counts[tuple(sorted(item.labels)), answers[row]] += 1
    if not pair_counts:
        raise InputError(f"{path}: none of the {len(table)} rows names a labeled clip of the dataset")
    answered_labels = {name for _, answer in pair_counts for name in answer}
    if answered_labels.isdisjoint(labels_by_key.values()):
        raise InputError(
            f"{path}: no answer matches a label such as {next(iter(labels_by_key.values()))!r}; "
            f"got {sorted(answered_labels)[:3]}"
        )
    label_set_indices = {labels: index for index, labels in enumerate(select_label_sets(items))}
    counts = np.zeros((len(label_set_indices), len(label_set_indices) + 1), dtype=int)
    for (true_labels, answer), count in pair_counts.items():
        if true_labels in label_set_indices:
            counts[label_set_indices[true_labels], label_set_indices.get(answer, -1)] += count
    names = [" + ".join(labels) for labels in label_set_indices]
    correct_count = sum(
        count for (true_labels, answer), count in pair_counts.items() if true_labels == answer
    )
    return AnswerConfusion(
        counts,
        names,
        [*names, "other"],
        correct_count / pair_counts.total(),
        len(table) - pair_counts.total(),
        sorted(answered_labels.difference(labels_by_key.values())),
    )
