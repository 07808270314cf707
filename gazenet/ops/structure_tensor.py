"""The pointwise steps of the space-time Harris detector, before and after its integration window."""

import torch
import torch.nn.functional as F
from torch import Tensor

from gazenet.ops.differences import subtract_neighbors
from gazenet.ops.dispatch import dispatch_fused_kernel


@dispatch_fused_kernel("cpu", "cuda")
def compute_gradient_products(planes: Tensor, spatial_gain: float, temporal_gain: float) -> Tensor:
    """Multiply the components of the space-time gradient in pairs.

    A component is its gain times the difference of a pixel's two neighbors, with replicated edges.

    Args:
        planes: float (T, H, W).
        spatial_gain: The gain along x and y.
        temporal_gain: The gain along t.

    Returns:
        (6, T, H, W): xx, xy, xt, yy, yt and tt.
    """
    padded = F.pad(planes[None, None], (1,) * 6, "replicate")[0, 0]
    x = subtract_neighbors(padded[1:-1, 1:-1, :], 2) * spatial_gain
    y = subtract_neighbors(padded[1:-1, :, 1:-1], 1) * spatial_gain
    t = subtract_neighbors(padded[:, 1:-1, 1:-1], 0) * temporal_gain
    return torch.stack([x * x, x * y, x * t, y * y, y * t, t * t])


@dispatch_fused_kernel("cpu", "cuda")
def compute_harris_response(moments: Tensor, k: float) -> Tensor:
    """Compute det μ − k trace³ μ for symmetric 3x3 matrices μ.

    Args:
        moments: (6, T, H, W), the entries xx, xy, xt, yy, yt and tt.
        k: The weight of the trace term.

    Returns:
        The response, (T, H, W).
    """
    xx, xy, xt, yy, yt, tt = moments
    determinant = xx * (yy * tt - yt * yt) - xy * (xy * tt - yt * xt) + xt * (xy * yt - yy * xt)
    trace = xx + yy + tt
    return determinant - k * trace * trace * trace
