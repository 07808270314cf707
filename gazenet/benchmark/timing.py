"""Timers, peer libraries and the input clip shared by the benchmark steps."""

import importlib
import importlib.util
import time
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gazenet.benchmark.synthetic_data import write_synthetic_clip
from gazenet.config.commands import BenchmarkConfig
from gazenet.data.item import Item
from gazenet.data.media.video import Size, iter_frames

Row = dict[str, Any]
_BUDGET_SECONDS = 1.5
_MAX_RUNS = 100


def import_optional(name: str) -> Any:
    """Import and return the module `name`, or return None if it is not installed."""
    return importlib.import_module(name) if importlib.util.find_spec(name) else None


class BenchmarkContext:
    """State shared by the benchmark steps. A step is a function that takes this context and yields rows.

    Args:
        config: Options of the `benchmark` command.
        device: Device under test.
        temporary_directory: Directory for generated inputs and outputs.
        thread_count: Number of threads for OpenCV and faiss.

    Attributes:
        cv2: The OpenCV module, or None if it is not installed.
        faiss: The faiss module, or None if it is not installed.
    """

    def __init__(
        self, config: BenchmarkConfig, device: torch.device, temporary_directory: Path, thread_count: int
    ) -> None:
        self.config = config
        self.device = device
        self.temporary_directory = temporary_directory
        self.cv2 = import_optional("cv2")
        self.faiss = import_optional("faiss")
        if self.cv2:
            self.cv2.setNumThreads(thread_count)
        if self.faiss:
            self.faiss.omp_set_num_threads(thread_count)

    def measure_once_ms(self, function: Callable[[], object]) -> float:
        """Return the duration of one call in milliseconds, including the work queued on the device."""
        start = time.perf_counter()
        function()
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)
        return 1000 * (time.perf_counter() - start)

    def measure_best_ms(self, function: Callable[[], object], warm_up: bool = True) -> float:
        """Return the shortest duration in milliseconds of repeated calls within `_BUDGET_SECONDS` and `_MAX_RUNS`."""
        if warm_up:
            self.measure_once_ms(function)  # compiles kernels
        durations_ms = [self.measure_once_ms(function)]
        while sum(durations_ms) < 1000 * _BUDGET_SECONDS and len(durations_ms) < _MAX_RUNS:
            durations_ms.append(self.measure_once_ms(function))
        return min(durations_ms)

    @cached_property
    def clip(self) -> Item:
        """The clip given by `--video`, or else a synthetic one."""
        path = Path(
            self.config.video or write_synthetic_clip(self.temporary_directory / "clip.mp4", (240, 320), 150)
        )
        return Item(path, path.name)

    def read_frames(self, size: Size, frame_count: int = 65) -> Tensor:
        """Return up to `frame_count` initial frames of `clip` as uint8 (T, H, W) grayscale on the CPU."""
        decoded = zip(range(frame_count), iter_frames(self.clip.path), strict=False)
        return torch.from_numpy(np.stack([frame.to_gray(size) for _, frame in decoded]))


def create_row(
    name: str, ms: float, peer: str = "", peer_ms: float | None = None, **extra_columns: Any
) -> Row:
    """Return a result row. The peer columns and `speedup` are included only if `peer_ms` is nonzero."""
    result: Row = {"name": name, "ms": ms}
    if peer_ms:
        result |= {"peer": peer, "peer_ms": peer_ms, "speedup": peer_ms / ms}
    return result | extra_columns
