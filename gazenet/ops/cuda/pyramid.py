"""The Triton kernels of `ops.pyramid`."""

import torch
import triton.language as tl
from torch import Tensor

from gazenet.ops.cuda.programs import (
    compile_kernel,
    compute_launch_grid,
    get_program_coordinates,
    launch_kernel,
    load_pixels,
    store_pixels,
)
from gazenet.ops.pyramid import compute_downsampled_size


def downsample_images(images: Tensor) -> tuple[Tensor, Tensor]:
    size = compute_downsampled_size(images)
    downsampled, high_pass = images.new_empty(2, len(images), *size, dtype=torch.float32)
    launch_kernel(
        _downsample_images,
        compute_launch_grid(*downsampled.shape),
        images,
        downsampled,
        *images.shape[1:],
        *size,
    )
    launch_kernel(
        _subtract_local_mean, compute_launch_grid(*downsampled.shape), downsampled, high_pass, *size
    )
    return downsampled, high_pass


@compile_kernel
def _downsample_images(
    images: tl.tensor,
    downsampled: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    row_count: tl.tensor,
    column_count: tl.tensor,
) -> None:
    t, y, x = get_program_coordinates(row_count, column_count)
    total = tl.zeros(y.shape, tl.float32)
    for i in tl.static_range(4):
        for j in tl.static_range(4):
            weight = (1 + i * (3 - i)) * (1 + j * (3 - j)) / 64  # 1, 3, 3, 1 along each axis
            total += weight * load_pixels(images, t, 2 * y + i - 1, 2 * x + j - 1, height, width)
    store_pixels(downsampled, t, y, x, row_count, column_count, total)


@compile_kernel
def _subtract_local_mean(
    downsampled: tl.tensor, high_pass: tl.tensor, row_count: tl.tensor, column_count: tl.tensor
) -> None:
    t, y, x = get_program_coordinates(row_count, column_count)
    total = tl.zeros(y.shape, tl.float32)
    for i in tl.static_range(25):
        total += load_pixels(downsampled, t, y + i // 5 - 2, x + i % 5 - 2, row_count, column_count)
    store_pixels(
        high_pass,
        t,
        y,
        x,
        row_count,
        column_count,
        load_pixels(downsampled, t, y, x, row_count, column_count) - total / 25,
    )
