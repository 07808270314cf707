"""Timings of kernel matrices, the SVM search and multiple kernel learning, at Hollywood-2's sizes."""

import importlib.util
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.metrics.pairwise import additive_chi2_kernel
from sklearn.svm import SVC
from torch import Tensor

from gazenet.benchmark.timing import BenchmarkContext, Row, create_row
from gazenet.classify.kernels import Kernel, chi2_distance, intersection_kernel
from gazenet.classify.search import C_EXPONENTS
from gazenet.classify.solver import SVMSolver

_SAMPLE_COUNT = 823
WORD_COUNT = 4000
_CLASS_COUNT = 12
_FOLD_COUNT = 20
_UCF101_TRAIN_CLIPS = 9537


def _create_synthetic_histograms(
    channel_count: int, sample_count: int = _SAMPLE_COUNT, word_count: int = WORD_COUNT
) -> tuple[Tensor, Tensor]:
    """Return weakly class-dependent (channels, samples, words) histograms, about 25% nonzero, and their labels."""
    generator = torch.Generator().manual_seed(0)
    labels = torch.arange(sample_count) % _CLASS_COUNT

    def sample_channel(class_weight: float) -> Tensor:
        factors = torch.randn(_CLASS_COUNT + 16, word_count, generator=generator)
        log_rates = (
            class_weight * factors[labels]
            + 0.15 * torch.randn(sample_count, 16, generator=generator) @ factors[_CLASS_COUNT:]
        )
        return F.normalize(torch.poisson(0.25 * log_rates.exp(), generator), p=1)

    return torch.stack(
        [sample_channel(0.04 + 0.08 * (k + 1) / channel_count) for k in range(channel_count)]
    ), labels


def _compute_gram_matrices(channel_count: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return (channels, N, N) RBF-χ² Gram matrices and (classes, N) one-vs-rest targets of ±1."""
    histograms, labels = _create_synthetic_histograms(channel_count)
    channel_kernels = [Kernel("chi2", rows.to(device)) for rows in histograms]
    grams = torch.stack(
        [kernel.fit(kernel.compute_training_pairs()) + 1 / kernel.variance for kernel in channel_kernels]
    )
    targets = F.one_hot(labels).T * 2 - 1
    return grams, targets.to(device)


def time_kernels(context: BenchmarkContext) -> Iterator[Row]:
    """Time χ² and intersection matrices of dense and sparse histograms.

    χ² is compared with scikit-learn's on the same input. Intersection has no peer, as scikit-learn lacks it.
    """
    generator = torch.Generator().manual_seed(0)
    dense = F.normalize(torch.rand(_SAMPLE_COUNT, WORD_COUNT, generator=generator), p=1)
    sparse = F.normalize(dense * (torch.rand(_SAMPLE_COUNT, WORD_COUNT, generator=generator) < 0.25), p=1)
    for name, function in (("χ²", chi2_distance), ("intersection", intersection_kernel)):
        for density, histograms in (("dense", dense), ("a quarter filled", sparse)):
            ms = context.measure_best_ms(partial(function, histograms.to(context.device)))
            peer_ms = None
            if function is chi2_distance:
                peer = partial(additive_chi2_kernel, histograms.numpy())
                peer_ms = context.measure_best_ms(peer, warm_up=False)
            yield create_row(f"{name} 823² x 4,000, {density}", ms, f"scikit-learn χ², {density}", peer_ms)


def time_large_chi2(context: BenchmarkContext) -> Iterator[Row]:
    """Time the χ² matrix of UCF101's 9,537 training clips against the broadcast formula under `torch.compile`."""
    row_count = max(64, round(_UCF101_TRAIN_CLIPS * context.config.scale**0.5))
    histograms = _create_synthetic_histograms(1, row_count)[0][0].to(context.device)

    @torch.compile
    def evaluate_formula(x: Tensor, y: Tensor) -> Tensor:
        return ((x[:, None] - y).square() / (x[:, None] + y + 1e-30)).sum(2)

    peer_ms = context.measure_best_ms(lambda: evaluate_formula(histograms, histograms))
    expected = evaluate_formula(histograms, histograms)
    for name, other in (("symmetric", None), ("two inputs", histograms.clone())):
        yield create_row(
            f"χ² {row_count:,}² x {WORD_COUNT:,}, {name}",
            context.measure_best_ms(partial(chi2_distance, histograms, other)),
            "torch.compile",
            peer_ms,
            max_difference=float((chi2_distance(histograms, other) - expected).abs().max()),
        )


def time_svm_search(context: BenchmarkContext) -> Iterator[Row]:
    """Time the SVMs of 12 classes x 20 folds x 9 values of C against a loop over scikit-learn's SVC."""
    grams, targets = _compute_gram_matrices(1, context.device)
    held_out = torch.arange(_SAMPLE_COUNT) // _CLASS_COUNT % _FOLD_COUNT == torch.arange(_FOLD_COUNT)[:, None]
    actual, reference = torch.zeros(2, len(C_EXPONENTS), _CLASS_COUNT, _SAMPLE_COUNT, dtype=torch.float64)

    def solve_batched() -> None:
        solver = SVMSolver(grams, (targets * ~held_out[:, None].to(context.device)).flatten(0, 1), 1.0)
        for index, exponent in enumerate(C_EXPONENTS):
            solver.set_hyperparameters(10.0**exponent)
            solver.solve(1)
            actual[index] = (
                solver.compute_training_decisions().view(_FOLD_COUNT, _CLASS_COUNT, -1).cpu()
                * held_out[:, None]
            ).sum(0)

    def solve_with_sklearn() -> None:
        gram = grams[0].double().cpu().numpy()
        signs = targets.cpu().numpy()
        for test_mask in held_out.numpy():
            train_gram = gram[np.ix_(~test_mask, ~test_mask)]
            test_gram = gram[np.ix_(test_mask, ~test_mask)]
            for index, label in np.ndindex(len(C_EXPONENTS), _CLASS_COUNT):
                model = SVC(C=10.0 ** C_EXPONENTS[index], kernel="precomputed").fit(
                    train_gram, signs[label, ~test_mask]
                )
                reference.numpy()[index, label, test_mask] = model.decision_function(test_gram)

    ms = context.measure_best_ms(solve_batched)
    peer_ms = context.measure_best_ms(solve_with_sklearn, warm_up=False)
    yield create_row(
        "2,160 SVMs of a search",
        ms,
        "scikit-learn SVC",
        peer_ms,
        agreement=float(((actual > 0) == (reference > 0)).double().mean()),
    )


def time_mkl(context: BenchmarkContext) -> Iterator[Row]:
    """Time one class with 7 kernels, until the duality gap bounds the objective within 1% of the optimum."""
    grams, targets = _compute_gram_matrices(7, context.device)
    peer_ms = None
    if importlib.util.find_spec("MKLpy"):
        from MKLpy.algorithms import EasyMKL

        peer_ms = context.measure_best_ms(
            lambda: EasyMKL(lam=0.1).fit(list(grams.double().cpu()), targets[0].cpu())
        )

    def solve_mkl(norm: float) -> None:
        SVMSolver(grams, targets[:1], 100.0, 1.0, norm, 0.01).solve(1000)

    for norm in (2, 1):
        ms = context.measure_best_ms(partial(solve_mkl, norm))
        yield create_row(f"MKL 7 x 823², norm {norm}", ms, "MKLpy EasyMKL", peer_ms)
