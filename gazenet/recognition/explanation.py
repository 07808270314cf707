"""The evidence for a class: how much each local feature of an item raises the class's decision value.

Every encoder sums statistics s_i over the local features i. The evidence of feature i is the derivative of the
decision value f with respect to the weight of that feature, which is ∂f/∂(Σ s) · s_i. To first order, f falls by
that much without the feature. Encodings are normalized, so evidence is relative to the item's average feature.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from gazenet.data.item import Item
from gazenet.errors import InputError
from gazenet.features.stream import estimate_frame_count
from gazenet.recognition.channel_encoder import ChannelEncoder, Vocabulary
from gazenet.recognition.feature_extractor import get_positions
from gazenet.recognition.neighbors import Neighbor
from gazenet.recognition.windows import finalize_statistics, iter_window_statistics

if TYPE_CHECKING:
    from gazenet.recognition.recognizer import Recognizer

_MIN_TEMPORAL_SIGMA_SECONDS = 0.12
_SPATIAL_SIGMA = 0.03  # as a fraction of the longer side
_TRUNCATION_SIGMAS = 3


@dataclass(frozen=True)
class Explanation:
    """Why an item has its score for one class.

    Attributes:
        label: The class.
        score: Its decision value.
        probability: Its probability.
        positions: (N, 3) local features in temporal order: x and y as fractions of the frame, and the time in
            seconds. x and y are NaN for a feature that describes a whole frame.
        evidence: (N,) estimated decrease of `score` if each feature were removed. It is relative to the average
            feature, so the values sum to about 0.
        neighbors: The nearest training items, nearest first; None for a run of release 0.2.0.
        sigma_seconds: The standard deviation with which `compute_maps` and `compute_curve` smooth over time.
    """

    label: str
    score: float
    probability: float
    positions: Tensor
    evidence: Tensor
    neighbors: list[Neighbor] | None
    sigma_seconds: float

    def compute_maps(self, times: Sequence[float], size: tuple[int, int]) -> Tensor:
        """Smooth the evidence of the features that have a location over space and time.

        Args:
            times: T times in seconds.
            size: Height and width of a map.

        Returns:
            (T, height, width) signed evidence per second. All maps have the same scale.
        """
        from scipy.ndimage import gaussian_filter  # slow to import, and only this method needs it

        x, y, _ = self.positions.numpy().T
        maps = np.zeros((len(times), *size), np.float32)
        for index, (rows, weights) in enumerate(self._iter_weighted_evidence(times)):
            is_located = np.isfinite(x[rows])
            y_cells, x_cells = (
                (values[rows][is_located] * side).astype(int).clip(0, side - 1)
                for values, side in zip((y, x), size, strict=True)
            )
            np.add.at(maps[index], (y_cells, x_cells), weights[is_located])
        return torch.from_numpy(gaussian_filter(maps, _SPATIAL_SIGMA * max(size), axes=(1, 2)))

    def compute_curve(self, times: Sequence[float]) -> Tensor:
        """Smooth the evidence of all features over time.

        Args:
            times: T times in seconds.

        Returns:
            (T,) signed evidence per second.
        """
        return torch.tensor([float(weights.sum()) for _, weights in self._iter_weighted_evidence(times)])

    def _iter_weighted_evidence(self, times: Sequence[float]) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield the rows near each time, and their evidence weighted by a Gaussian density around it."""
        feature_times, sigma = self.positions[:, 2].numpy(), self.sigma_seconds
        offsets = np.array([-1, 1]) * _TRUNCATION_SIGMAS * sigma
        bounds = np.add.outer(np.asarray(times, float), offsets).astype(feature_times.dtype)
        for time, (start, stop) in zip(times, feature_times.searchsorted(bounds), strict=True):
            densities = np.exp(-(((feature_times[start:stop] - float(time)) / sigma) ** 2) / 2)
            yield (
                slice(start, stop),
                self.evidence.numpy()[start:stop] * densities / (sigma * np.sqrt(2 * np.pi)),
            )


def explain_class(
    recognizer: "Recognizer", item: Item, label: str | None, neighbor_count: int
) -> Explanation:
    """Implement `Recognizer.explain_label` for an item, in two passes over its features."""
    if label is not None and label not in recognizer.classes:
        raise InputError(f"label must be one of {', '.join(recognizer.classes)}; got {label!r}")
    if neighbor_count < 0:
        raise InputError(f"neighbor_count must be at least 0; got {neighbor_count}")
    pipeline, vocabularies = recognizer.pipeline, recognizer.vocabularies
    statistics = {
        name: list(
            iter_window_statistics(encoder, vocabularies[name], item, np.zeros((1, 1)), np.ones((1, 1)))
        )
        for name, encoder in pipeline.encoders.items()
    }
    sums = {
        channel: tensor.requires_grad_()
        for (whole_item,) in statistics.values()
        for channel, tensor in whole_item.sums.items()
    }
    with torch.enable_grad():
        encoded = finalize_statistics(pipeline, vocabularies, statistics)
        # The gradient of the χ² distance overflows in a bin that is empty in both histograms.
        histograms = {name: encoded.vectors[name].clamp(min=1e-12) for name in encoded.histogram_channels}
        (decisions,) = recognizer.compute_decisions(replace(encoded, vectors=encoded.vectors | histograms))
        class_index = int(decisions.argmax()) if label is None else recognizer.classes.index(label)
        gradients = dict(
            zip(sums, torch.autograd.grad(decisions[class_index], [*sums.values()]), strict=True)
        )
    with torch.no_grad():
        rows = torch.cat(
            [
                batch_rows
                for name, encoder in pipeline.encoders.items()
                for batch_rows in _iter_evidence(encoder, vocabularies[name], item, gradients)
            ]
        )
        rows = rows[rows[:, 2].argsort(stable=True)]
        neighbors = None
        if recognizer.training_index:
            (distances,) = recognizer.compute_distances(encoded)
            neighbors = recognizer.training_index.find_neighbors(distances, neighbor_count)
    decisions = decisions.detach()
    interval_frames = max(extractor.interval_frames for extractor in pipeline.extractors.values())
    return Explanation(
        recognizer.classes[class_index],
        float(decisions[class_index]),
        float(recognizer.compute_probabilities(decisions[None])[0, class_index]),
        rows[:, :3],
        rows[:, 3],
        neighbors,
        max(_MIN_TEMPORAL_SIGMA_SECONDS, interval_frames / pipeline.config.video.rate / 2),
    )


def _iter_evidence(
    encoder: ChannelEncoder, vocabulary: Vocabulary, item: Item, gradients: dict[str, Tensor]
) -> Iterator[Tensor]:
    """Yield (N, 4) rows of x, y, seconds and evidence on the CPU, given each channel's (cells, S) `gradients`."""
    config = encoder.extractor.config
    duration = estimate_frame_count(item, config.video) / config.video.rate if config.media == "video" else 0
    xy_factor = 1 if encoder.extractor.supports_pyramid else torch.nan
    for batch in encoder.extractor(item):
        positions = get_positions(batch)
        cell_indices = encoder.pyramid.assign_cells(positions)
        evidence = positions.new_zeros(len(positions))
        for channel, (_, descriptors) in batch.items():
            channel_encoder = encoder.create_encoder(vocabulary, channel)
            for cell in cell_indices.unique().tolist():
                is_inside = cell_indices == cell
                evidence[is_inside] += channel_encoder.project_statistics(
                    descriptors[is_inside].float(), gradients[channel][cell]
                )
        yield torch.column_stack([positions, evidence]).cpu() * torch.tensor(
            [xy_factor, xy_factor, duration, 1]
        )
