"""The local features that `config.features` can name, one `FeatureExtractor` subclass each."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import asdict
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageDraw, ImageOps
from torch import Tensor

from gazenet.config.experiment import ExperimentConfig
from gazenet.data.item import Item
from gazenet.encoding.encoders import CountEncoder, Encoder, MeanEncoder
from gazenet.features.backbone import Backbone
from gazenet.features.descriptors import LocalFeatures
from gazenet.features.edges import count_edge_points
from gazenet.features.sift import dense_sift
from gazenet.features.stream import estimate_frame_count, iter_chunks
from gazenet.features.trajectories import SHAPE_CHANNEL, iter_trajectory_features
from gazenet.ops.devices import copy_to_device
from gazenet.ops.threads import cache_model
from gazenet.recognition.cuboid_extractor import CuboidExtractor
from gazenet.recognition.feature_extractor import FeatureBatch, FeatureExtractor, SpaceTimeExtractor
from gazenet.recognition.video_extractors import VJEPAExtractor, XCLIPExtractor
from gazenet.runtime.context import ExecutionContext
from gazenet.saliency.source import SaliencySource
from gazenet.saliency.store import compute_source_digest

_PREVIEW_TRACK_PIXELS = 16


class TrajectoryExtractor(SpaceTimeExtractor):
    """Dense trajectories."""

    name = "trajectories"
    preview_caption = "tracks, ending in red"

    def compute_parameter_key(self) -> object:
        return asdict(self.config.video), asdict(self.config.trajectories)

    def compute_batches(self, item: Item) -> Iterator[FeatureBatch]:
        config = self.config
        for batch in iter_trajectory_features(item, config.video, config.trajectories, self.context.device):
            yield self._normalize_positions(batch, item)

    def draw_preview(self, item: Item, frame: np.ndarray, frame_index: int) -> np.ndarray:
        """Draw each track around its center. Shape descriptors are normalized, so all tracks are equally long."""
        centers, shapes = self._select_features_near(item, frame_index, 1.5, SHAPE_CHANNEL)
        image = Image.fromarray(frame)
        tracks = shapes.unflatten(1, (-1, 2)).cumsum(1) * _PREVIEW_TRACK_PIXELS
        tracks += (centers * torch.tensor(image.size))[:, None] - tracks.mean(1, keepdim=True)
        draw = ImageDraw.Draw(image)
        for track in tracks.tolist():
            draw.line(list(map(tuple, track)), "lime")
            draw.circle(track[-1], 1, "red")
        return np.array(image)


class _ImageBatch(NamedTuple):
    images: Tensor  # uint8, grayscale (T, H, W) or RGB (T, 3, H, W)
    times: Tensor  # (T,), as fractions of the clip's duration
    saliency_maps: Tensor | None


class _ImageExtractor(FeatureExtractor):
    """Base class of the features of an image, or of one frame in `stills.frames_apart` of a clip."""

    @property
    def interval_frames(self) -> int:
        return self.config.stills.frames_apart

    def compute_parameter_key(self) -> object:
        if self.config.media == "image":
            return self.config.stills.max_side
        return asdict(self.config.video), self.config.stills.frames_apart

    def _iter_images(
        self, item: Item, color: bool, saliency: SaliencySource | None = None
    ) -> Iterator[_ImageBatch]:
        config, device = self.config, self.context.device
        if config.media == "image":
            yield _ImageBatch(self._read_image(item, color)[None], torch.zeros(1, device=device), None)
            return
        stride = config.stills.frames_apart
        context_frames = saliency.context_frames if saliency else 0
        for chunk in iter_chunks(item, config.video, device, context_frames, color):
            selection = slice(-chunk.core_start % stride, None, stride)
            frame_indices = range(chunk.core_start, chunk.core_stop)[selection]
            if not frame_indices:
                continue
            times = copy_to_device(frame_indices, device) / estimate_frame_count(item, config.video)
            images = (chunk.rgb if color else chunk.gray)[chunk.core_slice][selection]
            yield _ImageBatch(images, times, saliency.compute_maps(chunk)[selection] if saliency else None)

    def _read_image(self, item: Item, color: bool) -> Tensor:
        image = item.open_image(self.config.stills.max_side).convert("RGB" if color else "L")
        if item.flipped:
            image = ImageOps.mirror(image)
        pixels = copy_to_device(torch.from_numpy(np.array(image)), self.context.device)
        return pixels.permute(2, 0, 1) if color else pixels


class _GridExtractor(_ImageExtractor):
    """Base class of the single-channel features that lie on a regular grid of a grayscale image."""

    @abstractmethod
    def _describe_images(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (N, 2) grid positions in pixels and the (T, N, D) descriptors of (T, H, W) `images`."""

    def compute_batches(self, item: Item) -> Iterator[FeatureBatch]:
        for images, times, _ in self._iter_images(item, color=False):
            xy, descriptors = self._describe_images(images)
            _, height, width = images.shape
            normalized_xy = xy / copy_to_device([width, height], self.context.device)
            positions = torch.column_stack(
                [normalized_xy.repeat(len(times), 1), times.repeat_interleave(descriptors.shape[1])]
            )
            yield {self.name: LocalFeatures(positions, descriptors.flatten(0, 1))}


class SIFTExtractor(_GridExtractor):
    """Dense SIFT, or with `stills.root`, its square root."""

    name = "sift"

    def compute_parameter_key(self) -> object:
        stills = self.config.stills
        return super().compute_parameter_key(), stills.step, stills.sigma, stills.contrast, stills.root

    def _describe_images(self, images: Tensor) -> tuple[Tensor, Tensor]:
        stills = self.config.stills
        xy, descriptors = dense_sift(images, step=stills.step, sigma=stills.sigma, contrast=stills.contrast)
        if stills.root:
            descriptors.sqrt_()
        return xy, descriptors


class EdgeExtractor(_GridExtractor):
    """Counts of oriented edge points, which need no vocabulary."""

    name = "edges"

    @property
    def encoder_class(self) -> type[Encoder]:
        return CountEncoder

    def _describe_images(self, images: Tensor) -> tuple[Tensor, Tensor]:
        return count_edge_points(images)


class BackboneExtractor(_ImageExtractor):
    """The pooled last feature map of a pretrained network: one descriptor per image, at its center."""

    name = "backbone"
    supports_pyramid = False

    def __init__(
        self, config: ExperimentConfig, saliency: SaliencySource | None, context: ExecutionContext
    ) -> None:
        self._network = _load_backbone(config.stills.backbone, context.device)
        super().__init__(config, saliency, context)

    @property
    def encoder_class(self) -> type[Encoder]:
        return MeanEncoder

    @property
    def uses_gaze(self) -> bool:
        return self.saliency is not None and self.saliency.needs_gaze

    def compute_parameter_key(self) -> object:
        saliency_key = compute_source_digest(self.saliency) if self.saliency else None
        return super().compute_parameter_key(), self.config.stills.backbone, saliency_key

    def compute_batches(self, item: Item) -> Iterator[FeatureBatch]:
        for images, times, saliency_maps in self._iter_images(item, color=True, saliency=self.saliency):
            positions = F.pad(times[:, None], (2, 0), value=0.5)
            yield {self.name: LocalFeatures(positions, self._network(images, saliency_maps))}


@cache_model
def _load_backbone(name: str, device: torch.device) -> Backbone:
    return Backbone(name).to(device)


EXTRACTOR_CLASSES: dict[str, type[FeatureExtractor]] = {
    CuboidExtractor.name: CuboidExtractor,
    TrajectoryExtractor.name: TrajectoryExtractor,
    SIFTExtractor.name: SIFTExtractor,
    EdgeExtractor.name: EdgeExtractor,
    BackboneExtractor.name: BackboneExtractor,
    XCLIPExtractor.name: XCLIPExtractor,
    VJEPAExtractor.name: VJEPAExtractor,
}


def create_extractor(
    name: str, config: ExperimentConfig, saliency: SaliencySource | None, context: ExecutionContext
) -> FeatureExtractor:
    """Create the extractor of one feature.

    Args:
        name: A key of `EXTRACTOR_CLASSES`.
        config: The config of the experiment.
        saliency: The source that selects cuboids and tokens, and that weights the backbone's pooling, if any.
        context: Provides the device and the feature cache.

    Returns:
        An extractor to call on items.
    """
    return EXTRACTOR_CLASSES[name](config, saliency, context)
