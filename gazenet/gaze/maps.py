"""Empirical saliency (section 7.2): a Gaussian of the fovea's radius on every fixation."""

import numpy as np
import torch
from torch import Tensor

from gazenet.data.fixations import Fixations
from gazenet.data.item import Item
from gazenet.data.media.video import Size


def compute_fovea_radius(item: Item, degrees: float) -> tuple[float, float]:
    """Convert a visual angle to normalized frame coordinates.

    Args:
        item: The clip, whose `degrees_wide` gives the scale.
        degrees: Visual angle.

    Returns:
        The angle as a fraction of the frame width and as a fraction of the frame height.
    """
    info = item.video_info
    width_fraction = degrees / item.degrees_wide
    return width_fraction, width_fraction * info.width / info.height


def get_fixation_points(gaze: Fixations | None, times: np.ndarray) -> Tensor:
    """Look up the fixations in progress at each time.

    Args:
        gaze: A clip's fixations, or None if it has none.
        times: (T,) ascending times in seconds.

    Returns:
        float32 (T, K, 2) normalized (x, y) on the CPU, padded with NaN. K is at least 1.
    """
    if gaze is None:
        return torch.full((len(times), 1, 2), torch.nan, device="cpu")
    frames, rows = gaze.find_active_rows(times)
    columns = np.arange(len(frames)) - np.searchsorted(frames, frames)
    points = np.full((len(times), columns.max(initial=0) + 1, 2), np.nan, dtype=np.float32)
    points[frames, columns] = gaze.xy[rows]
    return torch.from_numpy(points)


def render_fixation_maps(points: Tensor, size: Size, radius: tuple[float, float]) -> Tensor:
    """Render a Gaussian of unit height at each point.

    The Gaussians are evaluated at pixel centers rather than blurred from impulses, so a coarse map keeps
    subpixel positions. They are separable, which makes each frame one small matrix product.

    Args:
        points: (T, K, 2) normalized (x, y). NaN rows are ignored.
        size: Map (height, width).
        radius: Gaussian sigma as fractions of the frame width and height.

    Returns:
        (T, height, width) sums of Gaussians; zero for a frame without points.
    """

    def compute_profile(axis: int, length: int) -> Tensor:
        centers = (torch.arange(length, device=points.device) + 0.5) / length
        exponent = ((centers - points[..., axis, None]) / radius[axis]).square() / 2
        return (-exponent.clamp(max=40)).exp().nan_to_num(0)  # the clamp avoids denormal products

    return compute_profile(1, size[0]).mT @ compute_profile(0, size[1])
