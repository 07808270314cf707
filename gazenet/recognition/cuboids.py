"""Interest point operators (sections 7.1 and 7.2), and the HoG and MBH cuboids around their points.

A point is (x, y, t, σ, τ) in working pixels and frames. Points are in temporal order, so that a random sample
of them does not depend on the chunk boundaries.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gazenet.config.base import VideoConfig
from gazenet.config.recognition import HARRIS_THRESHOLD, CuboidConfig
from gazenet.data.item import Item
from gazenet.data.media.video import compute_working_size
from gazenet.errors import InputError
from gazenet.features import harris
from gazenet.features.descriptors import LocalFeatures
from gazenet.features.stream import Chunk
from gazenet.gaze.maps import compute_fovea_radius, get_fixation_points
from gazenet.ops.devices import copy_to_device
from gazenet.saliency.sampling import sample_points_unchecked
from gazenet.saliency.source import SaliencySource

_FRAMES_PER_TAU = 3
_MAX_FIXATION_FRAMES = 32  # a longer fixation is described around its midpoint


def compute_context_frames(config: CuboidConfig, saliency: SaliencySource | None) -> int:
    """Compute the temporal radius of the operator and its cuboids.

    Args:
        config: The operator and its scales.
        saliency: The source that points are sampled from, if any.

    Returns:
        The number of context frames that a chunk needs.
    """
    radii = [int(_FRAMES_PER_TAU * config.scales[1] / 2) + 1]
    if config.operator == "harris":
        radii.append(harris.FRAMES_PER_TAU + 1)
    if config.operator == "fixations":
        radii.append(_MAX_FIXATION_FRAMES // 2 + 1)
    if saliency is not None:
        radii.append(saliency.context_frames)
    return max(radii)


def select_interest_points(
    chunk: Chunk,
    config: CuboidConfig,
    maps: Tensor | None,
    corners: Tensor | None,
    fovea_degrees: float,
    generator: torch.Generator,
) -> Tensor:
    """Apply the configured operator to a chunk's core frames.

    Args:
        chunk: A chunk with `compute_context_frames` frames of context.
        config: The operator, the number of points per frame and their scales.
        maps: (len(chunk), h, w) saliency maps to sample from; None for the Harris and fixation operators.
        corners: (M, 5) Harris corners of the whole clip, on the CPU. With `maps`, they set the number of
            points in each frame; without them, they are the points.
        fovea_degrees: Radius of the fovea, in degrees of visual angle.
        generator: CPU generator for sampling.

    Returns:
        (N, 5) points on the chunk's device.

    Raises:
        InputError: If the operator needs fixations and the clip has none.
    """
    if config.uses_fixations:
        return _make_fixation_points(chunk, config, fovea_degrees)
    point_counts: Any = config.per_frame
    if corners is not None:
        corners = corners[(corners[:, 2] >= chunk.core_start) & (corners[:, 2] < chunk.core_stop)]
        if maps is None:
            return copy_to_device(corners, chunk.device)
        point_counts = torch.bincount(corners[:, 2].long() - chunk.core_start, minlength=len(chunk))
    assert maps is not None
    if config.sharpness != 1:
        maps = (maps / maps.amax((1, 2), keepdim=True)) ** config.sharpness  # the division prevents underflow
    points = sample_points_unchecked(maps, point_counts, config.scales, chunk.size, generator)
    points[:, 2] += chunk.core_start
    return points


def detect_harris_points(chunks: Iterable[Chunk], threshold: float = HARRIS_THRESHOLD) -> Tensor:
    """Detect the space-time Harris corners of a clip.

    Args:
        chunks: All chunks of the clip, with `harris.CONTEXT_FRAMES` frames of context.
        threshold: The response that a corner must exceed.

    Returns:
        (N, 6) points, each followed by its response, in temporal order.
    """
    chunk_corners = []
    for chunk in chunks:
        points = harris.detect_harris_corners(
            chunk.gray, range(chunk.core_slice.start, chunk.core_slice.stop), threshold
        )
        points[:, 2] += chunk.buffer_start
        points[:, 4] *= harris.FRAMES_PER_TAU / _FRAMES_PER_TAU  # Laptev's cuboid spans more frames per τ
        chunk_corners.append(points)
    corners = torch.cat(chunk_corners)
    return corners[corners[:, 2].argsort(stable=True)]


def select_harris_points(corners: Tensor, threshold: float, min_count: int) -> Tensor:
    """Select the corners of a clip that exceed a threshold or, if they are too few, the strongest.

    Args:
        corners: (M, 6) result of `detect_harris_points`.
        threshold: The response that a corner must exceed.
        min_count: The number of corners to select regardless of `threshold`.

    Returns:
        (N, 5) points in temporal order.
    """
    responses = corners[:, 5]
    is_selected = responses > threshold
    is_selected[responses.argsort(descending=True, stable=True)[:min_count]] = True
    return corners[is_selected, :5]


def is_fixated(item: Item, points: Tensor, video: VideoConfig, fovea_degrees: float) -> Tensor:
    """Test whether each point lies in the fovea of at least one subject (Table 4a).

    Args:
        item: The clip, with its fixations.
        points: (N, 3 or more) points on the CPU, starting with (x, y, t).
        video: The working size and rate.
        fovea_degrees: Radius of the fovea, in degrees of visual angle.

    Returns:
        (N,) boolean mask.
    """
    frame_indices = points[:, 2].long()
    frame_count = int(frame_indices.max()) + 1 if len(frame_indices) else 1
    gaze_xy = get_fixation_points(item.gaze, np.arange(frame_count) / video.rate)[frame_indices]
    normalized_xy = points[:, :2] / torch.tensor(compute_working_size(item.video_info, video.size)[::-1])
    offsets = (gaze_xy - normalized_xy[:, None]) / torch.tensor(compute_fovea_radius(item, fovea_degrees))
    return (offsets.norm(dim=2) <= 1).any(1)


def _make_fixation_points(chunk: Chunk, config: CuboidConfig, fovea_degrees: float) -> Tensor:
    """Make cuboids as wide as the fovea: one per fixated frame or one per fixation, by `config.operator`."""
    gaze = chunk.item.gaze
    if gaze is None:
        raise InputError(f"{chunk.item.path}: the fixation operators need fixations, and this clip has none")
    height, width = chunk.size
    if config.operator == "fixated_frames":
        core_indices, fixation_indices = gaze.find_active_rows(chunk.times)
        frame_indices = core_indices + chunk.core_start
        durations = np.ones(len(fixation_indices))
    else:
        midpoints = ((gaze.start + gaze.end) / 2 * chunk.video.rate).astype(int)
        fixation_indices = np.flatnonzero((midpoints >= chunk.core_start) & (midpoints < chunk.core_stop))
        fixation_indices = fixation_indices[np.argsort(midpoints[fixation_indices], kind="stable")]
        frame_indices = midpoints[fixation_indices]
        durations = ((gaze.end - gaze.start)[fixation_indices] * chunk.video.rate).clip(
            1, _MAX_FIXATION_FRAMES
        )
    sigma = 2 * compute_fovea_radius(chunk.item, fovea_degrees)[0] * width / config.pixels_per_sigma
    xy = gaze.xy[fixation_indices] * (width, height)
    points = np.column_stack([xy, frame_indices, np.full(len(xy), sigma), durations / _FRAMES_PER_TAU])
    return copy_to_device(torch.from_numpy(points).float(), chunk.device)


def describe_cuboids(
    chunk: Chunk, points: Tensor, config: CuboidConfig
) -> Iterator[tuple[str, LocalFeatures]]:
    """Describe a cuboid around each point: `config.pixels_per_sigma` x σ pixels wide, and 3τ frames long.

    Args:
        chunk: The chunk whose core contains the points.
        points: (N, 5) points.
        config: The size, the descriptors and the grids.

    Yields:
        The name, such as "hog 2x2x1", and the features of each channel.
    """
    x, y, t, sigma, tau = points.unbind(1)
    side = sigma * config.pixels_per_sigma
    corners = chunk.volume.compute_corners(torch.stack([x, y, t + 0.5, side, side, tau * _FRAMES_PER_TAU], 1))
    for name in config.descriptors:
        for grid in config.grids:
            descriptors = chunk.volume.describe_boxes(corners, name, grid)
            yield f"{name} {'x'.join(map(str, grid))}", LocalFeatures(points[:, :3], descriptors)
