"""The interface of a local feature: an item in, batches of descriptors by channel out."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import ClassVar

import numpy as np
import torch

from gazenet.config.experiment import ExperimentConfig
from gazenet.data.item import Item
from gazenet.data.media.video import compute_working_size
from gazenet.encoding.encoders import BagOfWordsEncoder, Encoder, SecondOrderEncoder
from gazenet.encoding.fisher import FisherVectorEncoder
from gazenet.features.descriptors import LocalFeatures
from gazenet.features.stream import estimate_frame_count
from gazenet.ops.devices import copy_to_device, select_by_device
from gazenet.runtime.cache import Record
from gazenet.runtime.context import ExecutionContext
from gazenet.saliency.source import SaliencySource

FeatureBatch = dict[str, LocalFeatures]  # by channel; all channels of a batch share their positions

_ENCODER_BY_KIND: dict[str, type[Encoder]] = {
    "words": BagOfWordsEncoder,
    "plsa": BagOfWordsEncoder,
    "fisher": FisherVectorEncoder,
    "o2p": SecondOrderEncoder,
}
_STAGE = "features"
_CPU_RECORD_ROWS = 8192
_GPU_RECORD_ROWS = 2**16
_MAX_SEED_VARIANTS = 4  # each needs an open file and a pending record in every worker


class FeatureExtractor(ABC):
    """Base class of the local features. Calling an extractor on an item yields its cached features.

    To add a feature, subclass this class, list the subclass in `extractors.EXTRACTOR_CLASSES`, and add its
    name to `config.experiment.Feature`.

    Args:
        config: The config of the experiment.
        saliency: The saliency source of the pipeline, if it has one.
        context: Provides the device and the feature cache.

    Attributes:
        name: The value of `config.features` that selects the extractor.
        supports_pyramid: Whether the positions can be pooled in a spatial pyramid.
        preview_caption: The caption of the result of `draw_preview`.
        seed_variants: The extractors of other seeds whose features this one caches along with its own.
    """

    name: ClassVar[str]
    supports_pyramid: ClassVar[bool] = True
    preview_caption: ClassVar[str] = ""

    def __init__(
        self, config: ExperimentConfig, saliency: SaliencySource | None, context: ExecutionContext
    ) -> None:
        self.config = config
        self.saliency = saliency
        self.context = context
        self.seed_variants: list[FeatureExtractor] = []
        self._parameter_key = self.compute_parameter_key()

    @property
    def encoder_class(self) -> type[Encoder]:
        """The encoder of the extractor's channels; by default, the one that `encoding.kind` selects."""
        return _ENCODER_BY_KIND[self.config.encoding.kind]

    @property
    def uses_gaze(self) -> bool:
        """Whether the features depend on the item's fixations."""
        return False

    @property
    def interval_frames(self) -> int:
        """The longest interval, in working frames, between consecutive rows or between a row and a clip's end."""
        return 1

    @property
    def shares_passes_across_seeds(self) -> bool:
        """Whether `compute_seed_batches` accepts other seeds."""
        return False

    @classmethod
    def uses_harris_operator(cls, config: ExperimentConfig) -> bool:
        """Return whether the features are located at space-time Harris corners under `config`."""
        return False

    @abstractmethod
    def compute_parameter_key(self) -> object:
        """Collect everything that the features depend on, apart from the item.

        Returns:
            A JSON-serializable value, which becomes part of the cache key.
        """

    @abstractmethod
    def compute_batches(self, item: Item) -> Iterator[FeatureBatch]:
        """Compute the features of an item, bypassing the cache.

        Args:
            item: A clip or an image.

        Yields:
            At least one batch, which may have no rows. Positions are (N, 3) (x, y, t) as fractions of the
            item's extent, and descriptors are (N, D). No row is earlier than a row of a previous batch.
        """

    def compute_seed_batches(self, item: Item, other_seeds: Sequence[int]) -> Iterator[list[FeatureBatch]]:
        """Compute the features of an item for several seeds in one pass.

        Args:
            item: A clip or an image.
            other_seeds: Empty, unless `shares_passes_across_seeds`.

        Yields:
            Each batch of `compute_batches`, followed by the corresponding batch of each of `other_seeds`.
        """
        for batch in self.compute_batches(item):
            yield [batch]

    def set_upcoming_seeds(self, seeds: Sequence[int]) -> None:
        """Announce that the job will need the same features, from the same saliency source, for `seeds`."""
        if self.shares_passes_across_seeds:
            self.seed_variants = [
                type(self)(replace(self.config, seed=seed), self.saliency, self.context)
                for seed in seeds[:_MAX_SEED_VARIANTS]
            ]

    def draw_preview(self, item: Item, frame: np.ndarray, frame_index: int) -> np.ndarray | None:
        """Draw the features near one frame of a clip, for the report.

        Args:
            item: The clip.
            frame: uint8 (H, W, 3) RGB frame at the working size.
            frame_index: Index of `frame` at the working rate.

        Returns:
            An annotated copy of `frame`, or None if the feature has no preview.
        """
        return None

    def get_cache_key(self, item: Item) -> object:
        """Return the cache key of the features of `item`."""
        return item.get_cache_key(self.uses_gaze), self.name, self._parameter_key

    def __call__(self, item: Item) -> Iterator[FeatureBatch]:
        """Read the features of an item from the cache, or compute and cache them.

        Args:
            item: A clip or an image.

        Yields:
            Batches as for `compute_batches`, on the context's device and with float16 descriptors.
        """
        records = self.context.cache.stream_records(
            _STAGE, self.get_cache_key(item), lambda: self._compute_records(item)
        )
        for record in records:
            tensors = {name: copy_to_device(tensor, self.context.device) for name, tensor in record.items()}
            positions = tensors.pop("positions")
            yield {channel: LocalFeatures(positions, descriptors) for channel, descriptors in tensors.items()}

    def _compute_records(self, item: Item) -> Iterator[Record]:
        """Yield this extractor's records, and cache those of its `seed_variants` that the cache has room for."""
        cache = self.context.cache
        variants = [
            variant
            for variant in self.seed_variants
            if cache.needs_entry(_STAGE, variant.get_cache_key(item))
        ]
        min_row_count = select_by_device(self.context.device, _CPU_RECORD_ROWS, _GPU_RECORD_ROWS)
        with ExitStack() as stack:
            writers = [
                stack.enter_context(cache.open_record_writer(_STAGE, variant.get_cache_key(item)))
                for variant in variants
            ]
            batches = self.compute_seed_batches(item, [variant.config.seed for variant in variants])
            for record, *variant_records in _merge_batches(batches, min_row_count):
                for write_record, variant_record in zip(writers, variant_records, strict=True):
                    write_record(variant_record)
                yield record


class SpaceTimeExtractor(FeatureExtractor):
    """Base class of the features that are located in the working pixels and frames of a clip."""

    def _normalize_positions(self, batch: FeatureBatch, item: Item) -> FeatureBatch:
        """Convert positions from working pixels and frames to fractions of the extent of `item`."""
        height, width = compute_working_size(item.video_info, self.config.video.size)
        frame_count = estimate_frame_count(item, self.config.video)
        positions = get_positions(batch)
        positions = positions / copy_to_device([width, height, frame_count], positions.device)
        return {
            channel: LocalFeatures(positions, features.descriptors) for channel, features in batch.items()
        }

    def _select_features_near(
        self, item: Item, frame_index: int, frame_radius: float, channel: str | None = None
    ) -> LocalFeatures:
        """Return the (x, y) and descriptors, on the CPU, of `channel` (or the first) around `frame_index`."""
        frame_count = estimate_frame_count(item, self.config.video)
        selected_xy, selected_descriptors = [], []
        for batch in self(item):
            positions, descriptors = batch[channel or next(iter(batch))]
            is_near = (positions[:, 2] * frame_count - frame_index).abs() <= frame_radius
            selected_xy.append(positions[is_near, :2].cpu())
            selected_descriptors.append(descriptors[is_near].float().cpu())
        return LocalFeatures(torch.cat(selected_xy), torch.cat(selected_descriptors))


def get_positions(batch: FeatureBatch) -> torch.Tensor:
    """Return the (N, 3) positions that the channels of `batch` share."""
    return next(iter(batch.values())).positions


def _merge_batches(seed_batches: Iterator[list[FeatureBatch]], min_row_count: int) -> Iterator[list[Record]]:
    """Merge each seed's small batches into cache records of at least `min_row_count` rows, except the last."""
    pending: list[list[Record]] = []
    for batches in seed_batches:
        pending.append(list(map(_convert_to_record, batches)))
        if sum(len(records[0]["positions"]) for records in pending) >= min_row_count:
            yield list(map(_concatenate_records, zip(*pending, strict=True)))
            pending = []
    if pending:
        yield list(map(_concatenate_records, zip(*pending, strict=True)))


def _convert_to_record(batch: FeatureBatch) -> Record:
    descriptors = {channel: features.descriptors.half() for channel, features in batch.items()}
    return {"positions": get_positions(batch), **descriptors}


def _concatenate_records(records: Sequence[Record]) -> Record:
    if len(records) == 1:
        return records[0]
    return {name: torch.cat([record[name] for record in records]) for name in records[0]}
