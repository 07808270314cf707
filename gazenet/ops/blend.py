"""Alpha compositing of a low-resolution layer over 8-bit planes."""

import torch.nn.functional as F
from torch import Tensor

from gazenet.ops.dispatch import dispatch_fused_kernel


@dispatch_fused_kernel("cpu")
def blend_layer(planes: Tensor, layer: Tensor) -> Tensor:
    """Composite `layer` over `planes`, as planes x transmittance + premultiplied color.

    Args:
        planes: uint8 (T, H, W).
        layer: (T, 2, h, w), the transmittance and the premultiplied color. It is resized bilinearly.

    Returns:
        uint8 (T, H, W). The caller must keep the result in [0, 255], because it is not clamped.
    """
    transmittance, color = F.interpolate(layer, planes.shape[1:], mode="bilinear").unbind(1)
    return color.addcmul(transmittance, planes).add_(0.5).byte()
