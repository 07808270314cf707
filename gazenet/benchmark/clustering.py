"""k-means timings, compared with faiss on a CPU and with flash-kmeans on a GPU."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor

from gazenet.benchmark.classification import WORD_COUNT
from gazenet.benchmark.timing import BenchmarkContext, Row, create_row, import_optional
from gazenet.data.dataset import read_dataset
from gazenet.data.media.images import open_image
from gazenet.encoding.kmeans import KMeans
from gazenet.features.descriptors import MBH, HoG
from gazenet.features.sift import dense_sift
from gazenet.ops.nearest import find_nearest_centers

type _PeerRun = Callable[[], tuple[Tensor, int]]
_PEER_ITERATIONS = 10
_MAX_ITERATIONS = 30
# (point count, dimension, cluster count)
_SMALL_PROBLEMS = (
    (500, 2, 8),
    (2000, 16, 10),
    (5000, 32, 50),
    (5000, 128, 10),
    (20_000, 64, 200),
    (100_000, 3, 16),
    (3000, 768, 300),
)


def time_kmeans(context: BenchmarkContext) -> Iterator[Row]:
    """Time a vocabulary of 100,000 HoG descriptors."""
    yield from _compare_with_peer(
        context, "HoG", _sample_cuboids(context, HoG((3, 3, 1)), 100_000), WORD_COUNT
    )


def time_sift_kmeans(context: BenchmarkContext) -> Iterator[Row]:
    """Time a vocabulary of dense SIFT, from the images under `--data` or else from the clip's frames."""
    if context.config.data:
        items = read_dataset(context.config.data, "image").items
        images = [
            torch.from_numpy(np.array(open_image(item.path).convert("L")))
            for item in items[:: len(items) // 100 + 1]
        ]
    else:
        images = list(context.read_frames((240, 320), 100))
    descriptors = torch.cat([dense_sift(image).descriptors for image in images])
    order = torch.randperm(len(descriptors), generator=torch.Generator().manual_seed(0))
    yield from _compare_with_peer(context, "SIFT", descriptors[order[:86_000]].to(context.device), 3000)


def time_small_kmeans(context: BenchmarkContext) -> Iterator[Row]:
    """Time small to medium sets of overlapping synthetic Gaussian clusters, at equal iteration counts."""
    generator = torch.Generator().manual_seed(0)
    for point_count, dimension, cluster_count in _SMALL_PROBLEMS:
        means = torch.randn(3 * cluster_count, dimension, generator=generator)
        points = means[torch.arange(point_count) % len(means)] + torch.randn(
            point_count, dimension, generator=generator
        )
        yield next(_compare_with_peer(context, "Gaussian", points.to(context.device), cluster_count))


def time_large_kmeans(context: BenchmarkContext) -> Iterator[Row]:
    """Time one of Table 5's MBH vocabularies."""
    point_count = max(5 * WORD_COUNT, round(500_000 * context.config.scale))
    yield from _compare_with_peer(
        context, "MBH", _sample_cuboids(context, MBH((3, 3, 1)), point_count), WORD_COUNT
    )


def _sample_cuboids(context: BenchmarkContext, descriptor: HoG | MBH, point_count: int) -> Tensor:
    """Return the descriptors of `point_count` random cuboids of the clip."""
    frames = context.read_frames((240, 320), 150)
    generator = torch.Generator().manual_seed(0)
    low, high = torch.tensor([[0, 0, 0, 20, 20, 6], [320, 240, len(frames), 80, 80, 24]])
    boxes = low + (high - low) * torch.rand(point_count, 6, generator=generator)
    return descriptor(frames.to(context.device), boxes.to(context.device))


def _create_peer(
    context: BenchmarkContext, points: Tensor, cluster_count: int
) -> tuple[str, _PeerRun] | None:
    """Return the peer's name, and a function that runs it and returns its centers and its iteration count."""
    if points.is_cuda and (flash_kmeans := import_optional("flash_kmeans")):
        half_points = points.half()[None]  # its fastest input type

        def run_flash_kmeans() -> tuple[Tensor, int]:
            _, centers, iteration_count = flash_kmeans.batch_kmeans_Euclid(
                half_points, cluster_count, _PEER_ITERATIONS
            )
            return centers[0], iteration_count

        return "flash-kmeans", run_flash_kmeans
    if not context.faiss:
        return None
    array = points.cpu().numpy()
    options = {"niter": _PEER_ITERATIONS, "min_points_per_centroid": 1, "max_points_per_centroid": len(array)}

    def run_faiss() -> tuple[Tensor, int]:
        model = context.faiss.Kmeans(array.shape[1], cluster_count, **options)
        model.train(array)
        return torch.from_numpy(model.centroids), len(model.obj)  # it stops early once converged

    return "faiss", run_faiss


def _compare_with_peer(
    context: BenchmarkContext, name: str, points: Tensor, cluster_count: int
) -> Iterator[Row]:
    """Time as many iterations as the peer runs, then the fewest that reach the peer's error."""

    def fit_kmeans(iteration_count: int) -> float:
        return KMeans(cluster_count, iteration_count, tol=-1).fit(points).inertia_

    title = f"k-means {len(points):,} x {points.shape[1]} {name} to {cluster_count:,}"
    peer = _create_peer(context, points, cluster_count)
    if peer is None:
        yield create_row(
            f"{title}, {_PEER_ITERATIONS} iterations",
            context.measure_best_ms(partial(fit_kmeans, _PEER_ITERATIONS)),
        )
        return
    peer_name, run_peer = peer
    peer_centers, peer_iterations = run_peer()
    peer_error = float(find_nearest_centers(points, peer_centers.to(points))[1].sum())
    peer_ms = context.measure_best_ms(run_peer, warm_up=False)

    def measure_iterations(label: str, iteration_count: int) -> Row:
        error_ratio = fit_kmeans(iteration_count) / peer_error
        ms = context.measure_best_ms(partial(fit_kmeans, iteration_count), warm_up=False)
        return create_row(
            f"{title}, {label}", ms, peer_name, peer_ms, iterations=iteration_count, error_ratio=error_ratio
        )

    yield measure_iterations("equal iterations", peer_iterations)
    iteration_counts = range(1, _MAX_ITERATIONS)
    yield measure_iterations(
        "equal error",
        next((count for count in iteration_counts if fit_kmeans(count) <= peer_error), _MAX_ITERATIONS),
    )
