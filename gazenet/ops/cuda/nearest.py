"""The Triton kernels of `ops.nearest`: a float16 product shortlists two centers, and float32 decides.

Rounding x and c to float16 changes 2 x·c by at most ε (|x|² + |c|²), with ε = 2⁻¹⁰. Subtracting that gives a
lower bound on each squared distance. If the bounds of all other centers exceed the shortlist's best exact
distance, the result is proven. The few remaining points are compared with every center in float32.

A result is an int64 key, with the distance's bits above the center's index, so that keys order like distances.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from gazenet.ops.cuda.programs import launch_kernel

_MAX_DEPTH = 320  # a tile of points is loaded with all its coordinates
_BOUND_FACTOR = tl.constexpr(1 - 1.1 * 2**-10)  # a tenth more than ε covers float32 accumulation
_SUBNORMAL_ERROR = tl.constexpr(1e-6)
_SCALED_MAGNITUDE = tl.constexpr(256.0)  # of the largest center coordinate: mid-range in float16
_MAX_SQUARED_NORM = tl.constexpr(30_000.0**2)  # above it, a coordinate of 2x may overflow float16
_PADDING_NORM = tl.constexpr(1e38)
_MAX_KEY = tl.constexpr(2**31 - 1)
_DEPTH_STEP = tl.constexpr(16)
_PREPARED_CENTERS = tl.constexpr(16)
_EXHAUSTIVE_POINTS, _EXHAUSTIVE_CENTERS = tl.constexpr(16), tl.constexpr(128)
_EXHAUSTIVE_PROGRAMS = 64


class _Tiling(NamedTuple):
    point_count: int
    center_count: int
    num_warps: int
    num_stages: int


def _choose_tiling(padded_depth: int) -> _Tiling:
    """Return a tiling that fits the 99 kB of shared memory available on Ampere and every later GPU.

    The sizes are not tuned: these kernels have been compiled and interpreted, but never run on a GPU.
    """
    return _Tiling(128, 64, 8, 2) if padded_depth <= 192 else _Tiling(64, 32, 4, 2)


def find_nearest_centers(points: Tensor, centers: Tensor) -> tuple[Tensor, Tensor]:
    point_count, depth = points.shape
    if depth > _MAX_DEPTH:
        return NotImplemented
    # Tiles have power-of-two sides, so 144 columns are multiplied as 128 + 16 rather than as 256.
    head_depth = max(16, 1 << (depth.bit_length() - 1))
    tail_depth = max(16, triton.next_power_of_2(depth - head_depth)) if depth > head_depth else 0
    tiling = _choose_tiling(head_depth + tail_depth)
    centers = centers.float()
    center_count = len(centers)
    padded_count = triton.cdiv(center_count, _EXHAUSTIVE_CENTERS.value) * _EXHAUSTIVE_CENTERS.value
    origin = centers.mean(0)
    magnitude = torch.linalg.vector_norm(centers, torch.inf)
    float16_centers = centers.new_empty(padded_count, head_depth + tail_depth, dtype=torch.float16)
    norms = centers.new_empty(padded_count)
    transposed = centers.new_empty(depth, padded_count)
    keys = centers.new_empty(point_count, dtype=torch.int64)
    # Element 0 is a count, followed by that many point indices.
    unresolved = centers.new_empty(point_count + 1, dtype=torch.int32)
    center_tensors = centers, origin, magnitude, float16_centers, norms
    launch_kernel(
        _prepare_centers,
        (padded_count // _PREPARED_CENTERS.value,),
        *(
            *center_tensors,
            transposed,
            unresolved,
            center_count,
            padded_count,
            depth,
            head_depth + tail_depth,
        ),
    )
    tile_mask = triton.next_power_of_2(triton.cdiv(center_count, tiling.center_count)) - 1
    launch_kernel(
        _search_shortlist,
        (triton.cdiv(point_count, tiling.point_count),),
        *(points, *center_tensors, keys, unresolved, point_count, center_count, tile_mask),
        *(depth, head_depth, tail_depth, tiling.point_count, tiling.center_count),
        num_warps=tiling.num_warps,
        num_stages=tiling.num_stages,
    )
    program_count = min(_EXHAUSTIVE_PROGRAMS, triton.cdiv(point_count, _EXHAUSTIVE_POINTS.value))
    launch_kernel(
        _search_exhaustively,
        (padded_count // _EXHAUSTIVE_CENTERS.value, program_count),
        *(points, transposed, keys, unresolved, center_count, padded_count, depth),
    )
    return keys & _MAX_KEY.value, keys.view(torch.float32)[1::2]


@triton.jit
def _load_tile(matrix: tl.tensor, rows: tl.tensor, columns: tl.tensor, DEPTH: tl.constexpr) -> tl.tensor:
    offsets = rows[:, None].to(tl.int64) * DEPTH + columns[None, :]
    return tl.load(matrix + offsets, columns[None, :] < DEPTH, other=0.0).to(tl.float32)


@triton.jit
def _load_normalized(
    matrix: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    origin: tl.tensor,
    magnitude: tl.tensor,
    DEPTH: tl.constexpr,
) -> tl.tensor:
    """Load a tile, shifted to `origin` and scaled into float16's range."""
    shift = tl.load(origin + columns, columns < DEPTH, other=0.0)[None, :]
    return (_load_tile(matrix, rows, columns, DEPTH) - shift) * _load_scale(magnitude)


@triton.jit
def _load_scale(magnitude: tl.tensor) -> tl.tensor:
    return _SCALED_MAGNITUDE / tl.maximum(tl.load(magnitude), 1e-15)


@triton.jit
def _pack_key(distance: tl.tensor, index: tl.tensor) -> tl.tensor:
    return (distance.to(tl.int32, bitcast=True).to(tl.int64) << 32) | index.to(tl.int64)


@triton.jit(do_not_specialize=["center_count", "padded_count"])
def _prepare_centers(
    centers: tl.tensor,
    origin: tl.tensor,
    magnitude: tl.tensor,
    float16_centers: tl.tensor,
    norms: tl.tensor,
    transposed: tl.tensor,
    unresolved: tl.tensor,
    center_count: tl.tensor,
    padded_count: tl.tensor,
    DEPTH: tl.constexpr,
    PADDED_DEPTH: tl.constexpr,
) -> None:
    k = tl.program_id(0) * _PREPARED_CENTERS + tl.arange(0, _PREPARED_CENTERS)
    rows = tl.minimum(k, center_count - 1)
    norm = tl.zeros((_PREPARED_CENTERS,), tl.float32)
    for start in range(0, PADDED_DEPTH, _DEPTH_STEP):
        d = start + tl.arange(0, _DEPTH_STEP)
        tile = _load_normalized(centers, rows, d, origin, magnitude, DEPTH)
        norm += tl.sum(tile * tile, 1)
        tl.store(float16_centers + k[:, None] * PADDED_DEPTH + d[None, :], tile.to(tl.float16))
        float32_tile = _load_tile(centers, rows, d, DEPTH)
        tl.store(transposed + d[None, :] * padded_count + k[:, None], float32_tile, d[None, :] < DEPTH)
    tl.store(norms + k, tl.where(k < center_count, norm * _BOUND_FACTOR, _PADDING_NORM))
    tl.store(unresolved, 0)


@triton.jit(do_not_specialize=["point_count", "center_count", "tile_mask"])
def _search_shortlist(
    points: tl.tensor,
    centers: tl.tensor,
    origin: tl.tensor,
    magnitude: tl.tensor,
    float16_centers: tl.tensor,
    norms: tl.tensor,
    keys: tl.tensor,
    unresolved: tl.tensor,
    point_count: tl.tensor,
    center_count: tl.tensor,
    tile_mask: tl.tensor,
    DEPTH: tl.constexpr,
    HEAD_DEPTH: tl.constexpr,
    TAIL_DEPTH: tl.constexpr,
    POINTS_PER_PROGRAM: tl.constexpr,
    LANE_COUNT: tl.constexpr,
) -> None:
    n = tl.program_id(0) * POINTS_PER_PROGRAM + tl.arange(0, POINTS_PER_PROGRAM)
    rows = tl.minimum(n, point_count - 1)
    lanes = tl.arange(0, LANE_COUNT)
    head = _load_normalized(points, rows, tl.arange(0, HEAD_DEPTH), origin, magnitude, DEPTH)
    point_norm = tl.sum(head * head, 1)
    head = (-2 * head).to(tl.float16)
    if TAIL_DEPTH:
        tail = _load_normalized(points, rows, HEAD_DEPTH + tl.arange(0, TAIL_DEPTH), origin, magnitude, DEPTH)
        point_norm += tl.sum(tail * tail, 1)
        tail = (-2 * tail).to(tl.float16)
    point_term = (point_norm * _BOUND_FACTOR - _SUBNORMAL_ERROR)[:, None]

    # Each lane keeps its two smallest bounds, with the tile index in the low bits. The loop has no reduction.
    smallest = tl.full((POINTS_PER_PROGRAM, LANE_COUNT), _MAX_KEY, tl.int32)
    second_smallest = smallest
    for tile in range(tl.cdiv(center_count, LANE_COUNT)):
        k = tile * LANE_COUNT + lanes
        columns = float16_centers + k[None, :] * (HEAD_DEPTH + TAIL_DEPTH)
        bounds = point_term + tl.load(norms + k)[None, :]
        bounds = tl.dot(head, tl.load(columns + tl.arange(0, HEAD_DEPTH)[:, None]), bounds)
        if TAIL_DEPTH:
            bounds = tl.dot(tail, tl.load(columns + HEAD_DEPTH + tl.arange(0, TAIL_DEPTH)[:, None]), bounds)
        packed = bounds.to(tl.int32, bitcast=True) & ~tile_mask | tile
        second_smallest = tl.minimum(second_smallest, tl.maximum(smallest, packed))
        smallest = tl.minimum(smallest, packed)

    first, first_lane = tl.min(smallest, 1, return_indices=True)
    smallest = tl.where(lanes[None, :] == first_lane[:, None], _MAX_KEY, smallest)
    second, second_lane = tl.min(smallest, 1, return_indices=True)
    smallest = tl.where(lanes[None, :] == second_lane[:, None], _MAX_KEY, smallest)
    other_bound = (tl.min(tl.minimum(smallest, second_smallest), 1) & ~tile_mask).to(tl.float32, bitcast=True)
    first = tl.minimum((first & tile_mask) * LANE_COUNT + first_lane, center_count - 1)
    second = tl.minimum((second & tile_mask) * LANE_COUNT + second_lane, center_count - 1)

    first_terms = tl.zeros((POINTS_PER_PROGRAM, _DEPTH_STEP), tl.float32)
    second_terms = first_terms
    for start in range(0, DEPTH, _DEPTH_STEP):
        d = start + tl.arange(0, _DEPTH_STEP)
        float32_tile = _load_tile(points, rows, d, DEPTH)
        first_offset = float32_tile - _load_tile(centers, first, d, DEPTH)
        second_offset = float32_tile - _load_tile(centers, second, d, DEPTH)
        first_terms += first_offset * first_offset
        second_terms += second_offset * second_offset
    first_distance, second_distance = tl.sum(first_terms, 1), tl.sum(second_terms, 1)
    key = tl.minimum(_pack_key(first_distance, first), _pack_key(second_distance, second))

    scale = _load_scale(magnitude)
    is_proven = tl.minimum(first_distance, second_distance) * scale * scale < other_bound
    is_proven &= point_norm < _MAX_SQUARED_NORM
    tl.store(keys + n, tl.where(is_proven, key, _MAX_KEY << 32), n < point_count)
    is_unresolved = (n < point_count) & ~is_proven
    slots = tl.atomic_add(unresolved + 0 * n, 1, is_unresolved, sem="relaxed")
    tl.store(unresolved + 1 + slots, n, is_unresolved)


@triton.jit(do_not_specialize=["center_count"])
def _search_exhaustively(
    points: tl.tensor,
    transposed: tl.tensor,
    keys: tl.tensor,
    unresolved: tl.tensor,
    center_count: tl.tensor,
    padded_count: tl.tensor,
    DEPTH: tl.constexpr,
) -> None:
    k = tl.program_id(0) * _EXHAUSTIVE_CENTERS + tl.arange(0, _EXHAUSTIVE_CENTERS)[None, :]
    unresolved_count = tl.load(unresolved)
    stride = tl.num_programs(1) * _EXHAUSTIVE_POINTS
    for start in range(tl.program_id(1) * _EXHAUSTIVE_POINTS, unresolved_count, stride):
        slots = tl.minimum(start + tl.arange(0, _EXHAUSTIVE_POINTS), unresolved_count - 1)
        rows = tl.load(unresolved + 1 + slots).to(tl.int64)
        distances = tl.zeros((_EXHAUSTIVE_POINTS, _EXHAUSTIVE_CENTERS), tl.float32)
        for d in tl.range(DEPTH, loop_unroll_factor=4):
            offsets = tl.load(points + rows[:, None] * DEPTH + d).to(tl.float32)
            offsets -= tl.load(transposed + d * padded_count + k)
            distances += offsets * offsets
        key = tl.min(_pack_key(distances, tl.minimum(k, center_count - 1)), 1)
        tl.atomic_min(keys + rows, key, sem="relaxed")
