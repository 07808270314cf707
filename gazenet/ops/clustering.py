"""The steps of k-means: k-means++ seeding in rounds, cluster means, and Lloyd's iterations."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from gazenet.ops.dispatch import dispatch_fused_kernel
from gazenet.ops.nearest import find_nearest_centers

SEEDING_ROUNDS = 24
GREEDY_TRIALS = 8


class Clustering(NamedTuple):
    """The result of k-means.

    Attributes:
        centers: (K, D).
        labels: int64 (N,), the index of each point's nearest center.
        error: The sum of squared distances from the points to their centers.
        iteration_count: The number of center updates.
    """

    centers: Tensor
    labels: Tensor
    error: float
    iteration_count: int


@dispatch_fused_kernel("cpu")
def select_seeds(pool: Tensor, inverse_noise: Tensor, cluster_count: int) -> Tensor:
    """Draw rows of `pool`, each with a probability proportional to its squared distance to the nearest seed.

    Taking the largest ratios of weight to exponential noise is a weighted draw without replacement.

    Args:
        pool: float32 (N, D) candidate points. The first row is the first seed.
        inverse_noise: (N + SEEDING_ROUNDS,) reciprocals of exponential noise. Round r reads from offset r.
        cluster_count: The number of seeds.

    Returns:
        The seeds, (cluster_count, D).
    """
    draw_count = math.ceil(cluster_count / SEEDING_ROUNDS)
    seeds = [pool[:1]]
    distances = (pool - pool[0]).square().sum(1)
    for round_index in range(math.ceil((cluster_count - 1) / draw_count)):
        priorities = distances * inverse_noise[round_index : round_index + len(pool)]
        if draw_count > 1:
            new_seeds = pool[priorities.topk(draw_count).indices]
        else:  # with few clusters each seed matters, so keep the best of several
            candidates = pool[priorities.topk(min(GREEDY_TRIALS, len(pool))).indices]
            errors = torch.cdist(candidates, pool).square().minimum(distances).sum(1)
            new_seeds = candidates[errors.argmin()][None]
        seeds.append(new_seeds)
        distances = distances.minimum(find_nearest_centers(pool, new_seeds)[1])
    return torch.cat(seeds)[:cluster_count]


@dispatch_fused_kernel("cpu")
def compute_cluster_means(points: Tensor, labels: Tensor, cluster_count: int) -> tuple[Tensor, Tensor]:
    """Return each cluster's mean, which is zero if it is empty, and its size."""
    # Summing in sorted order, unlike with atomic additions, is deterministic on CUDA.
    sorted_labels, order = labels.int().sort(stable=True)
    boundaries = torch.searchsorted(
        sorted_labels, torch.arange(cluster_count + 1, device=labels.device, dtype=torch.int32)
    )
    return F.embedding_bag(order, points, boundaries[:-1], mode="mean"), boundaries.diff()


@dispatch_fused_kernel("cpu")
def run_lloyd(points: Tensor, centers: Tensor, max_iterations: int, tolerance: float) -> Clustering:
    """Run Lloyd's iterations. An empty cluster moves to one of the points farthest from their centers.

    Args:
        points: float32 (N, D).
        centers: The initial centers, float32 (K, D). They are not modified.
        max_iterations: The maximum number of center updates.
        tolerance: The relative decrease of the error at or below which the iterations stop.

    Returns:
        The final centers, with the labels and the error that they give.
    """
    previous_error = math.inf
    for iteration in range(max_iterations + 1):
        labels, distances = find_nearest_centers(points, centers)
        means, sizes = compute_cluster_means(points, labels, len(centers))
        error, smallest_size = torch.stack([distances.sum(), sizes.min()]).tolist()  # one GPU sync
        if iteration == max_iterations or (
            iteration and previous_error - error <= tolerance * previous_error
        ):
            break
        if smallest_size == 0:
            empty_clusters = (sizes == 0).nonzero()[:, 0]
            means[empty_clusters] = points[distances.topk(len(empty_clusters)).indices]
        centers, previous_error = means, error
    return Clustering(centers, labels, error, iteration)
