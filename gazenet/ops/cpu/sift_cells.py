"""The Numba kernel of `ops.sift_cells`."""

import math

import numpy as np
from torch import Tensor

from gazenet.ops.cpu.loops import compile_kernel, f32, run_in_threads
from gazenet.ops.sift_cells import BIN_COUNT, CELL_WEIGHTS, CELLS_PER_SIDE, PATCH_SIZE


def compute_sift_cells(images: Tensor, top: int, left: int, stride: int) -> Tensor:
    image_count, height, width = images.shape
    row_count, column_count = (
        (height - top - PATCH_SIZE) // stride + 1,
        (width - left - PATCH_SIZE) // stride + 1,
    )
    descriptors = images.new_empty(
        image_count, row_count, column_count, CELLS_PER_SIDE * CELLS_PER_SIDE * BIN_COUNT
    )
    run_in_threads(_compute_sift_cells, image_count, images, top, left, stride, descriptors)
    return descriptors


@compile_kernel
def _compute_sift_cells(
    start: int, stop: int, images: np.ndarray, top: int, left: int, stride: int, descriptors: np.ndarray
) -> None:
    height, width = images.shape[1:]
    row_count, column_count = descriptors.shape[1:3]
    ring = np.empty((PATCH_SIZE, BIN_COUNT * width), f32)
    line = np.empty(width + 2, f32)
    x_unit, y_unit, magnitude = np.empty(width, f32), np.empty(width, f32), np.empty(width, f32)
    pooled = np.empty(BIN_COUNT * width, f32)
    pooled_by_column = np.empty((width, CELLS_PER_SIDE * BIN_COUNT), f32)
    totals = np.empty(CELLS_PER_SIDE * BIN_COUNT, f32)
    for n in range(start, stop):
        next_y = top
        for row in range(row_count):
            patch_top = top + row * stride
            for y in range(max(next_y, patch_top), patch_top + PATCH_SIZE):
                above = images[n, max(y - 1, 0)]
                current = images[n, y]
                below = images[n, min(y + 1, height - 1)]
                for x in range(width):
                    line[x + 1] = current[x]
                line[0], line[width + 1] = current[0], current[width - 1]
                for x in range(width):
                    dx, dy = line[x + 2] - line[x], below[x] - above[x]
                    magnitude[x] = np.sqrt(dx * dx + dy * dy)
                    inverse = f32(1) / max(magnitude[x], f32(1e-12))
                    x_unit[x], y_unit[x] = dx * inverse, dy * inverse
                for k in range(BIN_COUNT // 2):
                    cos = f32(math.cos(k * math.tau / BIN_COUNT))
                    sin = f32(math.sin(k * math.tau / BIN_COUNT))
                    positive_votes = ring[y % PATCH_SIZE, k * width :]
                    negative_votes = ring[y % PATCH_SIZE, (k + BIN_COUNT // 2) * width :]
                    for x in range(width):
                        cosine = x_unit[x] * cos + y_unit[x] * sin
                        cube = cosine * cosine * cosine if abs(cosine) > 0.01 else f32(0)  # no denormals
                        vote = cube * cube * cube * magnitude[x]
                        positive_votes[x], negative_votes[x] = max(vote, f32(0)), max(-vote, f32(0))
            next_y = patch_top + PATCH_SIZE
            for cell in range(CELLS_PER_SIDE):
                pooled[:] = 0
                for offset in range(max(0, 4 * cell - 2), min(PATCH_SIZE, 4 * cell + 6), 2):
                    upper, lower = (
                        ring[(patch_top + offset) % PATCH_SIZE],
                        ring[(patch_top + offset + 1) % PATCH_SIZE],
                    )
                    p, q = CELL_WEIGHTS[cell, offset], CELL_WEIGHTS[cell, offset + 1]
                    for i in range(len(pooled)):
                        pooled[i] += p * upper[i] + q * lower[i]
                for x in range(width):
                    for k in range(BIN_COUNT):
                        pooled_by_column[x, np.uint64(cell * BIN_COUNT + k)] = pooled[
                            np.uint64(k * width + x)
                        ]
            for column in range(column_count):
                for cell in range(CELLS_PER_SIDE):
                    totals[:] = 0
                    for offset in range(max(0, 4 * cell - 2), min(PATCH_SIZE, 4 * cell + 6)):
                        weight = CELL_WEIGHTS[cell, offset]
                        source_x = np.uint64(left + column * stride + offset)
                        for i in range(len(totals)):
                            totals[i] += weight * pooled_by_column[source_x, i]
                    for cell_row in range(CELLS_PER_SIDE):
                        for k in range(BIN_COUNT):
                            output_index = np.uint64((cell_row * CELLS_PER_SIDE + cell) * BIN_COUNT + k)
                            descriptors[n, row, column, output_index] = totals[
                                np.uint64(cell_row * BIN_COUNT + k)
                            ]
