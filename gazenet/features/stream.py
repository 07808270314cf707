"""A single pass through a clip at the working size and rate, in chunks, so that memory use is bounded.

A chunk buffers its core frames and up to `context` more on either side. Its flow and volume are computed
lazily, and only for frames that the previous chunk did not cover, so no result depends on the chunk boundaries.

Each shot is chunked like a clip of its own, so nothing that is computed from a chunk crosses a cut.
"""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import batched, groupby, islice, repeat
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gazenet.config.base import VideoConfig
from gazenet.data.item import Item
from gazenet.data.media.frame_batch import batch_frames
from gazenet.data.media.shots import number_shots
from gazenet.data.media.video import Frame, Size, compute_working_size, resample_frames
from gazenet.features.flow import compute_block_flow
from gazenet.features.volume import Volume, compute_hog_votes, compute_mbh_votes
from gazenet.ops.devices import copy_to_device, get_free_gpu_bytes, select_by_device
from gazenet.ops.resize import resize_planes

_CPU_CHUNK_PIXELS = 64 * 320 * 240  # longer chunks exceed the CPU cache, and shorter ones have more overhead
_CUDA_BYTES_PER_PIXEL = 1500  # leaves memory for the chunks of 16 workers
_MAX_CHUNK_LENGTH = 512


class Chunk(ABC):
    """Consecutive working frames of an item. Frame indices count from the start of the clip.

    Attributes:
        item: The clip.
        video: The working size and rate.
        device: The device of all tensors.
        size: Height and width of a working frame, in pixels.
        buffer_start: Index of the first buffered frame. The tensors cover all T buffered frames.
        buffer_stop: Index after the last buffered frame.
        core_start: Index of the first core frame. Each frame of a clip is in the core of exactly one chunk.
        core_stop: Index after the last core frame.
        core_slice: The core frames' positions in the tensors.
        shot_start: Index of the first frame of the shot. A chunk never buffers frames of two shots.
        is_still_image: Whether the shot is a single image without motion, such as a photograph.
        frame_cache: Results by (producer, frame index), retained while the frame is buffered.
    """

    def __init__(
        self,
        item: Item,
        video: VideoConfig,
        device: torch.device,
        size: Size,
        buffer_range: range,
        core_range: range,
        shot_start: int = 0,
        is_still_image: bool = False,
    ) -> None:
        self.item = item
        self.video = video
        self.device = device
        self.size = size
        self.buffer_start = buffer_range.start
        self.buffer_stop = buffer_range.stop
        self.core_start = core_range.start
        self.core_stop = core_range.stop
        self.core_slice = slice(self.core_start - self.buffer_start, self.core_stop - self.buffer_start)
        self.shot_start = shot_start
        self.is_still_image = is_still_image
        self.frame_cache: dict[tuple[object, int], Tensor] = {}

    def __len__(self) -> int:
        """Return the number of core frames."""
        return self.core_stop - self.core_start

    @property
    def times(self) -> np.ndarray:
        """Timestamps of the core frames, in seconds."""
        return np.arange(self.core_start, self.core_stop) / self.video.rate

    @property
    @abstractmethod
    def gray(self) -> Tensor:
        """(T, H, W) gray levels in [0, 255]; uint8 if decoded from a file."""

    @property
    @abstractmethod
    def rgb(self) -> Tensor:
        """(T, 3, H, W) in [0, 255]; uint8 if decoded from a file. Available only if color was requested."""

    @property
    @abstractmethod
    def flow(self) -> Tensor:
        """(T, 2, H / 4, W / 4) block flow, in working pixels per working frame at any source frame rate."""

    @property
    @abstractmethod
    def volume(self) -> Volume:
        """The HoG and MBH orientation volume of the buffered frames."""

    def resize_frames(self, longer_side: int) -> "Chunk":
        """Return the same frames at another working size, without color.

        Args:
            longer_side: The working size, in pixels.

        Returns:
            A chunk with its own flow and volume. A chunk that is not from a file is returned unchanged.
        """
        return self


@dataclass(eq=False)
class _ScaledFrame:
    """A decoded frame at the working size. Instances are hashed by identity."""

    time: float
    gray: Tensor
    rgb: Tensor | None
    repeat_count: int  # the number of working frames that show it
    _resized_frames: dict[Size, "_ScaledFrame"] = field(default_factory=dict)

    def get_resized_frame(self, size: Size) -> "_ScaledFrame":
        """Return the grayscale frame at `size`, as the same instance on every call."""
        if size not in self._resized_frames:
            gray = resize_planes(self.gray[None], size)[0]
            self._resized_frames[size] = _ScaledFrame(self.time, gray, None, self.repeat_count)
        return self._resized_frames[size]


class _ResampledFrame(NamedTuple):
    """A frame at the working rate: its image, and the two decoded frames between which its flow is measured."""

    image: _ScaledFrame
    flow_source: _ScaledFrame
    flow_target: _ScaledFrame


class _DecodedChunk(Chunk):
    """A chunk of a file, which reuses the results of the previous chunk where the two overlap."""

    def __init__(
        self,
        item: Item,
        video: VideoConfig,
        device: torch.device,
        frames: list[_ResampledFrame],
        buffer_start: int,
        core_range: range,
        shot_start: int,
        warp_count: int | None,
    ) -> None:
        height, width = frames[0].image.gray.shape
        buffer_range = range(buffer_start, buffer_start + len(frames))
        is_still_image = frames[0].flow_source is frames[0].flow_target
        super().__init__(
            item, video, device, (height, width), buffer_range, core_range, shot_start, is_still_image
        )
        self._frames = frames
        self._warp_count = warp_count
        self._overlap_flow: Tensor | None = None
        self._overlap_volume: Volume | None = None
        self._resized_chunks: dict[Size, _DecodedChunk] = {}
        self._previous_resized_chunks: dict[Size, _DecodedChunk] = {}

    @cached_property
    def gray(self) -> Tensor:
        return torch.stack([frame.image.gray for frame in self._frames])

    @cached_property
    def rgb(self) -> Tensor:
        images = [frame.image.rgb for frame in self._frames if frame.image.rgb is not None]
        return torch.stack(images).permute(0, 3, 1, 2)

    @cached_property
    def flow(self) -> Tensor:
        parts = [] if self._overlap_flow is None else [self._overlap_flow]
        new_frames = self._frames[sum(map(len, parts)) :]
        if new_frames:
            parts.append(self._compute_flow(new_frames))
        return torch.cat(parts)

    @cached_property
    def volume(self) -> Volume:
        overlap = self._overlap_volume
        overlap_length = len(overlap.sums) - 1 if overlap else 0
        if overlap and overlap_length == len(self._frames):
            return overlap
        votes = {
            "hog": compute_hog_votes(self.gray[overlap_length:]),
            "mbh": compute_mbh_votes(self.flow[overlap_length:]),
        }
        volume = Volume.from_votes(votes, overlap)
        self._overlap_volume = None
        return Volume(volume.sums, volume.channels, self.buffer_start)

    def resize_frames(self, longer_side: int) -> Chunk:
        size = compute_working_size(self.item.video_info, longer_side)
        if size == self.size:
            return self
        if size not in self._resized_chunks:
            frames = [
                _ResampledFrame(*(image.get_resized_frame(size) for image in frame)) for frame in self._frames
            ]
            core_range = range(self.core_start, self.core_stop)
            video = replace(self.video, size=longer_side)
            chunk = _DecodedChunk(
                self.item,
                video,
                self.device,
                frames,
                self.buffer_start,
                core_range,
                self.shot_start,
                self._warp_count,
            )
            if previous := self._previous_resized_chunks.pop(size, None):
                chunk.reuse_overlap(previous)
            self._resized_chunks[size] = chunk
        return self._resized_chunks[size]

    def reuse_overlap(self, previous: "_DecodedChunk") -> None:
        """Take over the results that `previous` has already computed for the frames that both chunks buffer."""
        self.frame_cache = {
            key: value for key, value in previous.frame_cache.items() if key[1] >= self.buffer_start
        }
        self._previous_resized_chunks = dict(previous._resized_chunks)
        if "flow" in vars(previous):
            self._overlap_flow = previous.flow[self.buffer_start - previous.buffer_start :]
        if "volume" in vars(previous):
            self._overlap_volume = previous.volume.drop_before(self.buffer_start)

    def _compute_flow(self, frames: list[_ResampledFrame]) -> Tensor:
        """Solve the flow once per distinct pair of decoded frames, and scale it to one working frame."""
        sources = dict.fromkeys(frame.flow_source for frame in frames)
        index_by_source = {source: index for index, source in enumerate(sources)}
        images = torch.stack([image.gray for image in (*sources, frames[-1].flow_target)])
        flow = compute_block_flow(images, self._warp_count)
        seconds = np.array([max(frame.flow_target.time - frame.flow_source.time, 1e-3) for frame in frames])
        pair_indices = copy_to_device([index_by_source[frame.flow_source] for frame in frames], self.device)
        return flow[pair_indices] / copy_to_device((seconds * self.video.rate).tolist(), self.device).view(
            -1, 1, 1, 1
        )


def estimate_frame_count(item: Item, video: VideoConfig) -> int:
    """Estimate the length of a clip without decoding it.

    Args:
        item: The clip.
        video: The working rate.

    Returns:
        The approximate number of working frames, at least 1.
    """
    return 1 if item.is_still_image else max(1, round(item.video_info.duration * video.rate))


def iter_chunks(
    item: Item,
    video: VideoConfig,
    device: torch.device,
    context: int = 0,
    color: bool = False,
    length: int | None = None,
    warp_count: int | None = None,
    min_length: int = 1,
    frame_filter: Callable[[Iterator[Frame]], Iterator[Frame]] = iter,
) -> Iterator[Chunk]:
    """Decode a clip in order and split it into overlapping chunks.

    Args:
        item: The clip.
        video: The working size and rate, and the decoder.
        device: The device of the chunks' tensors.
        context: Number of frames to buffer on either side of the core, where the shot has them.
        color: Whether to provide `Chunk.rgb`.
        length: Number of core frames per chunk, except the last of each shot. By default it depends on
            the device's memory.
        warp_count: Refinement steps per level of the flow; see `compute_block_flow`.
        min_length: Lower bound on the default `length`.
        frame_filter: Applied to the iterator of all decoded frames, before resampling to the working rate.

    Yields:
        Chunks whose cores partition the clip, in temporal order.
    """
    size = compute_working_size(item.video_info, video.size)
    length = length or max(min_length, _choose_chunk_length(size, device))
    with closing(item.iter_frames(video.backend)) as decoded_frames:
        working_frames = resample_frames(frame_filter(decoded_frames), video.rate, 1 / item.video_info.rate)
        if item.is_still_image:
            working_frames = islice(working_frames, 1)
        shot_start = 0
        for shot in _split_shots(_scale_frames(working_frames, size, color, item.flipped, device), device):
            frames = _iter_resampled_frames(shot)
            buffer: list[_ResampledFrame] = []
            buffer_start = core_start = shot_start
            previous = None
            while True:
                missing_count = core_start + length + context - buffer_start - len(buffer)
                buffer = buffer + list(islice(frames, missing_count))
                core_range = range(core_start, min(core_start + length, buffer_start + len(buffer)))
                if not core_range:
                    break
                chunk = _DecodedChunk(
                    item, video, device, buffer, buffer_start, core_range, shot_start, warp_count
                )
                if previous:
                    chunk.reuse_overlap(previous)
                previous = chunk
                yield chunk
                core_start = core_range.stop
                next_buffer_start = max(shot_start, core_start - context)
                buffer = buffer[next_buffer_start - buffer_start :]
                buffer_start = next_buffer_start
            shot_start = core_start


def _scale_frames(
    frames: Iterator[Frame], size: Size, color: bool, flipped: bool, device: torch.device
) -> Iterator[_ScaledFrame]:
    """Scale each distinct frame once, and count its repeats."""
    repeat_counts: deque[int] = deque()

    def drop_repeats() -> Iterator[Frame]:
        for _, group in groupby(frames, lambda frame: frame.time):
            frame, *copies = group
            repeat_counts.append(1 + len(copies))
            yield frame

    def split_frames(images: Tensor) -> tuple[Tensor, ...]:
        return (images.flip(2) if flipped else images).unbind()

    for batch in batch_frames(drop_repeats(), device):
        gray_frames = split_frames(batch.to_gray(size))
        rgb_frames = split_frames(batch.to_rgb(size)) if color else [None] * len(gray_frames)
        for frame, gray, rgb in zip(batch.frames, gray_frames, rgb_frames, strict=True):
            yield _ScaledFrame(frame.time, gray, rgb, repeat_counts.popleft())


def _split_shots(frames: Iterator[_ScaledFrame], device: torch.device) -> Iterator[Iterator[_ScaledFrame]]:
    """Group frames by shot. Each group must be consumed before the next."""
    pending_frames: deque[_ScaledFrame] = deque()

    def iter_gray_batches() -> Iterator[Tensor]:
        # On a GPU, each batch costs one synchronization.
        for batch in batched(frames, select_by_device(device, 32, 256)):
            pending_frames.extend(batch)
            yield torch.stack([frame.gray for frame in batch])

    for _, shot_indices in groupby(number_shots(iter_gray_batches())):
        yield (pending_frames.popleft() for _ in shot_indices)


def _iter_resampled_frames(shot: Iterator[_ScaledFrame]) -> Iterator[_ResampledFrame]:
    """Repeat each frame, and pair it with its successor; the last frame pairs with its predecessor."""
    previous = current = next(shot)
    for following in shot:
        yield from repeat(_ResampledFrame(current, current, following), current.repeat_count)
        previous, current = current, following
    yield from repeat(_ResampledFrame(current, previous, current), current.repeat_count)


def _choose_chunk_length(size: Size, device: torch.device) -> int:
    """Return the multiple of 16 frames of `size` that fits the device's memory budget."""
    pixel_budget = (
        get_free_gpu_bytes(device) // _CUDA_BYTES_PER_PIXEL if device.type == "cuda" else _CPU_CHUNK_PIXELS
    )
    return min(_MAX_CHUNK_LENGTH, max(16, pixel_budget // (size[0] * size[1]) // 16 * 16))
