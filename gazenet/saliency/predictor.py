"""The base class of the paper's handcrafted predictor maps (section 8)."""

from collections.abc import Sequence
from functools import partial

import torch.nn.functional as F
from torch import Tensor

from gazenet.features.stream import Chunk
from gazenet.saliency.keyframes import interpolate_cached_keyframes
from gazenet.saliency.source import SaliencySource, blur_maps, get_map_size

_BLUR_SIGMA = 0.025  # as a fraction of the frame's longer side: about 1° on the paper's screen


class PredictorMap(SaliencySource):
    """A source of one or more non-negative channels. Its score is their mean; a fusion weights each one.

    Attributes:
        keyframe_stride: Spacing of the frames on which the channels are computed. `context_frames` must cover it.
    """

    keyframe_stride = 1

    def compute_raw_channels(self, chunk: Chunk, buffer_indices: list[int]) -> Tensor:
        """Compute the channels of key frames, before pooling and blurring.

        Args:
            chunk: The chunk that buffers the frames.
            buffer_indices: Positions of N frames in the chunk's tensors.

        Returns:
            (N, channel_count, h, w) non-negative values, at any resolution.
        """
        raise NotImplementedError

    def compute_channels(self, chunk: Chunk, frame_indices: Sequence[int]) -> Tensor:
        return interpolate_cached_keyframes(
            chunk,
            self.kind,
            frame_indices,
            self.keyframe_stride,
            partial(self._compute_block_channels, chunk),
        )

    def compute_scores(self, chunk: Chunk) -> Tensor:
        return self.compute_channels(chunk, range(chunk.core_start, chunk.core_stop)).mean(1)

    def _compute_block_channels(self, chunk: Chunk, buffer_indices: list[int]) -> Tensor:
        """Pool the raw channels to one value per block, and blur them."""
        size = get_map_size(chunk)
        return blur_maps(
            F.adaptive_avg_pool2d(self.compute_raw_channels(chunk, buffer_indices), size),
            _BLUR_SIGMA * max(size),
        )
