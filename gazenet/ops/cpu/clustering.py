"""The Numba kernels of `ops.clustering`.

Seeding and Lloyd's loop are fused only for small problems, where the cost of calling operators dominates.
Those kernels hold the points as columns (D, N), so that they vectorize at any depth.
"""

from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba.core import cgutils
from torch import Tensor

from gazenet.ops.clustering import GREEDY_TRIALS, SEEDING_ROUNDS, Clustering
from gazenet.ops.cpu.loops import compile_kernel, emit_broadcast, f32, intrinsic

_MAX_SEEDING_PRODUCTS = 2**25
_MAX_PRODUCTS_PER_POINT = 4096  # beyond it, `find_nearest_centers` is faster than computing every distance
_MAX_LLOYD_PRODUCTS_PER_THREAD = 2**24
_BLOCK_COLUMNS = 64


def select_seeds(pool: Tensor, inverse_noise: Tensor, cluster_count: int) -> Tensor:
    if cluster_count > SEEDING_ROUNDS and cluster_count * pool.numel() > _MAX_SEEDING_PRODUCTS:
        return NotImplemented
    seeds = np.empty((cluster_count, pool.shape[1]), f32)
    _select_seeds(_to_column_blocks(pool), pool.contiguous().numpy(), inverse_noise.numpy(), seeds)
    return torch.from_numpy(seeds)


def compute_cluster_means(points: Tensor, labels: Tensor, cluster_count: int) -> tuple[Tensor, Tensor]:
    means = np.empty((cluster_count, points.shape[1]), f32)
    sizes = np.empty(cluster_count, np.int64)
    _compute_means(points.contiguous().numpy(), labels.numpy(), means, sizes)
    return torch.from_numpy(means), torch.from_numpy(sizes)


def run_lloyd(points: Tensor, centers: Tensor, max_iterations: int, tolerance: float) -> Clustering:
    is_threaded = (
        torch.get_num_threads() > 1 and len(points) * centers.numel() > _MAX_LLOYD_PRODUCTS_PER_THREAD
    )
    if centers.numel() > _MAX_PRODUCTS_PER_POINT or is_threaded:
        return NotImplemented
    means = centers.numpy().copy()
    labels = np.empty(len(points), np.int64)
    arrays = _to_column_blocks(points), points.contiguous().numpy(), means, labels
    error, iteration_count = _run_lloyd(*arrays, max_iterations, float(tolerance))
    if iteration_count < 0:
        return NotImplemented
    return Clustering(torch.from_numpy(means), torch.from_numpy(labels), error, iteration_count)


def _to_column_blocks(points: Tensor) -> np.ndarray:
    """Return (blocks, D, _BLOCK_COLUMNS), padded with zeros."""
    padded = np.zeros((len(points) + -len(points) % _BLOCK_COLUMNS, points.shape[1]), f32)
    padded[: len(points)] = points.numpy()
    return np.ascontiguousarray(padded.reshape(-1, _BLOCK_COLUMNS, points.shape[1]).transpose(0, 2, 1))


@intrinsic
def _compute_block_distances(
    _context: Any, blocks: Any, _block: Any, centers: Any, _k: Any, distances: Any
) -> Any:
    """Fill `distances` with the squared distances from one block of points to center `k`, summed in registers."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        block_array, center_array, distance_array = (
            context.make_array(signature.args[index])(context, builder, args[index]) for index in (0, 2, 4)
        )
        vector_type = ir.VectorType(ir.FloatType(), _BLOCK_COLUMNS)
        depth = builder.extract_value(center_array.shape, 1)
        columns = builder.gep(
            builder.bitcast(block_array.data, vector_type.as_pointer()), [builder.mul(args[1], depth)]
        )
        center = builder.gep(center_array.data, [builder.mul(args[3], depth)])
        total = cgutils.alloca_once_value(builder, vector_type(None))
        with cgutils.for_range(builder, depth) as loop:
            coordinate = emit_broadcast(
                builder, builder.load(builder.gep(center, [loop.index])), _BLOCK_COLUMNS
            )
            offsets = builder.fsub(coordinate, builder.load(builder.gep(columns, [loop.index]), align=4))
            squares = builder.fmul(offsets, offsets, flags=["contract"])
            builder.store(builder.fadd(builder.load(total), squares, flags=["contract"]), total)
        builder.store(
            builder.load(total), builder.bitcast(distance_array.data, vector_type.as_pointer()), align=4
        )

    return numba.void(blocks, numba.intp, centers, numba.intp, distances), generate_code


@compile_kernel
def _select_seeds(blocks: np.ndarray, pool: np.ndarray, inverse_noise: np.ndarray, seeds: np.ndarray) -> None:
    """Fill `seeds` with rows of `pool`, whose column blocks are `blocks`."""
    pool_size, cluster_count = len(pool), len(seeds)
    draw_count = (cluster_count + SEEDING_ROUNDS - 1) // SEEDING_ROUNDS
    distances = np.empty((len(blocks), _BLOCK_COLUMNS), f32)
    priorities = np.empty(pool_size, f32)
    flat_distances = distances.ravel()
    block_distances = np.empty(_BLOCK_COLUMNS, f32)
    for n in range(distances.size):
        flat_distances[n] = np.inf if n < pool_size else 0
    seed = np.int64(0)
    for k in range(cluster_count):
        if k and (k - 1) % draw_count == 0:
            noise = inverse_noise[(k - 1) // draw_count :]
            for n in range(pool_size):
                priorities[n] = flat_distances[n] * noise[n]
        if k and draw_count > 1:
            seed = _pop_maximum(priorities)
        elif k:
            best_error = f32(np.inf)
            for _ in range(min(GREEDY_TRIALS, pool_size)):
                candidate = _pop_maximum(priorities)
                error = f32(0)
                for block in range(len(blocks)):
                    _compute_block_distances(blocks, block, pool, candidate, block_distances)
                    for n in range(_BLOCK_COLUMNS):
                        error += min(block_distances[n], distances[block, n])
                if error < best_error:
                    best_error, seed = error, candidate
        for d in range(pool.shape[1]):
            seeds[k, d] = pool[seed, d]
        for block in range(len(blocks)):
            _compute_block_distances(blocks, block, pool, seed, block_distances)
            for n in range(_BLOCK_COLUMNS):
                distances[block, n] = min(block_distances[n], distances[block, n])


@compile_kernel
def _pop_maximum(values: np.ndarray) -> int:
    """Return the index of the largest non-negative value, and replace that value with −1."""
    bits = values.view(np.int32)
    maximum = np.int32(0)
    for n in range(len(bits)):
        maximum = max(maximum, bits[n])
    index = 0
    while index < len(bits) - 1 and bits[index] != maximum:
        index += 1
    values[index] = -1
    return index


@compile_kernel
def _compute_means(points: np.ndarray, labels: np.ndarray, means: np.ndarray, sizes: np.ndarray) -> None:
    """Fill `means` and `sizes` for each cluster, summing in float64."""
    sums = np.zeros(means.shape, np.float64)
    for k in range(len(sizes)):
        sizes[k] = 0
    for n in range(len(points)):
        label = np.uint64(labels[n])
        sizes[label] += 1
        for d in range(points.shape[1]):
            sums[label, d] += points[n, d]
    for k in range(len(sizes)):
        for d in range(points.shape[1]):
            means[k, d] = sums[k, d] / max(sizes[k], 1)


@compile_kernel
def _run_lloyd(
    blocks: np.ndarray,
    points: np.ndarray,
    centers: np.ndarray,
    labels: np.ndarray,
    max_iterations: int,
    tolerance: float,
) -> tuple[float, int]:
    """Update `centers` in place. Return the error and the iteration count, which is −1 if a cluster is empty."""
    sizes = np.empty(len(centers), np.int64)
    nearest_indices = np.empty(_BLOCK_COLUMNS, np.int32)
    distances, min_distances = np.empty(_BLOCK_COLUMNS, f32), np.empty(_BLOCK_COLUMNS, f32)
    error = previous_error = 0.0
    for iteration in range(max_iterations + 1):
        error = 0.0
        for block in range(len(blocks)):
            for n in range(_BLOCK_COLUMNS):
                min_distances[n], nearest_indices[n] = np.inf, 0
            for k in range(len(centers)):
                _compute_block_distances(blocks, block, centers, k, distances)
                for n in range(_BLOCK_COLUMNS):
                    nearest_indices[n] = max(
                        nearest_indices[n], np.int32(k if distances[n] < min_distances[n] else 0)
                    )
                    min_distances[n] = min(min_distances[n], distances[n])
            block_labels = labels[block * _BLOCK_COLUMNS : (block + 1) * _BLOCK_COLUMNS]
            for n in range(len(block_labels)):
                block_labels[n] = nearest_indices[n]
                error += min_distances[n]
        if iteration == max_iterations or (
            iteration and previous_error - error <= tolerance * previous_error
        ):
            return error, iteration
        _compute_means(points, labels, centers, sizes)
        for size in sizes:
            if size == 0:
                return error, -1
        previous_error = error
    return error, -1
