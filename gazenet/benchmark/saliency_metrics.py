"""Timings of the saliency metrics per 360x640 map, compared with pysaliency if it is installed."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

from gazenet.benchmark.timing import BenchmarkContext, Row, create_row, import_optional
from gazenet.gaze.maps import render_fixation_maps
from gazenet.metrics import saliency

_FRAME_COUNT = 16
_MAP_SIZE = (360, 640)
_VIEWER_COUNT = 32
_NEGATIVE_COUNT = 3000


def time_saliency_metrics(context: BenchmarkContext) -> Iterator[Row]:
    """Time each metric separately, then all of them in one call."""
    generator = torch.Generator().manual_seed(0)
    gaze, predicted_points = torch.rand(2, _FRAME_COUNT, _VIEWER_COUNT, 2, generator=generator)
    negative_points = torch.rand(_NEGATIVE_COUNT, 2, generator=generator)
    maps, ground_truth = (
        render_fixation_maps(points, _MAP_SIZE, (0.04, 0.07)) + 0.01 for points in (predicted_points, gaze)
    )
    peer_functions = (
        _create_peer_functions(*(tensor.numpy() for tensor in (maps, gaze, ground_truth, negative_points)))
        if import_optional("pysaliency")
        else {}
    )
    maps, gaze, ground_truth, negative_points = (
        tensor.to(context.device) for tensor in (maps, gaze, ground_truth, negative_points)
    )
    metric_functions = {
        "auc": partial(saliency.auc, maps, gaze),
        "auc_judd": partial(saliency.auc_judd, maps, gaze),
        "sauc": partial(saliency.shuffled_auc, maps, gaze, negative_points),
        "nss": partial(saliency.nss, maps, gaze),
        "cc": partial(saliency.cc, maps, ground_truth),
        "sim": partial(saliency.sim, maps, ground_truth),
        "info_gain": partial(saliency.info_gain, maps, gaze, ground_truth),
        "kl": partial(saliency.kl, maps, ground_truth),
        "kl_reverse": partial(saliency.kl_reverse, maps, ground_truth),
    }
    peer_ms = {
        name: context.measure_best_ms(partial(_map_frames, function)) / _FRAME_COUNT
        for name, function in peer_functions.items()
    }
    for name, function in metric_functions.items():
        yield create_row(
            f"metric: {name}",
            context.measure_best_ms(function) / _FRAME_COUNT,
            "pysaliency",
            peer_ms.get(name),
        )
    total_ms = (
        context.measure_best_ms(
            partial(saliency.all_scores, maps, gaze, ground_truth, ground_truth, negative_points)
        )
        / _FRAME_COUNT
    )
    yield create_row("all nine metrics", total_ms, "pysaliency", sum(peer_ms.values()))


def _map_frames(function: Callable[[int], Any]) -> list[Any]:
    """Call `function` with each frame index."""
    return list(map(function, range(_FRAME_COUNT)))


def _create_peer_functions(
    maps: np.ndarray, gaze: np.ndarray, ground_truth: np.ndarray, negative_points: np.ndarray
) -> dict[str, Callable[[int], Any]]:
    """Return, for each metric, a function of the frame index that computes it as pysaliency's models do."""
    peer_metrics = import_optional("pysaliency.metrics")
    compute_roc = import_optional("pysaliency.roc").general_roc
    (xs, ys), (negative_x, negative_y) = (
        np.moveaxis((points * _MAP_SIZE[::-1]).astype(int), -1, 0) for points in (gaze, negative_points)
    )

    def compute_auc(t: int, negatives: np.ndarray, judd: int = 0) -> float:
        return compute_roc(maps[t, ys[t], xs[t]].astype(float), negatives.astype(float), judd)[0]

    def compute_log_likelihood(saliency_maps: np.ndarray, t: int) -> float:
        return np.log2(peer_metrics.convert_saliency_map_to_density(saliency_maps[t])[ys[t], xs[t]]).mean()

    return {
        "auc": lambda t: compute_auc(t, maps[t].ravel()),
        "auc_judd": lambda t: compute_auc(t, np.delete(maps[t], ys[t] * _MAP_SIZE[1] + xs[t]), judd=1),
        "sauc": lambda t: compute_auc(t, maps[t, negative_y, negative_x]),
        "nss": lambda t: peer_metrics.NSS(maps[t], xs[t], ys[t]),
        "cc": lambda t: peer_metrics.CC(maps[t], ground_truth[t]),
        "sim": lambda t: peer_metrics.SIM(maps[t], ground_truth[t]),
        "info_gain": lambda t: compute_log_likelihood(maps, t) - compute_log_likelihood(ground_truth, t),
        "kl": lambda t: peer_metrics.MIT_KLDiv(maps[t], ground_truth[t]),
        "kl_reverse": lambda t: peer_metrics.MIT_KLDiv(ground_truth[t], maps[t]),
    }
