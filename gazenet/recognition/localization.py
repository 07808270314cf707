"""Labels of a long clip over time.

The clip is divided into steps of one stride. A step's decision values are the mean over three windows around its
center: of the full length, which has the most features, and of a half and a quarter of it, which place the
boundaries and keep short actions. The Viterbi algorithm then selects the labels that maximize

    Σ_steps (stride / window) log p(label of the step) − penalty × number of label changes.
"""

import math
from dataclasses import dataclass
from itertools import compress, groupby
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gazenet.data.item import Item
from gazenet.errors import InputError
from gazenet.recognition.stillness import is_still
from gazenet.recognition.windows import encode_windows

if TYPE_CHECKING:
    from gazenet.recognition.recognizer import Recognizer

_STEPS_PER_WINDOW = 8
_WINDOW_SCALES = (1, 0.5, 0.25)
_CHANGE_PENALTY = 0.35  # selected on four people of Weizmann, who are not in the reported figure
_MIN_PROBABILITY = 1e-6


class Segment(NamedTuple):
    """An interval of a clip with one label.

    Attributes:
        start_seconds: The start of the interval.
        end_seconds: Its end, which is the start of the next segment.
        label: The class; in a multilabel model, the classes joined by `|`. It is empty if there is none.
        probability: The mean probability of `label` over the interval; in a multilabel model, of exactly these
            classes. It is None where the clip has no motion or no local features.
    """

    start_seconds: float
    end_seconds: float
    label: str
    probability: float | None


@dataclass(frozen=True)
class Timeline:
    """The labels of a clip over time.

    Attributes:
        segments: Consecutive intervals that cover the clip.
        edges: (steps + 1,) boundaries of the steps, in seconds.
        probabilities: (steps, classes) probabilities before smoothing; NaN where the clip has no motion or no local
            features.
    """

    segments: list[Segment]
    edges: Tensor
    probabilities: Tensor


def localize_classes(
    recognizer: "Recognizer", item: Item, window_seconds: float, stride_seconds: float | None
) -> Timeline:
    """Implement `Recognizer.localize_actions` for an item."""
    config = recognizer.pipeline.config
    if config.media != "video":
        raise InputError("window_seconds requires a classifier of clips; this model classifies images")
    stride_seconds = _resolve_stride(window_seconds, stride_seconds, config.video.rate)
    duration = item.video_info.duration
    if window_seconds < duration:
        step_count = math.ceil(round(duration / stride_seconds, 6))
        edges = np.append(np.arange(step_count) * stride_seconds, duration)
        lengths = window_seconds * np.array(_WINDOW_SCALES)
    else:
        edges, lengths = np.array([0, duration]), np.array([np.inf])
    centers = (edges[:-1] + edges[1:]) / 2
    decisions = _compute_step_decisions(recognizer, item, centers, lengths)
    is_valid = decisions[:, 0].isfinite() & ~torch.from_numpy(is_still(item, centers, window_seconds))
    probabilities = recognizer.compute_probabilities(decisions.nan_to_num())
    probabilities[~is_valid] = torch.nan
    is_selected = _select_classes(recognizer, probabilities, stride_seconds / window_seconds)
    segments = _merge_steps(recognizer, edges.tolist(), probabilities, is_selected)
    return Timeline(segments, torch.from_numpy(edges), probabilities)


def find_best_path(scores: np.ndarray, penalty: float) -> np.ndarray:
    """Run the Viterbi algorithm with one penalty for every change of state.

    Args:
        scores: (steps, states) score of each state at each step.
        penalty: The non-negative cost of a change.

    Returns:
        (steps,) states that maximize the sum of their scores, less the penalties.
    """
    totals = scores.astype(float)
    for step in range(1, len(totals)):
        totals[step] += totals[step - 1].clip(min=totals[step - 1].max() - penalty)
    path = totals.argmax(1)
    for step in reversed(range(len(totals) - 1)):
        if totals[step, path[step + 1]] >= totals[step].max() - penalty:
            path[step] = path[step + 1]
    return path


def _resolve_stride(window_seconds: float, stride_seconds: float | None, rate: float) -> float:
    """Validate both lengths, and return the stride or its default."""
    frame_seconds = 1 / rate
    limit = f"one working frame ({frame_seconds:g} s)"
    if not frame_seconds <= window_seconds < math.inf:
        raise InputError(f"window_seconds must be finite and at least {limit}; got {window_seconds}")
    if stride_seconds is None:
        return max(frame_seconds, window_seconds / _STEPS_PER_WINDOW)
    if not frame_seconds <= stride_seconds <= window_seconds:
        raise InputError(
            f"stride_seconds must be between {limit} and window_seconds ({window_seconds:g}); "
            f"got {stride_seconds}"
        )
    return stride_seconds


def _compute_step_decisions(
    recognizer: "Recognizer", item: Item, centers: np.ndarray, lengths: np.ndarray
) -> Tensor:
    """Return the (steps, classes) mean decision values of the windows that have features; NaN if none has."""
    # Preallocated, because small results between the large temporaries would fragment the heap.
    decisions = torch.empty(len(centers) * len(lengths), len(recognizer.classes))
    start = 0
    for encoded in encode_windows(recognizer.pipeline, recognizer.vocabularies, item, centers, lengths):
        has_features = encoded.feature_counts[:, None] > 0
        stop = start + len(has_features)
        decisions[start:stop] = recognizer.compute_decisions(encoded).where(has_features, torch.nan)
        start = stop
    return decisions.unflatten(0, (len(centers), len(lengths))).nanmean(1)


def _select_classes(recognizer: "Recognizer", probabilities: Tensor, step_weight: float) -> Tensor:
    """Return the (steps, classes) indicators of the smoothed labels. Steps with NaN probabilities get none."""
    penalty = _CHANGE_PENALTY / step_weight
    if recognizer.multilabel:
        # As for a whole clip, a class is present where its decision value is positive.
        thresholds = recognizer.compute_probabilities(torch.zeros_like(probabilities[:1]))
        scores = (probabilities.logit(_MIN_PROBABILITY) - thresholds.logit(_MIN_PROBABILITY)).nan_to_num()
        paths = [find_best_path(np.outer(column, [0, 1]), penalty) for column in scores.T.numpy()]
        is_selected = np.column_stack(paths) == 1
    else:
        scores = probabilities.clamp(min=_MIN_PROBABILITY).log().nan_to_num()
        is_selected = find_best_path(scores.numpy(), penalty)[:, None] == np.arange(scores.shape[1])
    return torch.from_numpy(is_selected) & probabilities.isfinite()


def _merge_steps(
    recognizer: "Recognizer", edges: list[float], probabilities: Tensor, is_selected: Tensor
) -> list[Segment]:
    """Join consecutive steps that have the same classes."""
    absent_factors = 1 - probabilities if recognizer.multilabel else torch.ones_like(probabilities)
    label_probabilities = probabilities.where(is_selected, absent_factors).prod(1)
    labels = ("|".join(compress(recognizer.classes, row.tolist())) for row in is_selected)
    segments = []
    start = 0
    for (label, is_valid), steps in groupby(
        zip(labels, probabilities[:, 0].isfinite().tolist(), strict=True)
    ):
        stop = start + len(list(steps))
        probability = float(label_probabilities[start:stop].mean()) if is_valid else None
        segments.append(Segment(edges[start], edges[stop], label, probability))
        start = stop
    return segments
