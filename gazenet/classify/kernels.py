"""Kernels on histograms and on pooled vectors.

The histogram functions are differentiable. Under `torch.compile` and `torch.export` they check shapes, but not values.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from gazenet.ops.pairwise import compare_histograms, sum_histogram_terms

_MAX_STORED_TERMS = 2**22  # of the N x M x D terms, for the backward pass


def to_float_tensor(data: Any) -> Tensor:
    """Convert `data` to a tensor on its own device: float64 if it is float64, and otherwise float32."""
    if not isinstance(data, Tensor) and hasattr(data, "__array__"):
        data = np.ascontiguousarray(data)  # torch takes neither DataFrames nor negative strides
    tensor = data if isinstance(data, Tensor) else torch.tensor(data, device="cpu")
    return tensor if tensor.dtype == torch.float64 else tensor.float()


def chi2_distance(x: Tensor, y: Tensor | None = None) -> Tensor:
    """Compute Σ (x − y)² / (x + y), with 0 / 0 = 0, between all pairs of rows.

    Args:
        x: (..., N, D) histograms.
        y: (..., M, D) histograms; by default, `x`. Batch dimensions are broadcast.

    Returns:
        (..., N, M) distances: float64 if an input is float64, and otherwise float32.

    Raises:
        ValueError: If the rows differ in length, or a value is negative or not finite.
    """
    return _compare_histograms(x, y, use_chi2=True)


def chi2_kernel(x: Tensor, y: Tensor | None = None, gamma: float | Tensor = 1.0) -> Tensor:
    """Compute exp(−gamma Σ (x − y)² / (x + y)) between all pairs of rows.

    Args:
        x: (..., N, D) histograms.
        y: (..., M, D) histograms; by default, `x`. Batch dimensions are broadcast.
        gamma: The inverse bandwidth: a positive number, or a tensor that broadcasts with the result.

    Returns:
        (..., N, M) similarities in [0, 1]: float64 if an input is float64, and otherwise float32.

    Raises:
        ValueError: If the rows differ in length, a value is negative or not finite, or `gamma` is a number that is
            not positive.
    """
    if not isinstance(gamma, Tensor) and not 0 < gamma < torch.inf:
        raise ValueError(f"gamma must be positive and finite; got {gamma}")
    return torch.exp(-gamma * chi2_distance(x, y))


def intersection_kernel(x: Tensor, y: Tensor | None = None) -> Tensor:
    """Compute Σ min(x, y) between all pairs of rows.

    Args:
        x: (..., N, D) histograms.
        y: (..., M, D) histograms; by default, `x`. Batch dimensions are broadcast.

    Returns:
        (..., N, M) intersections: float64 if an input is float64, and otherwise float32.

    Raises:
        ValueError: If the rows differ in length, or a value is negative or not finite.
    """
    return _compare_histograms(x, y, use_chi2=False)


def _compare_histograms(x: Tensor, y: Tensor | None, use_chi2: bool) -> Tensor:
    """Validate and broadcast the operands, and compute their pairwise χ² distances or intersections."""
    operands = [to_float_tensor(operand) for operand in ([x] if y is None or y is x else [x, y])]
    if any(operand.ndim < 2 or operand.shape[-1] != operands[0].shape[-1] for operand in operands):
        shapes = [tuple(operand.shape) for operand in operands]
        raise ValueError(f"x and y must have shapes (..., N, D) and (..., M, D); got {shapes}")
    dtype = torch.promote_types(operands[0].dtype, operands[-1].dtype)
    operands = [operand.to(dtype) for operand in operands]
    if torch.compiler.is_compiling():  # a graph cannot branch on values, and the compiler fuses the reduction
        return sum_histogram_terms(operands[0], operands[-1], use_chi2)
    for name, operand in zip("xy", operands, strict=False):
        _check_histograms(name, operand)
    # torch.broadcast_shapes would import SymPy, which is slow.
    batch_shape = torch.Size(np.broadcast_shapes(*(operand.shape[:-2] for operand in operands)))
    batches = [
        operand.expand(*batch_shape, -1, -1).reshape(batch_shape.numel(), *operand.shape[-2:])
        for operand in operands
    ]
    block_size = max(1, _MAX_STORED_TERMS // max(1, batches[-1].numel()))
    if any(batch.requires_grad for batch in batches) and block_size < batches[0].shape[1]:
        blocks = [
            checkpoint(compare_histograms, block, batches[-1], use_chi2, use_reentrant=False)
            for block in batches[0].split(block_size, 1)
        ]
        result = torch.cat(blocks, 1)
    else:
        result = compare_histograms(batches[0], batches[1] if len(batches) > 1 else None, use_chi2)
    return result.view(*batch_shape, *result.shape[1:])


def _check_histograms(name: str, values: Tensor) -> None:
    """Raise `ValueError` if a value is negative or not finite."""
    if values.numel() == 0:
        return
    minimum, maximum = values.detach().aminmax()
    if not (minimum >= 0 and maximum < torch.inf):
        raise ValueError(f"{name} must be finite and non-negative; got values in [{minimum:g}, {maximum:g}]")


def _compute_pairwise(kernel_name: str, x: Tensor, y: Tensor | None) -> Tensor:
    """Return the dot products, intersections or χ² distances between the rows of `x` and `y`."""
    if kernel_name == "linear":
        return x @ (x if y is None else y).T
    if kernel_name in ("chi2", "intersection"):
        return _compare_histograms(x, y, kernel_name == "chi2")
    raise ValueError(f"kernel must be 'chi2', 'intersection' or 'linear'; got {kernel_name!r}")


@dataclass
class Kernel:
    """One channel's kernel against its training samples.

    The kernel is scaled so that the training samples have unit variance in its feature space, which lets one C
    and one σ suit every channel.

    Attributes:
        name: "linear", "intersection", or "chi2" for exp(−gamma χ² / width).
        train_features: (N, D) training samples.
        gamma: The χ² kernel's inverse bandwidth, relative to `width`.
        width: The mean χ² distance between distinct training samples.
        variance: The training samples' variance in the unscaled feature space.
        pairwise_values: The result of `compute_training_pairs`, if it is known in advance. It is not stored.
    """

    name: str
    train_features: Tensor
    gamma: float = 1.0
    width: float = 1.0
    variance: float = 1.0
    pairwise_values: Tensor | None = None

    def compute_training_pairs(self) -> Tensor:
        """Compute the expensive part of the Gram matrix, which does not depend on `gamma`.

        Returns:
            (N, N) dot products, intersections or χ² distances.
        """
        if self.pairwise_values is not None:
            return self.pairwise_values
        return _compute_pairwise(self.name, self.train_features, None)

    def fit(self, pairwise_values: Tensor, out: Tensor | None = None) -> Tensor:
        """Learn `width` and `variance`.

        Args:
            pairwise_values: (N, N) result of `compute_training_pairs`.
            out: Optional (N, N) tensor that receives the result.

        Returns:
            The scaled (N, N) Gram matrix.
        """
        pair_count = max(1, pairwise_values.numel() - len(pairwise_values))
        self.width = max(float(pairwise_values.sum()) / pair_count, 1e-12)
        self.variance = 1.0
        gram = self._transform_pairwise(pairwise_values, out)
        mean_diagonal = float(gram.diagonal().double().mean())
        variance = mean_diagonal - float(gram.mean(1).double().mean())
        if variance > 1e-6 * mean_diagonal:  # otherwise all samples are identical
            self.variance = variance
        return gram.div_(self.variance)

    def __call__(self, x: Tensor) -> Tensor:
        """Evaluate the scaled kernel against the training samples.

        Args:
            x: (M, D) samples.

        Returns:
            (M, N) kernel values.
        """
        return self._transform_pairwise(_compute_pairwise(self.name, x, self.train_features.to(x.device)))

    def multiply_coefficients(self, x: Tensor, coefficients: Tensor) -> Tensor:
        """Multiply the scaled kernel values by coefficients of the training samples.

        Args:
            x: (M, D) samples.
            coefficients: (N, K) coefficients.

        Returns:
            (M, K) products.
        """
        if self.name == "linear":  # the primal weights avoid the (M, N) kernel values
            return x @ (coefficients.T @ self.train_features.to(x.device)).T / self.variance
        # Large coefficients cancel, so a float32 sum would depend on the number of rows in `x`.
        return (self(x).double() @ coefficients.double()).to(x.dtype)

    def fit_width(self) -> None:
        """Learn only what `compute_unscaled` needs."""
        if self.name == "chi2":
            self.fit(self.compute_training_pairs())

    def compute_unscaled(self, x: Tensor, y: Tensor | None = None) -> Tensor:
        """Evaluate the kernel in its standard form: with the fitted width, but neither shifted nor scaled.

        Args:
            x: (M, D) samples.
            y: (K, D) samples; by default, `x`.

        Returns:
            (M, K) kernel values.
        """
        values = _compute_pairwise(self.name, x, y)
        return (values * (-self.gamma / self.width)).exp() if self.name == "chi2" else values

    def to_state(self) -> dict[str, Any]:
        """Serialize the kernel. The keys are part of the model.pt format."""
        features = self.train_features
        # Saving a view would save its whole storage, which may include the test items.
        if features.untyped_storage().nbytes() > features.nbytes:
            features = features.clone()
        return {
            "name": self.name,
            "rows": features,
            "gamma": self.gamma,
            "width": self.width,
            "variance": self.variance,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Restore a kernel from the result of `to_state`."""
        return cls(state["name"], state["rows"], state["gamma"], state["width"], state["variance"])

    def _transform_pairwise(self, values: Tensor, out: Tensor | None = None) -> Tensor:
        """Convert the result of `_compute_pairwise` to scaled kernel values."""
        if self.name != "chi2":
            return torch.div(values, self.variance, out=out)
        # Subtracting 1 preserves the precision of a wide kernel, and the SVM's bias absorbs the constant.
        exponents = torch.mul(values, -self.gamma / self.width, out=out)
        return torch.div(exponents.expm1_(), self.variance, out=out)
