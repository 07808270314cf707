"""The Numba kernel of `ops.resample`."""

import math

import numpy as np
import torch
from torch import Tensor

from gazenet.ops.cpu.loops import compile_kernel, f32, run_in_threads
from gazenet.ops.cpu.simd import (
    LANE_COUNT,
    arange,
    copy_elements,
    floor,
    gather,
    load,
    maximum,
    minimum,
    splat,
    store,
)


def resample_bilinear(
    planes: Tensor, size: tuple[int, int], steps: tuple[float, float], gain: float = 1.0
) -> Tensor:
    array = planes.contiguous().numpy()
    resampled = np.empty((*array.shape[:-2], *size), f32)
    arguments = (
        array.ravel(),
        resampled.ravel(),
        *array.shape[-2:],
        *size,
        f32(steps[0]),
        f32(steps[1]),
        f32(gain),
    )
    run_in_threads(
        _resample_bilinear, math.prod(array.shape[:-2]), *arguments, grain_size=1 + 2**21 // math.prod(size)
    )
    return torch.from_numpy(resampled)


@compile_kernel
def _resample_bilinear(
    start: int,
    stop: int,
    planes: np.ndarray,
    resampled: np.ndarray,
    height: int,
    width: int,
    row_count: int,
    column_count: int,
    step_y: float,
    step_x: float,
    gain: float,
) -> None:
    stride = column_count + LANE_COUNT
    lines = np.empty(3 * stride, f32)  # an even and an odd input row resampled along x, then an output row
    for plane in range(start, stop):
        next_row = 0
        for y in range(row_count):
            position = min(max((f32(y) + f32(0.5)) * step_y - f32(0.5), f32(0)), f32(height - 1))
            upper = int(position)
            lower = min(upper + 1, height - 1)
            for row in range(max(next_row, upper), lower + 1):
                for x in range(0, column_count, LANE_COUNT):
                    source_x = minimum(maximum((arange(x) + 0.5) * step_x - 0.5, 0), width - 1)
                    left = floor(source_x)
                    offset = (plane * height + row) * width
                    before = gather(planes, offset, 0, splat(0), left)
                    after = gather(planes, offset, 0, splat(0), minimum(left + 1, width - 1))
                    store(
                        lines, (row & 1) * stride + x, gain * (before + (source_x - left) * (after - before))
                    )
            next_row = lower + 1
            for x in range(0, column_count, LANE_COUNT):
                above, below = load(lines, (upper & 1) * stride + x), load(lines, (lower & 1) * stride + x)
                store(lines, 2 * stride + x, above + (position - f32(upper)) * (below - above))
            copy_elements(resampled, (plane * row_count + y) * column_count, lines, 2 * stride, column_count)
