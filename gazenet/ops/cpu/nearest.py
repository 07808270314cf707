"""The Numba kernel of `ops.nearest`, which shortlists with products of bytes.

With quantized x̂ = x + e and ĉ = c + f, the triangle inequality gives |x − c| ≥ |x̂ − ĉ| − |e| − |f|. So only the
few centers that this bound does not exclude are compared in float32, and the result is exact.

A score is (|ĉ|² − 2 x̂·ĉ) / (2 x the two quantization steps), plus a bias. With integer norms of at most L and
a point's step no finer than the centers', it lies in [−L², 1.5 L²], which fits 16 bits for L = 161.
"""

import numpy as np
import torch
from torch import Tensor

from gazenet.arithmetic import ceil_div
from gazenet.ops.cpu.byte_products import (
    MASK_WIDTH,
    TILE_COLUMNS,
    TILE_ROWS,
    compute_threshold_mask,
    find_minimum,
    score_tile,
)
from gazenet.ops.cpu.loops import (
    bitcast_to_float32,
    bitcast_to_int32,
    compile_helper,
    compile_kernel,
    count_trailing_zeros,
    f32,
    run_in_threads,
)
from gazenet.ops.cpu.nearest_wide import compute_distance, search_by_product

_MAX_DEPTH = 1024  # beyond it, the norm limit leaves too few levels per coordinate
_MAX_DEPTH_PER_CENTER = 4
_MAX_NORM = 161
_BIAS = 161**2 - 2**15
_MAX_POINT_LEVEL, _MAX_CENTER_LEVEL = 127, 63  # so that a pair of products does not saturate
_ROUNDING_MARGIN = 0.01  # in quantization steps, for float32's own rounding
_BLOCK_ROWS = 4 * TILE_ROWS
_PRODUCTS_PER_THREAD = 2**25
_POINT_COST = 4096  # the work per point besides its products, in products


def find_nearest_centers(points: Tensor, centers: Tensor) -> tuple[Tensor, Tensor]:
    center_count, depth = centers.shape
    if depth > _MAX_DEPTH or depth >= _MAX_DEPTH_PER_CENTER * center_count:
        return search_by_product(points, centers)
    center_array = centers.float().contiguous().numpy()
    padded_count = ceil_div(center_count, MASK_WIDTH) * MASK_WIDTH
    origin = np.zeros(depth, f32)
    panels = np.empty((padded_count // TILE_COLUMNS, 2 + (depth + 1) // 2, TILE_COLUMNS), np.int16)
    step, error = _quantize_centers(center_array, origin, panels)
    indices, distances = np.empty(len(points), np.int64), np.empty(len(points), f32)
    grain_size = 1 + _PRODUCTS_PER_THREAD // (padded_count * depth + _POINT_COST)
    arguments = points.float(), center_array, origin, panels, step, error, indices, distances
    run_in_threads(_search_quantized, len(points), *arguments, grain_size=grain_size)
    return torch.from_numpy(indices), torch.from_numpy(distances)


@compile_helper
def _compute_step(rows: np.ndarray, n: int, origin: np.ndarray, max_level: int) -> float:
    """Return the finest quantization step that keeps the row's levels and their norm within their limits."""
    max_magnitude_bits = bitcast_to_int32(f32(1e-30))
    squared_norm = f32(0)
    for d in range(rows.shape[1]):
        value = rows[n, d] - origin[d]
        max_magnitude_bits = max(max_magnitude_bits, bitcast_to_int32(abs(value)))
        squared_norm += value * value
    norm_limit = f32(_MAX_NORM - 0.1) - f32(0.5) * np.sqrt(f32(rows.shape[1]))  # leaves room for rounding
    return max(bitcast_to_float32(max_magnitude_bits) / f32(max_level), np.sqrt(squared_norm) / norm_limit)


@compile_helper
def _quantize_row(
    rows: np.ndarray, n: int, origin: np.ndarray, step: float, levels: np.ndarray
) -> tuple[float, float]:
    """Fill `levels`. Return their squared norm, and the norm of the rounding error, in units of `step`."""
    inverse = f32(1) / step
    squared_norm = f32(0)
    squared_error = f32(0)
    for d in range(rows.shape[1]):
        value = (rows[n, d] - origin[d]) * inverse
        level = np.rint(value)
        levels[d] = np.int32(level)
        squared_norm += level * level
        squared_error += (value - level) * (value - level)
    return squared_norm, np.sqrt(squared_error)


@compile_kernel
def _quantize_centers(centers: np.ndarray, origin: np.ndarray, panels: np.ndarray) -> tuple[float, float]:
    """Fill `origin` with the mean and `panels` with the levels. Return the step and the largest error."""
    center_count, depth = centers.shape
    for k in range(center_count):
        for d in range(depth):
            origin[d] += centers[k, d] * f32(1 / center_count)
    levels = np.empty(depth + 1, np.int32)
    levels[depth] = 0
    step = max_error = squared_norm = f32(0)
    for k in range(center_count):
        step = max(step, _compute_step(centers, np.uint64(k), origin, np.int64(_MAX_CENTER_LEVEL)))
    for k in range(len(panels) * TILE_COLUMNS):
        if k < center_count:  # the padding repeats the last center
            squared_norm, error = _quantize_row(centers, np.uint64(k), origin, step, levels)
            max_error = max(max_error, error)
        panel = k // TILE_COLUMNS
        column = k % TILE_COLUMNS
        level_sum = 0
        for pair in range((depth + 1) // 2):
            low, high = levels[np.uint64(2 * pair)], levels[np.uint64(2 * pair + 1)]
            panels[panel, 2 + pair, column] = (-low & 255) | (-high << 8)
            level_sum += low + high
        panels[panel, 0, column] = np.int32(squared_norm * f32(0.5))
        panels[panel, 1, column] = 128 * level_sum + _BIAS  # cancels the 128 that makes the points unsigned
    return step, max_error * step


@compile_kernel
def _search_quantized(
    start: int,
    stop: int,
    points: np.ndarray,
    centers: np.ndarray,
    origin: np.ndarray,
    panels: np.ndarray,
    center_step: float,
    center_error: float,
    indices: np.ndarray,
    distances: np.ndarray,
) -> None:
    """Fill `indices` and `distances` for the points in [start, stop). Ties go to the lowest index."""
    center_count, depth = centers.shape
    pair_count = panels.shape[1] - 2
    padded_count = len(panels) * TILE_COLUMNS
    stride = padded_count + 32  # a power of two would map all rows to the same cache sets
    scores = np.empty((_BLOCK_ROWS, stride), np.int16)
    rows = np.empty((_BLOCK_ROWS, pair_count), np.int32)
    row_factors = np.empty(_BLOCK_ROWS, np.int16)
    levels = np.empty(depth + 1, np.int32)
    steps = np.empty(_BLOCK_ROWS, f32)
    squared_norms = np.empty(_BLOCK_ROWS, f32)
    errors = np.empty(_BLOCK_ROWS, f32)
    levels[depth] = 0
    for block in range(start, stop, _BLOCK_ROWS):
        for row in range(_BLOCK_ROWS):
            n = np.uint64(min(block + row, stop - 1))
            step = max(_compute_step(points, n, origin, np.int64(_MAX_POINT_LEVEL)), center_step)
            steps[row] = step
            squared_norms[row], errors[row] = _quantize_row(points, n, origin, step, levels)
            for pair in range(pair_count):
                word = (levels[np.uint64(2 * pair)] + 128) | (levels[np.uint64(2 * pair + 1)] + 128) << 8
                rows[row, pair] = word | word << 16
            row_factors[row] = np.int32(f32(65535) * center_step / step)
        for panel in range(len(panels)):
            for first_row in range(0, _BLOCK_ROWS, TILE_ROWS):
                score_tile(rows, row_factors, panels, scores, first_row, panel)
        for row in range(min(_BLOCK_ROWS, stop - block)):
            n = np.uint64(block + row)
            offset = row * stride
            min_score = find_minimum(scores, offset, padded_count // MASK_WIDTH)
            first_candidate = np.int64(0)
            for segment_start in range(0, padded_count, MASK_WIDTH):
                mask = compute_threshold_mask(scores, offset + segment_start, min_score)
                if mask:
                    first_candidate = min(segment_start + count_trailing_zeros(mask), center_count - 1)
                    break
            nearest_index = first_candidate
            min_distance = compute_distance(points, n, centers, first_candidate)
            if min_distance > 0:
                radius = (
                    (np.sqrt(min_distance) + center_error) / steps[row] + errors[row] + f32(_ROUNDING_MARGIN)
                )
                limit = (radius * radius - squared_norms[row]) * (f32(0.5) * steps[row] / center_step) + f32(
                    _BIAS + 1
                )
                score_limit = np.int32(max(limit, f32(-32768)) if limit < 32767 else f32(32767))
                for segment_start in range(0, padded_count, MASK_WIDTH):
                    mask = compute_threshold_mask(scores, offset + segment_start, score_limit)
                    while mask:
                        k = segment_start + count_trailing_zeros(mask)
                        mask &= mask - 1
                        if k != first_candidate and k < center_count:
                            distance = compute_distance(points, n, centers, k)
                            if distance < min_distance or (distance == min_distance and k < nearest_index):
                                min_distance, nearest_index = distance, k
            indices[n], distances[n] = nearest_index, min_distance
