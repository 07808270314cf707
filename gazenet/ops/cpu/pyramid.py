"""The Numba kernel of `ops.pyramid`."""

import numpy as np
import torch
from torch import Tensor

from gazenet.ops.cpu.loops import compile_kernel, f32, run_in_threads, split_by_dtype
from gazenet.ops.cpu.simd import LANE_COUNT, copy_elements, load, load_even_odd, read_row, splat, store
from gazenet.ops.pyramid import compute_downsampled_size


def downsample_images(images: Tensor) -> tuple[Tensor, Tensor]:
    frame_count, height, width = images.shape
    downsampled, high_pass = np.empty((2, frame_count, *compute_downsampled_size(images)), f32)
    grain_size = 1 + 2**21 // (height * width)
    run_in_threads(
        _downsample_images,
        frame_count,
        *split_by_dtype(images),
        height,
        width,
        downsampled,
        high_pass,
        grain_size=grain_size,
    )
    return torch.from_numpy(downsampled), torch.from_numpy(high_pass)


@compile_kernel
def _downsample_images(
    start: int,
    stop: int,
    byte_images: np.ndarray,
    float_images: np.ndarray,
    full_height: int,
    full_width: int,
    downsampled: np.ndarray,
    high_pass: np.ndarray,
) -> None:
    height, width = downsampled.shape[1], downsampled.shape[2]
    stride = 2 * width + 4 * LANE_COUNT
    lines = np.empty(
        14 * stride, f32
    )  # a ring of 4 input rows, a ring of 8 output rows, the sums and the output
    sum_line = 12 * stride + 2
    output_line = 13 * stride
    for t in range(start, stop):
        for y in range(height + 2):
            if y < height:
                for row in range(2 * y + 1 if y else -1, 2 * y + 3):
                    offset = (t * full_height + min(max(row, 0), full_height - 1)) * full_width
                    read_row(lines, (row & 3) * stride, byte_images, float_images, offset, full_width)
                outer_lines = (2 * y + 2 & 3) * stride
                inner_lines = (2 * y & 3) * stride
                line = (4 + (y & 7)) * stride
                for x in range(0, full_width, LANE_COUNT):
                    inner_sum = load(lines, inner_lines + x) + load(lines, inner_lines + stride + x)
                    store(
                        lines,
                        sum_line + x,
                        load(lines, outer_lines + x) + load(lines, outer_lines + stride + x) + 3 * inner_sum,
                    )
                lines[sum_line - 1] = lines[sum_line]
                store(lines, sum_line + full_width, splat(lines[sum_line + full_width - 1]))
                for x in range(0, width, LANE_COUNT):
                    a, b = load_even_odd(lines, sum_line + 2 * x - 1)
                    c, d = load_even_odd(lines, sum_line + 2 * x + 1)
                    store(lines, line + x, (a + d + 3 * (b + c)) * (1 / 64))
                copy_elements(downsampled, (t * height + y) * width, lines, line, width)
            if y >= 2:  # the 5x5 mean is two rows behind
                for x in range(0, width, LANE_COUNT):
                    total = splat(0)
                    for tap in range(5):
                        total += load(lines, (4 + (min(max(y - tap, 0), height - 1) & 7)) * stride + x)
                    store(lines, sum_line + x, total)
                lines[sum_line - 1] = lines[sum_line - 2] = lines[sum_line]
                store(lines, sum_line + width, splat(lines[sum_line + width - 1]))
                for x in range(0, width, LANE_COUNT):
                    total = splat(0)
                    for tap in range(5):
                        total += load(lines, sum_line + x + tap - 2)
                    store(
                        lines, output_line + x, load(lines, (4 + (y - 2 & 7)) * stride + x) - total * (1 / 25)
                    )
                copy_elements(high_pass, (t * height + y - 2) * width, lines, output_line, width)
