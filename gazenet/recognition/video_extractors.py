"""Features of frozen video transformers, computed one temporal window at a time."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import asdict
from itertools import batched
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gazenet.arithmetic import ceil_div
from gazenet.config.experiment import ExperimentConfig
from gazenet.config.recognition import VideoTransformerConfig
from gazenet.data.item import Item
from gazenet.encoding.encoders import Encoder, MeanEncoder
from gazenet.features.descriptors import LocalFeatures
from gazenet.features.stream import Chunk, estimate_frame_count, iter_chunks
from gazenet.features.video_transformers import (
    VJEPA,
    XCLIP,
    VideoTransformer,
    compute_model_key,
    select_patches,
)
from gazenet.ops.devices import copy_to_device
from gazenet.ops.threads import cache_model
from gazenet.recognition.feature_extractor import FeatureBatch, FeatureExtractor
from gazenet.report.overlay import draw_points
from gazenet.runtime.context import ExecutionContext
from gazenet.runtime.seeding import create_generator
from gazenet.saliency.source import SaliencySource, Uniform
from gazenet.saliency.store import compute_source_digest

# The interval between the frames of one time step. It is fixed, so that speed does not depend on the window.
_FRAME_INTERVAL_SECONDS = 0.12


class _TimeStep(NamedTuple):
    time: float  # as a fraction of the clip's duration
    frames: Tensor  # (frames_per_step, 3, H, W)
    saliency_map: Tensor  # one value per patch


class _VideoTransformerExtractor(FeatureExtractor):
    """Base class that splits a clip into equal windows, and samples each window's time steps evenly."""

    def __init__(
        self, config: ExperimentConfig, saliency: SaliencySource | None, context: ExecutionContext
    ) -> None:
        self._window_config: VideoTransformerConfig = getattr(config, self.name)
        super().__init__(config, saliency if self._window_config.drops_tokens else None, context)
        self._network = self._load_network()

    @abstractmethod
    def _load_network(self) -> VideoTransformer:
        """Return the model on the context's device."""

    @abstractmethod
    def _locate_descriptors(self, patch_indices: Tensor, grid_size: torch.Size) -> Tensor:
        """Return the (S, K or 1, 2) position (x, y) of each descriptor, as fractions of the frame."""

    @property
    def encoder_class(self) -> type[Encoder]:
        return MeanEncoder

    @property
    def uses_gaze(self) -> bool:
        return self.saliency is not None and self.saliency.needs_gaze

    @property
    def interval_frames(self) -> int:
        longest_window = 1.5 * self._window_config.seconds * self.config.video.rate
        return ceil_div(round(longest_window), self._network.step_count) + 1

    @property
    def _selection_seed(self) -> int:
        """The seed that breaks ties. They matter only in a baseline's maps, so other sources serve all seeds."""
        return self.config.seed if self.saliency and self.saliency.is_baseline else 0

    def compute_parameter_key(self) -> object:
        selection_key = (
            (compute_source_digest(self.saliency), self._selection_seed) if self.saliency else None
        )
        model_key = compute_model_key(self._window_config.model)
        return asdict(self.config.video), asdict(self._window_config), model_key, selection_key

    def __call__(self, item: Item) -> Iterator[FeatureBatch]:
        """Give a mirrored clip the descriptors of its original, which halves the cost of `protocol.mirror`."""
        if not item.flipped:
            yield from super().__call__(item)
            return
        for batch in super().__call__(item.flip_horizontally()):
            positions, descriptors = batch[self.name]
            mirrored_positions = torch.column_stack([1 - positions[:, 0], positions[:, 1:]])
            yield {self.name: LocalFeatures(mirrored_positions, descriptors)}

    def compute_batches(self, item: Item) -> Iterator[FeatureBatch]:
        config = self._window_config
        generator = create_generator(self._selection_seed, item.fingerprint)
        for window in batched(self._iter_time_steps(item), self._network.step_count, strict=True):
            times, frames, maps = zip(*window, strict=True)
            patch_indices = select_patches(torch.stack(maps), config.token_fraction, config.tubes, generator)
            descriptors = self._network(torch.stack(frames), patch_indices)
            xy = self._locate_descriptors(patch_indices, maps[0].shape)
            t = copy_to_device(list(times), xy.device).float().repeat_interleave(xy.shape[1])
            positions = torch.column_stack([xy.flatten(0, 1), t])
            yield {self.name: LocalFeatures(positions, descriptors.flatten(0, 1))}

    def _iter_time_steps(self, item: Item) -> Iterator[_TimeStep]:
        """Yield `step_count` steps per window. If the clip ends early, the rest show its last frame."""
        video, network = self.config.video, self._network
        frame_count = estimate_frame_count(item, video)
        window_count = max(1, round(frame_count / video.rate / self._window_config.seconds))
        step_count = window_count * network.step_count
        frame_indices = ((np.arange(step_count) + 0.5) * frame_count / step_count).astype(int)
        offsets = np.arange(network.frames_per_step) * max(1, round(_FRAME_INTERVAL_SECONDS * video.rate))
        saliency = self.saliency or Uniform()

        def read_steps(chunk: Chunk, indices: np.ndarray) -> Iterator[_TimeStep]:
            if not len(indices):
                return
            maps = saliency.compute_maps(chunk, network.compute_grid_size(chunk.size))
            for index in indices.clip(max=chunk.core_stop - 1).tolist():
                rows = (index + offsets).clip(max=chunk.buffer_stop - 1) - chunk.buffer_start
                yield _TimeStep(index / frame_count, chunk.rgb[rows.tolist()], maps[index - chunk.core_start])

        context_frames = max(int(offsets[-1]), saliency.context_frames)
        for chunk in iter_chunks(item, video, self.context.device, context_frames, color=True):
            start, stop = frame_indices.searchsorted([chunk.core_start, chunk.core_stop])
            yield from read_steps(chunk, frame_indices[start:stop])
        yield from read_steps(chunk, frame_indices[stop:])


class XCLIPExtractor(_VideoTransformerExtractor):
    """X-CLIP: one descriptor per sampled frame, at its center."""

    name = "xclip"
    supports_pyramid = False

    def _load_network(self) -> VideoTransformer:
        return _load_xclip(self.config.xclip.model, self.context.device)

    def _locate_descriptors(self, patch_indices: Tensor, grid_size: torch.Size) -> Tensor:
        return torch.full((len(patch_indices), 1, 2), 0.5, device=patch_indices.device)


class VJEPAExtractor(_VideoTransformerExtractor):
    """V-JEPA 2: one descriptor per selected patch, at its center."""

    name = "vjepa"
    preview_caption = "centers of the selected patches"

    def _load_network(self) -> VideoTransformer:
        config = self.config.vjepa
        return _load_vjepa(config.model, config.depth, config.size, config.steps, self.context.device)

    def _locate_descriptors(self, patch_indices: Tensor, grid_size: torch.Size) -> Tensor:
        row_count, column_count = grid_size
        x = (patch_indices % column_count + 0.5) / column_count
        y = (patch_indices // column_count + 0.5) / row_count
        return torch.stack([x, y], 2)

    def draw_preview(self, item: Item, frame: np.ndarray, frame_index: int) -> np.ndarray:
        """Draw the patches of the time step nearest to `frame_index`."""
        positions = torch.cat([batch[self.name].positions.cpu() for batch in self(item)])
        distances = (positions[:, 2] * estimate_frame_count(item, self.config.video) - frame_index).abs()
        return draw_points(frame, positions[positions[:, 2] == positions[distances.argmin(), 2], :2])


@cache_model
def _load_xclip(name: str, device: torch.device) -> XCLIP:
    return XCLIP(name).to(device)


@cache_model
def _load_vjepa(name: str, depth: int, size: int, step_count: int, device: torch.device) -> VJEPA:
    return VJEPA(name, depth, size, step_count).to(device)
