"""The Numba kernel of `ops.pairwise`."""

import numpy as np
import torch
from torch import Tensor

from gazenet.arithmetic import ceil_div
from gazenet.ops.cpu.loops import compile_kernel, f32, run_in_threads

_TILE_COLUMNS, _TILE_DEPTH = 64, 128  # a tile of 32 kB stays in the first-level cache
_MIN_TILED_ROWS = 10  # with fewer rows in x or y, packing tiles costs more than it saves
_MAX_RECIPROCAL = 1e18  # replaces 1 / 0; its square still fits float32
_MIN_RELATIVE_DISTANCE = 0.02  # of the two rows' mass; below it, cancellation loses too many digits


def compare_histograms(x: Tensor, y: Tensor | None, use_chi2: bool) -> Tensor:
    is_symmetric = y is None
    y = x if y is None else y
    output = x.new_zeros(len(x), x.shape[1], y.shape[1])
    if x.dtype == torch.float64 or min(output.shape[1:]) < _MIN_TILED_ROWS:
        grain_size = max(1, 2**22 // y[0].numel())
        run_in_threads(
            _compare_directly, x.shape[1], x, y, use_chi2, is_symmetric, output, grain_size=grain_size
        )
        return output
    shard_count = min(torch.get_num_threads(), ceil_div(y.shape[1], _TILE_COLUMNS))
    for x_rows, y_rows, result in zip(x, y, output, strict=True):
        max_value = max(float(x_rows.max()), 1e-30 if is_symmetric else float(y_rows.max()), 1e-30)
        arguments = shard_count, x_rows, y_rows, use_chi2, is_symmetric, f32(max_value), result
        run_in_threads(_compare_tiled, shard_count, *arguments)
    return output


@compile_kernel
def _compare_tiled(
    shard_index: int,
    _stop: int,
    shard_count: int,
    x: np.ndarray,
    y: np.ndarray,
    use_chi2: bool,
    is_symmetric: bool,
    max_value: float,
    output: np.ndarray,
) -> None:
    """Fill the column tiles of `output` whose index is `shard_index` modulo `shard_count`.

    χ² is computed as Σx + Σy − 4 Σ 1 / (1/x + 1/y), so the empty bins of x can be skipped.
    """
    row_count, depth = x.shape
    tile = _allocate_aligned_zeros(_TILE_DEPTH * _TILE_COLUMNS)
    totals = _allocate_aligned_zeros(_TILE_COLUMNS)
    values = np.empty((row_count, _TILE_DEPTH + 4), f32)
    offsets = np.empty((row_count, _TILE_DEPTH + 4), np.uint32)
    packed_counts = np.empty(row_count, np.int64)
    x_mass = np.zeros(row_count)
    y_mass = np.zeros(len(y))
    for first_bin in range(0, depth, _TILE_DEPTH):
        for i in range(row_count):
            row = x[i, first_bin : first_bin + _TILE_DEPTH]
            packed_counts[i] = _pack_nonzeros(row, values[i], offsets[i])
            x_mass[i] += _invert_for_chi2(values[i, : packed_counts[i]], use_chi2, max_value)
        for first_column in range(shard_index * _TILE_COLUMNS, len(y), shard_count * _TILE_COLUMNS):
            width = min(_TILE_COLUMNS, len(y) - first_column)
            for j in range(width):
                row = y[first_column + j, first_bin : first_bin + _TILE_DEPTH]
                mass = f32(0)
                for k in range(len(row)):
                    tile[np.uint64(k * _TILE_COLUMNS + j)] = row[k]
                    mass += row[k]
                y_mass[first_column + j] += mass
            _invert_for_chi2(tile, use_chi2, max_value)
            for i in range(first_column + width if is_symmetric else row_count):
                totals[:] = 0
                row_values = values[i]
                row_offsets = offsets[i]
                for k in range(packed_counts[i] // 4):
                    m = 4 * k
                    a, b, c, d = row_values[m], row_values[m + 1], row_values[m + 2], row_values[m + 3]
                    p, q, r, s = row_offsets[m], row_offsets[m + 1], row_offsets[m + 2], row_offsets[m + 3]
                    if use_chi2:  # two fractions share a division
                        for j in range(_TILE_COLUMNS):
                            e, f, g, h = a + tile[p + j], b + tile[q + j], c + tile[r + j], d + tile[s + j]
                            totals[j] += (e + f) / (e * f) + (g + h) / (g * h)
                    else:
                        for j in range(_TILE_COLUMNS):
                            pair = min(a, tile[p + j]) + min(b, tile[q + j])
                            totals[j] += pair + min(c, tile[r + j]) + min(d, tile[s + j])
                target = output[i, first_column:]
                for j in range(width):
                    target[j] += totals[j]
    for first_column in range(shard_index * _TILE_COLUMNS, len(y), shard_count * _TILE_COLUMNS):
        for j in range(first_column, min(first_column + _TILE_COLUMNS, len(y))):
            for i in range(j + 1 if is_symmetric else row_count):
                if use_chi2:
                    total_mass = x_mass[i] + y_mass[j]
                    distance = total_mass - 4.0 * max_value * output[i, j]
                    output[i, j] = (
                        distance
                        if distance > _MIN_RELATIVE_DISTANCE * total_mass
                        else _compare_rows(x[i], y[j], True)
                    )
    if is_symmetric:
        _mirror_upper_triangle(shard_index, shard_count, output)


@compile_kernel
def _compare_directly(
    start: int,
    stop: int,
    x: np.ndarray,
    y: np.ndarray,
    use_chi2: bool,
    is_symmetric: bool,
    output: np.ndarray,
) -> None:
    """Fill rows [start, stop) of each matrix in `output`, one pair of histograms at a time."""
    for batch in range(len(x)):
        for i in range(start, stop):
            for j in range(i + 1 if is_symmetric else y.shape[1]):
                output[batch, i, j] = _compare_rows(x[batch, i], y[batch, j], use_chi2)
                if is_symmetric:
                    output[batch, j, i] = output[batch, i, j]


@compile_kernel
def _allocate_aligned_zeros(count: int) -> np.ndarray:
    """Return zeros aligned to a cache line, since a vector load that spans two takes twice as long."""
    buffer = np.zeros(count + 16, f32)
    return buffer[-np.int64(buffer.ctypes.data) % 64 // 4 :][:count]


@compile_kernel
def _mirror_upper_triangle(shard_index: int, shard_count: int, output: np.ndarray) -> None:
    for first_column in range(shard_index * _TILE_COLUMNS, len(output), shard_count * _TILE_COLUMNS):
        for j in range(first_column, min(first_column + _TILE_COLUMNS, len(output))):
            for i in range(j):
                output[j, i] = output[i, j]


@compile_kernel
def _pack_nonzeros(row: np.ndarray, values: np.ndarray, offsets: np.ndarray) -> int:
    """Store the nonzero values of `row` and their tile offsets. Return their count, padded to a multiple of 4."""
    nonzero_count = np.uint64(0)
    for k in range(len(row)):
        values[nonzero_count], offsets[nonzero_count] = row[k], k * _TILE_COLUMNS
        nonzero_count += np.uint64(row[k] > 0)  # branchless
    values[nonzero_count : nonzero_count + np.uint64(4)] = 0
    offsets[nonzero_count : nonzero_count + np.uint64(4)] = 0
    return (int(nonzero_count) + 3) // 4 * 4


@compile_kernel
def _invert_for_chi2(values: np.ndarray, use_chi2: bool, max_value: float) -> float:
    """If `use_chi2`, replace each value v with `max_value` / v and return the original sum. Otherwise return 0."""
    mass = f32(0)
    if use_chi2:
        for k in range(len(values)):
            mass += values[k]
            values[k] = min(max_value / abs(values[k]), f32(_MAX_RECIPROCAL))
    return mass


@compile_kernel
def _compare_rows(x: np.ndarray, y: np.ndarray, use_chi2: bool) -> float:
    """Return the χ² distance or the intersection of two histograms, from its definition."""
    total = x.dtype.type(0)
    tiny = np.finfo(x.dtype).tiny
    for k in range(len(x)):
        total += (x[k] - y[k]) * ((x[k] - y[k]) / max(x[k] + y[k], tiny)) if use_chi2 else min(x[k], y[k])
    return total
