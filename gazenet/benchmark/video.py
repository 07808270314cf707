"""Timings of the steps that process pixels. Times are per frame; the baseline is OpenCV's Farnebäck flow."""

import importlib.util
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import fmean

import numpy as np
import torch

from gazenet.benchmark.timing import BenchmarkContext, Row, create_row
from gazenet.config.base import VideoConfig
from gazenet.config.experiment import ExperimentConfig
from gazenet.config.recognition import TrajectoryConfig
from gazenet.data.media.images import open_image
from gazenet.data.media.video import Size, compute_working_size, read_video
from gazenet.errors import InputError
from gazenet.features import harris as harris_features
from gazenet.features.flow import optical_flow
from gazenet.features.sift import dense_sift
from gazenet.features.stream import estimate_frame_count
from gazenet.features.trajectories import SHAPE_CHANNEL, iter_trajectory_features
from gazenet.recognition.extractors import create_extractor
from gazenet.runtime.context import ExecutionContext
from gazenet.runtime.model_io import load_saliency

PairFlow = Callable[[np.ndarray, np.ndarray], np.ndarray]
_MIDDLEBURY_FRAME_NAMES = ("frame10.png", "frame11.png")
FARNEBACK = "Farnebäck"


def _create_flow_peers(context: BenchmarkContext) -> dict[str, PairFlow]:
    """Return OpenCV's flow functions by name; empty if OpenCV is not installed."""
    cv2 = context.cv2
    if cv2 is None:
        return {}
    dis = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    return {
        FARNEBACK: lambda first, second: cv2.calcOpticalFlowFarneback(
            first, second, None, 0.5, 3, 15, 3, 5, 1.2, 0
        ),
        "DIS fast": lambda first, second: dis.calc(first, second, None),
    }


def measure_flow_peer_ms(context: BenchmarkContext, name: str, size: Size) -> float | None:
    """Return the milliseconds per frame pair of the flow peer `name`, or None if it is not installed.

    The result is not cached: the speed of a shared host drifts, so each step measures its peer right after itself.
    """
    peer = _create_flow_peers(context).get(name)
    if peer is None:
        return None
    frames = context.read_frames(size, 9).numpy()
    return context.measure_best_ms(lambda: list(map(peer, frames, frames[1:]))) / (len(frames) - 1)


def _measure_baseline_ms(context: BenchmarkContext) -> float | None:
    """Return Farnebäck's milliseconds per frame pair at the clip's default working size."""
    return measure_flow_peer_ms(
        context, FARNEBACK, compute_working_size(context.clip.video_info, VideoConfig.size)
    )


def time_flow(context: BenchmarkContext) -> Iterator[Row]:
    """Time optical flow at two resolutions, with endpoint errors if `--middlebury` is set."""
    errors = _compute_middlebury_errors(context) if context.config.middlebury else {}
    for size in ((240, 320), (404, 720)):
        frames = context.read_frames(size, 33).to(context.device)
        ms = context.measure_best_ms(partial(optical_flow, frames)) / (len(frames) - 1)
        for name in _create_flow_peers(context) or [""]:
            quality = {"error": errors["gazenet"], "peer_error": errors[name]} if errors else {}
            yield create_row(
                f"flow {size[1]}x{size[0]}", ms, name, measure_flow_peer_ms(context, name, size), **quality
            )


def time_small_calls(context: BenchmarkContext) -> Iterator[Row]:
    """Time calls that are dominated by fixed overhead: flow on one frame pair, and reading one clip."""
    for size in ((120, 160), (240, 320), (480, 640)):
        pair = context.read_frames(size, 2)
        peer = _create_flow_peers(context).get("DIS fast")
        ms = context.measure_best_ms(partial(optical_flow, pair.to(context.device)))
        peer_ms = context.measure_best_ms(partial(peer, *pair.numpy())) if peer else None
        yield create_row(f"flow on one pair, {size[1]}x{size[0]}", ms, "DIS fast", peer_ms)

    def read_with_opencv() -> np.ndarray:
        cv2 = context.cv2
        frames = []
        capture = cv2.VideoCapture(
            str(context.clip.path), cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, torch.get_num_threads()]
        )
        while (frame := capture.read()[1]) is not None:
            frames.append(frame)
        return np.stack(frames)

    ms = context.measure_best_ms(partial(read_video, context.clip.path))
    yield create_row(
        "read_video", ms, "OpenCV", context.measure_best_ms(read_with_opencv) if context.cv2 else None
    )


def find_middlebury_flows(directory: Path) -> list[Path]:
    """Find the ground truth of the Middlebury sequences, and check that they can be scored.

    Args:
        directory: The value of `--middlebury`, with one subdirectory per sequence.

    Returns:
        The path of each sequence's flow10.flo, sorted.

    Raises:
        InputError: If there is no sequence, a sequence lacks a frame, or OpenCV is not installed.
    """
    flow_paths = sorted(directory.glob("*/flow10.flo"))
    if not flow_paths:
        raise InputError(f"--middlebury must have subdirectories with flow10.flo; found none in {directory}")
    for frame_path in (path.with_name(name) for path in flow_paths for name in _MIDDLEBURY_FRAME_NAMES):
        if not frame_path.is_file():
            raise InputError(
                f"--middlebury needs both frames beside each flow10.flo; {frame_path} is missing"
            )
    if not importlib.util.find_spec("cv2"):
        raise InputError("--middlebury requires OpenCV; install the extra `benchmark`")
    return flow_paths


def _compute_middlebury_errors(context: BenchmarkContext) -> dict[str, float]:
    """Return the mean endpoint error of each flow method on the Middlebury sequences."""
    flow_paths = find_middlebury_flows(Path(str(context.config.middlebury)))

    def compute_flow(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        pair = torch.from_numpy(np.stack([first, second])).to(context.device)
        return optical_flow(pair)[0].permute(1, 2, 0).cpu().numpy()

    def compute_endpoint_error(method: PairFlow, path: Path) -> float:
        ground_truth = context.cv2.readOpticalFlow(str(path))
        pair = (np.array(open_image(path.with_name(name)).convert("L")) for name in _MIDDLEBURY_FRAME_NAMES)
        return float(
            np.linalg.norm((method(*pair) - ground_truth)[(np.abs(ground_truth) < 1e9).all(2)], axis=1).mean()
        )

    methods: dict[str, PairFlow] = {"gazenet": compute_flow, **_create_flow_peers(context)}
    return {
        name: fmean(compute_endpoint_error(method, path) for path in flow_paths)
        for name, method in methods.items()
    }


def _measure_frame_ms(context: BenchmarkContext, iter_features: Callable[[], Iterator[object]]) -> float:
    """Return the milliseconds per frame with one copy of the clip on each worker, as in an experiment."""
    execution_context = ExecutionContext(context.device)
    ms = context.measure_best_ms(
        lambda: execution_context.map_distributed(
            lambda _: deque(iter_features(), 0), range(execution_context.worker_count), "Timing"
        )
    )
    return ms / execution_context.worker_count / estimate_frame_count(context.clip, VideoConfig())


def time_extraction(context: BenchmarkContext) -> Iterator[Row]:
    """Time decoding, flow, the detector and the cuboid descriptors together."""
    execution_context = ExecutionContext(context.device)
    extractor = create_extractor(
        "cuboids", ExperimentConfig(), load_saliency("detector").to(context.device), execution_context
    )
    ms = _measure_frame_ms(context, lambda: extractor(context.clip))
    yield create_row("decode, flow, detector, descriptors", ms, FARNEBACK, _measure_baseline_ms(context))


def time_trajectories(context: BenchmarkContext) -> Iterator[Row]:
    """Time decoding and dense trajectories together."""

    def iter_track_counts() -> Iterator[int]:
        return (
            len(batch[SHAPE_CHANNEL].positions)
            for batch in iter_trajectory_features(
                context.clip, VideoConfig(), TrajectoryConfig(), context.device
            )
        )

    tracks_per_frame = sum(iter_track_counts()) / estimate_frame_count(context.clip, VideoConfig())
    yield create_row(
        f"decode, trajectories ({tracks_per_frame:.0f} a frame)",
        _measure_frame_ms(context, iter_track_counts),
        FARNEBACK,
        _measure_baseline_ms(context),
    )


def time_harris(context: BenchmarkContext) -> Iterator[Row]:
    """Time the space-time Harris detector per frame and scale."""
    frames = context.read_frames((240, 320)).to(context.device) / 255
    # All four scales of the finest level, where they cost most.
    ms = (
        context.measure_best_ms(lambda: harris_features.detect_level_corners(frames, 0, range(len(frames))))
        / 4
        / len(frames)
    )
    yield create_row("Harris, per scale", ms, FARNEBACK, measure_flow_peer_ms(context, FARNEBACK, (240, 320)))


def time_sift(context: BenchmarkContext) -> Iterator[Row]:
    """Time dense SIFT against OpenCV's SIFT at the same positions."""
    image = context.read_frames((256, 256), 1)[0]
    peer_ms = None
    device_image = image.to(context.device)
    if cv2 := context.cv2:
        points = [cv2.KeyPoint(x, y, 16 / 6, 0) for x, y in dense_sift(image).positions.tolist()]
        peer_ms = context.measure_best_ms(lambda: cv2.SIFT_create().compute(image.numpy(), points))
    yield create_row(
        "dense SIFT 256x256",
        context.measure_best_ms(lambda: dense_sift(device_image)),
        "OpenCV SIFT",
        peer_ms,
    )
