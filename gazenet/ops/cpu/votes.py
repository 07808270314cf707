"""The Numba kernels of `ops.votes`."""

import math

import numpy as np
import torch
from torch import Tensor

from gazenet.ops.cpu.loops import compile_helper, compile_kernel, f32, run_in_threads, split_by_dtype
from gazenet.ops.cpu.simd import (
    LANE_COUNT,
    absolute,
    arange,
    copy_elements,
    fill_zeros,
    load,
    maximum,
    minimum,
    read_row,
    select_less,
    splat,
    sqrt,
    store,
)
from gazenet.ops.votes import ARCTAN_COEFFICIENTS

_A0, _A1, _A2, _A3, _A4 = (coefficient / math.tau for coefficient in ARCTAN_COEFFICIENTS)
_PIXELS_PER_THREAD = 1_000_000


def compute_gradient_votes(planes: Tensor, bin_count: int, block_size: int) -> Tensor:
    frame_count, height, width = planes.shape
    votes = planes.new_empty(
        frame_count, height // block_size, width // block_size, bin_count, dtype=torch.float32
    )
    grain_size = max(1, _PIXELS_PER_THREAD // (height * width))
    run_in_threads(
        _compute_gradient_votes,
        frame_count,
        *split_by_dtype(planes),
        height,
        width,
        block_size,
        votes,
        grain_size=grain_size,
    )
    return votes


def compute_vector_votes(
    x: Tensor, y: Tensor, bin_count: int, block_size: int, weight: Tensor | None = None
) -> Tensor:
    frame_count, height, width = x.shape
    votes = x.new_empty(frame_count, height // block_size, width // block_size, bin_count)
    components = torch.stack([x, y, torch.hypot(x, y) if weight is None else weight], 2)
    run_in_threads(
        _compute_vector_votes,
        frame_count,
        components,
        block_size,
        votes,
        grain_size=max(1, _PIXELS_PER_THREAD // (height * width)),
    )
    return votes


@compile_kernel
def _compute_gradient_votes(
    start: int,
    stop: int,
    byte_planes: np.ndarray,
    float_planes: np.ndarray,
    height: int,
    width: int,
    block_size: int,
    votes: np.ndarray,
) -> None:
    stride = width + 2 * LANE_COUNT
    lines = np.empty(7 * stride, f32)  # three for `_add_votes`, and a ring of four input rows
    cells = np.empty(votes.shape[2] * votes.shape[3] + LANE_COUNT, f32)
    for t in range(start, stop):
        for step in range(-1, votes.shape[1] * block_size + 1):
            line = (3 + (step & 3)) * stride + 1
            offset = (t * height + min(max(step, 0), height - 1)) * width
            read_row(lines, line, byte_planes, float_planes, offset, width)
            lines[line - 1], lines[line + width] = lines[line], lines[line + width - 1]
            if step > 0:
                middle, above = (3 + (step - 1 & 3)) * stride + 1, (3 + (step - 2 & 3)) * stride + 1
                for x in range(0, width, LANE_COUNT):
                    dx = load(lines, middle + x + 1) - load(lines, middle + x - 1)
                    dy = load(lines, line + x) - load(lines, above + x)
                    store(lines, x, dx)
                    store(lines, stride + x, dy)
                    store(lines, 2 * stride + x, 0.5 * sqrt(dx * dx + dy * dy))
                _add_votes(lines, stride, cells, block_size, votes, t, step - 1)


@compile_kernel
def _compute_vector_votes(
    start: int, stop: int, components: np.ndarray, block_size: int, votes: np.ndarray
) -> None:
    height, width = components.shape[1], components.shape[3]
    stride = width + LANE_COUNT
    lines = np.empty(3 * stride, f32)
    cells = np.empty(votes.shape[2] * votes.shape[3] + LANE_COUNT, f32)
    for t in range(start, stop):
        for y in range(votes.shape[1] * block_size):
            for component in range(3):
                copy_elements(
                    lines, component * stride, components, ((t * height + y) * 3 + component) * width, width
                )
            _add_votes(lines, stride, cells, block_size, votes, t, y)


@compile_helper
def _add_votes(
    lines: np.ndarray, stride: int, cells: np.ndarray, block_size: int, votes: np.ndarray, t: int, y: int
) -> None:
    """Add the votes of pixel row `y` to `cells`, and copy those to `votes` after a block's last row.

    `lines` holds the row's x components, y components and weights, and is overwritten.
    """
    column_count, bin_count = votes.shape[2], votes.shape[3]
    for x in range(0, column_count * block_size, LANE_COUNT):
        dx, dy = load(lines, x), load(lines, stride + x)
        ratio = minimum(absolute(dx), absolute(dy)) / maximum(maximum(absolute(dx), absolute(dy)), 1e-30)
        square = ratio * ratio
        turns = ratio * ((((square * _A4 + _A3) * square + _A2) * square + _A1) * square + _A0)
        turns = select_less(absolute(dx), absolute(dy), 0.25 - turns, turns)
        turns = select_less(dx, 0, 0.5 - turns, turns)
        store(lines, x, select_less(dy, 0, 1 - turns, turns) * bin_count)
    if y % block_size == 0:
        fill_zeros(cells, 0, len(cells))
    # A vector holds one cell's bins. Visiting them all is faster than scattering to two.
    half_turn = f32(bin_count / 2)
    for first_bin in range(0, bin_count, LANE_COUNT):
        bin_indices = arange(first_bin)
        scale = select_less(bin_indices, bin_count, 1 / (block_size * block_size), 0)
        for column in range(column_count):
            total = splat(0)
            for pixel in range(column * block_size, (column + 1) * block_size):
                antipode_distance = absolute(absolute(lines[np.uint64(pixel)] - bin_indices) - half_turn)
                total += lines[np.uint64(2 * stride + pixel)] * maximum(
                    antipode_distance - (half_turn - f32(1)), 0
                )
            cell = column * bin_count + first_bin
            store(cells, cell, load(cells, cell) + scale * total)
    if y % block_size == block_size - 1:
        row_size = column_count * bin_count
        copy_elements(votes, (t * votes.shape[1] + y // block_size) * row_size, cells, 0, row_size)
