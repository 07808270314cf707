"""The Triton kernel of `ops.separable`: one launch along each axis."""

import triton.language as tl
from torch import Tensor

from gazenet.ops.cuda.programs import (
    clamp_index,
    compile_kernel,
    compute_launch_grid,
    get_program_coordinates,
    launch_kernel,
    load_pixels,
    store_pixels,
)
from gazenet.ops.separable import Taps


def smooth_planes(planes: Tensor, temporal_taps: Taps, spatial_taps: Taps, stride: int = 1) -> Tensor:
    for axis, taps, step in ((-2, spatial_taps, stride), (-1, spatial_taps, stride), (-3, temporal_taps, 1)):
        shape = list(planes.shape)
        shape[axis] = max(1, shape[axis] // step)
        output = planes.new_empty(shape)
        grid = compute_launch_grid(output.shape[:-2].numel(), *shape[-2:])
        launch_kernel(
            _correlate_axis,
            grid,
            planes,
            output,
            taps,
            *planes.shape[-3:],
            *shape[-2:],
            axis,
            step,
            len(taps),
        )
        planes = output
    return planes


@compile_kernel
def _correlate_axis(
    planes: tl.tensor,
    output: tl.tensor,
    taps: tl.tensor,
    frame_count: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    row_count: tl.tensor,
    column_count: tl.tensor,
    AXIS: tl.constexpr,
    STRIDE: tl.constexpr,
    TAP_COUNT: tl.constexpr,
) -> None:
    t, y, x = get_program_coordinates(row_count, column_count)
    frame_index = t.to(tl.int32) % frame_count
    total = tl.zeros(y.shape, tl.float32)
    for k in tl.static_range(TAP_COUNT):
        shift = k - (TAP_COUNT - STRIDE) // 2
        if AXIS == -3:
            plane = t - frame_index + clamp_index(frame_index + shift, frame_count)
            total += taps[k] * load_pixels(planes, plane, y, x, height, width)
        elif AXIS == -2:
            total += taps[k] * load_pixels(planes, t, y * STRIDE + shift, x, height, width)
        else:
            total += taps[k] * load_pixels(planes, t, y, x * STRIDE + shift, height, width)
    store_pixels(output, t, y, x, row_count, column_count, total)
