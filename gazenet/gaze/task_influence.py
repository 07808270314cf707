"""Influence of task (section 4.3): whether viewers with task A predict each other better than viewers with B.

Two changes from the paper prevent group size from appearing as an effect. First, the paper predicts A from the
n - 1 other members and B from all n; here every viewer is predicted from A without one member: the same
subject, or else a random one. Second, the viewers of A share predictors, so their scores are dependent and
Welch's t does not follow Student's distribution. Its null distribution is estimated by permuting the tasks
among the viewers and scoring again.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import stdtr
from torch import Tensor

from gazenet.gaze.consistency import FrameFixations
from gazenet.metrics.saliency import compute_rank_auc

_LATTICE_SIDE = 12  # negatives are a square lattice with this many points per side, at a random offset
_BATCH_SIZE = 100
_MAX_PERMUTATIONS = 1000
_MAX_EXTREME_COUNT = 30  # stop early at this count, where the relative error of p is about 20%


class TaskComparison(NamedTuple):
    """Result of comparing the viewers of two tasks."""

    scores_a: np.ndarray  # each viewer's mean AUC
    scores_b: np.ndarray
    t: float
    p_value: float  # two-sided, from the permutation test
    p_student: float  # two-sided, from Student's distribution, as in the paper


class _FrameGaussians(NamedTuple):
    """Precomputed Gaussians of the K fixations in one frame."""

    viewers: np.ndarray  # (K,) viewer index of each fixation
    at_fixations: Tensor  # (K, K) each fixation's Gaussian evaluated at each fixation
    at_lattice: Tensor  # (K, N) each fixation's Gaussian evaluated at each lattice point


def compare_tasks(
    samples: Sequence[FrameFixations],
    task_a: str,
    task_b: str,
    generator: np.random.Generator,
    device: torch.device,
) -> TaskComparison | None:
    """Test whether the viewers of two tasks are predicted equally well from the viewers of `task_a`.

    Args:
        samples: Sampled frames. A subject who did both tasks counts as two viewers.
        task_a: Reference task, whose viewers are the predictors.
        task_b: Task to compare with it.
        generator: Source of randomness.
        device: Device on which the scores are computed.

    Returns:
        The test result, or None unless at least two viewers of each task can be scored.
    """
    viewers: dict[tuple[str, str], int] = {}
    frames = []
    for clip, gaze in samples:
        gaze = gaze[(gaze.task == task_a) | (gaze.task == task_b)]
        frame_viewers = zip(gaze.subject.tolist(), gaze.task.tolist(), strict=True)
        viewer_indices = []
        for viewer in frame_viewers:
            if viewer not in viewers:
                viewers[viewer] = len(viewers)
            viewer_indices.append(viewers[viewer])
        if viewer_indices:
            frames.append(
                _FrameGaussians(
                    np.array(viewer_indices), *_evaluate_gaussians(gaze.xy, clip.radius, generator, device)
                )
            )
    has_task_a = np.array([task == task_a for _, task in viewers], dtype=bool)
    if min(has_task_a.sum(), (~has_task_a).sum()) < 2:
        return None
    subjects = np.unique([subject for subject, _ in viewers], return_inverse=True)[1]
    scores = _compute_mean_scores(frames, has_task_a[None], subjects, generator)
    (t,), (degrees_of_freedom,) = compute_welch_t(scores, has_task_a[None])
    if np.isnan(t + degrees_of_freedom):
        return None
    permutation_count = extreme_count = 1  # includes the observed assignment
    while permutation_count < _MAX_PERMUTATIONS and extreme_count < _MAX_EXTREME_COUNT:
        permuted = _permute_tasks(has_task_a, subjects, generator)
        null_t, _ = compute_welch_t(_compute_mean_scores(frames, permuted, subjects, generator), permuted)
        is_less_extreme = (np.abs(null_t) < abs(t) - 1e-9) & (permuted != has_task_a).any(axis=1)
        permutation_count += _BATCH_SIZE
        extreme_count += int((~is_less_extreme).sum())
    scores_a, scores_b = (scores[0, group & ~np.isnan(scores[0])] for group in (has_task_a, ~has_task_a))
    return TaskComparison(
        scores_a,
        scores_b,
        float(t),
        extreme_count / permutation_count,
        float(2 * stdtr(degrees_of_freedom, -abs(t))),
    )


def _evaluate_gaussians(
    xy: np.ndarray, radius: tuple[float, float], generator: np.random.Generator, device: torch.device
) -> tuple[Tensor, Tensor]:
    """Evaluate the Gaussian of each of (K, 2) fixations at all fixations and at the lattice points."""
    lattice = (
        np.indices((_LATTICE_SIDE, _LATTICE_SIDE)).reshape(2, -1).T + generator.random(2)
    ) / _LATTICE_SIDE
    exponent = np.square((xy[:, None] - np.r_[xy, lattice]) / radius).sum(axis=2) / 2
    values = torch.tensor(np.exp(-exponent.clip(max=80)), dtype=torch.float32, device=device)
    return values[:, : len(xy)], values[:, len(xy) :]


def _permute_tasks(
    has_task_a: np.ndarray, subjects: np.ndarray, generator: np.random.Generator
) -> np.ndarray:
    """Return (B, V) task assignments: permuted among single-task subjects, swapped within the others."""
    has_both = np.bincount(subjects)[subjects] == 2
    permuted = has_task_a ^ (generator.random((_BATCH_SIZE, len(has_task_a))) < 0.5)[:, subjects]
    permuted[:, ~has_both] = generator.permuted(np.tile(has_task_a[~has_both], (_BATCH_SIZE, 1)), axis=1)
    return permuted


def _compute_mean_scores(
    frames: Sequence[_FrameGaussians],
    has_task_a: np.ndarray,
    subjects: np.ndarray,
    generator: np.random.Generator,
) -> np.ndarray:
    """Return each viewer's mean AUC under each of (B, V) assignments; NaN if the viewer has no predictor."""
    members = subjects[has_task_a.nonzero()[1]].reshape(len(has_task_a), -1)
    is_member = has_task_a | (np.bincount(subjects)[subjects] == 2)
    sums, counts = np.zeros((2, *has_task_a.shape))
    for viewers, at_fixations, at_lattice in frames:
        random_members = members[:, generator.integers(members.shape[1], size=len(viewers))]
        excluded_subjects = np.where(is_member[:, viewers], subjects[viewers], random_members)
        source_mask = has_task_a[:, None, viewers] & (excluded_subjects[:, :, None] != subjects[viewers])
        weights = torch.from_numpy(source_mask).to(at_lattice)
        positives = (weights * at_fixations).sum(2).view(-1, 1)
        negatives = (weights @ at_lattice).flatten(0, 1)
        auc = compute_rank_auc(positives, negatives, _LATTICE_SIDE**2).view(weights.shape[:2])
        has_source = source_mask.any(axis=2)
        sums[:, viewers] += np.where(has_source, auc.cpu().numpy(), 0)
        counts[:, viewers] += has_source
    return sums / np.where(counts, counts, np.nan)


def compute_welch_t(scores: np.ndarray, has_task_a: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return Welch's t and its degrees of freedom for each row; NaN where the variances are undefined or 0."""
    groups = [np.ma.array(scores, mask=~group | np.isnan(scores)) for group in (has_task_a, ~has_task_a)]
    counts = np.array([group.count(axis=1) for group in groups])
    squared_errors = np.ma.array([group.var(axis=1, ddof=1) for group in groups]) / counts
    t = (groups[0].mean(axis=1) - groups[1].mean(axis=1)) / np.ma.sqrt(squared_errors[0] + squared_errors[1])
    degrees_of_freedom = (squared_errors[0] + squared_errors[1]) ** 2 / (
        squared_errors**2 / (counts - 1)
    ).sum(axis=0)
    return t.filled(np.nan), degrees_of_freedom.filled(np.nan)
