"""The reductions over pixels behind the saliency metrics. Each row is one flattened map."""

from enum import IntEnum

import numpy as np
import torch
from torch import Tensor

from gazenet.ops.dispatch import dispatch_fused_kernel

EPSILON = 2.2204e-16  # as in the MIT benchmark's code


class Term(IntEnum):
    """A function of two normalized pixels, a and b."""

    PRODUCT = 0
    MINIMUM = 1
    DIVERGENCE = 2  # b log(b / a)


@dispatch_fused_kernel("cpu")
def summarize_rows(rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Compute the range and the sum of each row.

    Args:
        rows: float (T, N).

    Returns:
        The minima, the maxima and the sums, each (T, 1).
    """
    return rows.amin(1, keepdim=True), rows.amax(1, keepdim=True), rows.sum(1, keepdim=True)


@dispatch_fused_kernel("cpu")
def sum_terms(
    a: Tensor, a_offset: Tensor, a_scale: Tensor, b: Tensor, b_offset: Tensor, b_scale: Tensor, term: Term
) -> Tensor:
    """Normalize `a` and `b` as (value − offset) x scale, and sum a function of both along each row.

    Args:
        a: (T, N).
        a_offset: (T, 1).
        a_scale: (T, 1).
        b: (T, N).
        b_offset: (T, 1).
        b_scale: (T, 1).
        term: The function of the two normalized values.

    Returns:
        The sums, (T,).
    """
    a, b = (a - a_offset) * a_scale, (b - b_offset) * b_scale
    if term == Term.DIVERGENCE:
        return (b * (b / (a + EPSILON) + EPSILON).log()).sum(1)
    return (a * b if term == Term.PRODUCT else a.minimum(b)).sum(1)


@dispatch_fused_kernel("cpu")
def count_below(rows: Tensor, thresholds: Tensor) -> tuple[Tensor, Tensor]:
    """Count the values of each row that are below each of its thresholds.

    Args:
        rows: (T, N).
        thresholds: (T, K).

    Returns:
        The counts of values < threshold and of values ≤ threshold, each int64 (T, K).
    """
    if rows.device.type == "cpu":  # NumPy's sort is vectorized, and keeps no indices
        sorted_rows = torch.from_numpy(np.sort(np.ascontiguousarray(rows.detach().numpy())))
    else:
        sorted_rows = rows.sort(dim=1).values
    return torch.searchsorted(sorted_rows, thresholds), torch.searchsorted(
        sorted_rows, thresholds, right=True
    )
