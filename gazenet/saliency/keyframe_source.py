"""The base class of saliency models that run a network on key frames, and interpolate the maps in between."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from gazenet.features.stream import Chunk
from gazenet.saliency.keyframes import interpolate_cached_keyframes
from gazenet.saliency.source import SaliencySource


class KeyframeSource(SaliencySource):
    """A source whose key frames pass through its network as one batch, whichever clips they belong to.

    A subclass implements `gather_inputs` and `compute_keyframe_maps`.

    Attributes:
        keyframe_stride: Spacing of the key frames. `context_frames` must cover it.
    """

    keyframe_stride = 1
    uses_autocast = True

    def get_keyframe_stride(self, rate: float) -> int:
        """Return the spacing of the key frames at `rate` working frames per second: at most `keyframe_stride`."""
        return self.keyframe_stride

    def gather_inputs(self, chunk: Chunk, buffer_indices: Sequence[int]) -> tuple[Tensor, ...]:
        """Read what the network needs from one chunk.

        Args:
            chunk: The chunk that buffers the frames.
            buffer_indices: Positions of N key frames in the chunk's tensors.

        Returns:
            The arguments of `compute_keyframe_maps`, each of shape (N, ...).
        """
        raise NotImplementedError

    def compute_keyframe_maps(self, *inputs: Tensor) -> Tensor:
        """Run the network.

        Args:
            *inputs: The results of `gather_inputs`, concatenated over chunks.

        Returns:
            (N, h, w) non-negative scores. Each row depends only on the same row of the inputs.
        """
        raise NotImplementedError

    def compute_chunk_keyframes(self, chunk: Chunk, buffer_indices: Sequence[int]) -> Tensor:
        """Return the (N, h, w) scores of the key frames at `buffer_indices` of one chunk."""
        return self.compute_keyframe_maps(*self.gather_inputs(chunk, buffer_indices))

    def interpolate_maps(self, chunk: Chunk, frame_indices: Sequence[int]) -> Tensor:
        """Return the (N, h, w) scores at `frame_indices` of the clip, whose key frames the chunk must buffer."""
        return interpolate_cached_keyframes(
            chunk,
            self,
            frame_indices,
            self.get_keyframe_stride(chunk.video.rate),
            lambda buffer_indices: self.compute_chunk_keyframes(chunk, buffer_indices),
        )

    def compute_scores(self, chunk: Chunk) -> Tensor:
        return self.interpolate_maps(chunk, range(chunk.core_start, chunk.core_stop))

    def compute_batch_scores(self, chunks: Iterable[Chunk]) -> Tensor:
        keys_by_chunk = [
            (chunk, [*range(0, len(chunk) - 1, self.keyframe_stride), len(chunk) - 1]) for chunk in chunks
        ]
        inputs = [self.gather_inputs(chunk, keys) for chunk, keys in keys_by_chunk]
        maps = self.compute_keyframe_maps(*(torch.cat(parts) for parts in zip(*inputs, strict=True)))
        rows = [(chunk, key) for chunk, keys in keys_by_chunk for key in keys]
        for (chunk, key), keyframe_map in zip(rows, maps.unbind(), strict=True):
            chunk.frame_cache[self, chunk.buffer_start + key] = keyframe_map
        return super().compute_batch_scores([chunk for chunk, _ in keys_by_chunk])
