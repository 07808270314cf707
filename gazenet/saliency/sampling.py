"""The interest point operator of section 7.2: positions sampled from saliency maps, with random scales."""

import torch
from torch import Tensor

from gazenet.ops.devices import allocate_buffer, copy_to_device


def sample_points(
    maps: Tensor,
    per_frame: int | Tensor = 40,
    scales: tuple[float, float] = (2.0, 8.0),
    size: tuple[int, int] | None = None,
    generator: torch.Generator | None = None,
) -> Tensor:
    """Sample interest points with probability proportional to saliency.

    Args:
        maps: (T, h, w) non-negative values. A map of zeros is treated as uniform.
        per_frame: Number of points per frame: one count, or (T,) counts.
        scales: The range from which σ and τ are drawn uniformly.
        size: Height and width of the frame in which x and y are expressed; by default, (h, w).
        generator: A CPU generator, so that a seed gives the same points on every device.

    Returns:
        (N, 5) points as (x, y, t, σ, τ), ordered by frame. x and y are continuous, and t is a frame index.

    Raises:
        ValueError: If `maps` has another shape, or a negative or non-finite value.
    """
    if maps.ndim != 3 or 0 in maps.shape[1:]:
        raise ValueError(f"maps must have shape (T, h, w) with h, w >= 1; got {tuple(maps.shape)}")
    if len(maps) and not (maps.amin() >= 0 and maps.amax() < torch.inf):
        minimum, maximum = maps.detach().aminmax()
        raise ValueError(f"maps must be finite and non-negative; got values in [{minimum:g}, {maximum:g}]")
    return sample_points_unchecked(maps, per_frame, scales, size or (maps.shape[1], maps.shape[2]), generator)


def sample_points_unchecked(
    maps: Tensor,
    per_frame: int | Tensor,
    scales: tuple[float, float],
    size: tuple[int, int],
    generator: torch.Generator | None,
) -> Tensor:
    """Run `sample_points` without validating `maps`, which would synchronize with the GPU."""
    frame_count, height, width = maps.shape
    point_counts = torch.as_tensor(per_frame, device="cpu").expand(frame_count)
    frame_indices = copy_to_device(torch.repeat_interleave(point_counts), maps.device)
    point_count = len(frame_indices)
    uniforms = copy_to_device(
        torch.rand(point_count, 5, generator=generator, dtype=torch.float64, device="cpu"), maps.device
    )

    # Sample a row and then a column in it, so that only the sampled rows need a cumulative distribution.
    maps = maps.detach()
    row_sums = maps.sum(2, dtype=torch.promote_types(maps.dtype, torch.float32))
    rows, remainders = _invert_cdfs(row_sums, frame_indices, uniforms[:, 0])
    if point_count < frame_count * height:
        weights = maps[frame_indices, rows]
        weight_rows = torch.arange(point_count, device=maps.device)
    else:
        weights = maps.flatten(0, 1)
        weight_rows = frame_indices * height + rows
    columns, _ = _invert_cdfs(weights, weight_rows, remainders)

    subpixel_offsets = uniforms[:, 1:3] * 0.999  # rounding to float32 must not move a point to the next pixel
    frame_height, frame_width = size
    x = (columns + subpixel_offsets[:, 0]) * (frame_width / width)
    y = (rows + subpixel_offsets[:, 1]) * (frame_height / height)
    sigma_and_tau = scales[0] + uniforms[:, 3:] * (scales[1] - scales[0])
    return torch.column_stack([x, y, frame_indices, sigma_and_tau]).float()


def _invert_cdfs(weights: Tensor, rows: Tensor, quantiles: Tensor) -> tuple[Tensor, Tensor]:
    """Return the index at each of `quantiles` in the given `rows` of `weights`, and the quantile within it.

    Each row's cumulative distribution is offset by the row's index, so that one search serves all rows.
    """
    cdfs = allocate_buffer(weights, len(weights), weights.shape[1] + 1, dtype="float64").zero_()
    cdfs[:, 1:].copy_(weights).add_(1e-300).cumsum_(1)
    cdfs /= cdfs[:, -1:].clone()
    cdfs += torch.arange(len(cdfs), device=cdfs.device)[:, None]
    cdfs = cdfs.flatten()
    targets = rows + quantiles.clamp(max=1 - 1e-7)  # the sum must not round up to the next row
    upper_indices = torch.searchsorted(cdfs, targets, right=True)
    lower, upper = cdfs[upper_indices - 1], cdfs[upper_indices]
    return (upper_indices - 1) % (weights.shape[1] + 1), (targets - lower) / (upper - lower)
