"""The Triton kernel of `ops.resample`."""

import triton.language as tl
from torch import Tensor

from gazenet.ops.cuda.programs import (
    compile_kernel,
    compute_launch_grid,
    get_program_coordinates,
    interpolate_bilinear,
    launch_kernel,
    store_pixels,
)


def resample_bilinear(
    planes: Tensor, size: tuple[int, int], steps: tuple[float, float], gain: float = 1.0
) -> Tensor:
    resampled = planes.new_empty(*planes.shape[:-2], *size)
    grid = compute_launch_grid(planes.shape[:-2].numel(), *size)
    launch_kernel(
        _resample_bilinear, grid, planes, resampled, *planes.shape[-2:], *size, *map(float, (*steps, gain))
    )
    return resampled


@compile_kernel
def _resample_bilinear(
    planes: tl.tensor,
    resampled: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    row_count: tl.tensor,
    column_count: tl.tensor,
    step_y: tl.tensor,
    step_x: tl.tensor,
    gain: tl.tensor,
) -> None:
    t, y, x = get_program_coordinates(row_count, column_count)
    source_y, source_x = (y + 0.5) * step_y - 0.5, (x + 0.5) * step_x - 0.5
    values = gain * interpolate_bilinear(planes, t, 0, 0, source_y, source_x, height, width)
    store_pixels(resampled, t, y, x, row_count, column_count, values)
