"""Saliency metrics, one unreduced value per frame, as pysaliency defines them.

Fixations are (x, y) normalized to [0, 1] by the frame's width and height. A frame without fixations scores
NaN, which the caller excludes and counts. A constant map scores AUC 0.5, NSS 0 and CC 0. Ties count half.
"""

from collections.abc import Callable, Iterator
from functools import cached_property

import torch
from torch import Tensor

from gazenet.ops.devices import select_by_device
from gazenet.ops.row_statistics import EPSILON, Term, count_below, sum_terms, summarize_rows


class _MapBatch:
    """(T, h, w) maps, with cached statistics that several metrics share."""

    def __init__(self, maps: Tensor) -> None:
        self.maps = maps.to(torch.promote_types(maps.dtype, torch.float32))
        self.pixels = self.maps.flatten(1)
        self.pixel_count = self.pixels.shape[1]

    @cached_property
    def summary(self) -> tuple[Tensor, Tensor, Tensor]:
        """The minimum, maximum and sum of each map."""
        return summarize_rows(self.pixels)

    @cached_property
    def standardization(self) -> tuple[Tensor, Tensor]:
        """The offset and scale that give zero mean and unit norm. Clamping makes a constant map exactly zero."""
        minimum, maximum, total = self.summary
        mean = (total / self.pixel_count).clamp(minimum, maximum)
        centered = self.pixels, mean, torch.ones_like(mean)
        return mean, sum_terms(*centered, *centered, Term.PRODUCT).clamp(min=1e-36).rsqrt()[:, None]

    @cached_property
    def normalization(self) -> tuple[Tensor, Tensor]:
        """The offset and scale that give a density. A negative minimum shifts to zero; all zeros become uniform."""
        minimum, maximum, total = self.summary
        offset = torch.where((minimum == maximum) & (minimum <= 0), minimum - 1, minimum.clamp(max=0))
        return offset, (total - self.pixel_count * offset).reciprocal()

    def compute_auc(self, fixations: Tensor) -> Tensor:
        return compute_rank_auc(values_at(self.maps, fixations), self.pixels, self.pixel_count).nanmean(1)

    def compute_auc_judd(self, fixations: Tensor) -> Tensor:
        indices = _compute_pixel_indices(self.maps, fixations).masked_fill(fixations[..., 0].isnan(), -1)
        indices = indices.sort(dim=1).values
        is_valid = indices >= 0
        is_distinct = is_valid & (indices.diff(dim=1, prepend=indices[:, :1] - 1) != 0)
        # Padding becomes a threshold below every pixel. One more such threshold ends the curve at (1, 1).
        fixated = self.pixels.gather(1, indices.clamp(min=0)).masked_fill(~is_valid, -torch.inf)
        thresholds = torch.cat([fixated, torch.full_like(fixated[:, :1], -torch.inf)], 1).sort(dim=1).values

        def count_at_or_above(values: Tensor, max_count: Tensor | int) -> Tensor:
            return (values.shape[1] - count_below(values, thresholds)[0]).clamp(max=max_count)

        fixation_counts = is_valid.sum(1, keepdim=True)
        distinct_counts = is_distinct.sum(1, keepdim=True)
        true_positive_rates = count_at_or_above(fixated, fixation_counts) / fixation_counts
        fixated_above = count_at_or_above(fixated.masked_fill(~is_distinct, -torch.inf), distinct_counts)
        false_positives = count_at_or_above(self.pixels, self.pixel_count) - fixated_above
        false_positive_rates = false_positives / (self.pixel_count - distinct_counts).clamp(min=1)
        origin = torch.zeros_like(true_positive_rates[:, :1])
        return -torch.trapezoid(
            torch.cat([true_positive_rates, origin], 1), torch.cat([false_positive_rates, origin], 1)
        )

    def compute_nss(self, fixations: Tensor) -> Tensor:
        mean, scale = self.standardization
        return (values_at(self.maps, fixations) - mean).nanmean(1) * self.pixel_count**0.5 * scale[:, 0]

    def compute_cc(self, target: "_MapBatch") -> Tensor:
        return sum_terms(
            self.pixels, *self.standardization, target.pixels, *target.standardization, Term.PRODUCT
        )

    def compute_sim(self, target: "_MapBatch") -> Tensor:
        return sum_terms(self.pixels, *self.normalization, target.pixels, *target.normalization, Term.MINIMUM)

    def compute_log_likelihood(self, fixations: Tensor) -> Tensor:
        offset, scale = self.normalization
        return ((values_at(self.maps, fixations) - offset) * scale + EPSILON).log2().nanmean(1)

    def compute_kl(self, target: "_MapBatch") -> Tensor:
        return sum_terms(
            self.pixels, *self.normalization, target.pixels, *target.normalization, Term.DIVERGENCE
        )


def _compute_pixel_indices(maps: Tensor, points: Tensor) -> Tensor:
    """Return the flat index of the pixel that contains each normalized point; 0 for NaN."""
    height, width = maps.shape[1:]
    x, y = points.nan_to_num(0).unbind(-1)
    return (y * height).long().clamp(max=height - 1) * width + (x * width).long().clamp(max=width - 1)


def compute_rank_auc(positives: Tensor, negatives: Tensor, negative_counts: Tensor | int) -> Tensor:
    """Return the mid-rank of each of (T, K) `positives` among (T, N) `negatives`, over `negative_counts`."""
    below_counts, at_most_counts = count_below(negatives, positives)
    return ((below_counts + at_most_counts) / (2 * negative_counts)).masked_fill(positives.isnan(), torch.nan)


def _split_frames(prediction: Tensor, *others: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """Split all tensors into the same batches of frames, sized for the device of `prediction`."""
    if prediction.ndim != 3 or any(len(other) != len(prediction) for other in others):
        raise ValueError(
            "prediction must have shape (T, h, w), and the other arguments T frames; "
            f"got {tuple(prediction.shape)} and {[tuple(other.shape) for other in others]}"
        )
    batch_size = max(1, select_by_device(prediction.device, 2**22, 2**26) // prediction.shape[1:].numel())
    return zip(*(tensor.split(batch_size) for tensor in (prediction, *others)), strict=True)


def _score_fixations(
    metric: Callable[[_MapBatch, Tensor], Tensor], prediction: Tensor, fixations: Tensor
) -> Tensor:
    """Apply a location-based `metric` in batches."""
    return torch.cat(
        [metric(_MapBatch(maps), points) for maps, points in _split_frames(prediction, fixations)]
    )


def _compare_maps(
    metric: Callable[[_MapBatch, _MapBatch], Tensor], prediction: Tensor, target: Tensor
) -> Tensor:
    """Apply a distribution-based `metric` in batches."""
    batches = _split_frames(prediction, target)
    return torch.cat([metric(_MapBatch(maps), _MapBatch(target_maps)) for maps, target_maps in batches])


def values_at(maps: Tensor, points: Tensor) -> Tensor:
    """Look up the pixels that contain the given points.

    Args:
        maps: (T, h, w).
        points: (T, K, 2) normalized (x, y), padded with NaN.

    Returns:
        (T, K) pixel values, with NaN at the padding.
    """
    values = maps.flatten(1).gather(1, _compute_pixel_indices(maps, points))
    return values.masked_fill(points[..., 0].isnan(), torch.nan)


def share_below(positives: Tensor, negatives: Tensor) -> Tensor:
    """Compute the AUC of each single positive against the negatives of its row.

    Args:
        positives: (T, K) scores, padded with NaN.
        negatives: (T, N) scores, padded with NaN.

    Returns:
        (T, K) fractions of the negatives that are lower, with ties counted half.
    """
    negative_counts = (~negatives.isnan()).sum(1, keepdim=True)
    return compute_rank_auc(positives, negatives.nan_to_num(torch.inf), negative_counts)


def auc(prediction: Tensor, fixations: Tensor) -> Tensor:
    """Compute the area under the exact ROC curve of the fixations against all pixels.

    Args:
        prediction: (T, h, w) saliency maps.
        fixations: (T, K, 2) normalized (x, y), padded with NaN.

    Returns:
        (T,) values in [0, 1].
    """
    return _score_fixations(_MapBatch.compute_auc, prediction, fixations)


def auc_judd(prediction: Tensor, fixations: Tensor) -> Tensor:
    """Compute Judd's AUC: against the unfixated pixels, with thresholds at the fixated values, without jitter.

    Args:
        prediction: (T, h, w) saliency maps.
        fixations: (T, K, 2) normalized (x, y), padded with NaN.

    Returns:
        (T,) values in [0, 1].
    """
    return _score_fixations(_MapBatch.compute_auc_judd, prediction, fixations)


def shuffled_auc(prediction: Tensor, fixations: Tensor, elsewhere: Tensor) -> Tensor:
    """Compute the AUC against fixations of other clips, under which a center prior scores 0.5.

    Args:
        prediction: (T, h, w) saliency maps.
        fixations: (T, K, 2) normalized (x, y), padded with NaN.
        elsewhere: (N, 2) normalized fixations of other clips, which are the negatives of the shuffled AUC.

    Returns:
        (T,) values in [0, 1].
    """
    batch = _MapBatch(prediction)
    indices = _compute_pixel_indices(prediction, elsewhere)[~elsewhere[:, 0].isnan()]
    negatives = batch.pixels.gather(1, indices.expand(len(prediction), -1))
    return compute_rank_auc(values_at(batch.maps, fixations), negatives, len(indices)).nanmean(1)


def nss(prediction: Tensor, fixations: Tensor) -> Tensor:
    """Compute the normalized scanpath saliency.

    Args:
        prediction: (T, h, w) saliency maps.
        fixations: (T, K, 2) normalized (x, y), padded with NaN.

    Returns:
        (T,) mean z-scores of the fixated pixels.
    """
    return _score_fixations(_MapBatch.compute_nss, prediction, fixations)


def cc(prediction: Tensor, target: Tensor) -> Tensor:
    """Compute Pearson's correlation with the empirical map.

    Args:
        prediction: (T, h, w) saliency maps.
        target: (T, h, w) empirical saliency maps.

    Returns:
        (T,) values in [−1, 1].
    """
    return _compare_maps(_MapBatch.compute_cc, prediction, target)


def sim(prediction: Tensor, target: Tensor) -> Tensor:
    """Compute the histogram intersection of the two maps, each normalized to sum to 1.

    Args:
        prediction: (T, h, w) saliency maps.
        target: (T, h, w) empirical saliency maps.

    Returns:
        (T,) values in [0, 1].
    """
    return _compare_maps(_MapBatch.compute_sim, prediction, target)


def info_gain(prediction: Tensor, fixations: Tensor, baseline: Tensor) -> Tensor:
    """Compute the information gain over a baseline.

    Args:
        prediction: (T, h, w) saliency maps.
        fixations: (T, K, 2) normalized (x, y), padded with NaN.
        baseline: (T, h, w) maps of the baseline model.

    Returns:
        (T,) differences of log-likelihood, in bits per fixation.
    """
    log_likelihood = _score_fixations(_MapBatch.compute_log_likelihood, prediction, fixations)
    return log_likelihood - _score_fixations(_MapBatch.compute_log_likelihood, baseline, fixations)


def kl(prediction: Tensor, target: Tensor) -> Tensor:
    """Compute KL(target ‖ prediction), the direction that current benchmarks report.

    Args:
        prediction: (T, h, w) saliency maps.
        target: (T, h, w) empirical saliency maps.

    Returns:
        (T,) divergences, in nats.
    """
    return _compare_maps(_MapBatch.compute_kl, prediction, target)


def kl_reverse(prediction: Tensor, target: Tensor) -> Tensor:
    """Compute KL(prediction ‖ target), the paper's equation 1.

    Args:
        prediction: (T, h, w) saliency maps.
        target: (T, h, w) empirical saliency maps.

    Returns:
        (T,) divergences, in nats.
    """
    return kl(target, prediction)


def all_scores(
    prediction: Tensor, fixations: Tensor, target: Tensor, baseline: Tensor, elsewhere: Tensor
) -> dict[str, Tensor]:
    """Compute every metric, sharing the statistics that they have in common.

    Args:
        prediction: (T, h, w) saliency maps.
        fixations: (T, K, 2) normalized (x, y), padded with NaN.
        target: (T, h, w) empirical saliency maps.
        baseline: (T, h, w) maps of the baseline model.
        elsewhere: (N, 2) normalized fixations of other clips, which are the negatives of the shuffled AUC.

    Returns:
        (T,) values by metric name. "sauc" is omitted if `elsewhere` is empty.
    """
    batch_scores = []
    for maps, points, target_maps, baseline_maps in _split_frames(prediction, fixations, target, baseline):
        predicted = _MapBatch(maps)
        empirical = _MapBatch(target_maps)
        baseline_log_likelihood = _MapBatch(baseline_maps).compute_log_likelihood(points)
        scores = {"auc": predicted.compute_auc(points), "auc_judd": predicted.compute_auc_judd(points)}
        if len(elsewhere):
            scores["sauc"] = shuffled_auc(maps, points, elsewhere)
        scores |= {
            "nss": predicted.compute_nss(points),
            "cc": predicted.compute_cc(empirical),
            "sim": predicted.compute_sim(empirical),
            "info_gain": predicted.compute_log_likelihood(points) - baseline_log_likelihood,
            "kl": predicted.compute_kl(empirical),
            "kl_reverse": empirical.compute_kl(predicted),
        }
        batch_scores.append(scores)
    return {name: torch.cat([scores[name] for scores in batch_scores]) for name in batch_scores[0]}
