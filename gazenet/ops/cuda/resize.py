"""The Triton kernel of `ops.resize`."""

import math

import triton
import triton.language as tl
from torch import Tensor

from gazenet.ops.cuda.programs import (
    compile_kernel,
    compute_launch_grid,
    get_program_coordinates,
    launch_kernel,
    load_pixels,
    store_pixels,
)


def resize_planes(planes: Tensor, size: tuple[int, int], gain: float = 1.0, offset: float = 0.0) -> Tensor:
    frame_count, height, width = planes.shape
    resized = planes.new_empty(frame_count, *size)
    tap_counts = math.ceil(height / size[0]) + 1, math.ceil(width / size[1]) + 1
    arguments = height, width, *size, *tap_counts, float(gain), float(offset)
    launch_kernel(_resize_planes, compute_launch_grid(*resized.shape), planes, resized, *arguments)
    return resized


@triton.jit
def _compute_box(
    index: tl.tensor, input_length: tl.tensor, output_length: tl.tensor
) -> tuple[tl.tensor, ...]:
    """Return the box's first input pixel, its start within that pixel, and its width."""
    scale = input_length / output_length
    box_width = tl.maximum(scale, 1.0)
    start = (index + 0.5) * scale - box_width / 2
    return tl.floor(start).to(tl.int32), start - tl.floor(start), box_width


@triton.jit
def _compute_overlap(tap: tl.tensor, start: tl.tensor, box_width: tl.tensor) -> tl.tensor:
    return tl.maximum(tl.minimum(start + box_width - tap, 1.0) - tl.maximum(start - tap, 0.0), 0.0)


@compile_kernel
def _resize_planes(
    planes: tl.tensor,
    resized: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    row_count: tl.tensor,
    column_count: tl.tensor,
    row_taps: tl.tensor,
    column_taps: tl.tensor,
    gain: tl.tensor,
    offset: tl.tensor,
) -> None:
    t, y, x = get_program_coordinates(row_count, column_count)
    top, start_y, box_height = _compute_box(y, height, row_count)
    left, start_x, box_width = _compute_box(x, width, column_count)
    total = tl.zeros(y.shape, tl.float32)
    for j in range(column_taps):
        column_total = tl.zeros(y.shape, tl.float32)
        for i in range(row_taps):
            pixel = load_pixels(planes, t, top + i, left + j, height, width)
            column_total += _compute_overlap(i, start_y, box_height) * pixel
        total += _compute_overlap(j, start_x, box_width) * column_total
    level = total * (gain / (box_height * box_width)) + offset + 0.5
    store_pixels(
        resized, t, y, x, row_count, column_count, tl.minimum(tl.maximum(level, 0.0), 255.0).to(tl.uint8)
    )
