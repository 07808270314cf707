"""Selection of the frames on which a saliency model is trained or scored."""

from collections.abc import Sequence

import numpy as np
import torch

from gazenet.config.base import VideoConfig
from gazenet.config.saliency import GroundTruthConfig, SaliencyJobConfig
from gazenet.data.dhf1k import compute_skip_seconds
from gazenet.data.item import Item
from gazenet.errors import InputError
from gazenet.features.stream import Chunk, estimate_frame_count
from gazenet.runtime.seeding import create_generator


def compute_frame_times(item: Item, video: VideoConfig) -> np.ndarray:
    """Compute the timestamps of a clip's working frames, without decoding it.

    Args:
        item: The clip.
        video: The working rate.

    Returns:
        (T,) times in seconds. T is an estimate, and may exceed the number of frames that decode.
    """
    return np.arange(estimate_frame_count(item, video)) / video.rate


def is_after_skip(item: Item, times: np.ndarray, truth: GroundTruthConfig) -> np.ndarray:
    """Apply `truth.skip_seconds`, which excludes the start of a clip, where gaze is still at the center.

    Args:
        item: The clip.
        times: (T,) times in the clip, in seconds.
        truth: The ground-truth config.

    Returns:
        (T,) boolean mask of the times that are used for training and scoring.
    """
    return times >= compute_skip_seconds(item, truth.skip_seconds)


def create_no_fixations_error(truth: GroundTruthConfig) -> InputError:
    """Report that `is_after_skip` excluded all fixations.

    Args:
        truth: The ground-truth config.

    Returns:
        The error to raise.
    """
    return InputError(
        f"No fixation remains after the first truth.skip_seconds={truth.skip_seconds} of each clip"
    )


def sample_gaze_frames(
    items: Sequence[Item], frame_count: int, config: SaliencyJobConfig, stride: int = 1
) -> dict[Item, list[int]]:
    """Sample working frames that have fixations, as evenly over the clips as possible.

    Args:
        items: The clips.
        frame_count: Maximum total number of frames.
        config: Provides `video`, `truth` and `seed`.
        stride: Only multiples of this are sampled, in each clip where one of them has a fixation.

    Returns:
        The ascending frame indices of each clip that has any, in the order of `items`.

    Raises:
        InputError: If no fixation remains after `truth.skip_seconds`.
    """
    # Round-robin: each round takes one frame per clip, and a random priority orders the clips within it.
    candidates = []
    for item_index, item in enumerate(items):
        times = compute_frame_times(item, config.video)
        frame_indices = (
            np.unique(item.gaze.find_active_rows(times)[0]) if item.gaze else np.zeros(0, dtype=int)
        )
        frame_indices = frame_indices[is_after_skip(item, times[frame_indices], config.truth)]
        is_keyframe = frame_indices % stride == 0
        if is_keyframe.any():
            frame_indices = frame_indices[is_keyframe]
        generator = create_generator(config.seed, item.fingerprint)
        order = torch.randperm(len(frame_indices), generator=generator)
        priority = float(torch.rand((), generator=generator))
        candidates += [
            (round_index, priority, item_index, int(frame_indices[position]))
            for round_index, position in enumerate(order[:frame_count].tolist())
        ]
    if not candidates:
        raise create_no_fixations_error(config.truth)
    frames_by_item: dict[Item, list[int]] = {}
    for item_index, frame_index in sorted(candidate[2:] for candidate in sorted(candidates)[:frame_count]):
        frames_by_item.setdefault(items[item_index], []).append(frame_index)
    return frames_by_item


def select_core_frames(chunk: Chunk, frame_indices: Sequence[int]) -> list[int]:
    """Return those of `frame_indices` that are in the core of `chunk`."""
    return [index for index in frame_indices if chunk.core_start <= index < chunk.core_stop]
