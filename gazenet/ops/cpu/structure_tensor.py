"""The Numba kernels of `ops.structure_tensor`."""

import numpy as np
from torch import Tensor

from gazenet.ops.cpu.loops import compile_kernel, f32, run_in_threads
from gazenet.ops.devices import allocate_buffer

_PIXELS_PER_THREAD = 2**19


def compute_gradient_products(planes: Tensor, spatial_gain: float, temporal_gain: float) -> Tensor:
    products = allocate_buffer(planes, 6, *planes.shape)
    gains = (f32(spatial_gain), f32(temporal_gain))
    grain_size = max(1, _PIXELS_PER_THREAD // planes[0].numel())
    run_in_threads(_multiply_gradients, len(planes), planes, *gains, products, grain_size=grain_size)
    return products


def compute_harris_response(moments: Tensor, k: float) -> Tensor:
    response = allocate_buffer(moments, *moments.shape[1:])
    run_in_threads(
        _evaluate_response,
        response.numel(),
        moments.flatten(1),
        f32(k),
        response.view(-1),
        grain_size=_PIXELS_PER_THREAD,
    )
    return response


@compile_kernel
def _multiply_gradients(
    start: int, stop: int, planes: np.ndarray, spatial_gain: float, temporal_gain: float, products: np.ndarray
) -> None:
    frame_count, height, width = planes.shape
    gradient = np.empty((3, width), f32)
    for t in range(start, stop):
        previous_frame, next_frame = max(t - 1, 0), min(t + 1, frame_count - 1)
        for y in range(height):
            above, below = max(y - 1, 0), min(y + 1, height - 1)
            for x in range(width - 2):
                gradient[0, x + 1] = (planes[t, y, x + 2] - planes[t, y, x]) * spatial_gain
            gradient[0, 0] = (planes[t, y, min(1, width - 1)] - planes[t, y, 0]) * spatial_gain
            gradient[0, width - 1] = (
                planes[t, y, width - 1] - planes[t, y, max(width - 2, 0)]
            ) * spatial_gain
            for x in range(width):
                gradient[1, x] = (planes[t, below, x] - planes[t, above, x]) * spatial_gain
            for x in range(width):
                gradient[2, x] = (planes[next_frame, y, x] - planes[previous_frame, y, x]) * temporal_gain
            entry = 0
            for i in range(3):
                for j in range(i, 3):
                    for x in range(width):
                        products[entry, t, y, x] = gradient[i, x] * gradient[j, x]
                    entry += 1


@compile_kernel
def _evaluate_response(start: int, stop: int, moments: np.ndarray, k: float, response: np.ndarray) -> None:
    for i in range(np.uint64(start), np.uint64(stop)):
        xx, xy, xt = moments[0, i], moments[1, i], moments[2, i]
        yy, yt, tt = moments[3, i], moments[4, i], moments[5, i]
        determinant = xx * (yy * tt - yt * yt) - xy * (xy * tt - yt * xt) + xt * (xy * yt - yy * xt)
        trace = xx + yy + tt
        response[i] = determinant - k * trace * trace * trace
