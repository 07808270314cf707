"""Sequential minimal optimization of a batch of SVM duals, with second-order pair selection.

With β = y·α, each problem maximizes  yᵀβ − βᵀKβ / 2  over  lower ≤ β ≤ upper,  Σβ = 0.
(Fan, Chen and Lin, JMLR 2005.) A sample with both bounds 0 is excluded, so folds can share a kernel matrix.
"""

import torch
from torch import Tensor

from gazenet.ops.dispatch import dispatch_fused_kernel

MIN_CURVATURE = 1e-12
_STEPS_PER_CHECK = 32  # each convergence check synchronizes the device


@dispatch_fused_kernel("cpu", "cuda")
def run_smo(
    kernels: Tensor,
    kernel_indices: Tensor,
    lower_bound: Tensor,
    upper_bound: Tensor,
    beta: Tensor,
    gradient: Tensor,
    tolerance: float,
    max_steps: int,
) -> None:
    """Update `beta` and `gradient` in place, for B problems of N samples.

    Args:
        kernels: float32 (M, N, N) kernel matrices.
        kernel_indices: (B,), the index into `kernels` of each problem's matrix.
        lower_bound: float64 (B, N), the minimum of β.
        upper_bound: float64 (B, N), the maximum of β.
        beta: Contiguous float64 (B, N), a feasible starting point.
        gradient: Contiguous float64 (B, N), equal to y − Kβ.
        tolerance: A problem stops when no pair violates optimality by more than this.
        max_steps: The maximum number of pair updates per problem.
    """
    diagonal = kernels.diagonal(dim1=1, dim2=2)[kernel_indices].double()
    for step in range(max_steps):
        max_gradient, i = gradient.masked_fill(beta >= upper_bound, -torch.inf).max(1, keepdim=True)
        violation = (max_gradient - gradient).masked_fill(beta <= lower_bound, 0).clamp(min=0)
        is_active = violation.amax(1, keepdim=True) > tolerance
        if step % _STEPS_PER_CHECK == 0 and not is_active.any():
            break
        row_i = kernels[kernel_indices, i[:, 0]].double()
        curvature = (diagonal.gather(1, i) + diagonal - 2 * row_i).clamp(min=MIN_CURVATURE)
        j = (violation.square() / curvature).argmax(1, keepdim=True)
        max_step_size = (upper_bound - beta).gather(1, i).minimum((beta - lower_bound).gather(1, j))
        step_size = (violation / curvature).gather(1, j).minimum(max_step_size).where(is_active, 0.0)
        beta.scatter_add_(1, i, step_size).scatter_add_(1, j, -step_size).clamp_(lower_bound, upper_bound)
        gradient -= step_size * (row_i - kernels[kernel_indices, j[:, 0]])
