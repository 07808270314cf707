"""Compilation options, thread parallelism and LLVM intrinsics for the Numba kernels."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numba
import numba.extending
import numpy as np
import torch
from llvmlite import ir
from torch import Tensor

from gazenet.ops.cpu.kernel_cache import enable_kernel_cache

# Reassociation lets reductions vectorize. Infinities and NaN keep their IEEE semantics.
# A helper that is not inlined exists in two copies that may round differently, and a process that compiles
# it calls another copy than one that loads it from the cache.
_OPTIONS: dict[str, Any] = {
    "forceinline": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "nsz"},
    "no_cfunc_wrapper": True,
}
# For functions that only kernels call, and that allocate nothing. Without reference counts they compile faster.
_HELPER_OPTIONS: dict[str, Any] = {"no_cpython_wrapper": True, "_nrt": False}
compile_helper: Callable[..., Any] = numba.njit(**_OPTIONS, **_HELPER_OPTIONS)
f32: Any = np.float32  # Numba's scalars and intrinsics follow rules that mypy does not know
intrinsic: Callable[..., Any] = numba.extending.intrinsic(prefer_literal=True)


def compile_kernel(function: Callable[..., Any]) -> Any:
    """Compile `function` on first use, without the GIL, and cache it on disk where possible."""
    dispatcher = numba.njit(nogil=True, **_OPTIONS)(function)
    enable_kernel_cache(dispatcher, function)
    return dispatcher


def run_in_threads(loop: Callable[..., None], index_count: int, *arguments: Any, grain_size: int = 1) -> None:
    """Call `loop(start, stop, *arguments)` on disjoint ranges, with up to `torch.get_num_threads()` threads.

    The threads last for one call: a persistent pool would contend with torch's and not survive a fork.

    Args:
        loop: A kernel that releases the GIL.
        index_count: The ranges cover range(index_count).
        *arguments: Tensors are passed as NumPy arrays. Outputs must be contiguous, or a copy is written.
        grain_size: The minimum number of indices per thread.
    """
    arrays = [value.contiguous().numpy() if isinstance(value, Tensor) else value for value in arguments]
    thread_count = min(torch.get_num_threads(), index_count // grain_size)
    if thread_count <= 1:
        loop(0, index_count, *arrays)
        return
    bounds = [index_count * i // thread_count for i in range(thread_count + 1)]
    with ThreadPoolExecutor(thread_count - 1) as pool:
        futures = [pool.submit(loop, bounds[i], bounds[i + 1], *arrays) for i in range(1, thread_count)]
        loop(0, bounds[1], *arrays)
        for future in futures:
            future.result()


def split_by_dtype(images: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """Return flat uint8 and float32 arrays, one of them empty, so that both types share one compiled kernel."""
    if images.dtype == torch.uint8:
        return images.contiguous().numpy().reshape(-1), np.empty(0, f32)
    return np.empty(0, np.uint8), images.float().contiguous().numpy().reshape(-1)


def emit_broadcast(builder: Any, value: Any, lane_count: int) -> Any:
    """Emit a vector that holds the scalar `value` in every lane."""
    int32 = ir.IntType(32)
    vector = builder.insert_element(ir.VectorType(value.type, lane_count)(ir.Undefined), value, int32(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(int32, lane_count)(None))


@intrinsic
def add_slices(
    _context: Any, output: Any, offset: Any, a: Any, i: Any, sign: Any, b: Any, j: Any, lanes: Any
) -> Any:
    """Set output[offset:][:n] = a[i:][:n] + sign * b[j:][:n] as one int32 vector of n = len(lanes).

    The arrays are flat, and `sign` is a literal ±1. LLVM would unroll a loop this short, not vectorize it.
    """

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        vector_type = ir.VectorType(ir.IntType(32), len(lanes))

        def emit_pointer(array_position: int, offset_position: int) -> Any:
            data = context.make_array(signature.args[array_position])(
                context, builder, values[array_position]
            ).data
            return builder.bitcast(builder.gep(data, [values[offset_position]]), vector_type.as_pointer())

        combine = builder.add if sign.literal_value > 0 else builder.sub
        result = combine(builder.load(emit_pointer(2, 3), align=4), builder.load(emit_pointer(5, 6), align=4))
        builder.store(result, emit_pointer(0, 1), align=4)

    return numba.void(output, numba.intp, a, numba.intp, sign, b, numba.intp, lanes), generate_code


@intrinsic
def bitcast_to_int32(_context: Any, _value: Any) -> Any:
    """Reinterpret a float32 as an int32. A minimum of integers with packed indices vectorizes; argmin does not."""
    return numba.int32(numba.float32), lambda _c, builder, _s, args: builder.bitcast(args[0], ir.IntType(32))


@intrinsic
def bitcast_to_float32(_context: Any, _value: Any) -> Any:
    """Reinterpret an int32 as a float32."""
    return numba.float32(numba.int32), lambda _c, builder, _s, args: builder.bitcast(args[0], ir.FloatType())


@intrinsic
def count_trailing_zeros(_context: Any, _mask: Any) -> Any:
    """Return the index of the lowest set bit of an int64, which must be nonzero."""
    return numba.int64(numba.int64), lambda _c, builder, _s, args: builder.cttz(args[0], ir.IntType(1)(1))
