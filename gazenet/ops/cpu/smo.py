"""The Numba kernel of `ops.smo`."""

import numpy as np
from torch import Tensor

from gazenet.ops.cpu.loops import bitcast_to_int32, compile_kernel, f32, run_in_threads
from gazenet.ops.smo import MIN_CURVATURE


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
    problems = kernels, kernel_indices, lower_bound, upper_bound, beta, gradient
    run_in_threads(_run_smo, len(beta), *problems, tolerance, max_steps, grain_size=4)


@compile_kernel
def _pack_key(value: float, index: int) -> np.int64:
    """Return an int64 that sorts like `value`, with `index` in its low 32 bits."""
    bits = np.int64(bitcast_to_int32(f32(value)))
    return (bits ^ ((bits >> 31) & 0x7FFFFFFF)) << 32 | index


@compile_kernel
def _run_smo(
    start: int,
    stop: int,
    kernels: np.ndarray,
    kernel_indices: np.ndarray,
    lower_bounds: np.ndarray,
    upper_bounds: np.ndarray,
    betas: np.ndarray,
    gradients: np.ndarray,
    tolerance: float,
    max_steps: int,
) -> None:
    sample_count = betas.shape[1]
    for problem in range(start, stop):
        matrix = kernels[kernel_indices[problem]]
        lower_bound = lower_bounds[problem]
        upper_bound = upper_bounds[problem]
        beta = betas[problem]
        gradient = gradients[problem]
        diagonal = np.diag(matrix)
        for _ in range(max_steps):
            max_key = _pack_key(-np.inf, 0)
            for k in range(sample_count):
                max_key = max(max_key, _pack_key(gradient[k] if (beta[k] < upper_bound[k]) else -np.inf, k))
            i = max_key & 0xFFFFFFFF
            if beta[i] >= upper_bound[i]:
                break
            max_gradient = gradient[i]
            row_i = matrix[i]
            violator_count = 0
            max_key = np.int64(0)
            for k in range(sample_count):
                # Masking by multiplication keeps the loop free of branches.
                violation = f32(max_gradient - gradient[k]) * f32(beta[k] > lower_bound[k])
                violator_count += violation > tolerance
                curvature = max(diagonal[i] + diagonal[k] - f32(2) * row_i[k], f32(MIN_CURVATURE))
                max_key = max(max_key, _pack_key(violation * abs(violation) / curvature, k))
            if not violator_count:
                break
            j = max_key & 0xFFFFFFFF
            exact_curvature = max(np.float64(diagonal[i]) + diagonal[j] - 2.0 * row_i[j], MIN_CURVATURE)
            step_size = min(
                (max_gradient - gradient[j]) / exact_curvature,
                upper_bound[i] - beta[i],
                beta[j] - lower_bound[j],
            )
            beta[i] = min(beta[i] + step_size, upper_bound[i])
            beta[j] = max(beta[j] - step_size, lower_bound[j])
            row_j = matrix[j]
            for k in range(sample_count):
                gradient[k] -= step_size * (np.float64(row_i[k]) - row_j[k])
