"""Histograms of the tubes around tracks, read from an integral volume (see `ops.integral`)."""

import torch
from torch import Tensor

from gazenet.ops.dispatch import dispatch_fused_kernel
from gazenet.ops.integral import compute_box_histograms

CELLS_PER_SIDE, TEMPORAL_CELL_COUNT = 2, 3
CELL_COUNT = TEMPORAL_CELL_COUNT * CELLS_PER_SIDE**2


@dispatch_fused_kernel("cpu")
def describe_tubes(
    volume: Tensor, centers: Tensor, start_frames: Tensor, tube_width: float, bin_counts: tuple[int, ...]
) -> Tensor:
    """Compute the histograms of the tube around each track.

    Args:
        volume: The integral volume (frames, rows, columns, channels).
        centers: (N, T, 2), each track's (x, y) in blocks. T is a multiple of TEMPORAL_CELL_COUNT.
        start_frames: (N,), the volume's frame in which each track begins.
        tube_width: In blocks. Each frame's box snaps to blocks, and is cropped to the volume.
        bin_counts: The sizes of the consecutive groups of channels.

    Returns:
        (N, CELL_COUNT x channels): for each group, the square root of its L1-normalized cells.
    """
    track_count, length, _ = centers.shape
    _, height, width, channel_count = volume.shape
    x, y = torch.stack([centers - tube_width / 2, centers + tube_width / 2], 2).add_(0.5).unbind(3)
    t = start_frames[:, None, None] + torch.arange(length + 1, device=start_frames.device).unfold(0, 2, 1)
    boxes = torch.stack([x.clamp(0, width - 1).long(), y.clamp(0, height - 1).long(), t], 3).flatten(0, 1)
    means = compute_box_histograms(
        volume, boxes, (CELLS_PER_SIDE, CELLS_PER_SIDE, 1), range(channel_count), 0, 0
    )
    cells = means.view(
        track_count, TEMPORAL_CELL_COUNT, length // TEMPORAL_CELL_COUNT, CELLS_PER_SIDE**2, channel_count
    ).sum(2)
    groups = (group.flatten(1) for group in cells.split(list(bin_counts), 3))
    return torch.cat([group / group.sum(1, keepdim=True).clamp(min=1e-12) for group in groups], 1).sqrt_()
