"""Resizing 8-bit planes like FFmpeg's `area` filter: a box filter to shrink, bilinear to enlarge.

Both cases are one formula. An output sample is the mean of the input over a box that is centered on the
sample, and max(1, scale) input pixels wide. Edges are replicated.
"""

import torch
from torch import Tensor

from gazenet.ops.dispatch import dispatch_fused_kernel


@dispatch_fused_kernel("cuda")
def resize_planes(planes: Tensor, size: tuple[int, int], gain: float = 1.0, offset: float = 0.0) -> Tensor:
    """Resize 8-bit planes, and map each value v to `gain` x v + `offset`.

    Args:
        planes: uint8 (T, H, W).
        size: The output's (height, width).
        gain: The factor applied after resizing.
        offset: The term added after `gain`, in 8-bit levels.

    Returns:
        uint8 (T, *size), rounded and clamped.
    """
    row_weights = _compute_weights(planes.shape[1], size[0], planes.device)
    column_weights = _compute_weights(planes.shape[2], size[1], planes.device)
    resized = row_weights @ planes.float() @ column_weights.T
    return resized.mul_(gain).add_(offset + 0.5).clamp_(0, 255).byte()


def _compute_weights(input_length: int, output_length: int, device: torch.device) -> Tensor:
    """Return the (output_length, input_length) overlaps of boxes and pixels, with rows that sum to 1."""
    scale = input_length / output_length
    box_width = max(scale, 1)
    starts = (torch.arange(output_length, device=device)[:, None] + 0.5) * scale - box_width / 2
    coverage = (torch.arange(input_length + 1, device=device) - starts).clamp(0, box_width)
    overlaps = coverage.diff(dim=1)
    return overlaps / overlaps.sum(1, keepdim=True)
