"""The Triton kernel of `ops.smo`: one program solves one problem, with its vectors in registers."""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from gazenet.ops.cuda.programs import compile_kernel, launch_kernel
from gazenet.ops.smo import MIN_CURVATURE

_MAX_SAMPLES = 16384
_MIN_CURVATURE = tl.constexpr(MIN_CURVATURE)


@compile_kernel
def _run_smo(
    kernels: tl.tensor,
    kernel_indices: tl.tensor,
    lower_bounds: tl.tensor,
    upper_bounds: tl.tensor,
    betas: tl.tensor,
    gradients: tl.tensor,
    sample_count: tl.tensor,
    tolerance: tl.tensor,
    max_steps: tl.tensor,
    BLOCK_SIZE: tl.constexpr,
) -> None:
    problem = tl.program_id(0).to(tl.int64)
    k = tl.arange(0, BLOCK_SIZE)
    is_valid = k < sample_count
    offsets = problem * sample_count + k
    matrix = kernels + tl.load(kernel_indices + problem) * sample_count * sample_count
    lower_bound = tl.load(lower_bounds + offsets, is_valid, other=0.0)
    upper_bound = tl.load(upper_bounds + offsets, is_valid, other=0.0)
    beta = tl.load(betas + offsets, is_valid, other=0.0)
    gradient = tl.load(gradients + offsets, is_valid, other=0.0)
    diagonal = tl.load(matrix + k * (sample_count + 1), is_valid, other=0.0).to(tl.float64)
    remaining_steps = max_steps + tl.zeros((), tl.int32)
    while remaining_steps > 0:
        max_gradient, i = tl.max(
            tl.where(beta < upper_bound, gradient, -float("inf")), 0, return_indices=True
        )
        violation = tl.maximum(tl.where(beta > lower_bound, max_gradient - gradient, 0.0), 0.0)
        if tl.max(violation, 0) > tolerance:
            row_i = tl.load(matrix + i * sample_count + k, is_valid, other=0.0).to(tl.float64)
            curvature = tl.maximum(
                tl.load(matrix + i * (sample_count + 1)) + diagonal - 2 * row_i, _MIN_CURVATURE
            )
            unconstrained_step = violation / curvature
            j = tl.argmax(violation * unconstrained_step, 0)
            max_step_size = tl.where(
                k == i,
                upper_bound - beta,
                tl.where(k == j, tl.minimum(unconstrained_step, beta - lower_bound), float("inf")),
            )
            step_size = tl.min(max_step_size, 0)
            beta = tl.where(k == i, tl.minimum(beta + step_size, upper_bound), beta)
            beta = tl.where(k == j, tl.maximum(beta - step_size, lower_bound), beta)
            gradient -= step_size * (row_i - tl.load(matrix + j * sample_count + k, is_valid, other=0.0))
            remaining_steps -= 1
        else:
            remaining_steps *= 0
    tl.store(betas + offsets, beta, is_valid)
    tl.store(gradients + offsets, gradient, is_valid)


def run_smo(
    kernels: Tensor,
    kernel_indices: Tensor,
    lower_bound: Tensor,
    upper_bound: Tensor,
    beta: Tensor,
    gradient: Tensor,
    tolerance: float,
    max_steps: int,
) -> Any:
    problem_count, sample_count = beta.shape
    if sample_count > _MAX_SAMPLES:
        return NotImplemented
    block_size = triton.next_power_of_2(sample_count)
    problems = kernels, kernel_indices, lower_bound, upper_bound, beta, gradient
    warp_count = min(32, max(1, block_size // 256))
    arguments = *problems, sample_count, tolerance, max_steps, block_size
    return launch_kernel(_run_smo, (problem_count,), *arguments, num_warps=warp_count)
