"""The spatial pyramid paper's strong features: SIFT on 16x16 patches of a regular lattice.

Conventions: the lattice is centered in the image, and a position is a patch's center (x, y), where pixel i
covers [i, i + 1). The image is divided by its maximum. A low-contrast patch is not normalized, so that
constant regions stay near zero and share a visual word.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from gazenet.features.descriptors import LocalFeatures
from gazenet.ops.separable import compute_gaussian_taps, smooth_planes
from gazenet.ops.sift_cells import PATCH_SIZE, compute_sift_cells

_CLIP_THRESHOLD = 0.2


def scale_to_unit_maximum(image: Tensor) -> Tensor:
    """Convert an (H, W) image or a (B, H, W) batch of any dtype to float (B, H, W), each with maximum 1."""
    if image.ndim not in (2, 3) or 0 in image.shape:
        raise ValueError(f"image must be non-empty with shape (H, W) or (B, H, W); got {tuple(image.shape)}")
    batch = image.detach().float().reshape(-1, *image.shape[-2:])
    return batch / batch.amax((1, 2), keepdim=True).clamp(min=1e-12)


def dense_sift(image: Tensor, step: int = 8, sigma: float = 1.0, contrast: float = 1.0) -> LocalFeatures:
    """Compute SIFT descriptors on a regular lattice, by default with the parameters of the authors' code.

    Args:
        image: (H, W) grayscale image or (B, H, W) batch, of any dtype. An image smaller than a patch is padded
            by replicating its border, and gives one descriptor.
        step: Spacing of the patches, in pixels.
        sigma: Standard deviation of the Gaussian derivative filter, in pixels.
        contrast: A descriptor is normalized only if its norm exceeds this threshold.

    Returns:
        (N, 2) patch centers as (x, y), and (N, 128) or (B, N, 128) descriptors.

    Raises:
        ValueError: If `image` is empty or has another shape, or a parameter is not positive.
    """
    if min(step, sigma, contrast) <= 0:
        raise ValueError(
            f"step, sigma and contrast must be positive; got step={step}, sigma={sigma}, contrast={contrast}"
        )
    taps = compute_gaussian_taps(sigma)
    gain = 1 / (taps[len(taps) // 2] + taps[len(taps) // 2 + 1])  # the derivative filter's absolute sum is 2
    batch = scale_to_unit_maximum(image)
    height, width = image.shape[-2:]
    if min(height, width) < PATCH_SIZE:
        pad_y, pad_x = (max(0, PATCH_SIZE - side) for side in (height, width))
        batch = F.pad(batch, (pad_x // 2, pad_x - pad_x // 2, pad_y // 2, pad_y - pad_y // 2), "replicate")
    top, left = ((side - PATCH_SIZE) % step // 2 for side in batch.shape[1:])
    descriptors = compute_sift_cells(smooth_planes(batch, (gain / contrast,), taps), top, left, step)
    ys, xs = (
        torch.arange(count, device=image.device) * step + (offset + min(PATCH_SIZE, side) / 2)
        for count, offset, side in zip(descriptors.shape[1:3], (top, left), (height, width), strict=True)
    )
    norms = torch.linalg.vector_norm(descriptors, dim=3, keepdim=True)
    has_contrast = norms > 1
    descriptors.clamp_(max=torch.where(has_contrast, _CLIP_THRESHOLD * norms, 1.0))
    descriptors /= torch.where(has_contrast, torch.linalg.vector_norm(descriptors, dim=3, keepdim=True), 1.0)
    positions = torch.stack(torch.meshgrid(xs, ys, indexing="xy"), 2).flatten(0, 1)
    return LocalFeatures(positions, descriptors.view(*image.shape[:-2], len(positions), -1))
