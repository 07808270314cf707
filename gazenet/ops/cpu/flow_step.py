"""The Numba kernel of `ops.flow_step`.

All intermediate planes are interleaved by row in one workspace: a ring of block rows, each with _PLANE_COUNT
lines of `stride` elements. The padding around each line holds its replicated ends.
"""

import numpy as np
import torch
from torch import Tensor

from gazenet.ops.cpu.loops import compile_helper, compile_kernel, f32, run_in_threads
from gazenet.ops.cpu.simd import (
    LANE_COUNT,
    Vector,
    arange,
    copy_elements,
    floor,
    gather,
    load,
    load_even_odd,
    maximum,
    minimum,
    select_less,
    splat,
    sqrt,
    store,
)
from gazenet.ops.flow_step import MOMENTUM, NOISE_VARIANCE, SMOOTHNESS, SWEEP_COUNT, TV_EPSILON

# Plane indices. _FLOW has two iterates of (u, v).
# _SUM and _DIFFERENCE have a plane for each pixel of a 2x2 block.
_FLOW = 0
_EDGE_WEIGHTS = 4
_INVERSE = 8
_DATA_TERM = 11
_SYSTEM = 13
_SUM = 18
_DIFFERENCE = 22
_IMAGE_ROWS = 26
_PLANE_COUNT = 30
_RING_ROWS = 16  # a power of two above the number of rows in flight, SWEEPS + 4


def refine_flow(images: Tensor, flow: Tensor) -> Tensor:
    flow_array = flow.contiguous().numpy()
    refined = np.empty_like(flow_array)
    pair_count, _, row_count, column_count = flow_array.shape
    run_in_threads(
        _refine_flow,
        pair_count,
        images,
        flow_array,
        refined,
        grain_size=1 + 100_000 // (row_count * column_count),
    )
    return torch.from_numpy(refined)


@compile_kernel
def _refine_flow(start: int, stop: int, images: np.ndarray, flow: np.ndarray, refined: np.ndarray) -> None:
    row_count, column_count = flow.shape[2], flow.shape[3]
    stride = (column_count + 2 * LANE_COUNT - 1) // LANE_COUNT * LANE_COUNT
    row_stride = _PLANE_COUNT * stride
    # The stages are pipelined with a lag of one row, so that their rows stay in the cache.
    workspace = np.empty(_RING_ROWS * row_stride + 3 * LANE_COUNT, f32)
    origin = LANE_COUNT + -np.int64(workspace.ctypes.data) // 4 % LANE_COUNT
    for index in range(len(workspace)):
        workspace[index] = 0
    for t in range(start, stop):
        for step in range(row_count + 2 + SWEEP_COUNT):
            for stage in range(max(0, step - row_count + 1), min(step + 1, 3 + SWEEP_COUNT)):
                y = step - stage
                row = origin + y % _RING_ROWS * row_stride
                above = origin + max(y - 1, 0) % _RING_ROWS * row_stride
                below = origin + min(y + 1, row_count - 1) % _RING_ROWS * row_stride
                if stage == 0:
                    _warp_row(workspace, row, stride, images, flow, t, y)
                elif stage == 1:
                    _linearize_row(workspace, row, above, below, stride, row_count, column_count, y)
                elif stage == 2:
                    _invert_row(workspace, row, above, below, stride, column_count)
                else:
                    _sweep_row(workspace, row, above, below, stride, column_count, stage - 3)
                if stage == 2 + SWEEP_COUNT:
                    for axis in range(2):
                        result = row + (_FLOW + SWEEP_COUNT % 2 * 2 + axis) * stride
                        copy_elements(
                            refined,
                            ((2 * t + axis) * row_count + y) * column_count,
                            workspace,
                            result,
                            column_count,
                        )


@compile_helper
def _replicate_ends(workspace: np.ndarray, start: int, column_count: int) -> None:
    workspace[np.uint64(start - 1)] = workspace[np.uint64(start)]
    workspace[np.uint64(start + column_count)] = workspace[np.uint64(start + column_count - 1)]


@compile_helper
def _warp_row(
    workspace: np.ndarray, row: int, stride: int, images: np.ndarray, flow: np.ndarray, t: int, y: int
) -> None:
    """Fill both iterates with the input flow, then the sum and the difference of the two aligned images."""
    row_count, column_count = flow.shape[2], flow.shape[3]
    height, width = 2 * row_count, 2 * column_count
    for plane in range(4):
        start = row + (_FLOW + plane) * stride
        copy_elements(
            workspace, start, flow, ((2 * t + plane % 2) * row_count + y) * column_count, column_count
        )
        _replicate_ends(workspace, start, column_count)
    first_rows = row + _IMAGE_ROWS * stride
    second_image = (t + 1) * height * width
    for line in range(2):
        copy_elements(
            workspace, first_rows + 2 * line * stride, images, (t * height + 2 * y + line) * width, width
        )
    for x in range(0, column_count, LANE_COUNT):
        u, v = load(workspace, row + _FLOW * stride + x), load(workspace, row + (_FLOW + 1) * stride + x)
        left, top = 2 * arange(x) + floor(u), 2 * y + floor(v)
        x_fraction, y_fraction = u - floor(u), v - floor(v)
        x0 = minimum(maximum(left, 0), width - 1)
        x1 = minimum(maximum(left + 1, 0), width - 1)
        x2 = minimum(maximum(left + 2, 0), width - 1)
        upper_even = upper_odd = u
        for line in range(3):
            source_y = minimum(maximum(top + line, 0), height - 1)
            a = gather(images, second_image, width, source_y, x0)
            b = gather(images, second_image, width, source_y, x1)
            c = gather(images, second_image, width, source_y, x2)
            lower_even, lower_odd = a + x_fraction * (b - a), b + x_fraction * (c - b)
            if line:
                pixel = row + 2 * (line - 1) * stride + x
                first_even, first_odd = load_even_odd(workspace, first_rows + 2 * (line - 1) * stride + 2 * x)
                even = upper_even + y_fraction * (lower_even - upper_even)
                odd = upper_odd + y_fraction * (lower_odd - upper_odd)
                store(workspace, pixel + _SUM * stride, even + first_even)
                store(workspace, pixel + (_SUM + 1) * stride, odd + first_odd)
                store(workspace, pixel + _DIFFERENCE * stride, even - first_even)
                store(workspace, pixel + (_DIFFERENCE + 1) * stride, odd - first_odd)
            upper_even, upper_odd = lower_even, lower_odd
    for line in range(2):
        even_start, odd_start = row + (_SUM + 2 * line) * stride, row + (_SUM + 2 * line + 1) * stride
        workspace[np.uint64(odd_start - 1)] = workspace[np.uint64(even_start)]
        workspace[np.uint64(even_start + column_count)] = workspace[np.uint64(odd_start + column_count - 1)]


@compile_helper
def _linearize_row(
    workspace: np.ndarray,
    row: int,
    above: int,
    below: int,
    stride: int,
    row_count: int,
    column_count: int,
    y: int,
) -> None:
    """Fill the five planes of each block's Lucas-Kanade system."""
    upper_line, lower_line = row + _SUM * stride, row + (_SUM + 2) * stride
    line_above = above + (_SUM + 2) * stride if y else upper_line
    line_below = below + _SUM * stride if y < row_count - 1 else lower_line
    for x in range(0, column_count, LANE_COUNT):
        xx = xy = yy = xt = yt = splat(0)
        for pixel in range(4):
            parity, is_lower = pixel & 1, pixel >= 2
            right = (lower_line if is_lower else upper_line) + (1 - parity) * stride + x + parity
            gx = (load(workspace, right) - load(workspace, right - 1)) * 0.25
            next_pixel = (line_below if is_lower else lower_line) + parity * stride + x
            previous_pixel = (upper_line if is_lower else line_above) + parity * stride + x
            gy = (load(workspace, next_pixel) - load(workspace, previous_pixel)) * 0.25
            gt = load(workspace, row + (_DIFFERENCE + pixel) * stride + x)
            weight = 0.25 / (gx * gx + gy * gy + gt * gt + NOISE_VARIANCE)
            weighted_x, weighted_y = weight * gx, weight * gy
            xx, xy, yy = xx + weighted_x * gx, xy + weighted_x * gy, yy + weighted_y * gy
            xt, yt = xt + weighted_x * gt, yt + weighted_y * gt
        u, v = load(workspace, row + _FLOW * stride + x), load(workspace, row + (_FLOW + 1) * stride + x)
        target_x, target_y = 2 * arange(x) + 1 + u, 2 * y + 1 + v
        margin = minimum(
            minimum(target_x, 2 * column_count - target_x), minimum(target_y, 2 * row_count - target_y)
        )
        is_inside = select_less(margin, 0, 0, 1)
        system = row + _SYSTEM * stride + x
        store(workspace, system, is_inside * xx)
        store(workspace, system + stride, is_inside * xy)
        store(workspace, system + 2 * stride, is_inside * yy)
        store(workspace, system + 3 * stride, is_inside * (xx * u + xy * v - xt))
        store(workspace, system + 4 * stride, is_inside * (xy * u + yy * v - yt))
    for plane in range(5):
        _replicate_ends(workspace, row + (_SYSTEM + plane) * stride, column_count)


@compile_helper
def _sum_three_columns(workspace: np.ndarray, index: int) -> Vector:
    return load(workspace, index - 1) + load(workspace, index) + load(workspace, index + 1)


@compile_helper
def _invert_row(
    workspace: np.ndarray, row: int, above: int, below: int, stride: int, column_count: int
) -> None:
    """Fill each block's four edge weights, the inverse of its matrix, and its data term."""
    for plane in range(5):  # _DATA_TERM follows _INVERSE
        for x in range(0, column_count, LANE_COUNT):
            offset = (_SYSTEM + plane) * stride + x
            total = _sum_three_columns(workspace, above + offset) + _sum_three_columns(
                workspace, row + offset
            )
            total += _sum_three_columns(workspace, below + offset)
            store(workspace, row + (_INVERSE + plane) * stride + x, total * (1 / 9))
    for x in range(0, column_count, LANE_COUNT):
        flow = _FLOW * stride + x
        u = load(workspace, row + flow)
        v = load(workspace, row + flow + stride)
        weight_sum = splat(0)
        for side in range(4):
            neighbor = flow + (
                row + 1 if side == 0 else row - 1 if side == 1 else below if side == 2 else above
            )
            du, dv = load(workspace, neighbor) - u, load(workspace, neighbor + stride) - v
            edge_weight = SMOOTHNESS / sqrt(du * du + dv * dv + TV_EPSILON * TV_EPSILON)
            store(workspace, row + (_EDGE_WEIGHTS + side) * stride + x, edge_weight)
            weight_sum += edge_weight
        inverse = row + _INVERSE * stride + x
        xx, yy = load(workspace, inverse) + weight_sum, load(workspace, inverse + 2 * stride) + weight_sum
        xy = load(workspace, inverse + stride)
        scale = 1 / (xx * yy - xy * xy)
        store(workspace, inverse, yy * scale)
        store(workspace, inverse + stride, 0 - xy * scale)
        store(workspace, inverse + 2 * stride, xx * scale)


@compile_helper
def _sweep_row(
    workspace: np.ndarray, row: int, above: int, below: int, stride: int, column_count: int, sweep: int
) -> None:
    """Run one Jacobi sweep on a row, overwriting the previous iterate with the next."""
    current = (_FLOW + 2 * (sweep & 1)) * stride
    previous = row + (_FLOW + 2 - 2 * (sweep & 1)) * stride
    momentum = f32(MOMENTUM if sweep else 1)
    for x in range(0, column_count, LANE_COUNT):
        right_hand_side_u = load(workspace, row + _DATA_TERM * stride + x)
        right_hand_side_v = load(workspace, row + (_DATA_TERM + 1) * stride + x)
        for side in range(4):
            neighbor = (
                current
                + x
                + (row + 1 if side == 0 else row - 1 if side == 1 else below if side == 2 else above)
            )
            edge_weight = load(workspace, row + (_EDGE_WEIGHTS + side) * stride + x)
            right_hand_side_u += edge_weight * load(workspace, neighbor)
            right_hand_side_v += edge_weight * load(workspace, neighbor + stride)
        for axis in range(2):
            inverse = row + (_INVERSE + axis) * stride + x
            index = previous + axis * stride + x
            solution = (
                load(workspace, inverse) * right_hand_side_u
                + load(workspace, inverse + stride) * right_hand_side_v
            )
            store(workspace, index, load(workspace, index) + momentum * (solution - load(workspace, index)))
    _replicate_ends(workspace, previous, column_count)
    _replicate_ends(workspace, previous + stride, column_count)
