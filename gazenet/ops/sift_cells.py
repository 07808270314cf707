"""SIFT's cells for a lattice of 16x16 patches, as in the spatial pyramid authors' code.

A pixel votes |∇I| · max(0, cos Δθ)⁹ for each of 8 directions. A patch has 4x4 cells, and each weighs the
patch's pixels by a triangle that reaches the centers of its neighbors.
"""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gazenet.ops.devices import copy_to_device
from gazenet.ops.differences import compute_central_differences
from gazenet.ops.dispatch import dispatch_fused_kernel

PATCH_SIZE = 16
CELLS_PER_SIDE = 4
BIN_COUNT = 8
CELL_WEIGHTS = (
    (1 - np.abs(np.arange(PATCH_SIZE) - 4 * np.arange(CELLS_PER_SIDE)[:, None] - 1.5) / 4)
    .clip(min=0)
    .astype(np.float32)
)


@dispatch_fused_kernel("cpu")
def compute_sift_cells(images: Tensor, top: int, left: int, stride: int) -> Tensor:
    """Compute the unnormalized SIFT descriptors of a lattice of patches.

    The gradient is the difference of a pixel's two neighbors, without a factor of 1/2.

    Args:
        images: Smoothed float (B, H, W).
        top: The y of the first patch's corner, in pixels.
        left: The x of the first patch's corner, in pixels.
        stride: The spacing of the patches, in pixels.

    Returns:
        (B, rows, columns, 128), ordered by cell row, cell column and direction.
    """
    padded = F.pad(images, (1, 1, 1, 1), "replicate")[:, None]
    dx, dy = compute_central_differences(padded)
    angles = torch.arange(BIN_COUNT, device=images.device)[:, None, None] * (math.tau / BIN_COUNT)
    magnitude = torch.hypot(dx, dy)
    votes = (
        magnitude * ((dx * angles.cos() + dy * angles.sin()) / magnitude.clamp(min=1e-12)).clamp(min=0) ** 9
    )
    weights = copy_to_device(torch.from_numpy(CELL_WEIGHTS), images.device).T
    pooled = (votes[..., top:, left:].unfold(3, PATCH_SIZE, stride) @ weights).unfold(
        2, PATCH_SIZE, stride
    ) @ weights
    return pooled.permute(0, 2, 3, 5, 4, 1).flatten(3)
