"""The Triton kernels of `ops.structure_tensor`."""

import triton.language as tl
from torch import Tensor

from gazenet.ops.cuda.programs import (
    clamp_index,
    compile_kernel,
    compute_central_difference,
    compute_launch_grid,
    get_program_coordinates,
    launch_kernel,
    load_pixels,
    store_pixels,
)


def compute_gradient_products(planes: Tensor, spatial_gain: float, temporal_gain: float) -> Tensor:
    products = planes.new_empty(6, *planes.shape)
    launch_kernel(
        _multiply_gradients,
        compute_launch_grid(*planes.shape),
        planes,
        products,
        *planes.shape,
        spatial_gain,
        temporal_gain,
    )
    return products


def compute_harris_response(moments: Tensor, k: float) -> Tensor:
    response = moments.new_empty(moments.shape[1:])
    launch_kernel(
        _evaluate_response, compute_launch_grid(*response.shape), moments, response, *response.shape, k
    )
    return response


@compile_kernel
def _multiply_gradients(
    planes: tl.tensor,
    products: tl.tensor,
    frame_count: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    spatial_gain: tl.tensor,
    temporal_gain: tl.tensor,
) -> None:
    t, y, x = get_program_coordinates(height, width)
    dx, dy = compute_central_difference(planes, t, y, x, height, width)
    dt = load_pixels(planes, clamp_index(t + 1, frame_count), y, x, height, width)
    dt -= load_pixels(planes, clamp_index(t - 1, frame_count), y, x, height, width)
    dx, dy, dt = dx * spatial_gain, dy * spatial_gain, dt * temporal_gain
    entries = dx * dx, dx * dy, dx * dt, dy * dy, dy * dt, dt * dt
    for entry in tl.static_range(6):
        store_pixels(products, entry * frame_count + t, y, x, height, width, entries[entry])


@compile_kernel
def _evaluate_response(
    moments: tl.tensor,
    response: tl.tensor,
    frame_count: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    k: tl.tensor,
) -> None:
    t, y, x = get_program_coordinates(height, width)
    xx = load_pixels(moments, t, y, x, height, width)
    xy = load_pixels(moments, frame_count + t, y, x, height, width)
    xt = load_pixels(moments, 2 * frame_count + t, y, x, height, width)
    yy = load_pixels(moments, 3 * frame_count + t, y, x, height, width)
    yt = load_pixels(moments, 4 * frame_count + t, y, x, height, width)
    tt = load_pixels(moments, 5 * frame_count + t, y, x, height, width)
    determinant = xx * (yy * tt - yt * yt) - xy * (xy * tt - yt * xt) + xt * (xy * yt - yy * xt)
    trace = xx + yy + tt
    store_pixels(response, t, y, x, height, width, determinant - k * trace * trace * trace)
