"""The base class that adapts a `KernelMachine` to scikit-learn's conventions."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Sequence, ValuesView
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import assert_all_finite, check_is_fitted, column_or_1d
from torch import Tensor

from gazenet.classify.estimator_io import convert_output, to_numpy, validate_sample_weight
from gazenet.classify.machine import KernelMachine

_CALIBRATION_FOLD_COUNT = 5
CHANNEL_CONTAINERS = (list, tuple, ValuesView)
_HISTOGRAM_KERNELS = ("chi2", "intersection")

type ClassWeight = str | dict[Any, float] | None


def _check_probability(estimator: "KernelClassifier") -> bool:
    if not estimator.probability:
        raise AttributeError("predict_proba requires probability=True; got probability=False")
    return True


class KernelClassifier(ClassifierMixin, BaseEstimator, ABC):
    """A subclass stores the hyperparameters, creates the machine and divides `X` into channels."""

    kernel: str | Sequence[str]
    class_weight: ClassWeight
    probability: bool

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the classifiers on the data's device, with a `ConvergenceWarning` if they do not converge.

        Args:
            X: N samples. The estimator keeps a copy.
            y: (N,) labels of any discrete type, or an (N, classes) indicator matrix of 0 and 1, or −1 and 1.
            sample_weight: Optional (N,) factors of each sample's `C`. A weight of k equals k copies.

        Returns:
            The fitted estimator.

        Raises:
            ValueError: If a hyperparameter is out of range, or an argument is malformed.
        """
        channels = self._read_channels(X, reset=True)
        sample_count = len(channels[0])
        labels = _validate_labels(y, sample_count)
        self._multilabel = labels.ndim == 2
        self.classes_ = np.arange(labels.shape[1]) if self._multilabel else np.unique(labels)
        if len(self.classes_) < 2:
            raise ValueError(f"y must contain at least two classes; got {len(self.classes_)} class")
        is_member = labels > 0 if self._multilabel else labels[:, None] == self.classes_
        weights = validate_sample_weight(sample_weight, sample_count)
        if self.class_weight is not None:
            weights = validate_sample_weight(
                weights * compute_sample_weight(self.class_weight, labels), sample_count
            )
        self._channel_widths = [channel.shape[1] for channel in channels]
        if self.kernel != "precomputed":
            indices, weights = _merge_duplicates([*map(to_numpy, channels), is_member], weights)
        elif set(self._channel_widths) == {sample_count}:
            indices = np.arange(sample_count)
        else:
            raise ValueError(
                f"X must be square for kernel='precomputed'; got {[tuple(c.shape) for c in channels]}"
            )
        self._training_indices = indices[weights > 0]

        channels = [channel[self._training_indices] for channel in channels]
        self._means = [channel.mean(0) for channel in channels]
        self._machine = self._create_machine()
        device = channels[0].device
        self._fit_machine(
            self._center_channels(channels),
            torch.from_numpy(is_member[self._training_indices]),
            torch.from_numpy(weights[weights > 0]).to(device),
        )
        dual_coef = self._machine.dual_coef_.new_zeros(len(self.classes_), sample_count)
        dual_coef[:, self._training_indices] = self._machine.dual_coef_
        self.dual_coef_ = convert_output(dual_coef, _holds_tensors(X))
        self.intercept_ = convert_output(self._machine.intercept_, _holds_tensors(X))
        self.weights_ = convert_output(self._machine.weights_, _holds_tensors(X))
        self.n_iter_ = self._machine.n_iter_
        self.converged_ = self._machine.converged_
        if not self.converged_:
            message = f"the solver reached its iteration limit without converging (max_iter={self._machine.max_iter})"
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def decision_function(self, X: Any) -> Any:
        """Compute decision values.

        Args:
            X: M samples, in the form that `fit` takes.

        Returns:
            (M, classes) values, positive where a class is predicted against the rest. For two mutually exclusive
            classes, the (M,) values of `classes_[1]`.
        """
        decisions = self._compute_decisions(X)
        is_binary = len(self.classes_) == 2 and not self._multilabel
        return convert_output(decisions[:, 1] if is_binary else decisions, _holds_tensors(X))

    def predict(self, X: Any) -> Any:
        """Predict labels.

        Args:
            X: M samples, in the form that `fit` takes.

        Returns:
            (M,) labels, or an (M, classes) matrix of 0 and 1. Labels that are not numbers are always an array.
        """
        decisions = self._compute_decisions(X)
        if self._multilabel:
            return convert_output((decisions > 0).long(), _holds_tensors(X))
        labels = self.classes_[to_numpy(decisions.argmax(1))]
        if _holds_tensors(X) and labels.dtype.kind in "biuf":
            return torch.from_numpy(labels).to(decisions.device)
        return labels

    @available_if(_check_probability)
    def predict_proba(self, X: Any) -> Any:
        """Compute calibrated probabilities, which requires `probability=True`.

        Args:
            X: M samples, in the form that `fit` takes.

        Returns:
            (M, classes) probabilities, in the same order as the decision values. They sum to 1, unless `y` was an
            indicator matrix.
        """
        decisions = self._compute_decisions(X)
        return convert_output(self._machine.compute_probabilities(decisions), _holds_tensors(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Compute the accuracy.

        Args:
            X: M samples, in the form that `fit` takes.
            y: Their true labels, in a form that `fit` takes.
            sample_weight: Optional (M,) weights.

        Returns:
            The fraction of samples whose labels are all predicted correctly.
        """
        predictions = to_numpy(self.predict(X))
        labels = _validate_labels(y, len(predictions))
        if labels.shape != predictions.shape:
            raise ValueError(f"y must have shape {predictions.shape}, as in fit; got {labels.shape}")
        is_correct = (predictions == labels).reshape(len(labels), -1).all(1)
        return float(np.average(is_correct, weights=validate_sample_weight(sample_weight, len(labels))))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.positive_only = all(name in _HISTOGRAM_KERNELS for name in self._list_kernel_names(1))
        tags.classifier_tags.multi_label = True
        return tags

    @abstractmethod
    def _create_machine(self) -> KernelMachine:
        """Create the unfitted model from the hyperparameters."""

    @abstractmethod
    def _read_channels(self, X: Any, reset: bool) -> list[Tensor]:
        """Validate `X`, and return one matrix per channel. `reset` is True in `fit`."""

    def _list_kernel_names(self, channel_count: int) -> Sequence[str]:
        return self.kernel if isinstance(self.kernel, list | tuple) else [str(self.kernel)] * channel_count

    def _center_channels(self, channels: list[Tensor]) -> list[Tensor]:
        """Center linear and precomputed kernels on the training mean, and check that histograms are non-negative.

        The bias absorbs the shift. Without it, a large common offset would use up the precision of float32.
        """
        names = self._list_kernel_names(len(channels))
        if len(names) != len(channels):
            raise ValueError(f"kernel must have {len(channels)} names, one per channel; got {self.kernel}")
        if not (self.kernel == "precomputed" or set(names) <= {*_HISTOGRAM_KERNELS, "linear"}):
            raise ValueError(
                f"kernel must be 'chi2', 'intersection', 'linear' or 'precomputed'; got {self.kernel!r}"
            )
        results = []
        for name, channel, mean in zip(names, channels, self._means, strict=True):
            if name not in _HISTOGRAM_KERNELS:
                channel = channel - mean.to(channel.device)
            elif len(channel) and (minimum := channel.min()) < 0:
                raise ValueError(
                    f"Negative values in data passed to {type(self).__name__}: kernel={name!r} requires "
                    f"non-negative X; got {minimum:g}. Use kernel='linear', or rescale X."
                )
            if name == "precomputed":
                channel = channel[:, self._training_indices]
                channel -= channel.mean(1, keepdim=True)
            results.append(channel)
        return results

    def _fit_machine(self, channels: list[Tensor], is_member: Tensor, sample_weights: Tensor) -> None:
        solver = self._machine.create_solver(channels, is_member, self._multilabel, sample_weights)
        while not self._machine.is_finished(solver):
            self._machine.run_step(solver)
        if self.probability:
            ranks = is_member.byte().argmax(1).argsort(stable=True).argsort()  # stratifies the folds
            self._machine.calibrate_decisions(solver, ranks % _CALIBRATION_FOLD_COUNT, balance_classes=False)

    def _compute_decisions(self, X: Any) -> Tensor:
        check_is_fitted(self, "dual_coef_")
        channels = self._read_channels(X, reset=False)
        widths = [channel.shape[1] for channel in channels]
        if widths != self._channel_widths:
            raise ValueError(
                f"X must have channels of {self._channel_widths} columns, as in fit; got {widths}"
            )
        return self._machine.decision_function(self._center_channels(channels))


def _holds_tensors(X: Any) -> bool:
    """Return whether `X` is a tensor or a list of tensors."""
    return isinstance(next(iter(X)) if isinstance(X, CHANNEL_CONTAINERS) else X, Tensor)


def _validate_labels(y: Any, sample_count: int) -> np.ndarray:
    """Return (N,) discrete labels or an (N, classes) matrix of 0 and 1, or raise `ValueError`."""
    if y is None:
        raise ValueError("the estimator requires y to be passed, but the target y is None")
    labels = to_numpy(y)
    if labels.ndim == 2 and labels.shape[1] > 1:
        values = set(np.unique(labels).tolist())
        if not (values <= {0, 1} or values <= {-1, 1}):
            raise ValueError(f"a matrix y must contain 0 and 1, or -1 and 1; got {sorted(values)[:5]}")
        labels = (labels > 0).astype(np.int64)
    else:
        labels = column_or_1d(labels, warn=True)
        assert_all_finite(labels, input_name="y")
        check_classification_targets(labels)
    if len(labels) != sample_count:
        raise ValueError(f"y has {len(labels)} labels, but X has {sample_count} samples")
    return labels


def _merge_duplicates(matrices: list[np.ndarray], weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the samples that differ in any of `matrices`, and the total weight of each one's copies.

    The indices are sorted by content, so that a fit depends neither on the samples' order nor on whether a sample
    is repeated or weighted.
    """
    ranks = []
    for matrix in matrices:
        row_bytes = np.ascontiguousarray(matrix).view(f"V{matrix[0].nbytes}")[:, 0]
        ranks.append(np.unique(row_bytes, return_inverse=True)[1])
    _, indices, inverse = np.unique(np.stack(ranks, 1), axis=0, return_index=True, return_inverse=True)
    return indices, np.bincount(inverse.ravel(), weights)
