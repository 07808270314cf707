"""`ops.nearest` for wide rows or few centers, where quantizing the points would cost more than it saves.

A float32 matrix product ranks the centers, and those within its rounding error of the best are compared exactly.
"""

import numpy as np
import torch
from torch import Tensor

from gazenet.ops.cpu.loops import compile_helper, compile_kernel, f32, run_in_threads

_BLOCK_ELEMENTS = 2**20
_RELATIVE_ERROR = 1e-5  # of a float32 dot product, against the product of the norms


def search_by_product(points: Tensor, centers: Tensor) -> tuple[Tensor, Tensor]:
    """Return each point's nearest center and the squared distance to it."""
    points, centers = points.float().contiguous(), centers.float().contiguous()
    origin = centers.mean(0)
    offsets = centers - origin
    # |x − c|² = |x − origin|² + bias − 2 x · offset
    biases = (offsets * (centers + origin)).sum(1)
    max_offset = float(offsets.norm(dim=1).max())
    error_terms = f32(_RELATIVE_ERROR * max_offset), f32(max_offset + float(origin.norm()))
    indices = torch.empty(len(points), dtype=torch.int64, device="cpu")
    distances = points.new_empty(len(points))
    block_size = max(256, _BLOCK_ELEMENTS // len(centers))
    for block, *outputs in zip(
        *(tensor.split(block_size) for tensor in (points, indices, distances)), strict=True
    ):
        scores = torch.addmm(biases, block, offsets.T, alpha=-2)
        run_in_threads(
            _resolve_candidates,
            len(block),
            block,
            centers,
            scores,
            *error_terms,
            *outputs,
            grain_size=1 + 2**21 // sum(centers.shape),
        )
    return indices, distances


@compile_helper
def compute_distance(points: np.ndarray, n: int, centers: np.ndarray, k: int) -> float:
    """Return the squared distance between point `n` and center `k`."""
    total = f32(0)
    point_row = np.uint64(n)
    center_row = np.uint64(k)
    for d in range(points.shape[1]):
        total += (points[point_row, d] - centers[center_row, d]) * (
            points[point_row, d] - centers[center_row, d]
        )
    return total


@compile_kernel
def _resolve_candidates(
    start: int,
    stop: int,
    points: np.ndarray,
    centers: np.ndarray,
    scores: np.ndarray,
    error_per_norm: float,
    max_center_norm: float,
    indices: np.ndarray,
    distances: np.ndarray,
) -> None:
    """Fill `indices` and `distances` from the centers whose `scores` are within rounding error of the minimum."""
    for n in range(start, stop):
        first_candidate, min_score = np.int64(0), scores[n, 0]
        for k in range(len(centers)):
            if scores[n, k] < min_score:
                first_candidate, min_score = np.int64(k), scores[n, k]
        nearest_index, min_distance = first_candidate, compute_distance(points, n, centers, first_candidate)
        limit = min_score + 2 * error_per_norm * (
            max_center_norm + np.sqrt(min_distance)
        )  # the sum bounds |x|
        for k in range(len(centers)):
            if scores[n, k] <= limit and k != first_candidate:
                distance = compute_distance(points, n, centers, k)
                if distance < min_distance or (distance == min_distance and k < nearest_index):
                    nearest_index, min_distance = np.int64(k), distance
        indices[n], distances[n] = nearest_index, min_distance
