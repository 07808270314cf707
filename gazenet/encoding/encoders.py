"""Encoders, which map a channel's local descriptors to one vector per item.

An encoder accumulates statistics per pyramid cell, one batch of descriptors at a time, so no item has to fit
in memory. `finalize_encoding` then converts the sums to the vectors that a kernel compares. An item without
descriptors is encoded as zeros.
"""

from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from gazenet.encoding.lloyd import fit_centers
from gazenet.encoding.nonlinearities import apply_matrix_logarithm, apply_signed_power
from gazenet.encoding.pyramid import Pyramid
from gazenet.ops.nearest import find_nearest_centers


class Encoder:
    """Base class of the encoders. By default it sums the descriptors and L2-normalizes each cell.

    Attributes:
        outputs_histograms: Whether the vectors are histograms; otherwise they are meant for a linear kernel.
        requires_fit: Whether the encoder has parameters to learn.
        parameters: The result of `fit`. Its keys are stored in model.pt.
    """

    outputs_histograms: ClassVar[bool] = False
    requires_fit: ClassVar[bool] = False

    def __init__(self, parameters: dict[str, Tensor]) -> None:
        self.parameters = parameters

    @classmethod
    def fit(cls, sample: Tensor, word_count: int, iteration_count: int, seed: int) -> dict[str, Tensor]:
        """Learn the encoder's parameters.

        Args:
            sample: (N, D) training descriptors.
            word_count: Maximum number of visual words or mixture components.
            iteration_count: Maximum number of clustering iterations.
            seed: Seed of the initialization.

        Returns:
            The constructor's `parameters`.
        """
        return {}

    def count_statistics(self, descriptor_length: int) -> int:
        """Count the statistics of one cell.

        Args:
            descriptor_length: The length D of a descriptor.

        Returns:
            The number S of statistics.
        """
        return descriptor_length

    def compute_statistics(self, descriptors: Tensor) -> Tensor:
        """Compute the additive statistics of one cell.

        Args:
            descriptors: (N, D); N may be 0.

        Returns:
            (S,) sums over the descriptors.
        """
        return descriptors.float().sum(0)

    def accumulate_statistics(self, descriptors: Tensor, cell_indices: Tensor, cell_count: int) -> Tensor:
        """Compute the statistics of every cell for one batch of descriptors.

        Args:
            descriptors: (N, D).
            cell_indices: (N,) result of `Pyramid.assign_cells`.
            cell_count: Number of cells.

        Returns:
            (cell_count, S) sums, which the caller adds over batches.
        """
        if cell_count == 1:
            return self.compute_statistics(descriptors)[None]
        cell_sizes = torch.bincount(cell_indices, minlength=cell_count).tolist()
        descriptors_by_cell = descriptors[cell_indices.argsort(stable=True)].split(cell_sizes)
        return torch.stack([self.compute_statistics(cell) for cell in descriptors_by_cell])

    def project_statistics(self, descriptors: Tensor, direction: Tensor) -> Tensor:
        """Compute the dot product of each descriptor's own statistics with a vector.

        Args:
            descriptors: float32 (N, D).
            direction: (S,), such as the gradient of a score with respect to a cell's statistics.

        Returns:
            (N,) products, whose sum is the product of the cell's statistics.
        """
        return descriptors @ direction

    def finalize_encoding(self, sums: Tensor, pyramid: Pyramid) -> Tensor:
        """Convert accumulated statistics to feature vectors.

        Args:
            sums: (items, cells, S) statistics of the pyramid's finest cells.
            pyramid: The levels to pool, and their weights.

        Returns:
            (items, length) concatenation of the weighted levels.
        """
        levels = [
            self.normalize_cells(level_sums).flatten(1) * (weight / level_sums.shape[1]) ** 0.5
            for weight, level_sums in pyramid.pool_levels(sums)
        ]
        return torch.cat(levels, 1)

    def normalize_cells(self, sums: Tensor) -> Tensor:
        """Convert the statistics of each cell to its feature vector.

        Args:
            sums: (items, cells, S).

        Returns:
            (items, cells, length).
        """
        return F.normalize(sums, dim=-1)


class MeanEncoder(Encoder):
    """The L2-normalized signed square root of the descriptors' sum; the root damps the largest entries."""

    def normalize_cells(self, sums: Tensor) -> Tensor:
        return F.normalize(apply_signed_power(sums, 0.5), dim=-1)


class CountEncoder(Encoder):
    """Pyramid histograms of descriptors that are already counts of discrete features."""

    outputs_histograms = True

    def finalize_encoding(self, sums: Tensor, pyramid: Pyramid) -> Tensor:
        return pyramid.build_histograms(sums)


class BagOfWordsEncoder(CountEncoder):
    """A bag of visual words."""

    requires_fit = True

    @classmethod
    def fit(cls, sample: Tensor, word_count: int, iteration_count: int, seed: int) -> dict[str, Tensor]:
        if len(sample) <= word_count:  # every descriptor becomes a word
            return {"centres": sample.float()}
        return {"centres": fit_centers(sample, word_count, iteration_count, seed)}

    def count_statistics(self, descriptor_length: int) -> int:
        return len(self.parameters["centres"])

    def accumulate_statistics(self, descriptors: Tensor, cell_indices: Tensor, cell_count: int) -> Tensor:
        centers = self.parameters["centres"]
        bin_indices = cell_indices * len(centers) + find_nearest_centers(descriptors, centers)[0]
        counts = centers.new_zeros(cell_count * len(centers))
        counts.index_add_(0, bin_indices, centers.new_ones(len(bin_indices)))
        return counts.view(cell_count, -1)

    def project_statistics(self, descriptors: Tensor, direction: Tensor) -> Tensor:
        return direction[find_nearest_centers(descriptors, self.parameters["centres"])[0]]


class SecondOrderEncoder(Encoder):
    """Second-order pooling (Carreira et al., ECCV 2012): the matrix logarithm of the mean outer product.

    The statistics are the upper triangle of the summed outer products, followed by the descriptor count.
    """

    _RIDGE = 0.001
    _POWER = 0.75
    _BATCH_SIZE = 64

    def count_statistics(self, descriptor_length: int) -> int:
        return descriptor_length * (descriptor_length + 1) // 2 + 1

    def compute_statistics(self, descriptors: Tensor) -> Tensor:
        descriptors = descriptors.float()
        descriptor_count, length = descriptors.shape
        rows, columns = torch.triu_indices(length, length, device=descriptors.device)
        return F.pad((descriptors.T @ descriptors)[rows, columns], (0, 1), value=descriptor_count)

    def project_statistics(self, descriptors: Tensor, direction: Tensor) -> Tensor:
        length = descriptors.shape[1]
        rows, columns = torch.triu_indices(length, length, device=descriptors.device)
        matrix = direction.new_zeros(length, length).index_put_((rows, columns), direction[:-1])
        return (descriptors @ matrix * descriptors).sum(1) + direction[-1]

    def normalize_cells(self, sums: Tensor) -> Tensor:
        length = int((2 * sums.shape[-1] - 2) ** 0.5)
        rows, columns = torch.triu_indices(length, length, device=sums.device)

        def compute_matrix_logarithm(batch: Tensor) -> Tensor:
            matrices = batch.new_zeros(*batch.shape[:-1], length, length)
            matrices[..., rows, columns] = batch[..., :-1] / batch[..., -1:].clamp(min=1)
            return apply_matrix_logarithm(matrices, self._RIDGE)[..., rows, columns]

        logarithms = torch.cat([compute_matrix_logarithm(batch) for batch in sums.split(self._BATCH_SIZE)])
        return apply_signed_power(logarithms, self._POWER)


def move_parameters(parameters: dict[str, Any], device: torch.device | str) -> dict[str, Tensor]:
    """Move an encoder's parameters to a device.

    Args:
        parameters: The result of `Encoder.fit`.
        device: The target device.

    Returns:
        A new dictionary with the same keys.
    """
    return {name: tensor.to(device) for name, tensor in parameters.items()}
