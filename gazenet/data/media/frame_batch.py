"""Scaling and color conversion of consecutive decoded frames.

Scaling on the host costs about twice as much as decoding. For a GPU, 8-bit planar YUV is therefore uploaded
as decoded and converted there. FFmpeg converts all other formats, and all frames for a CPU.
"""

from collections.abc import Iterable, Iterator
from itertools import groupby, islice

import av
import numpy as np
import torch
from torch import Tensor

from gazenet.data.media.color import (
    COLORSPACE_STANDARDS,
    FULL_LEVELS,
    LIMITED_LEVELS,
    compute_yuv_to_rgb_matrix,
    get_luma_weights,
    get_output_colorspace,
)
from gazenet.data.media.video import Frame, Size
from gazenet.ops.devices import copy_to_device, select_by_device, stack_on_device
from gazenet.ops.resize import resize_planes

_PLANAR_FORMATS = {f"yuv{full_range}{chroma}p" for full_range in ("", "j") for chroma in (420, 422, 444)}
_FULL_RANGE = 2  # AVCOL_RANGE_JPEG


class FrameBatch:
    """Frames of one clip that share their size and pixel format. Results are uint8 tensors on `device`."""

    def __init__(self, frames: list[Frame], device: torch.device) -> None:
        self.frames = frames
        self.device = device
        self._first_frame = frames[0].decoded
        self._info = frames[0].info
        self._uploaded_planes: dict[int, Tensor] = {}
        self._standard = COLORSPACE_STANDARDS.get(self._first_frame.colorspace)
        self._converts_on_device = (
            device.type == "cuda"
            and self._first_frame.format.name in _PLANAR_FORMATS
            and self._standard is not None
            and self._first_frame.planes[0].line_size > 0
        )

    def to_gray(self, size: Size) -> Tensor:
        """Return full-range BT.601 luma (T, H, W), as FFmpeg defines gray."""
        if not self._converts_on_device:
            return self._stack_images(frame.to_gray(size) for frame in self.frames)
        if self._standard == "ITU601":
            return self._resize_plane(0, size, FULL_LEVELS)
        weights = copy_to_device(get_luma_weights("ITU601"), self.device)
        return (self.to_rgb(size) * weights).sum(3).add_(0.5).byte()

    def to_rgb(self, size: Size) -> Tensor:
        """Return RGB (T, H, W, 3)."""
        if not self._converts_on_device:
            return self._stack_images(frame.to_rgb(size) for frame in self.frames)
        y, u, v = (self._resize_plane(index, size, FULL_LEVELS)[..., None] for index in range(3))
        matrix = compute_yuv_to_rgb_matrix(self._first_frame.colorspace)
        coefficients = np.stack([matrix[:, 1], matrix[:, 2], 0.5 - 128 * (matrix[:, 1] + matrix[:, 2])])
        from_u, from_v, offset = copy_to_device(coefficients.tolist(), self.device)
        return (y + offset).addcmul_(u, from_u).addcmul_(v, from_v).clamp_(0, 255).byte()

    def to_yuv420(self, size: Size) -> list[Tensor]:
        """Return limited-range planes Y (T, H, W), U and V (T, H/2, W/2), in the clip's output colorspace."""
        output_standard = COLORSPACE_STANDARDS[get_output_colorspace(self._info.colorspace)]
        if self._converts_on_device and self._standard == output_standard:
            sizes = size, *[(size[0] // 2, size[1] // 2)] * 2
            return [self._resize_plane(index, sizes[index], LIMITED_LEVELS) for index in range(3)]
        frames = [frame.to_yuv420(size) for frame in self.frames]
        return [self._stack_images(planes) for planes in zip(*frames, strict=True)]

    def _stack_images(self, images: Iterable[np.ndarray]) -> Tensor:
        return stack_on_device([torch.from_numpy(image) for image in images], self.device)

    def _resize_plane(self, index: int, size: Size, levels: tuple[tuple[int, int], ...]) -> Tensor:
        """Return plane `index` at the displayed `size` and orientation, mapped to the range of `levels`."""
        is_full_range = self._first_frame.color_range == _FULL_RANGE or "j" in self._first_frame.format.name
        source_zero, source_span = (FULL_LEVELS if is_full_range else LIMITED_LEVELS)[index]
        zero, span = levels[index]
        gain = span / source_span
        orientation = self._info.orientation
        stored_size = orientation.transform_size(size)
        planes = resize_planes(self._upload_plane(index), stored_size, gain, zero - gain * source_zero)
        if orientation.is_mirrored:
            planes = planes.flip(1)
        return planes.rot90(orientation.quarter_turns, (1, 2)) if orientation.quarter_turns else planes

    def _upload_plane(self, index: int) -> Tensor:
        if index not in self._uploaded_planes:
            plane = self._first_frame.planes[index]
            buffers = [
                torch.frombuffer(frame.decoded.planes[index], dtype=torch.uint8) for frame in self.frames
            ]
            padded = stack_on_device(buffers, self.device).view(-1, plane.height, plane.line_size)
            self._uploaded_planes[index] = padded[..., : plane.width]
        return self._uploaded_planes[index]


def batch_frames(frames: Iterable[Frame], device: torch.device) -> Iterator[FrameBatch]:
    """Group consecutive frames into batches of a bounded number of pixels.

    Args:
        frames: Decoded frames of one clip.
        device: Device of the converted pixels, which also determines the batch size.

    Yields:
        Batches in order. A change of size or pixel format starts a new batch.
    """
    for (width, height, *_), group in groupby(frames, lambda frame: _get_layout(frame.decoded)):
        batch_size = max(1, select_by_device(device, 2**20, 15 * 2**20) // (width * height))
        while batch := list(islice(group, batch_size)):
            yield FrameBatch(batch, device)


def _get_layout(frame: av.VideoFrame) -> tuple[int, int, str, int, int]:
    return frame.width, frame.height, frame.format.name, frame.colorspace, frame.color_range
