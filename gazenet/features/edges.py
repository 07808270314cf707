"""The spatial pyramid paper's weak features: oriented edge points at 2 scales and 8 directions.

The paper specifies neither the scales nor the threshold, so both are chosen here.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from gazenet.features.descriptors import LocalFeatures
from gazenet.features.sift import scale_to_unit_maximum
from gazenet.ops.differences import compute_central_differences
from gazenet.ops.separable import compute_gaussian_taps, smooth_planes

_SIGMAS = (1.0, 2.0)
_DIRECTION_COUNT = 8  # a power of two, so that a bit mask wraps the angle
_GRADIENT_THRESHOLD = 0.02  # on σ|∇I|, for intensities up to 1
_GRID_SIZE = 32  # cells per side; every pyramid cell is a union of these cells


def count_edge_points(image: Tensor) -> LocalFeatures:
    """Count the edge points in each cell of a 32x32 grid, by scale and direction.

    Args:
        image: (H, W) grayscale image or (B, H, W) batch, of any dtype.

    Returns:
        (1024, 2) cell centers as (x, y) in pixels, and (1024, 16) or (B, 1024, 16) counts.
    """
    batch = scale_to_unit_maximum(image)
    height, width = image.shape[-2:]
    device = image.device
    cell_rows, cell_columns = (
        ((torch.arange(side, device=device) + 0.5) * (_GRID_SIZE / side)).long() for side in (height, width)
    )
    cell_offsets = ((cell_rows[:, None] * _GRID_SIZE + cell_columns) * _DIRECTION_COUNT).flatten()
    counts = batch.new_zeros(len(_SIGMAS), len(batch), _GRID_SIZE * _GRID_SIZE * _DIRECTION_COUNT)
    for sigma, scale_counts in zip(_SIGMAS, counts, strict=True):
        smoothed = smooth_planes(batch, (sigma / 2,), compute_gaussian_taps(sigma))
        dx, dy = compute_central_differences(F.pad(smoothed, (1, 1, 1, 1), "replicate"))
        angles = torch.atan2(dy, dx) * (_DIRECTION_COUNT / math.tau)
        directions = (angles + (_DIRECTION_COUNT + 0.5)).long() & (_DIRECTION_COUNT - 1)
        is_edge = dx * dx + dy * dy > _GRADIENT_THRESHOLD**2
        scale_counts.scatter_add_(1, cell_offsets + directions.flatten(1), is_edge.flatten(1).float())
    xs, ys = (
        (torch.arange(_GRID_SIZE, device=device) + 0.5) * (side / _GRID_SIZE) for side in (width, height)
    )
    positions = torch.stack(torch.meshgrid(xs, ys, indexing="xy"), 2).flatten(0, 1)
    cell_counts = counts.unflatten(2, (-1, _DIRECTION_COUNT)).permute(1, 2, 0, 3)
    return LocalFeatures(positions, cell_counts.reshape(*image.shape[:-2], len(positions), -1))
