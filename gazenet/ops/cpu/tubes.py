"""The Numba kernel of `ops.tubes`."""

import numpy as np
from torch import Tensor

from gazenet.ops.cpu.loops import add_slices, compile_helper, compile_kernel, f32, run_in_threads
from gazenet.ops.cpu.simd import (
    LANE_COUNT,
    copy_elements,
    fill_zeros,
    load,
    load_cross_difference,
    splat,
    sqrt,
    store,
    sum_lanes,
)
from gazenet.ops.devices import allocate_buffer
from gazenet.ops.integral import FIXED_POINT_SCALE
from gazenet.ops.tubes import CELL_COUNT, CELLS_PER_SIDE, TEMPORAL_CELL_COUNT

_CORNERS_PER_SIDE = CELLS_PER_SIDE + 1


def describe_tubes(
    volume: Tensor, centers: Tensor, start_frames: Tensor, tube_width: float, bin_counts: tuple[int, ...]
) -> Tensor:
    descriptors = allocate_buffer(volume, len(centers), CELL_COUNT * volume.shape[3])
    lanes = (0,) * volume.shape[3]
    arguments = volume, centers, start_frames, f32(tube_width / 2), bin_counts, lanes, descriptors
    run_in_threads(_describe_tubes, len(centers), *arguments, grain_size=500)
    return descriptors


@compile_kernel
def _describe_tubes(
    start: int,
    stop: int,
    volume: np.ndarray,
    centers: np.ndarray,
    start_frames: np.ndarray,
    radius: float,
    bin_counts: tuple[int, ...],
    lanes: tuple[int, ...],
    descriptors: np.ndarray,
) -> None:
    """Fill `descriptors`, reading consecutive equal boxes as one and summing boxes of equal size as integers."""
    _, height, width, _ = volume.shape
    depth = len(lanes)
    length = centers.shape[1]
    flat_volume = volume.ravel()
    frame_size = height * width * depth
    padded_depth = depth + -depth % LANE_COUNT
    corners = np.zeros(_CORNERS_PER_SIDE**2 * padded_depth, np.int32)
    cells = np.zeros(CELL_COUNT * padded_depth + LANE_COUNT, f32)
    histogram = np.empty(descriptors.shape[1] + LANE_COUNT, f32)
    for n in range(start, stop):
        fill_zeros(cells, 0, cells.size)
        first_frame = start_frames[n]
        box = _snap_box(centers, n, np.int64(0), radius, height, width)
        for step in range(length):
            next_box = _snap_box(centers, n, min(step + 1, length - 1), radius, height, width)
            ends_cell = (step + 1) * TEMPORAL_CELL_COUNT % length == 0
            if ends_cell or next_box != box:
                left, top, box_width, box_height = box
                for i in range(_CORNERS_PER_SIDE):
                    for j in range(_CORNERS_PER_SIDE):
                        position = (
                            (top + _get_edge(box_height, i)) * width + left + _get_edge(box_width, j)
                        ) * depth
                        corner = (i * _CORNERS_PER_SIDE + j) * padded_depth
                        stop_offset = (start_frames[n] + step + 1) * frame_size + position
                        start_offset = first_frame * frame_size + position
                        add_slices(corners, corner, corners, corner, 1, flat_volume, stop_offset, lanes)
                        add_slices(corners, corner, corners, corner, -1, flat_volume, start_offset, lanes)
                if ends_cell or next_box[2] != box_width or next_box[3] != box_height:
                    _add_cell_means(
                        corners,
                        box_width,
                        box_height,
                        padded_depth,
                        cells,
                        step * TEMPORAL_CELL_COUNT // length,
                    )
                first_frame = start_frames[n] + step + 1
                box = next_box
        first_bin = 0
        for bin_count in bin_counts:
            for cell in range(CELL_COUNT):
                for k in range(0, bin_count, LANE_COUNT):  # the next cell overwrites any excess lanes
                    store(histogram, cell * bin_count + k, load(cells, cell * padded_depth + first_bin + k))
            _apply_hellinger_map(histogram, CELL_COUNT * bin_count)
            copy_elements(
                descriptors, (n * depth + first_bin) * CELL_COUNT, histogram, 0, CELL_COUNT * bin_count
            )
            first_bin += bin_count


@compile_helper
def _apply_hellinger_map(histogram: np.ndarray, length: int) -> None:
    """Replace the first `length` values of `histogram` with the square roots of their L1-normalized values."""
    total = splat(0)
    store(histogram, length, total)
    for index in range(0, length, LANE_COUNT):
        total += load(histogram, index)
    scale = f32(1) / max(sum_lanes(total), f32(1e-12))
    for index in range(0, length, LANE_COUNT):
        store(histogram, index, sqrt(scale * load(histogram, index)))


@compile_helper
def _snap_box(
    centers: np.ndarray, n: int, step: int, radius: float, height: int, width: int
) -> tuple[int, ...]:
    """Return the left, top, width and height of a track's box, in blocks."""
    x = centers[n, step, 0]
    y = centers[n, step, 1]
    half = f32(0.5)
    left = min(max(int(x - radius + half), 0), width - 1)
    right = min(max(int(x + radius + half), 0), width - 1)
    top = min(max(int(y - radius + half), 0), height - 1)
    bottom = min(max(int(y + radius + half), 0), height - 1)
    return left, top, right - left, bottom - top


@compile_helper
def _get_edge(extent: int, index: int) -> int:
    return (extent * index + CELLS_PER_SIDE // 2) // CELLS_PER_SIDE


@compile_helper
def _add_cell_means(
    corners: np.ndarray, width: int, height: int, depth: int, cells: np.ndarray, temporal_cell: int
) -> None:
    """Add the mean votes between `corners` to one temporal cell's `cells`, and reset the corners."""
    for i in range(CELLS_PER_SIDE):
        for j in range(CELLS_PER_SIDE):
            cell_height = _get_edge(height, i + 1) - _get_edge(height, i)
            cell_width = _get_edge(width, j + 1) - _get_edge(width, j)
            area = cell_height * cell_width
            corner = (i * _CORNERS_PER_SIDE + j) * depth
            cell = ((temporal_cell * CELLS_PER_SIDE + i) * CELLS_PER_SIDE + j) * depth
            scale = f32(1 / FIXED_POINT_SCALE) / f32(max(area, 1))
            for k in range(0, depth, LANE_COUNT):
                sums = load_cross_difference(corners, corner + k, depth, _CORNERS_PER_SIDE * depth)
                store(cells, cell + k, load(cells, cell + k) + scale * sums)
    fill_zeros(corners, 0, len(corners))
