"""Probabilistic latent semantic analysis (Hofmann, 1999): each histogram as a mixture of a few aspects."""

import torch
import torch.nn.functional as F
from torch import Tensor

_ITERATION_COUNT = 150


def fit_aspects(histograms: Tensor, aspect_count: int, generator: torch.Generator) -> Tensor:
    """Learn the aspects by expectation maximization.

    Args:
        histograms: (N, words) word frequencies.
        aspect_count: Number of aspects.
        generator: CPU generator of the initialization.

    Returns:
        (aspect_count, words) probabilities P(word | aspect).
    """
    noise = torch.rand(aspect_count, histograms.shape[1], generator=generator, device="cpu")
    aspects = F.normalize(noise.to(histograms.device) + 0.1, p=1)
    mixtures = histograms.new_full((len(histograms), aspect_count), 1 / aspect_count)
    for _ in range(_ITERATION_COUNT):
        ratios = histograms / (mixtures @ aspects)
        next_aspects = _reweight_rows(aspects, mixtures.T @ ratios)
        mixtures = _reweight_rows(mixtures, ratios @ aspects.T)
        aspects = next_aspects
    return aspects


def infer_mixtures(histograms: Tensor, aspects: Tensor) -> Tensor:
    """Infer each item's mixture with the aspects held fixed (Hofmann's "folding in").

    Args:
        histograms: (N, words) word frequencies.
        aspects: (aspects, words) result of `fit_aspects`.

    Returns:
        (N, aspects) probabilities P(aspect | item).
    """
    mixtures = histograms.new_full((len(histograms), len(aspects)), 1 / len(aspects))
    for _ in range(_ITERATION_COUNT):
        mixtures = _reweight_rows(mixtures, (histograms / (mixtures @ aspects)) @ aspects.T)
    return mixtures


def _reweight_rows(distributions: Tensor, factors: Tensor) -> Tensor:
    """Multiply `distributions` by `factors`, and renormalize each row to positive values that sum to 1."""
    return F.normalize(distributions * factors, p=1).clamp(min=1e-12)
