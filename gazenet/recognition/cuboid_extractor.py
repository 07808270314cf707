"""The `cuboids` feature: interest points and their descriptors, computed in one pass through a clip."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict

import numpy as np
import torch
from torch import Tensor

from gazenet.config.base import VideoConfig
from gazenet.config.experiment import ExperimentConfig
from gazenet.config.recognition import CuboidConfig
from gazenet.data.item import Item
from gazenet.data.media.video import compute_working_size
from gazenet.features import harris
from gazenet.features.stream import estimate_frame_count, iter_chunks
from gazenet.recognition import cuboids
from gazenet.recognition.feature_extractor import FeatureBatch, SpaceTimeExtractor
from gazenet.report.overlay import draw_points
from gazenet.runtime.context import ExecutionContext
from gazenet.runtime.seeding import create_generator
from gazenet.saliency.source import SaliencySource
from gazenet.saliency.store import compute_source_digest

# The response grows with the sixth power of contrast, so this admits a tenth of the default threshold's contrast.
_MIN_HARRIS_RESPONSE = 1e-15


class CuboidExtractor(SpaceTimeExtractor):
    """HoG and MBH cuboids around interest points."""

    name = "cuboids"
    preview_caption = "interest points of five frames"

    def __init__(
        self, config: ExperimentConfig, saliency: SaliencySource | None, context: ExecutionContext
    ) -> None:
        super().__init__(config, saliency if config.cuboids.operator == "sampled" else None, context)

    @property
    def uses_gaze(self) -> bool:
        return self.config.cuboids.uses_fixations or (self.saliency is not None and self.saliency.needs_gaze)

    @property
    def shares_passes_across_seeds(self) -> bool:
        return self.saliency is not None  # the other operators do not depend on the seed

    @classmethod
    def uses_harris_operator(cls, config: ExperimentConfig) -> bool:
        return config.cuboids.operator == "harris"

    def compute_parameter_key(self) -> object:
        config = self.config
        sampling_key = (compute_source_digest(self.saliency), config.seed) if self.saliency else None
        fovea_key = config.cuboids.uses_fixations and config.truth.sigma_degrees
        return asdict(config.video), asdict(config.cuboids), sampling_key, fovea_key

    def compute_batches(self, item: Item) -> Iterator[FeatureBatch]:
        for (batch,) in self.compute_seed_batches(item, ()):
            yield batch

    def compute_seed_batches(self, item: Item, other_seeds: Sequence[int]) -> Iterator[list[FeatureBatch]]:
        """All seeds share the decoding, the flow, the volume and the saliency maps."""
        config, saliency = self.config, self.saliency
        generators = [
            create_generator(seed, item.fingerprint, item.flipped) for seed in (config.seed, *other_seeds)
        ]
        corners = None
        if "harris" in (config.cuboids.operator, config.cuboids.per_frame):
            corners = get_harris_corners(item, config.video, config.cuboids, self.context)
        context_frames = cuboids.compute_context_frames(config.cuboids, saliency)
        needs_color = saliency is not None and saliency.needs_color
        for chunk in iter_chunks(item, config.video, self.context.device, context_frames, needs_color):
            maps = None if saliency is None else saliency.compute_maps(chunk)
            batches = []
            for generator in generators:
                points = cuboids.select_interest_points(
                    chunk, config.cuboids, maps, corners, config.truth.sigma_degrees, generator
                )
                batch = dict(cuboids.describe_cuboids(chunk, points, config.cuboids))
                batches.append(self._normalize_positions(batch, item))
            yield batches

    def draw_preview(self, item: Item, frame: np.ndarray, frame_index: int) -> np.ndarray:
        return draw_points(frame, self._select_features_near(item, frame_index, 2.5).positions)


def get_harris_corners(
    item: Item, video: VideoConfig, config: CuboidConfig, context: ExecutionContext
) -> Tensor:
    """Read the space-time Harris corners of a clip from the cache, or detect and cache them.

    They are cached separately, because each seed of each operator with `per_frame: harris` needs them.

    Args:
        item: The clip.
        video: The working size and rate.
        config: Provides `harris_threshold` and `harris_min_rate`.
        context: Provides the device and the cache.

    Returns:
        (N, 5) points (x, y, t, σ, τ) on the CPU, in temporal order.
    """
    if item.flipped:  # the detector is symmetric, and is the most expensive stage
        corners = get_harris_corners(item.flip_horizontally(), video, config, context)
        _, width = compute_working_size(item.video_info, video.size)
        return torch.column_stack([width - corners[:, 0], corners[:, 1:]])

    min_count = round(config.harris_min_rate * estimate_frame_count(item, video))
    min_response = (
        min(config.harris_threshold, _MIN_HARRIS_RESPONSE) if min_count else config.harris_threshold
    )

    def detect_corners() -> Tensor:
        chunks = iter_chunks(
            item, video, context.device, harris.CONTEXT_FRAMES, min_length=harris.MIN_CHUNK_LENGTH
        )
        return cuboids.detect_harris_points(chunks, min_response).cpu()

    key = item.get_cache_key(), asdict(video), min_response
    corners = context.cache.get_or_compute("corners", key, detect_corners)
    return cuboids.select_harris_points(corners, config.harris_threshold, min_count)
