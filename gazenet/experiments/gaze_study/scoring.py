"""Rows of the gaze study's Tables 2 and 3, with bootstrap confidence intervals."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from gazenet.data.item import Item
from gazenet.errors import InputError
from gazenet.gaze.answers import select_label_sets
from gazenet.gaze.consistency import (
    GazeClip,
    HeldOutScores,
    sample_frames,
    score_agreement,
    score_cross_stimulus_control,
)
from gazenet.gaze.task_influence import compare_tasks

Row = dict[str, Any]
_METRICS = ("static_auc", "static_control", "alignment", "alignment_random", "markov", "markov_random")
ALL_CLIPS_NAME = "all"
_SIGNIFICANCE_LEVEL = 0.05
_RESAMPLE_COUNT = 2000
_MIN_GROUP_COUNT = 5  # with fewer groups, the bootstrap interval is far too narrow


def compute_consistency_table(
    clips: Sequence[GazeClip],
    dynamic_results: Mapping[Item, Mapping[str, float]],
    sample_count: int,
    generator: np.random.Generator,
    device: torch.device,
) -> tuple[list[Row], dict[str, HeldOutScores]]:
    """Return the rows of Table 2 (all clips, then each label set) and the static scores of all clips."""
    overall_scores = compute_static_scores(clips, sample_count, generator, device)
    rows = [_compute_consistency_row(ALL_CLIPS_NAME, clips, overall_scores, dynamic_results, generator)]
    for labels in select_label_sets([clip.item for clip in clips]):
        subset = [clip for clip in clips if set(labels) <= set(clip.item.labels)]
        if len(subset) < len(clips):  # a class of all clips would duplicate the first row
            static_results = compute_static_scores(subset, sample_count, generator, device)
            rows.append(
                _compute_consistency_row(
                    " + ".join(labels), subset, static_results, dynamic_results, generator
                )
            )
    return rows, overall_scores


def compute_static_scores(
    clips: Sequence[GazeClip], sample_count: int, generator: np.random.Generator, device: torch.device
) -> dict[str, HeldOutScores]:
    """Return the scores `static_auc` and, if there are at least two clips, `static_control`."""
    frames = sample_frames(clips, sample_count, generator)
    control = score_cross_stimulus_control(frames, clips, generator, device)
    return {"static_auc": score_agreement(frames, device)} | ({"static_control": control} if control else {})


def _compute_consistency_row(
    name: str,
    subset: Sequence[GazeClip],
    static_results: Mapping[str, HeldOutScores],
    dynamic_results: Mapping[Item, Mapping[str, float]],
    generator: np.random.Generator,
) -> Row:
    """Return one row of Table 2, with None for each metric that is undefined."""
    row: Row = {"name": name, "clips": len(subset)}
    for metric in _METRICS:
        if metric in static_results:
            values = static_results[metric].auc
            clip_indices = np.unique(static_results[metric].clip_names, return_inverse=True)[1]
        else:
            values = np.array(
                [
                    dynamic_results[clip.item][metric]
                    for clip in subset
                    if metric in dynamic_results[clip.item]
                ]
            )
            clip_indices = np.arange(len(values))
        row[metric] = float(values.mean()) if len(values) else None
        row[f"{metric}_interval"] = compute_bootstrap_interval(values, clip_indices, generator)
    return row


def compute_bootstrap_interval(
    values: np.ndarray, group_ids: np.ndarray, generator: np.random.Generator
) -> list[float]:
    """Return the 95% interval of the mean by resampling whole groups; empty below `_MIN_GROUP_COUNT` groups."""
    sums, counts = np.bincount(group_ids, values), np.bincount(group_ids)
    if len(counts) < _MIN_GROUP_COUNT:
        return []
    resamples = (generator.integers(len(counts), size=len(counts)) for _ in range(_RESAMPLE_COUNT))
    return np.quantile(
        [sums[indices].sum() / counts[indices].sum() for indices in resamples], [0.025, 0.975]
    ).tolist()


def group_subjects_by_task(items: Sequence[Item]) -> dict[str, set[str]]:
    """Return the subjects of each named task, ordered by descending subject count."""
    viewers = defaultdict(set)
    for gaze in (item.gaze for item in items if item.gaze):
        for task, subject in set(zip(gaze.task.tolist(), gaze.subject.tolist(), strict=True)):
            if task:
                viewers[task].add(subject)
    return dict(sorted(viewers.items(), key=lambda entry: (-len(entry[1]), entry[0])))


def select_reference_task(tasks: Sequence[str], requested_task: str | None) -> str:
    """Return the task that matches `requested_task` case-insensitively, or the first task if it is None."""
    for task in tasks:
        if requested_task is None or task.casefold() == requested_task.casefold():
            return task
    raise InputError(
        f"--reference_task must be one of the tasks ({', '.join(tasks) or 'none'}); got {requested_task!r}"
    )


def compute_task_row(
    clips: Sequence[GazeClip],
    task_a: str,
    task_b: str,
    sample_count: int,
    generator: np.random.Generator,
    device: torch.device,
) -> Row | None:
    """Return the row of Table 3 that compares two tasks on their shared clips; None if viewers are too few."""
    shared_clips = [
        clip for clip in clips if (clip.gaze.task == task_a).any() and (clip.gaze.task == task_b).any()
    ]
    if not shared_clips:
        return None
    comparison = compare_tasks(
        sample_frames(shared_clips, sample_count, generator), task_a, task_b, generator, device
    )
    if comparison is None:
        return None
    return {
        "task_a": task_a,
        "task_b": task_b,
        "viewers_a": len(comparison.scores_a),
        "viewers_b": len(comparison.scores_b),
        "auc_a": float(comparison.scores_a.mean()),
        "auc_a_interval": compute_bootstrap_interval(
            comparison.scores_a, np.arange(len(comparison.scores_a)), generator
        ),
        "auc_b": float(comparison.scores_b.mean()),
        "auc_b_interval": compute_bootstrap_interval(
            comparison.scores_b, np.arange(len(comparison.scores_b)), generator
        ),
        "t": comparison.t,
        "p_value": comparison.p_value,
        "p_student": comparison.p_student,
        "significant": comparison.p_value < _SIGNIFICANCE_LEVEL,
    }
