"""Dense trajectories (Wang, Kläser, Schmid and Liu, IJCV 2013), with the parameters of their released code.

Points on a lattice at each scale follow the flow for 15 frames. Tracks that pass the motion tests are
described by their shape and by HoG, HoF and MBH in a tube of 2x2x3 cells around them.

The original seeds a cell whenever it contains no active track, which makes each frame depend on the previous
one. Here each cell is seeded at a fixed period with its own phase, so all tracks of a chunk advance together.
"""

import math
from collections.abc import Iterator
from itertools import accumulate, pairwise
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from gazenet.config.base import VideoConfig
from gazenet.config.recognition import TrajectoryConfig
from gazenet.data.item import Item
from gazenet.data.media.probe import probe_video
from gazenet.data.media.video import Size, compute_working_size
from gazenet.features.camera import estimate_camera_flow
from gazenet.features.descriptors import LocalFeatures
from gazenet.features.flow import BLOCK_SIZE, resize_flow
from gazenet.features.stream import iter_chunks
from gazenet.features.volume import BIN_COUNT, Volume, compute_hof_votes, compute_hog_votes, compute_mbh_votes
from gazenet.ops.devices import allocate_buffer, copy_to_device
from gazenet.ops.differences import compute_central_differences
from gazenet.ops.resample import resample_bilinear
from gazenet.ops.tubes import CELL_COUNT, describe_tubes

SHAPE_CHANNEL = "track shape"
_TRACK_LENGTH = 15
_TUBE_WIDTH = 32
_BIN_COUNTS = BIN_COUNT, BIN_COUNT + 1, BIN_COUNT, BIN_COUNT  # HoG, HoF, and the two components of MBH
_WARP_COUNT = 4  # with fewer, the flow is underestimated and tracks drift off limbs over 15 frames
_SEED_PERIOD = 9  # gives about as many tracks as the original's seeding
_CORNER_QUALITY = 0.001
_MIN_DEVIATION = math.sqrt(3)
_MAX_DEVIATION = 50.0
_MAX_STEP = 20.0
_MAX_STEP_FRACTION = 0.7
_MIN_STABILIZED_STEP = 1.0


def iter_trajectory_features(
    item: Item, video: VideoConfig, config: TrajectoryConfig, device: torch.device
) -> Iterator[dict[str, LocalFeatures]]:
    """Track and describe the points of a clip, one chunk at a time.

    Args:
        item: The clip.
        video: The working size and rate.
        config: The number of scales, the lattice step and whether to subtract camera motion.
        device: The device to compute on.

    Yields:
        The shape, HoG, HoF and MBH features by channel name, in temporal order. A position is a track's mean
        (x, y, t), in working pixels and frames.
    """
    sizes = _compute_scale_sizes(compute_working_size(item.video_info, video.size), config.scales)
    lattices = [_make_seed_lattice(size, config.step) for size in sizes]
    seed_counts = [lattice.shape[1] for lattice in lattices]
    seed_slices = [slice(start, stop) for start, stop in pairwise(accumulate(seed_counts, initial=0))]
    lattice = copy_to_device(torch.cat(lattices, 1), device)
    extents = torch.tensor([size[::-1] for size in sizes], dtype=torch.float32, device="cpu")
    extents = copy_to_device(extents.repeat_interleave(torch.tensor(seed_counts, device="cpu"), 0).T, device)
    volumes: list[Volume | None] = [None] * len(sizes)
    for chunk in iter_chunks(item, video, device, context=_TRACK_LENGTH, warp_count=_WARP_COUNT):
        flow = chunk.flow[chunk.core_slice.start :]
        object_flow = flow - estimate_camera_flow(flow) if config.stabilise else flow
        seed_stop = max(chunk.core_start, min(chunk.core_stop, chunk.buffer_stop - _TRACK_LENGTH))
        seed_frames = torch.arange(chunk.core_start, seed_stop, device=device)
        seeds = lattice[seed_frames % _SEED_PERIOD]
        tracks, steps, is_valid = _track_seeds(
            seeds, extents, flow, object_flow if config.stabilise else None
        )
        # Each scale's volume already covers the overlap with the previous chunk.
        overlap_length = volumes[0].extent[2] - chunk.core_start if volumes[0] else 0
        gray = chunk.gray[chunk.core_slice.start :]
        scale_features = []
        for scale, (size, seed_slice) in enumerate(zip(sizes, seed_slices, strict=True)):
            if scale > 0:
                gray = resample_bilinear(
                    gray.float(), size, (gray.shape[1] / size[0], gray.shape[2] / size[1])
                )
            previous = volumes[scale]
            overlap = previous.drop_before(chunk.core_start) if previous else None
            volume = _extend_volume(overlap, gray[overlap_length:], object_flow[overlap_length:])
            volumes[scale] = volume
            is_selected = is_valid[:, seed_slice] & _has_texture(
                gray[: len(seed_frames)], seeds[:, seed_slice]
            )
            frame_indices, seed_indices = is_selected.nonzero().T
            start_frames = seed_frames[frame_indices]
            points = tracks[:, seed_slice][frame_indices, seed_indices]
            x, y = points.mean(1).T
            centers = (
                x * (chunk.size[1] / size[1]),
                y * (chunk.size[0] / size[0]),
                start_frames + _TRACK_LENGTH / 2,
            )
            histograms = describe_tubes(
                volume.sums,
                points[:, :_TRACK_LENGTH] / BLOCK_SIZE,
                start_frames - volume.start_frame,
                _TUBE_WIDTH / BLOCK_SIZE,
                _BIN_COUNTS,
            )
            selected_steps = steps[:, seed_slice][frame_indices, seed_indices]
            scale_features.append((torch.stack(centers, 1), selected_steps, histograms))
        positions, merged_steps, merged_histograms = _merge_in_time_order(scale_features)
        channels = _split_channels(merged_steps, merged_histograms)
        yield {name: LocalFeatures(positions, descriptors) for name, descriptors in channels.items()}


def dense_trajectories(
    path: str | Path, stabilise: bool = False, device: str | torch.device = "cpu"
) -> LocalFeatures:
    """Compute the dense trajectories of a video file.

    Args:
        path: The video. A clip of fewer than 16 working frames has no tracks.
        stabilise: Whether to subtract the camera's motion and drop the tracks that it explains.
        device: The device to compute on.

    Returns:
        (N, 3) mean positions, as (x, y, t) in the file's pixels and frames, and (N, 426) descriptors: shape
        (30), HoG (96), HoF (108) and MBH (192).

    Raises:
        InputError: If the file cannot be decoded.
    """
    item = Item(Path(path), str(path))
    video = VideoConfig()
    info = probe_video(Path(path))
    batches = list(
        iter_trajectory_features(item, video, TrajectoryConfig(stabilise=stabilise), torch.device(device))
    )
    height, width = compute_working_size(info, video.size)
    positions = torch.cat([batch[SHAPE_CHANNEL].positions for batch in batches])
    return LocalFeatures(
        positions * positions.new_tensor([info.width / width, info.height / height, info.rate / video.rate]),
        torch.cat([torch.cat([channel.descriptors for channel in batch.values()], 1) for batch in batches]),
    )


def _compute_scale_sizes(size: Size, max_scale_count: int) -> list[Size]:
    """Return `size` and its reductions by powers of √2, in whole blocks, that are large enough for a tube."""
    sizes = [
        (
            round(size[0] / 2 ** (i / 2) / BLOCK_SIZE) * BLOCK_SIZE,
            round(size[1] / 2 ** (i / 2) / BLOCK_SIZE) * BLOCK_SIZE,
        )
        for i in range(max_scale_count)
    ]
    return sizes[:1] + [reduced for reduced in sizes[1:] if min(reduced) >= _TUBE_WIDTH * math.sqrt(2)]


def _make_seed_lattice(size: Size, step: int) -> Tensor:
    """Return the (period, S, 2) pixels (x, y) seeded in each phase, padded with pixel (0, 0)."""
    ys, xs = (torch.arange(max(2, step // 2), side - 2, step, device="cpu") for side in size)
    points = torch.cartesian_prod(xs, ys)
    points = points[torch.randperm(len(points), generator=torch.Generator().manual_seed(0), device="cpu")]
    return F.pad(points, (0, 0, 0, -len(points) % _SEED_PERIOD)).view(-1, _SEED_PERIOD, 2).transpose(0, 1)


def _extend_volume(previous: Volume | None, gray: Tensor, flow: Tensor) -> Volume:
    """Append the HoG, HoF and MBH votes of `gray` and `flow` to `previous`, at the scale of `gray`."""
    if previous and len(gray) == 0:
        return previous
    flow = resize_flow(flow, (gray.shape[1] // BLOCK_SIZE, gray.shape[2] // BLOCK_SIZE))
    votes = {"hog": compute_hog_votes(gray), "hof": compute_hof_votes(flow), "mbh": compute_mbh_votes(flow)}
    return Volume.from_votes(votes, previous)


def _track_seeds(
    seeds: Tensor, extents: Tensor, flow: Tensor, object_flow: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    """Track the seeds of all scales at once.

    Args:
        seeds: (T, S, 2) start pixels (x, y), for each start frame.
        extents: (2, S) width and height of the image at each seed's scale.
        flow: Block flow of the start frames and the 15 frames after them.
        object_flow: `flow` minus the camera's motion. If given, steps are measured in it.

    Returns:
        (T, S, 16, 2) points, (T, S, 15, 2) steps, and a (T, S) mask of the tracks that pass the motion tests.
    """
    frame_count = len(seeds)
    grid_scale = 2 / extents
    flow_scale = torch.stack([extents[0] / flow.shape[3], extents[1] / flow.shape[2]]) / BLOCK_SIZE
    fields = flow if object_flow is None else torch.cat([flow, object_flow], 1)
    points_by_age = [seeds.mT + 0.5]  # each (T, 2, S)
    steps_by_age = []
    for age in range(_TRACK_LENGTH):
        grid = (points_by_age[-1] * grid_scale - 1).mT[:, None]
        sampled = F.grid_sample(
            fields[age : age + frame_count], grid, padding_mode="border", align_corners=False
        )
        displacements = sampled[:, :, 0]
        points_by_age.append(points_by_age[-1].addcmul(displacements[:, :2], flow_scale))
        steps_by_age.append(displacements[:, -2:] * flow_scale)
    tracks = torch.stack(points_by_age)
    steps = torch.stack(steps_by_age)

    max_variance = (tracks - tracks.mean(0)).square().mean(0).amax(1)
    step_lengths = steps.square().sum(2).sqrt()
    longest_step = step_lengths.amax(0)
    is_valid = (tracks.amin(0) > 0).all(1) & (tracks.amax(0) < extents).all(1)
    is_valid &= (max_variance >= _MIN_DEVIATION**2) & (max_variance <= _MAX_DEVIATION**2)
    is_valid &= (longest_step <= _MAX_STEP) | (longest_step <= _MAX_STEP_FRACTION * step_lengths.sum(0))
    if object_flow is not None:
        is_valid &= longest_step > _MIN_STABILIZED_STEP
    return tracks.permute(1, 3, 0, 2), steps.permute(1, 3, 0, 2), is_valid


def _has_texture(gray: Tensor, seeds: Tensor) -> Tensor:
    """Apply Shi and Tomasi's test to a 3x3 window at each (T, S, 2) seed, relative to the frame's best seed."""
    width = gray.shape[2]
    shifts = torch.arange(-2, 3, device=gray.device)
    offsets = (shifts[:, None] * width + shifts)[..., None]
    centers = (seeds[..., 1] * width + seeds[..., 0])[:, None, None]
    pixel_indices = (centers + offsets).clamp(min=0).flatten(1)
    patches = gray.flatten(1).gather(1, pixel_indices).unflatten(1, (5, 5, seeds.shape[1])).float()
    dx, dy = compute_central_differences(patches, row_dim=1)
    xx, xy, yy = ((a * b).sum((1, 2)) for a, b in ((dx, dx), (dx, dy), (dy, dy)))
    is_padding = seeds[..., 0] == 0
    quality = (xx + yy - torch.hypot(xx - yy, 2 * xy)).masked_fill_(
        is_padding, 0
    )  # twice the smaller eigenvalue
    return quality > _CORNER_QUALITY * quality.amax(1, keepdim=True)


def _merge_in_time_order(scale_features: list[tuple[Tensor, Tensor, Tensor]]) -> Iterator[Tensor]:
    """Merge the scales' positions, steps and histograms, in an order independent of the chunk boundaries."""
    times = torch.cat([positions[:, 2] for positions, *_ in scale_features])
    track_counts = [len(positions) for positions, *_ in scale_features]
    target_indices = times.argsort(stable=True).argsort().split(track_counts)
    for parts in zip(*scale_features, strict=True):
        merged = allocate_buffer(times, len(times), *parts[0].shape[1:])
        for indices, part in zip(target_indices, parts, strict=True):
            merged.index_copy_(0, indices, part)
        yield merged


def _split_channels(steps: Tensor, histograms: Tensor) -> dict[str, Tensor]:
    """Return the descriptors by channel name; a track's shape is its steps divided by their total length."""
    hog, hof, mbh = histograms.split(
        [CELL_COUNT * count for count in (BIN_COUNT, BIN_COUNT + 1, 2 * BIN_COUNT)], 1
    )
    shape = steps.flatten(1) / torch.hypot(*steps.unbind(2)).sum(1, keepdim=True)
    return {SHAPE_CHANNEL: shape, "track hog": hog, "track hof": hof, "track mbh": mbh.mul_(math.sqrt(0.5))}
