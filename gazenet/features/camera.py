"""Camera motion estimation: one robust homography per frame (Wang and Schmid, ICCV 2013)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from gazenet.features.flow import BLOCK_SIZE

_SAMPLES_PER_SIDE = 18
_INLIER_RADII = (
    4.0,
    2.0,
    1.0,
    0.5,
    0.3,
)  # in pixels; decreasing, so that a large actor is rejected gradually
_RIDGE = 1e-4


def estimate_camera_flow(flow: Tensor) -> Tensor:
    """Estimate the component of the flow that the dominant homography of each frame explains.

    Args:
        flow: (T, 2, h, w) block flow, as (x, y) in pixels.

    Returns:
        (T, 2, h, w) flow induced by the camera, in the same units.
    """
    from kornia.geometry import transform_points  # slow to import, and few jobs stabilize the flow

    frame_count, _, row_count, column_count = flow.shape
    pixels_per_unit = (
        BLOCK_SIZE * max(row_count, column_count) / 2
    )  # normalized coordinates condition the equations
    xs, ys = (
        (torch.arange(count, device=flow.device) + (1 - count) / 2) * (BLOCK_SIZE / pixels_per_unit)
        for count in (column_count, row_count)
    )
    grid = torch.stack(torch.meshgrid(xs, ys, indexing="xy"), 2)
    stride = max(1, max(row_count, column_count) // _SAMPLES_PER_SIDE)
    subsample = slice(stride // 2, None, stride) if min(row_count, column_count) > stride else slice(None)
    homographies = _fit_homographies(
        grid[subsample, subsample].reshape(1, -1, 2).expand(frame_count, -1, -1),
        flow[..., subsample, subsample].flatten(2).mT / pixels_per_unit,
        pixels_per_unit,
    )
    points = grid.view(1, -1, 2).expand(frame_count, -1, -1)
    return ((transform_points(homographies, points) - points) * pixels_per_unit).mT.reshape(flow.shape)


def _fit_homographies(points: Tensor, motion: Tensor, pixels_per_unit: float) -> Tensor:
    """Fit (T, 3, 3) homographies to (T, N, 2) `points` and `motion` by iteratively reweighted least squares."""
    frame_count = len(points)
    device = points.device
    # The equations are linear in H − I, which is exactly zero for a static clip.
    homogeneous = torch.cat([points, torch.ones_like(points[..., :1])], 2)[:, :, None]
    affine_terms = torch.eye(2, device=device)[:, :, None] * homogeneous[..., None, :]
    projective_terms = -(points + motion)[..., None] * points[:, :, None]
    design = torch.cat([affine_terms.flatten(3), projective_terms], 3).flatten(1, 2)
    predicted = motion.median(1, keepdim=True).values
    for radius in _INLIER_RADII:
        weights = (1 + ((motion - predicted) * (pixels_per_unit / radius)).square().sum(2)) ** -2
        weighted_design = (design * weights.repeat_interleave(2, 1)[..., None]).mT
        normal_matrix = weighted_design @ design + _RIDGE * torch.eye(8, device=device)
        right_hand_side = weighted_design @ motion.reshape(frame_count, -1, 1)
        parameters = torch.linalg.solve_ex(normal_matrix, right_hand_side).result
        predicted = (design @ parameters).view_as(motion)
    return F.pad(parameters[..., 0], (0, 1)).view(frame_count, 3, 3) + torch.eye(3, device=device)
