"""The Numba kernel of `ops.lookup`."""

import numpy as np
from torch import Tensor

from gazenet.ops.cpu.loops import compile_kernel, f32, run_in_threads
from gazenet.ops.lookup import LEVEL_COUNT


def evaluate_lookup_tables(values: Tensor, tables: Tensor) -> Tensor:
    sums = values.new_empty(len(values))
    run_in_threads(_evaluate_lookup_tables, len(values), values, tables, sums, grain_size=5000)
    return sums


@compile_kernel
def _evaluate_lookup_tables(
    start: int, stop: int, values: np.ndarray, tables: np.ndarray, sums: np.ndarray
) -> None:
    flat_tables = tables.ravel()
    for n in range(start, stop):
        total = f32(0)
        for d in range(values.shape[1]):
            level = np.int32(
                np.sqrt(min(max(values[n, d], f32(0)), f32(1))) * f32(LEVEL_COUNT - 1) + f32(0.5)
            )
            total += flat_tables[np.uint32(d * LEVEL_COUNT + level)]
        sums[n] = total
