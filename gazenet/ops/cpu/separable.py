"""The Numba kernel of `ops.separable`."""

import numpy as np
from torch import Tensor

from gazenet.ops.cpu.loops import compile_kernel, f32, run_in_threads
from gazenet.ops.devices import allocate_buffer
from gazenet.ops.separable import Taps


def smooth_planes(planes: Tensor, temporal_taps: Taps, spatial_taps: Taps, stride: int = 1) -> Tensor:
    *batch_shape, frame_count, height, width = planes.shape
    output = allocate_buffer(
        planes, *batch_shape, frame_count, max(1, height // stride), max(1, width // stride)
    )
    taps = [tuple(map(f32, axis_taps)) for axis_taps in (temporal_taps, spatial_taps)]
    for source, target in zip(
        planes.reshape(-1, frame_count, height, width), output.view(-1, *output.shape[-3:]), strict=True
    ):
        grain_size = max(32, 2**20 // (height * width))
        run_in_threads(
            _smooth_planes, frame_count, source, *taps, (0,) * stride, target, grain_size=grain_size
        )
    return output


@compile_kernel
def _smooth_planes(
    start: int,
    stop: int,
    planes: np.ndarray,
    temporal_taps: Taps,
    spatial_taps: Taps,
    stride_tuple: tuple[int, ...],
    output: np.ndarray,
) -> None:
    frame_count, height, width = planes.shape
    row_count, column_count = output.shape[1:]
    # Tuple lengths are constants, so the loops over them unroll.
    stride = len(stride_tuple)
    spatial_tap_count = len(spatial_taps)
    temporal_tap_count = len(temporal_taps)
    padding = (spatial_tap_count - stride) // 2
    frame_size = row_count * column_count
    ring = np.empty(temporal_tap_count * frame_size, f32)
    line = np.empty(width + spatial_tap_count + stride, f32)
    starts = np.empty(max(spatial_tap_count, temporal_tap_count), np.uint64)
    source = planes.ravel()
    target = output.ravel()
    for step in range(stop - start + temporal_tap_count - 1):
        t = start + step - temporal_tap_count // 2
        frame = min(max(t, 0), frame_count - 1)
        for y in range(row_count):
            for k in range(spatial_tap_count):
                starts[k] = (frame * height + min(max(y * stride - padding + k, 0), height - 1)) * width
            _sum_weighted_slices(source, starts, spatial_taps, line[padding : padding + width])
            line[:padding] = line[padding]
            line[padding + width :] = line[padding + width - 1]
            row = ring[(t + temporal_tap_count) % temporal_tap_count * frame_size + y * column_count :]
            for x in range(column_count):
                total = f32(0)
                for k in range(spatial_tap_count):
                    total += spatial_taps[k] * line[np.uint64(x * stride + k)]
                row[x] = total
        output_frame = t - temporal_tap_count // 2
        if output_frame >= start:
            for k in range(temporal_tap_count):
                starts[k] = (t + 1 + k + temporal_tap_count) % temporal_tap_count * frame_size
            _sum_weighted_slices(
                ring,
                starts,
                temporal_taps,
                target[output_frame * frame_size : (output_frame + 1) * frame_size],
            )


@compile_kernel
def _sum_weighted_slices(source: np.ndarray, starts: np.ndarray, weights: Taps, output: np.ndarray) -> None:
    """Fill `output` with the weighted sum of the slices of `source` at `starts`, four per pass to reduce stores."""
    output[:] = 0
    last_tap = len(weights) - 1
    for k in range(0, len(weights), 4):
        a, b = source[starts[k] :], source[starts[min(k + 1, last_tap)] :]
        c, d = source[starts[min(k + 2, last_tap)] :], source[starts[min(k + 3, last_tap)] :]
        p, q = weights[k], weights[k + 1] if k + 1 <= last_tap else f32(0)
        r = weights[k + 2] if k + 2 <= last_tap else f32(0)
        s = weights[k + 3] if k + 3 <= last_tap else f32(0)
        for i in range(len(output)):
            output[i] += p * a[i] + q * b[i] + r * c[i] + s * d[i]
