"""Lloyd's k-means on the data's device, with k-means++ seeding in rounds."""

import math

import numpy as np
import torch
from torch import Tensor

from gazenet.ops.clustering import SEEDING_ROUNDS, Clustering, compute_cluster_means, run_lloyd, select_seeds
from gazenet.ops.devices import copy_to_device
from gazenet.ops.nearest import find_nearest_centers

_POOL_POINTS_PER_CLUSTER = 8
# For few clusters, the seeding pool is this fraction of the points, so that it costs about one iteration.
_POOL_FRACTION = 1 / 8
_POOL_LIMITS = (512, 4096)


def run_kmeans(
    points: Tensor,
    cluster_count: int,
    iteration_count: int,
    seed: int,
    tolerance: float = 1e-4,
    weights: np.ndarray | None = None,
) -> Clustering:
    """Cluster points with Lloyd's algorithm.

    Args:
        points: (N, D) finite values.
        cluster_count: Number of clusters, at most N.
        iteration_count: Maximum number of iterations.
        seed: Seed of the initialization.
        tolerance: Iteration stops once the inertia decreases by less than this fraction.
        weights: (N,) non-negative weights of the points; by default, 1.

    Returns:
        The centers, the points' labels, the inertia and the number of iterations run.
    """
    points = points.float().contiguous()
    generator = np.random.default_rng(int(seed) % 2**64)
    min_pool_size = min(max(round(_POOL_FRACTION * len(points)), _POOL_LIMITS[0]), _POOL_LIMITS[1])
    pool_size = min(len(points), max(min_pool_size, _POOL_POINTS_PER_CLUSTER * cluster_count))
    if weights is None:
        pool_indices = generator.choice(len(points), pool_size, replace=False)
    else:  # a point's weight becomes its number of copies in the pool
        pool_size = max(pool_size, min_pool_size, _POOL_POINTS_PER_CLUSTER * cluster_count)
        pool_indices = generator.choice(len(points), pool_size, p=weights / weights.sum())
    inverse_noise = 1 / (generator.standard_exponential(pool_size + SEEDING_ROUNDS, np.float32) + 1e-12)
    pool = points.index_select(0, copy_to_device(torch.from_numpy(pool_indices), points.device))
    seeds = select_seeds(pool, copy_to_device(torch.from_numpy(inverse_noise), points.device), cluster_count)
    if weights is None:
        return run_lloyd(points, seeds, max(iteration_count, 0), tolerance)
    return _run_weighted_lloyd(
        points, torch.from_numpy(weights).to(points), seeds, max(iteration_count, 0), tolerance
    )


def fit_centers(points: Tensor, cluster_count: int, iteration_count: int, seed: int) -> Tensor:
    """Return the (K, D) centers of `run_kmeans`, without its last assignment, which only labels the points."""
    points = points.float()
    clustering = run_kmeans(points, cluster_count, iteration_count - 1, seed)
    means, sizes = compute_cluster_means(points, clustering.labels, cluster_count)
    return means.where(sizes[:, None] > 0, clustering.centers)


def _run_weighted_lloyd(
    points: Tensor, weights: Tensor, centers: Tensor, max_iterations: int, tolerance: float
) -> Clustering:
    """Run `run_lloyd`'s iterations with (N,) `weights`, which its fused kernel does not support."""
    weighted_points = torch.cat([points * weights[:, None], weights[:, None]], 1)
    previous_error = math.inf
    for iteration in range(max_iterations + 1):
        labels, distances = find_nearest_centers(points, centers)
        errors = weights * distances
        error = float(errors.sum())
        if iteration == max_iterations or error >= (1 - tolerance) * previous_error:
            break
        means = compute_cluster_means(weighted_points, labels, len(centers))[0]
        is_empty = means[:, -1] == 0
        centers = means[:, :-1] / means[:, -1:]
        relocated_indices = errors.topk(int(is_empty.sum())).indices
        centers[is_empty] = points[relocated_indices.where(errors[relocated_indices] > 0, weights.argmax())]
        previous_error = error
    return Clustering(centers, labels, error, iteration)
