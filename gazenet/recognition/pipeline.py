"""The feature pipeline (section 6): items to local features, to one vector per channel, to kernels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor

from gazenet.classify.kernels import Kernel
from gazenet.config.experiment import ExperimentConfig
from gazenet.data.item import Item
from gazenet.data.splits import Fold
from gazenet.recognition.channel_encoder import ChannelEncoder, EncodedChannels, Vocabulary
from gazenet.recognition.extractors import create_extractor
from gazenet.recognition.feature_extractor import FeatureExtractor
from gazenet.runtime.context import ExecutionContext
from gazenet.saliency.source import SaliencySource

Vocabularies = dict[str, Vocabulary]  # by feature name


@dataclass
class EncodedItems:
    """N items as one matrix per channel.

    Attributes:
        vectors: (N, D) vectors by channel.
        feature_by_channel: The name of the feature that each channel belongs to.
        histogram_channels: The channels whose vectors are histograms.
        feature_counts: (N,) number of local features of each item.
        pairwise_values: The (N, N) result of `Kernel.compute_training_pairs` by channel, where it is known.
    """

    vectors: dict[str, Tensor]
    feature_by_channel: dict[str, str]
    histogram_channels: set[str]
    feature_counts: Tensor
    pairwise_values: dict[str, Tensor] = field(default_factory=dict)

    def __getitem__(self, rows: slice | list[int]) -> Self:
        vectors = {channel: matrix[rows] for channel, matrix in self.vectors.items()}
        pairwise_values = {channel: values[rows][:, rows] for channel, values in self.pairwise_values.items()}
        return replace(
            self, vectors=vectors, feature_counts=self.feature_counts[rows], pairwise_values=pairwise_values
        )


class EncodedFold(NamedTuple):
    """The training and test items of a fold, encoded with the same vocabularies."""

    train: EncodedItems
    test: EncodedItems


class Pipeline:
    """Encodes items with every feature of a config. Fitting and encoding are collectives.

    Args:
        config: The features, the encoding and the kernel.
        saliency: The saliency source, if the features use one.
        context: Provides the device, the cache and the ranks.
        accumulation_level: See `ChannelEncoder`.

    Attributes:
        extractors: The extractor of each feature, by name.
        encoders: The channel encoder of each feature, by name.
    """

    def __init__(
        self,
        config: ExperimentConfig,
        saliency: SaliencySource | None,
        context: ExecutionContext,
        accumulation_level: int = 0,
    ) -> None:
        self.config = config
        self.saliency = saliency
        self.context = context
        self.extractors: dict[str, FeatureExtractor] = {
            name: create_extractor(name, config, saliency, context) for name in config.features
        }
        self.encoders = {
            name: ChannelEncoder(extractor, config.encoding, config.seed, accumulation_level)
            for name, extractor in self.extractors.items()
        }

    @property
    def requires_fit(self) -> bool:
        """Whether any feature has a vocabulary to fit."""
        return any(extractor.encoder_class.requires_fit for extractor in self.extractors.values())

    def fit_vocabularies(self, training_sets: Sequence[Sequence[Item]]) -> list[Vocabularies]:
        """Fit the vocabularies of every feature.

        Args:
            training_sets: The training items of each fold.

        Returns:
            The vocabularies of each training set.
        """
        by_feature = [encoder.fit_vocabularies(training_sets) for encoder in self.encoders.values()]
        return [dict(zip(self.extractors, by_set, strict=True)) for by_set in zip(*by_feature, strict=True)]

    def encode_items(self, vocabularies: Vocabularies, items: Sequence[Item]) -> EncodedItems:
        """Encode one item set.

        Args:
            vocabularies: A result of `fit_vocabularies`.
            items: Distinct items.

        Returns:
            One row per item, on the context's device.
        """
        return next(self.encode_item_sets([(vocabularies, items)]))

    def encode_item_sets(
        self, item_sets: Sequence[tuple[Vocabularies, Sequence[Item]]]
    ) -> Iterator[EncodedItems]:
        """Encode several item sets, which share passes over the features.

        Args:
            item_sets: Pairs of vocabularies and the distinct items to encode with them.

        Yields:
            The encoding of each set, computed on demand.
        """
        streams = {
            name: encoder.encode_item_sets([(vocabularies[name], items) for vocabularies, items in item_sets])
            for name, encoder in self.encoders.items()
        }
        for _ in item_sets:
            yield self.merge_features({name: next(stream) for name, stream in streams.items()})

    def encode_folds(
        self, fold_vocabularies: Sequence[Vocabularies], folds: Sequence[Fold]
    ) -> Iterator[EncodedFold]:
        """Encode the training and test items of each fold, in the same pass over the features.

        Args:
            fold_vocabularies: The vocabularies of each fold.
            folds: The folds; their test sets may be empty.

        Yields:
            The encoding of each fold. The generator keeps no reference to it.
        """
        stream = self.encode_item_sets(
            [
                (vocabularies, items)
                for vocabularies, fold in zip(fold_vocabularies, folds, strict=True)
                for items in (fold.train, fold.test)
                if items
            ]
        )
        for fold in folds:
            train = next(stream)
            yield EncodedFold(train, next(stream) if fold.test else train[:0])
            del train  # frees this fold's matrices before the next fold is encoded

    def create_kernels(self, encoded: EncodedItems) -> list[Kernel]:
        """Create the unfitted kernel of each channel: `classifier.kernel` for histograms, otherwise linear.

        Args:
            encoded: The training vectors.

        Returns:
            The kernels, in the order of `encoded.vectors`.
        """
        config = self.config.classifier
        return [
            Kernel(
                config.kernel if channel in encoded.histogram_channels else "linear",
                vectors,
                config.gamma,
                pairwise_values=encoded.pairwise_values.get(channel),
            )
            for channel, vectors in encoded.vectors.items()
        ]

    def add_pairwise_values(self, encoded: EncodedItems) -> EncodedItems:
        """Return `encoded` with its `pairwise_values`, which any subset of its rows can then reuse."""
        kernels = zip(encoded.vectors, self.create_kernels(encoded), strict=True)
        pairwise_values = {channel: kernel.compute_training_pairs() for channel, kernel in kernels}
        return replace(encoded, pairwise_values=pairwise_values)

    def merge_features(self, encoded_features: dict[str, EncodedChannels]) -> EncodedItems:
        """Combine the encodings of the same rows by each feature, given by name in the order of the config."""
        feature_counts = torch.stack([encoded.feature_counts for encoded in encoded_features.values()]).sum(0)
        merged = EncodedItems({}, {}, set(), feature_counts)
        for name, encoded in encoded_features.items():
            merged.vectors |= encoded.vectors
            merged.feature_by_channel |= dict.fromkeys(encoded.vectors, name)
            if self.extractors[name].encoder_class.outputs_histograms:
                merged.histogram_channels.update(encoded.vectors)
        return merged
