"""The Triton kernels of `ops.flow_step`. Each stage that reads its neighbors' results is a separate launch."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from gazenet.ops.cuda.programs import (
    compile_kernel,
    compute_central_difference,
    compute_launch_grid,
    get_program_coordinates,
    interpolate_bilinear,
    launch_kernel,
    load_pixels,
    store_pixels,
)
from gazenet.ops.flow_step import MOMENTUM, NOISE_VARIANCE, SMOOTHNESS, SWEEP_COUNT, TV_EPSILON

_NOISE_VARIANCE, _SMOOTHNESS, _TV_EPSILON = map(tl.constexpr, (NOISE_VARIANCE, SMOOTHNESS, TV_EPSILON))


def refine_flow(images: Tensor, flow: Tensor) -> Tensor:
    images, flow = images.contiguous(), flow.contiguous()
    pair_count, _, row_count, column_count = flow.shape
    warped = torch.empty_like(images[1:])
    system, inverse = flow.new_empty(2, pair_count, 5, row_count, column_count)
    block_grid = compute_launch_grid(pair_count, row_count, column_count)
    launch_kernel(
        _warp_images, compute_launch_grid(*warped.shape), images, flow, warped, row_count, column_count
    )
    launch_kernel(_linearize_system, block_grid, images, warped, flow, system, row_count, column_count)
    launch_kernel(_invert_system, block_grid, system, flow, inverse, row_count, column_count)
    previous_flow = current_flow = flow
    for sweep in range(SWEEP_COUNT):
        next_flow = torch.empty_like(flow) if previous_flow is flow else previous_flow
        iterates = previous_flow, current_flow, next_flow
        momentum = MOMENTUM if sweep else 1.0
        launch_kernel(
            _run_jacobi_sweep, block_grid, inverse, flow, *iterates, momentum, row_count, column_count
        )
        previous_flow, current_flow = current_flow, next_flow
    return current_flow


@triton.jit
def _load_flow(
    flow: tl.tensor, t: tl.tensor, y: tl.tensor, x: tl.tensor, row_count: tl.tensor, column_count: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    u = load_pixels(flow, 2 * t, y, x, row_count, column_count)
    v = load_pixels(flow, 2 * t + 1, y, x, row_count, column_count)
    return u, v


@triton.jit
def _compute_edge_weight(
    flow: tl.tensor,
    t: tl.tensor,
    y: tl.tensor,
    x: tl.tensor,
    row_count: tl.tensor,
    column_count: tl.tensor,
    SIDE: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    """Return the weight of the edge to neighbor `SIDE` (lower, upper, right, left), and that neighbor's y and x."""
    neighbor_y = y + (1, -1, 0, 0)[SIDE]
    neighbor_x = x + (0, 0, 1, -1)[SIDE]
    u, v = _load_flow(flow, t, y, x, row_count, column_count)
    neighbor_u, neighbor_v = _load_flow(flow, t, neighbor_y, neighbor_x, row_count, column_count)
    du, dv = neighbor_u - u, neighbor_v - v
    return _SMOOTHNESS * tl.rsqrt(du * du + dv * dv + _TV_EPSILON * _TV_EPSILON), neighbor_y, neighbor_x


@compile_kernel
def _warp_images(
    images: tl.tensor, flow: tl.tensor, warped: tl.tensor, row_count: tl.tensor, column_count: tl.tensor
) -> None:
    height, width = 2 * row_count, 2 * column_count
    t, y, x = get_program_coordinates(height, width)
    u, v = _load_flow(flow, t, y // 2, x // 2, row_count, column_count)
    store_pixels(
        warped, t, y, x, height, width, interpolate_bilinear(images, t + 1, y, x, v, u, height, width)
    )


@compile_kernel
def _linearize_system(
    images: tl.tensor,
    warped: tl.tensor,
    flow: tl.tensor,
    system: tl.tensor,
    row_count: tl.tensor,
    column_count: tl.tensor,
) -> None:
    height, width = 2 * row_count, 2 * column_count
    t, row, column = get_program_coordinates(row_count, column_count)
    zeros = tl.zeros(row.shape, tl.float32)
    xx, xy, yy, xt, yt = zeros, zeros, zeros, zeros, zeros
    for pixel in tl.static_range(4):
        y, x = 2 * row + pixel // 2, 2 * column + pixel % 2
        first_x, first_y = compute_central_difference(images, t, y, x, height, width)
        second_x, second_y = compute_central_difference(warped, t, y, x, height, width)
        gx, gy = (first_x + second_x) / 4, (first_y + second_y) / 4
        gt = load_pixels(warped, t, y, x, height, width) - load_pixels(images, t, y, x, height, width)
        weight = 0.25 / (gx * gx + gy * gy + gt * gt + _NOISE_VARIANCE)
        xx += weight * gx * gx
        xy += weight * gx * gy
        yy += weight * gy * gy
        xt += weight * gx * gt
        yt += weight * gy * gt
    u, v = _load_flow(flow, t, row, column, row_count, column_count)
    target_x, target_y = 2 * column + 1 + u, 2 * row + 1 + v
    is_inside = (target_x >= 0) & (target_x <= width) & (target_y >= 0) & (target_y <= height)
    planes = xx, xy, yy, xx * u + xy * v - xt, xy * u + yy * v - yt
    for plane in tl.static_range(5):
        values = tl.where(is_inside, planes[plane], 0.0)
        store_pixels(system, 5 * t + plane, row, column, row_count, column_count, values)


@triton.jit
def _compute_window_mean(
    planes: tl.tensor,
    plane: tl.tensor,
    y: tl.tensor,
    x: tl.tensor,
    row_count: tl.tensor,
    column_count: tl.tensor,
) -> tl.tensor:
    total = tl.zeros(y.shape, tl.float32)
    for i in tl.static_range(9):
        total += load_pixels(planes, plane, y + i // 3 - 1, x + i % 3 - 1, row_count, column_count)
    return total / 9


@compile_kernel
def _invert_system(
    system: tl.tensor, flow: tl.tensor, inverse: tl.tensor, row_count: tl.tensor, column_count: tl.tensor
) -> None:
    """Store the three entries of each block's inverse symmetric 2x2 matrix, then the two of its data term."""
    t, y, x = get_program_coordinates(row_count, column_count)
    xx = _compute_window_mean(system, 5 * t, y, x, row_count, column_count)
    xy = _compute_window_mean(system, 5 * t + 1, y, x, row_count, column_count)
    yy = _compute_window_mean(system, 5 * t + 2, y, x, row_count, column_count)
    for side in tl.static_range(4):
        edge_weight = _compute_edge_weight(flow, t, y, x, row_count, column_count, side)[0]
        xx += edge_weight
        yy += edge_weight
    adjugate = (yy, -xy, xx)
    scale = 1 / (xx * yy - xy * xy)
    for plane in tl.static_range(3):
        store_pixels(inverse, 5 * t + plane, y, x, row_count, column_count, adjugate[plane] * scale)
    for plane in tl.static_range(3, 5):
        data_term = _compute_window_mean(system, 5 * t + plane, y, x, row_count, column_count)
        store_pixels(inverse, 5 * t + plane, y, x, row_count, column_count, data_term)


@compile_kernel
def _run_jacobi_sweep(
    inverse: tl.tensor,
    initial_flow: tl.tensor,
    previous_flow: tl.tensor,
    current_flow: tl.tensor,
    next_flow: tl.tensor,
    momentum: tl.tensor,
    row_count: tl.tensor,
    column_count: tl.tensor,
) -> None:
    """Store the next iterate. `next_flow` may alias `previous_flow`, where a valid block reads only its own index."""
    t, y, x = get_program_coordinates(row_count, column_count)
    right_hand_side_u = load_pixels(inverse, 5 * t + 3, y, x, row_count, column_count)
    right_hand_side_v = load_pixels(inverse, 5 * t + 4, y, x, row_count, column_count)
    for side in tl.static_range(4):
        edge_weight, neighbor_y, neighbor_x = _compute_edge_weight(
            initial_flow, t, y, x, row_count, column_count, side
        )
        u, v = _load_flow(current_flow, t, neighbor_y, neighbor_x, row_count, column_count)
        right_hand_side_u += edge_weight * u
        right_hand_side_v += edge_weight * v
    for axis in tl.static_range(2):
        solution = load_pixels(inverse, 5 * t + axis, y, x, row_count, column_count) * right_hand_side_u
        solution += load_pixels(inverse, 5 * t + axis + 1, y, x, row_count, column_count) * right_hand_side_v
        previous_value = load_pixels(previous_flow, 2 * t + axis, y, x, row_count, column_count)
        next_value = previous_value + momentum * (solution - previous_value)
        store_pixels(next_flow, 2 * t + axis, y, x, row_count, column_count, next_value)
