"""One-against-all SVMs over weighted kernels, solved as one batch on the data's device."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from gazenet.classify.calibration import Calibration, fit_calibration
from gazenet.classify.kernels import Kernel
from gazenet.classify.solver import SVMSolver, compute_out_of_fold_decisions

_RECALIBRATION_FOLD_COUNT = 5
_MAX_RECALIBRATION_SAMPLES = 1000


class KernelMachine:
    """The classifier behind the recognizer, `svm.MKL` and the Lightning head.

    It works on tensors, and avoids scikit-learn's slow import. `svm.MKL` documents the parameters.

    Attributes:
        kernels_: The fitted kernel of each channel; empty for precomputed kernels.
        weights_: (classes, channels) kernel weights.
        dual_coef_: (classes, N) signed dual coefficients.
        intercept_: (classes,) biases.
        pairwise_values: Each channel's `Kernel.compute_training_pairs` for the next fit, if known in advance.
        multilabel_: Whether a sample can have any number of labels.
        calibration_: The map to probabilities; None until `calibrate_decisions` or `compute_probabilities` runs.
        out_of_fold_decisions_: (N, classes) decision values from `calibrate_decisions`, or None. They are not stored.
    """

    def __init__(
        self,
        C: float = 100.0,
        kernel: str | Sequence[str] = "chi2",
        gamma: float = 1.0,
        sigma: float | None = 1.0,
        norm: float = 2.0,
        prior: Sequence[float] | None = None,
        max_iter: int = 200,
    ) -> None:
        self.C = C
        self.kernel = kernel
        self.gamma = gamma
        self.sigma = sigma
        self.norm = norm
        self.prior = prior
        self.max_iter = max_iter
        self.pairwise_values: Sequence[Tensor] = ()
        self.multilabel_ = False
        self.calibration_: Calibration | None = None
        self.out_of_fold_decisions_: Tensor | None = None

    def fit_steps(
        self, X: Sequence[Tensor], y: Tensor, fold_indices: Tensor | None = None, multilabel: bool = False
    ) -> "SolverSteps":
        """Prepare to fit the model one solver step at a time.

        Args:
            X: One (N, D) matrix per channel.
            y: (N, classes) boolean indicators.
            fold_indices: (N,) cross-validation folds. If given, the model is balanced and calibrated on them.
            multilabel: Whether a sample can have any number of labels, even if each row of `y` has one.

        Returns:
            An iterable that fits the model as it is exhausted.
        """
        return SolverSteps(self, X, y, fold_indices, multilabel)

    def create_solver(
        self, X: Sequence[Tensor], y: Tensor, multilabel: bool = False, sample_weights: Tensor | None = None
    ) -> SVMSolver:
        """Fit the kernels, and set up the problems that `run_step` solves.

        Args:
            X: One (N, D) matrix per channel.
            y: (N, classes) boolean indicators.
            multilabel: See `fit_steps`.
            sample_weights: (N,) positive factors of each sample's cost; by default, 1.

        Returns:
            The solver, before its first step.

        Raises:
            ValueError: If a hyperparameter is out of range, or `X` or `y` is malformed.
        """
        channels = [channel.detach() for channel in self._validate_channels(X)]
        self._validate_hyperparameters(len(channels))
        sample_counts = [len(channel) for channel in channels]
        if any(count != len(y) for count in sample_counts):
            raise ValueError(f"y has {len(y)} labels, but the channels of X have {sample_counts} samples")
        self.multilabel_ = multilabel or bool((y.sum(1) != 1).any())
        self.calibration_ = self.out_of_fold_decisions_ = None
        grams = self._fit_kernels(channels)
        self._prior = grams.new_ones(len(grams)) if self.prior is None else grams.new_tensor(self.prior)
        targets = torch.where(y.T.to(grams.device), 1, -1)
        # Two mutually exclusive classes are one problem with opposite signs.
        self._is_binary = len(targets) == 2 and torch.equal(targets[0], -targets[1])
        return SVMSolver(
            grams.mul_(self._prior[:, None, None]),
            targets[:1] if self._is_binary else targets,
            self.C,
            self.sigma,
            self.norm,
            sample_weights=sample_weights,
        )

    def run_step(self, solver: SVMSolver) -> dict[str, float]:
        """Advance the solver by one step, and adopt its solution.

        Args:
            solver: The result of `create_solver`.

        Returns:
            The mean "objective" and the largest "duality_gap" over the classes.
        """
        solver.step()
        self.dual_coef_ = self._expand_to_classes(solver.beta.float())
        self.intercept_ = self._expand_to_classes(solver.bias.float())
        weights = solver.weights * self._prior / (len(self._prior) if self.sigma is None else 1)
        self.weights_ = weights.repeat(2, 1) if self._is_binary else weights
        self.calibration_ = None
        self.n_iter_ = solver.iteration_count
        self.converged_ = bool(solver.converged.all())
        return {"objective": float(solver.objective.mean()), "duality_gap": float(solver.duality_gap.max())}

    def is_finished(self, solver: SVMSolver) -> bool:
        """Return whether `solver` has reached its tolerance or `max_iter`."""
        return solver.is_finished or solver.iteration_count >= self.max_iter

    def calibrate_decisions(
        self, solver: SVMSolver, fold_indices: Tensor, balance_classes: bool = True
    ) -> None:
        """Fit the class offsets and the probabilities to one set of out-of-fold decisions.

        Args:
            solver: The solver after its last step.
            fold_indices: (N,) index of the fold in which each sample is held out.
            balance_classes: Whether to adjust the biases of mutually exclusive classes of unequal size for mean
                per-class accuracy (see `balancing`).
        """
        fold_indices = fold_indices.to(solver.targets.device)
        labels = self._expand_to_classes(solver.targets).T > 0
        decisions = compute_out_of_fold_decisions(
            solver.grams, solver.weights, solver.targets, self.C, fold_indices, solver.sample_weights
        )
        decisions = self._expand_to_classes(decisions).T
        if balance_classes and not self.multilabel_:
            offsets = _compute_bias_offsets(decisions, labels)
            self.intercept_ = self._expand_to_classes(solver.bias.float()) + offsets
            decisions = decisions + offsets
        self.out_of_fold_decisions_ = decisions.float()
        self.calibration_ = fit_calibration(decisions, labels, fold_indices, self.multilabel_)

    def decision_function(self, X: Sequence[Tensor]) -> Tensor:
        """Compute the decision value of each class. Gradients pass to `X`.

        Args:
            X: One (M, D) matrix per channel, or (M, N) for precomputed kernels.

        Returns:
            (M, classes) values; a positive value predicts the class.

        Raises:
            ValueError: If `X` is malformed or has another number of channels than in training.
        """
        channels = self._validate_channels(X)
        if len(channels) != self.weights_.shape[1]:
            raise ValueError(f"X must have {self.weights_.shape[1]} channels, as in fit; got {len(channels)}")
        device = channels[0].device
        coefficients = self.dual_coef_.T.to(device)
        decisions = self.intercept_.to(device)
        for index, (channel, weights) in enumerate(zip(channels, self.weights_.T.to(device), strict=True)):
            products = (
                self.kernels_[index].multiply_coefficients(channel, coefficients)
                if self.kernels_
                else channel @ coefficients
            )
            decisions = decisions + products * weights
        return decisions

    def compute_probabilities(self, decisions: Tensor) -> Tensor:
        """Convert decision values to probabilities, which preserve their order.

        A model that has no calibration first fits one to its stored training vectors.

        Args:
            decisions: (..., classes) result of `decision_function`.

        Returns:
            (..., classes) probabilities. They sum to 1 unless `multilabel_`.
        """
        if self.calibration_ is None:
            self.calibration_ = self._derive_calibration() or Calibration(self.multilabel_)
        return self.calibration_.compute_probabilities(decisions)

    def predict_proba(self, X: Sequence[Tensor]) -> Tensor:
        """Compute (M, classes) probabilities from the input of `decision_function`."""
        return self.compute_probabilities(self.decision_function(X))

    def to_state(self) -> dict[str, Any]:
        """Serialize what `decision_function` and `compute_probabilities` need.

        Returns:
            Tensors and built-in values. The keys are part of the model.pt format.
        """
        state = {
            "kernels": [kernel.to_state() for kernel in self.kernels_],
            "weights": self.weights_,
            "dual": self.dual_coef_,
            "bias": self.intercept_,
        }
        return state | {"calibration": self.calibration_.to_state()} if self.calibration_ else state

    @classmethod
    def from_state(cls, state: dict[str, Any], multilabel: bool = False) -> Self:
        """Restore a fitted model.

        Args:
            state: The result of `to_state`.
            multilabel: Whether a sample can have any number of labels, for a state without a calibration.

        Returns:
            A model that predicts, with default hyperparameters.
        """
        model = cls()
        model.load_state(state, multilabel)
        return model

    def load_state(self, state: dict[str, Any], multilabel: bool) -> None:
        """Restore the fitted attributes in place. The arguments are those of `from_state`."""
        self.kernels_ = [Kernel.from_state(kernel_state) for kernel_state in state["kernels"]]
        self.weights_ = state["weights"]
        self.dual_coef_ = state["dual"]
        self.intercept_ = state["bias"]
        self.calibration_ = Calibration.from_state(state["calibration"]) if "calibration" in state else None
        self.multilabel_ = self.calibration_.multilabel if self.calibration_ else multilabel

    def _expand_to_classes(self, values: Tensor) -> Tensor:
        """Convert signed values with one row per problem to one row per class."""
        return torch.cat([values, -values]) if self._is_binary else values

    def _derive_calibration(self) -> Calibration | None:
        """Cross-validate on the stored training vectors. The solution determines their labels and C."""
        cost = float(self.dual_coef_.abs().max())
        if not self.kernels_ or cost == 0:
            return None
        sample_count = self.dual_coef_.shape[1]
        indices = (
            torch.linspace(0, sample_count - 1, min(sample_count, _MAX_RECALIBRATION_SAMPLES)).round().long()
        )
        kernels = [replace(kernel, train_features=kernel.train_features[indices]) for kernel in self.kernels_]
        grams = torch.stack([kernel(kernel.train_features) for kernel in kernels])
        dual_coef = self.dual_coef_[:, indices].to(grams.device)
        # The coefficient of a support vector has its label's sign. Any other sample is classified correctly.
        decisions = self.decision_function([kernel.train_features for kernel in kernels]).T
        is_member = dual_coef.where(dual_coef.abs() > 1e-6 * cost, decisions) > 0
        # The groups are not stored. Related clips are usually adjacent, so each class is cut into contiguous folds.
        fractions = (is_member.cumsum(1) - 1) / is_member.sum(1, keepdim=True).clamp(min=1)
        fallback = torch.arange(len(indices), device=grams.device) / len(indices)
        fractions = fractions.where(is_member, 0).amax(0).where(is_member.any(0), fallback)
        fold_indices = (fractions * _RECALIBRATION_FOLD_COUNT).long()
        held_out_decisions = compute_out_of_fold_decisions(
            grams, self.weights_.to(grams.device), torch.where(is_member, 1, -1), cost, fold_indices
        )
        return fit_calibration(held_out_decisions.T, is_member.T, fold_indices, self.multilabel_)

    def _validate_hyperparameters(self, channel_count: int) -> None:
        """Raise `ValueError` for the first hyperparameter that is out of range."""
        if not self.C > 0:
            raise ValueError(f"C must be positive; got {self.C}")
        if not self.gamma > 0:
            raise ValueError(f"gamma must be positive; got {self.gamma}")
        if not (self.sigma is None or self.sigma > 0):
            raise ValueError(f"sigma must be positive or None; got {self.sigma}")
        if not self.norm >= 1:
            raise ValueError(f"norm must be at least 1; got {self.norm}")
        if not self.max_iter >= 1:
            raise ValueError(f"max_iter must be at least 1; got {self.max_iter}")
        if not isinstance(self.kernel, str) and len(self.kernel) != channel_count:
            raise ValueError(f"kernel must have {channel_count} names, one per channel; got {self.kernel}")
        if self.prior is not None and not (
            len(self.prior) == channel_count and min(self.prior) >= 0 and max(self.prior) > 0
        ):
            raise ValueError(
                f"prior must have {channel_count} non-negative factors, not all zero; got {self.prior}"
            )

    def _validate_channels(self, X: Sequence[Tensor]) -> list[Tensor]:
        """Return the channels of `X` as float32 matrices, or raise `ValueError`."""
        channels = [channel.float() for channel in X]
        if not channels or any(channel.ndim != 2 for channel in channels):
            shapes = [tuple(channel.shape) for channel in channels[:3]]
            raise ValueError(f"X must contain one matrix per channel; got shapes {shapes}")
        for index, channel in enumerate(channels):
            total = channel.detach().sum()
            if not total.isfinite():
                raise ValueError(
                    f"X must not contain NaN or infinity; channel {index} sums to {float(total)}"
                )
        return channels

    def _fit_kernels(self, channels: list[Tensor]) -> Tensor:
        """Set `kernels_`, and return the (channels, N, N) Gram matrices."""
        self.kernels_ = []
        if self.kernel == "precomputed":
            grams = torch.stack(channels)
            if grams.shape[1] != grams.shape[2]:
                raise ValueError(
                    f"X must be square for kernel='precomputed'; got shape {tuple(grams.shape[1:])}"
                )
            return grams
        names = [self.kernel] * len(channels) if isinstance(self.kernel, str) else self.kernel
        self.kernels_ = [
            Kernel(name, channel, self.gamma) for name, channel in zip(names, channels, strict=True)
        ]
        sample_count = len(channels[0])
        grams = channels[0].new_empty(len(channels), sample_count, sample_count)
        for index, (kernel, gram) in enumerate(zip(self.kernels_, grams, strict=True)):
            values = self.pairwise_values[index] if self.pairwise_values else kernel.compute_training_pairs()
            kernel.fit(values, out=gram)
        self.pairwise_values = ()
        return grams


@dataclass
class SolverSteps:
    """A model and its training data, as given to `KernelMachine.fit_steps`.

    Iterating fits the model, and yields the result of each `KernelMachine.run_step`. `training.head.fit_head` runs
    the same steps under Lightning.
    """

    machine: KernelMachine
    channels: Sequence[Tensor]
    labels: Tensor
    fold_indices: Tensor | None
    multilabel: bool

    def __iter__(self) -> Iterator[dict[str, float]]:
        solver = self.machine.create_solver(self.channels, self.labels, self.multilabel)
        while not self.machine.is_finished(solver):
            yield self.machine.run_step(solver)
        if self.fold_indices is not None:
            self.machine.calibrate_decisions(solver, self.fold_indices)


StepRunner = Callable[[SolverSteps], None]  # runs all steps, and may log them


def _compute_bias_offsets(decisions: Tensor, labels: Tensor) -> Tensor:
    """Return one offset per class of the (N, classes) exclusive `labels`: zero if their sizes are equal."""
    class_sizes = labels.sum(0)
    offsets = torch.zeros_like(class_sizes, dtype=torch.float32)
    is_present = class_sizes > 0
    if len(class_sizes[is_present].unique()) == 1:
        return offsets
    from gazenet.classify.balancing import fit_class_offsets  # imports SciPy

    fitted = fit_class_offsets(decisions[:, is_present].cpu().numpy(), labels[:, is_present].cpu().numpy())
    offsets[is_present] = torch.from_numpy(fitted).to(offsets)
    return offsets
