"""The Numba kernels of `ops.row_statistics`. They sum blocks in float32, and the blocks' sums in float64."""

import math

import numpy as np
import torch
from torch import Tensor

from gazenet.ops.cpu.loops import (
    bitcast_to_float32,
    bitcast_to_int32,
    compile_helper,
    compile_kernel,
    f32,
    run_in_threads,
)
from gazenet.ops.row_statistics import EPSILON, Term

_BLOCK_SIZE = 4096
_PIXELS_PER_THREAD = 2**21
_MAX_THRESHOLDS = 128  # with more, sorting the row is faster
_PRODUCT, _MINIMUM = int(Term.PRODUCT), int(Term.MINIMUM)
_SQRT_HALF_BITS = 0x3F3504F3


def summarize_rows(rows: Tensor) -> tuple[Tensor, ...]:
    summary = rows.new_empty(3, len(rows), 1)
    run_in_threads(
        _summarize_rows, len(rows), rows, summary, grain_size=1 + _PIXELS_PER_THREAD // rows.shape[1]
    )
    return summary.unbind()


def sum_terms(
    a: Tensor, a_offset: Tensor, a_scale: Tensor, b: Tensor, b_offset: Tensor, b_scale: Tensor, term: Term
) -> Tensor:
    if a.shape != b.shape or a.dtype != b.dtype:
        return NotImplemented
    sums = a.new_empty(len(a))
    coefficients = torch.cat([a_offset, a_scale, b_offset, b_scale], 1)
    run_in_threads(
        _sum_terms,
        len(a),
        a,
        b,
        coefficients,
        int(term),
        sums,
        grain_size=1 + _PIXELS_PER_THREAD // a.shape[1],
    )
    return sums


def count_below(rows: Tensor, thresholds: Tensor) -> tuple[Tensor, ...]:
    if thresholds.shape[1] > _MAX_THRESHOLDS or {rows.dtype, thresholds.dtype} != {torch.float32}:
        return NotImplemented
    counts = rows.new_zeros(2, *thresholds.shape, dtype=torch.int64)
    run_in_threads(
        _count_below,
        len(rows),
        rows,
        thresholds,
        counts,
        grain_size=1 + _PIXELS_PER_THREAD // (4 * rows.shape[1]),
    )
    return counts.unbind()


@compile_helper
def _flip_negative(bits: int) -> int:
    """Map a float's bits to an int32 of the same order, and back. Unlike float minima, integer ones vectorize."""
    return np.int32(bits ^ (bits >> 31) & 0x7FFFFFFF)  # type: ignore[return-value]


@compile_kernel
def _summarize_rows(start: int, stop: int, rows: np.ndarray, summary: np.ndarray) -> None:
    for t in range(start, stop):
        min_key = np.int32(2**31 - 1)
        max_key = np.int32(-(2**31))
        total = 0.0
        for block_start in range(0, rows.shape[1], _BLOCK_SIZE):
            block = rows[t, block_start : block_start + _BLOCK_SIZE]
            block_total = f32(0)
            for index in range(len(block)):
                key = _flip_negative(bitcast_to_int32(block[index]))
                min_key, max_key = min(min_key, key), max(max_key, key)
                block_total += block[index]
            total += block_total
        summary[0, t, 0] = bitcast_to_float32(_flip_negative(min_key))
        summary[1, t, 0] = bitcast_to_float32(_flip_negative(max_key))
        summary[2, t, 0] = total


@compile_helper
def _compute_log(x: float) -> float:
    """Return the natural logarithm of a positive, normal float32, in operations that vectorize."""
    exponent = np.int32(np.int32(bitcast_to_int32(x) - _SQRT_HALF_BITS) >> 23)
    mantissa = bitcast_to_float32(np.int32(bitcast_to_int32(x) - (exponent << 23)))  # in [√½, √2)
    ratio = (mantissa - f32(1)) / (mantissa + f32(1))
    square = ratio * ratio
    series = f32(2) + square * (
        f32(2 / 3) + square * (f32(2 / 5) + square * (f32(2 / 7) + square * f32(2 / 9)))
    )
    return f32(exponent) * f32(math.log(2)) + ratio * series


@compile_kernel
def _sum_terms(
    start: int, stop: int, a: np.ndarray, b: np.ndarray, coefficients: np.ndarray, term: int, sums: np.ndarray
) -> None:
    for t in range(start, stop):
        a_offset = coefficients[t, 0]
        a_scale = coefficients[t, 1]
        b_offset = coefficients[t, 2]
        b_scale = coefficients[t, 3]
        total = 0.0
        for block_start in range(0, a.shape[1], _BLOCK_SIZE):
            a_block = a[t, block_start : block_start + _BLOCK_SIZE]
            b_block = b[t, block_start : block_start + _BLOCK_SIZE]
            block_total = f32(0)
            if term == _PRODUCT:
                for i in range(len(a_block)):
                    block_total += ((a_block[i] - a_offset) * a_scale) * ((b_block[i] - b_offset) * b_scale)
            elif term == _MINIMUM:
                for i in range(len(a_block)):
                    block_total += min((a_block[i] - a_offset) * a_scale, (b_block[i] - b_offset) * b_scale)
            else:
                for i in range(len(a_block)):
                    p, q = (a_block[i] - a_offset) * a_scale, (b_block[i] - b_offset) * b_scale
                    block_total += q * _compute_log(q / (p + f32(EPSILON)) + f32(EPSILON))
            total += block_total
        sums[t] = total + 0 * (a_scale + b_scale)  # a NaN scale propagates, although `min` would drop it


@compile_kernel
def _count_below(start: int, stop: int, rows: np.ndarray, thresholds: np.ndarray, counts: np.ndarray) -> None:
    for t in range(start, stop):
        for block_start in range(0, rows.shape[1], _BLOCK_SIZE):
            block = rows[t, block_start : block_start + _BLOCK_SIZE]
            for k in range(thresholds.shape[1]):
                threshold = thresholds[t, k]
                below_count = f32(0)
                at_most_count = f32(0)
                for index in range(len(block)):
                    below_count += f32(1) if block[index] < threshold else f32(0)
                    at_most_count += f32(1) if block[index] <= threshold else f32(0)
                counts[0, t, k] += np.int64(below_count)
                counts[1, t, k] += np.int64(at_most_count)
