"""Utilities of the Triton kernels: launching, and plane access with replicated edges."""

import threading
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

ELEMENTS_PER_PROGRAM = tl.constexpr(256)

_COMPILATION_LOCK = threading.Lock()
_compiled_signatures: set[tuple[object, ...]] = set()


def compile_kernel(function: Callable[..., None]) -> Any:
    """Wrap `function` in Triton's JIT without value specialization, so that one compilation serves all sizes."""
    runtime_parameters = [
        name for name, annotation in function.__annotations__.items() if annotation is not tl.constexpr
    ]
    return triton.jit(function, do_not_specialize=runtime_parameters)


def launch_kernel(jit_function: Any, grid: tuple[int, ...], *arguments: Any, **options: Any) -> None:
    """Launch `jit_function`. Outputs among `arguments` must be contiguous.

    Only a signature's first launch takes the lock, which keeps all workers from compiling it at once.
    """
    arguments = tuple(
        argument.contiguous() if isinstance(argument, Tensor) else argument for argument in arguments
    )
    signature = (
        jit_function.fn,
        arguments[0].dtype,
        *(arguments[index] for index in _get_constexpr_indices(jit_function.fn)),
    )
    is_compiled = signature in _compiled_signatures
    with nullcontext() if is_compiled else _COMPILATION_LOCK, torch.cuda.device_of(arguments[0]):
        jit_function[grid](*arguments, enable_fp_fusion=True, **options)
    _compiled_signatures.add(signature)


@cache
def _get_constexpr_indices(function: Callable[..., None]) -> list[int]:
    return [
        index
        for index, annotation in enumerate(function.__annotations__.values())
        if annotation is tl.constexpr
    ]


def compute_launch_grid(plane_count: int, height: int, width: int) -> tuple[int]:
    """Return the launch grid of a kernel that calls `get_program_coordinates`."""
    return (plane_count * triton.cdiv(height * width, ELEMENTS_PER_PROGRAM.value),)


@triton.jit
def get_program_coordinates(height: tl.tensor, width: tl.tensor) -> tuple[tl.tensor, ...]:
    """Return this program's plane index, and the y and x of its elements. Trailing elements may have y ≥ `height`."""
    programs_per_plane = tl.cdiv(height * width, ELEMENTS_PER_PROGRAM)
    element = tl.program_id(0) % programs_per_plane * ELEMENTS_PER_PROGRAM + tl.arange(
        0, ELEMENTS_PER_PROGRAM
    )
    return (tl.program_id(0) // programs_per_plane).to(tl.int64), element // width, element % width


@triton.jit
def clamp_index(index: tl.tensor, length: tl.tensor) -> tl.tensor:
    return tl.minimum(tl.maximum(index, 0), length - 1)


@triton.jit
def load_pixels(
    planes: tl.tensor, plane: tl.tensor, y: tl.tensor, x: tl.tensor, height: tl.tensor, width: tl.tensor
) -> tl.tensor:
    """Load pixels as float32, with coordinates clamped to the plane."""
    return tl.load(
        planes + plane * height * width + (clamp_index(y, height) * width + clamp_index(x, width))
    ).to(tl.float32)


@triton.jit
def store_pixels(
    planes: tl.tensor,
    plane: tl.tensor,
    y: tl.tensor,
    x: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    values: tl.tensor,
) -> None:
    """Store `values` at the coordinates that have y < `height`."""
    tl.store(planes + plane * height * width + (y * width + x), values, y < height)


@triton.jit
def compute_central_difference(
    planes: tl.tensor, t: tl.tensor, y: tl.tensor, x: tl.tensor, height: tl.tensor, width: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """Return the (x, y) differences of each pixel's two neighbors, which are twice the gradient."""
    return (
        load_pixels(planes, t, y, x + 1, height, width) - load_pixels(planes, t, y, x - 1, height, width),
        load_pixels(planes, t, y + 1, x, height, width) - load_pixels(planes, t, y - 1, x, height, width),
    )


@triton.jit
def interpolate_bilinear(
    planes: tl.tensor,
    plane: tl.tensor,
    y: tl.tensor,
    x: tl.tensor,
    offset_y: tl.tensor,
    offset_x: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
) -> tl.tensor:
    """Read bilinearly at the integer position (y, x) plus a fractional offset."""
    y_fraction, x_fraction = offset_y - tl.floor(offset_y), offset_x - tl.floor(offset_x)
    top, left = y + tl.floor(offset_y).to(tl.int32), x + tl.floor(offset_x).to(tl.int32)
    total = tl.zeros(top.shape, tl.float32)
    for i in tl.static_range(2):
        for j in tl.static_range(2):
            weight = (y_fraction if i else 1 - y_fraction) * (x_fraction if j else 1 - x_fraction)
            total += weight * load_pixels(planes, plane, top + i, left + j, height, width)
    return total
