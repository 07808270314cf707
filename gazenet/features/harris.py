"""Space-time Harris corners (Laptev, IJCV 2005), with the parameters of his released code.

Cornerness is det μ − k trace³ μ, where μ is the second-moment matrix of the scale-normalized gradient
(σ L_x, σ L_y, τ L_t) under a window of twice the local variance. Corners are its local maxima.
"""

import itertools
import math

import torch
import torch.nn.functional as F
from torch import Tensor

from gazenet.config.recognition import HARRIS_THRESHOLD
from gazenet.ops.devices import copy_to_device
from gazenet.ops.separable import compute_gaussian_taps, smooth_planes
from gazenet.ops.structure_tensor import compute_gradient_products, compute_harris_response

SPATIAL_VARIANCES = (4, 8)
TEMPORAL_VARIANCES = (2, 4)
FRAMES_PER_TAU = 10
MIN_CHUNK_LENGTH = 128  # in shorter chunks, the context frames would dominate the cost
CONTEXT_FRAMES = (
    14  # combined radius, in frames, of the two temporal Gaussians, the derivative and the maximum test
)
_LEVEL_COUNT = 3
_TRACE_WEIGHT = 0.0005  # k
_BORDER_WIDTH = 2
_NEIGHBORHOOD_CENTER = 13  # index of the center in a flattened 3x3x3 neighborhood


def compute_cornerness(frames: Tensor, spatial_variance: float, temporal_variance: float) -> Tensor:
    """Compute the Harris response at every second pixel; the integration window leaves no finer detail.

    Args:
        frames: (T, H, W) float frames in [0, 1].
        spatial_variance: σ², in pixels².
        temporal_variance: τ², in frames².

    Returns:
        (T, H / 2, W / 2) responses.
    """
    sigma = math.sqrt(spatial_variance)
    tau = math.sqrt(temporal_variance)
    # An even number of taps centers each output sample between the two pixels that it replaces.
    smoothed = smooth_planes(
        frames, compute_gaussian_taps(tau), compute_gaussian_taps(sigma, even_length=True), stride=2
    )
    window_taps = compute_gaussian_taps(math.sqrt(2) * tau), compute_gaussian_taps(math.sqrt(2) * sigma / 2)
    second_moments = smooth_planes(compute_gradient_products(smoothed, sigma / 4, tau / 2), *window_taps)
    return compute_harris_response(second_moments, _TRACE_WEIGHT)


def detect_harris_corners(
    frames: Tensor, frame_range: range | None = None, threshold: float = HARRIS_THRESHOLD
) -> Tensor:
    """Detect space-time corners at all scales.

    Args:
        frames: (T, H, W) uint8 frames.
        frame_range: Indices of the frames to search; by default, all.
        threshold: The response that a corner must exceed.

    Returns:
        (N, 6) corners as (x, y, t, σ, τ, response), in pixels and frames.
    """
    frame_range = frame_range or range(len(frames))
    images = frames / 255
    corners = [frames.new_zeros(0, 6, dtype=torch.float32)]
    for level in range(_LEVEL_COUNT):
        if min(images.shape[1:]) < 4 * _BORDER_WIDTH + 2:
            break
        corners.append(detect_level_corners(images, level, frame_range, threshold))
        images = F.avg_pool2d(images, 2)
    return torch.cat(corners)


def detect_level_corners(
    images: Tensor, level: int, frame_range: range, threshold: float = HARRIS_THRESHOLD
) -> Tensor:
    """Detect the corners of one pyramid level.

    Args:
        images: (T, h, w) float frames in [0, 1], downsampled by 2^`level`.
        level: The pyramid level.
        frame_range: Indices of the frames to search.
        threshold: The response that a corner must exceed.

    Returns:
        (N, 6) corners as (x, y, t, σ, τ, response), in full-resolution pixels and frames.
    """
    corners = []
    for spatial_variance, temporal_variance in itertools.product(SPATIAL_VARIANCES, TEMPORAL_VARIANCES):
        response = compute_cornerness(images, spatial_variance, temporal_variance)
        t, y, x = _find_local_maxima(response, frame_range, threshold).T
        scales = (
            torch.full_like(t, math.sqrt(variance), dtype=torch.float32)
            for variance in (spatial_variance * 4**level, temporal_variance)
        )
        position = (2 * x + 1) * 2**level, (2 * y + 1) * 2**level, t
        corners.append(torch.stack([*position, *scales, response[t, y, x]], 1))
    return torch.cat(corners)


def _find_local_maxima(response: Tensor, frame_range: range, threshold: float) -> Tensor:
    """Return the (N, 3) indices (t, y, x) of the maxima of 3x3x3 neighborhoods that exceed `threshold`."""
    start = max(frame_range.start, 1)
    stop = max(1, min(frame_range.stop, len(response) - 1))
    _, height, width = response.shape

    def get_interior(y_shift: int, x_shift: int) -> Tensor:
        rows = slice(_BORDER_WIDTH + y_shift, height - _BORDER_WIDTH + y_shift)
        return response[start:stop, rows, _BORDER_WIDTH + x_shift : width - _BORDER_WIDTH + x_shift]

    # Few samples are maxima along x and y and above the threshold, so only those get the full neighborhood test.
    center = get_interior(0, 0)
    bound = get_interior(0, -1).clamp(min=threshold)
    for shift in (0, 1), (-1, 0), (1, 0):
        torch.maximum(bound, get_interior(*shift), out=bound)
    candidates = (center >= bound).nonzero()
    candidates += copy_to_device([start, _BORDER_WIDTH, _BORDER_WIDTH], candidates.device)
    offsets = torch.arange(-1, 2, device=candidates.device)
    neighbors = candidates[:, None] + torch.cartesian_prod(offsets, offsets, offsets)
    return candidates[response[neighbors.unbind(2)].argmax(1) == _NEIGHBORHOOD_CENTER]
