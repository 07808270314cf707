"""The Numba kernel of `ops.blend`."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gazenet.ops.cpu.loops import compile_kernel, f32, run_in_threads


def blend_layer(planes: Tensor, layer: Tensor) -> Tensor:
    blended = torch.empty_like(planes, memory_format=torch.contiguous_format)
    layer_rows = F.interpolate(layer.flatten(1, 2), planes.shape[2], mode="linear").unflatten(1, (2, -1))
    run_in_threads(
        _blend_layer, len(planes), planes, layer_rows, blended, grain_size=max(1, 2**22 // planes[0].numel())
    )
    return blended


@compile_kernel
def _blend_layer(start: int, stop: int, planes: np.ndarray, layer: np.ndarray, blended: np.ndarray) -> None:
    height, width, layer_height = planes.shape[1], planes.shape[2], layer.shape[2]
    for t in range(start, stop):
        for y in range(height):
            position = max((y + 0.5) * layer_height / height - 0.5, 0.0)
            upper = np.uint64(position)
            fraction = f32(position - np.floor(position))
            lower = np.uint64(min(position + 1, layer_height - 1.0))
            for x in range(width):
                above = layer[t, 0, upper, x] * f32(planes[t, y, x]) + layer[t, 1, upper, x]
                below = layer[t, 0, lower, x] * f32(planes[t, y, x]) + layer[t, 1, lower, x]
                blended[t, y, x] = np.int32(above + fraction * (below - above) + f32(0.5))
