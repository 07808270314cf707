"""The Triton kernel of `ops.votes`."""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from gazenet.ops.cuda.programs import (
    ELEMENTS_PER_PROGRAM,
    compile_kernel,
    compute_central_difference,
    compute_launch_grid,
    get_program_coordinates,
    launch_kernel,
)
from gazenet.ops.votes import ARCTAN_COEFFICIENTS

_A0, _A1, _A2, _A3, _A4 = (tl.constexpr(coefficient / math.tau) for coefficient in ARCTAN_COEFFICIENTS)


def compute_gradient_votes(planes: Tensor, bin_count: int, block_size: int) -> Tensor:
    frame_count, height, width = planes.shape
    votes = planes.new_empty(
        frame_count, height // block_size, width // block_size, bin_count, dtype=torch.float32
    )
    lane_count = triton.next_power_of_2(bin_count)
    launch_kernel(
        _compute_gradient_votes,
        compute_launch_grid(*votes.shape[:3]),
        planes,
        votes,
        height,
        width,
        bin_count,
        lane_count,
        block_size,
    )
    return votes


@compile_kernel
def _compute_gradient_votes(
    planes: tl.tensor,
    votes: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    BIN_COUNT: tl.constexpr,
    LANE_COUNT: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
) -> None:
    row_count, column_count = height // BLOCK_SIZE, width // BLOCK_SIZE
    t, row, column = get_program_coordinates(row_count, column_count)
    k = tl.arange(0, LANE_COUNT)[None, :]
    total = tl.zeros((ELEMENTS_PER_PROGRAM, LANE_COUNT), tl.float32)
    for pixel in range(BLOCK_SIZE * BLOCK_SIZE):
        y = BLOCK_SIZE * row + pixel // BLOCK_SIZE
        x = BLOCK_SIZE * column + pixel % BLOCK_SIZE
        dx, dy = compute_central_difference(planes, t, y, x, height, width)
        distance = tl.abs((_compute_angle_in_turns(dx, dy) * BIN_COUNT)[:, None] - k)
        bin_weights = tl.maximum(1 - tl.minimum(distance, BIN_COUNT - distance), 0.0)
        total += tl.sqrt(dx * dx + dy * dy)[:, None] * bin_weights
    cell = (t * row_count + row) * column_count + column
    tl.store(
        votes + cell[:, None] * BIN_COUNT + k,
        total / (2 * BLOCK_SIZE * BLOCK_SIZE),
        (row < row_count)[:, None] & (k < BIN_COUNT),
    )


@triton.jit
def _compute_angle_in_turns(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    """Return atan2(y, x) as a fraction of a full turn, in [0, 1]."""
    ratio = tl.minimum(tl.abs(x), tl.abs(y)) / tl.maximum(tl.maximum(tl.abs(x), tl.abs(y)), 1e-30)
    square = ratio * ratio
    angle = ratio * ((((square * _A4 + _A3) * square + _A2) * square + _A1) * square + _A0)
    angle = tl.where(tl.abs(y) > tl.abs(x), 0.25 - angle, angle)
    angle = tl.where(x < 0, 0.5 - angle, angle)
    return tl.where(y < 0, 1 - angle, angle)
