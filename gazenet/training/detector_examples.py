"""Balanced examples for the fixation detector: fixated windows, and as many outside every subject's fovea."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from gazenet.config.saliency import SaliencyJobConfig
from gazenet.data.item import Item
from gazenet.features.stream import iter_chunks
from gazenet.gaze.maps import compute_fovea_radius, get_fixation_points
from gazenet.metrics.classification import compute_average_precision
from gazenet.ops.lookup import quantize_values, sum_levels
from gazenet.runtime.context import ExecutionContext
from gazenet.runtime.seeding import create_generator
from gazenet.saliency.detector import FixationDetector
from gazenet.training.gaze_frames import compute_frame_times, create_no_fixations_error, is_after_skip

_NEGATIVE_CANDIDATE_COUNT = 8  # random positions per negative; the first outside all foveae is used


class DetectorExamples(NamedTuple):
    """Labeled windows.

    Attributes:
        levels: (N, D) quantized descriptors, uint8. A million take 336 MB.
        is_fixated: (N,) boolean labels.
    """

    levels: Tensor
    is_fixated: Tensor


def collect_examples(
    detector: FixationDetector, items: Sequence[Item], config: SaliencyJobConfig, context: ExecutionContext
) -> DetectorExamples:
    """Return up to `config.detector.examples` examples, with the same limit for each clip. A collective."""
    max_pair_count = max(1, config.detector.examples // (2 * len(items)))
    config_key = detector.get_config(), vars(config.video), vars(config.truth), config.seed, max_pair_count

    def get_clip_examples(item: Item) -> list[Tensor]:
        return context.cache.get_or_compute(
            "examples",
            (item.get_cache_key(with_gaze=True), config_key),
            lambda: _compute_clip_examples(detector, item, config, max_pair_count, context.device),
        )

    clip_examples = context.map_distributed(get_clip_examples, items, "Examples")
    levels, is_fixated = (torch.cat(parts) for parts in zip(*clip_examples, strict=True))
    if not len(levels):
        raise create_no_fixations_error(config.truth)
    return DetectorExamples(levels, is_fixated)


def compute_example_precision(detector: FixationDetector, examples: DetectorExamples) -> float:
    """Return the average precision of the detector's ranking of `examples`."""
    tables = detector.compute_score_tables().detach().cpu()
    scores = torch.cat([sum_levels(batch, tables) for batch in examples.levels.split(4096)])
    return float(compute_average_precision(scores[:, None], examples.is_fixated[:, None]))


def _compute_clip_examples(
    detector: FixationDetector,
    item: Item,
    config: SaliencyJobConfig,
    max_pair_count: int,
    device: torch.device,
) -> list[Tensor]:
    """Return the fields of one clip's `DetectorExamples`, on the CPU."""
    frame_indices, normalized_xy, is_fixated = _sample_positions(item, config, max_pair_count)
    chunk_levels = []
    for chunk in map(detector.shrink_chunk, iter_chunks(item, config.video, device, detector.context_frames)):
        core_bounds = torch.tensor([chunk.core_start, chunk.core_stop])
        rows = slice(*torch.searchsorted(frame_indices, core_bounds).tolist())
        pixel_xy = normalized_xy[rows] * torch.tensor(chunk.size[::-1])
        centers = torch.column_stack([pixel_xy, frame_indices[rows]]).to(device)
        chunk_levels.append(quantize_values(detector.describe_windows(chunk.volume, centers)).cpu())
    levels = torch.cat(chunk_levels)
    return [levels, is_fixated[: len(levels)]]  # the last estimated frames may not decode


def _sample_positions(
    item: Item, config: SaliencyJobConfig, max_pair_count: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Return ascending frame indices, normalized (x, y) and labels. Each positive has a negative in its frame."""
    generator = create_generator(config.seed, item.fingerprint, item.flipped)
    times = compute_frame_times(item, config.video)
    points = get_fixation_points(item.gaze, times)
    is_valid = points[..., 0].isfinite() & torch.from_numpy(is_after_skip(item, times, config.truth))[:, None]
    valid_indices = is_valid.nonzero()
    rows = torch.randperm(len(valid_indices), generator=generator)[:max_pair_count].sort().values
    frame_indices, point_indices = valid_indices[rows].T
    pair_count = len(frame_indices)

    candidates = torch.rand(pair_count, _NEGATIVE_CANDIDATE_COUNT, 2, generator=generator)
    radius = torch.tensor(compute_fovea_radius(item, config.truth.sigma_degrees))
    frame_points = points[frame_indices].nan_to_num(-9)  # moves the padding far outside the frame
    is_in_fovea = (torch.cdist(candidates / radius, frame_points / radius) < 1).any(2)
    negatives = candidates[torch.arange(pair_count), is_in_fovea.byte().argmin(1)]

    normalized_xy = torch.stack([points[frame_indices, point_indices], negatives], 1).flatten(0, 1)
    return frame_indices.repeat_interleave(2), normalized_xy, torch.tensor([True, False]).repeat(pair_count)
