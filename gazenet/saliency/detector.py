"""The HoG-MBH fixation detector (section 8).

A window is described on grids of 1x1, 2x2 and 3x3 cells, transformed by the order-3 χ² feature map and scored
by a linear SVM. The score is a sum of one function per descriptor entry, so the feature map is never
materialized: each function is tabulated once, and a window costs one lookup per entry.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from gazenet.arithmetic import ceil_div
from gazenet.classify.chi2_map import FEATURE_COUNT, apply_chi2_map
from gazenet.features.descriptors import MBH, HoG
from gazenet.features.flow import BLOCK_SIZE
from gazenet.features.stream import Chunk
from gazenet.features.volume import Volume, make_window_boxes
from gazenet.ops.devices import copy_to_device, select_by_device
from gazenet.ops.elementary import to_float
from gazenet.ops.lookup import compute_level_values, evaluate_lookup_tables
from gazenet.ops.tracing import split_into_batches
from gazenet.saliency.keyframes import interpolate_keyframes
from gazenet.saliency.source import REFERENCE_SIDE, SaliencySource, blur_maps, mix_with_uniform

_GRIDS = ((1, 1, 1), (2, 2, 1), (3, 3, 1))
_KEYFRAME_STRIDE = 4  # windows overlap in time, so the frames in between are interpolated


class FixationDetector(SaliencySource):
    """A sliding-window fixation detector. `gazenet.load("detector")` returns a trained one.

    A map is exp(`sharpness` x the SVM's score), blurred with a standard deviation of `blur` strides.

    Args:
        window: Side of a window, in pixels of a frame whose longer side is 320.
        frames: Duration of a window, in frames.
        stride: Spacing of the windows, in the same pixels as `window`.
        descriptors: "hog", "mbh" or both.
        frame_side: The longer side, in pixels, of the frames on which the detector is trained. HoG and MBH depend
            on the resolution, so larger frames are scaled down to it. With None, a job's frames are not scaled.
    """

    kind = "detector"
    size_multiple = BLOCK_SIZE
    comparison_priority = 1  # the paper's figures show the detector
    sharpness: Tensor
    blur: Tensor

    def __init__(
        self,
        window: int = 48,
        frames: int = 8,
        stride: int = 12,
        descriptors: Sequence[str] = ("hog", "mbh"),
        frame_side: int | None = None,
    ) -> None:
        super().__init__()
        self.window = window
        self.frames = frames
        self.stride = stride
        self.descriptors = tuple(descriptors)
        self.frame_side = frame_side
        self.context_frames = frames // 2 + _KEYFRAME_STRIDE + 1
        self._extractors = [{"hog": HoG, "mbh": MBH}[name](grid) for name in descriptors for grid in _GRIDS]
        descriptor_length = sum(extractor.dimensions for extractor in self._extractors)
        self.weight = nn.Parameter(torch.zeros(descriptor_length, FEATURE_COUNT))
        self.bias = nn.Parameter(torch.zeros(()))
        self.register_buffer("sharpness", torch.tensor(2.0))
        self.register_buffer("blur", torch.tensor(1.0))

    def get_config(self) -> dict[str, Any]:
        return {
            "window": self.window,
            "frames": self.frames,
            "stride": self.stride,
            "descriptors": list(self.descriptors),
            "frame_side": self.frame_side,
        }

    def shrink_chunk(self, chunk: Chunk) -> Chunk:
        """Return `chunk` at a working size of at most `frame_side`. Enlarging would add no accuracy."""
        return (
            chunk.resize_frames(self.frame_side)
            if self.frame_side and self.frame_side < chunk.video.size
            else chunk
        )

    def compute_score_tables(self) -> Tensor:
        """Tabulate the SVM.

        Returns:
            (D, levels) contribution of each descriptor entry to the score, by its quantized value.
        """
        weight = to_float(self.weight)
        return weight @ apply_chi2_map(compute_level_values(weight.device)).T.to(weight.dtype)

    def describe_windows(self, volume: Volume, centers: Tensor) -> Tensor:
        """Compute the descriptors of individual windows.

        Args:
            volume: The clip's orientation volume.
            centers: (N, 3) window centers, as (x, y, t) in pixels and frames.

        Returns:
            (N, D) concatenated descriptors.
        """
        sizes = (torch.full_like(centers[:, :1], side) for side in self._compute_window_size(volume))
        return self._describe_boxes(volume, volume.compute_corners(torch.cat([centers, *sizes], 1)))

    def describe_frames(self, volume: Volume, frame_indices: Tensor) -> Tensor:
        """Compute the descriptors of the windows that `compute_margins` scores.

        Args:
            volume: The clip's orientation volume.
            frame_indices: (T,) indices in the clip, on the volume's device.

        Returns:
            (T, h, w, D) concatenated descriptors.
        """
        boxes = self._make_lattice_boxes(volume, frame_indices)
        return self._describe_boxes(volume, volume.compute_corners(boxes.flatten(0, 2))).unflatten(
            0, boxes.shape[:3]
        )

    def compute_margins(self, volume: Volume, frame_indices: Tensor) -> Tensor:
        """Score a lattice of windows that covers each of the given frames.

        Args:
            volume: The clip's orientation volume.
            frame_indices: (T,) indices in the clip, on the volume's device.

        Returns:
            (T, h, w) decision values of the SVM.
        """
        boxes = self._make_lattice_boxes(volume, frame_indices)
        tables = self.compute_score_tables().to(volume.dtype)
        all_corners = volume.compute_corners(boxes.flatten(0, 2))
        batches = split_into_batches(all_corners, select_by_device(boxes.device, 2048, 2**17))
        scores = torch.cat(
            [evaluate_lookup_tables(self._describe_boxes(volume, corners), tables) for corners in batches]
        )
        return scores.view(boxes.shape[:3]) + self.bias

    def calibrate_margins(self, margins: Tensor) -> Tensor:
        """Convert decision values to saliency maps.

        Args:
            margins: (T, h, w) result of `compute_margins`.

        Returns:
            (T, h, w) maps, each of which sums to 1.
        """
        maps = (self.sharpness * (margins - margins.amax((1, 2), keepdim=True))).exp()
        return mix_with_uniform(blur_maps(maps, self.blur))

    def compute_scores(self, chunk: Chunk) -> Tensor:
        chunk = self.shrink_chunk(chunk)

        def compute_keyframe_maps(keys: list[int]) -> Tensor:
            frame_indices = copy_to_device([min(key, chunk.buffer_stop - 1) for key in keys], chunk.device)
            return self.calibrate_margins(self.compute_margins(chunk.volume, frame_indices))

        # Key frames stay evenly spaced: one that lies past the end of the clip takes the last frame's map.
        last_offset = chunk.core_stop - 1 - chunk.shot_start
        last_key = chunk.shot_start + ceil_div(last_offset, _KEYFRAME_STRIDE) * _KEYFRAME_STRIDE
        frame_indices = range(chunk.core_start, chunk.core_stop)
        return interpolate_keyframes(
            frame_indices, _KEYFRAME_STRIDE, last_key, compute_keyframe_maps, chunk.shot_start
        )

    def _make_lattice_boxes(self, volume: Volume, frame_indices: Tensor) -> Tensor:
        """Return the (T, h, w, 6) windows that cover each of the given frames."""
        width, height, _ = volume.extent
        device = frame_indices.device
        stride = self.stride * max(width, height) / REFERENCE_SIDE

        def compute_centers(side: int) -> Tensor:
            window_count = max(1, round(side / stride))
            return (torch.arange(window_count, device=device) + 0.5) * (side / window_count)

        return make_window_boxes(
            compute_centers(width),
            compute_centers(height),
            frame_indices.float(),
            self._compute_window_size(volume),
        )

    def _compute_window_size(self, volume: Volume) -> tuple[float, float, float]:
        """Return a window's width and height in pixels of `volume`, and its duration in frames."""
        side = self.window * max(volume.extent[:2]) / REFERENCE_SIDE
        return side, side, self.frames

    def _describe_boxes(self, volume: Volume, corners: Tensor) -> Tensor:
        """Concatenate the descriptors of every type and grid."""
        parts = [
            volume.describe_boxes(corners, extractor.name, extractor.grid) for extractor in self._extractors
        ]
        return torch.cat(parts, 1)
