"""The Triton kernel of `ops.lookup`."""

import triton
import triton.language as tl
from torch import Tensor

from gazenet.ops.cuda.programs import compile_kernel, launch_kernel
from gazenet.ops.lookup import LEVEL_COUNT

_LEVEL_COUNT = tl.constexpr(LEVEL_COUNT)
_ROWS_PER_PROGRAM = tl.constexpr(4)


def evaluate_lookup_tables(values: Tensor, tables: Tensor) -> Tensor:
    row_count, depth = values.shape
    sums = values.new_empty(row_count)
    lane_count = triton.next_power_of_2(depth)
    launch_kernel(
        _evaluate_lookup_tables,
        (triton.cdiv(row_count, _ROWS_PER_PROGRAM.value),),
        values,
        tables,
        sums,
        row_count,
        depth,
        lane_count,
    )
    return sums


@compile_kernel
def _evaluate_lookup_tables(
    values: tl.tensor,
    tables: tl.tensor,
    sums: tl.tensor,
    row_count: tl.tensor,
    depth: tl.tensor,
    LANE_COUNT: tl.constexpr,
) -> None:
    n = tl.program_id(0).to(tl.int64) * _ROWS_PER_PROGRAM + tl.arange(0, _ROWS_PER_PROGRAM)
    d = tl.arange(0, LANE_COUNT)[None, :]
    is_valid = (n < row_count)[:, None] & (d < depth)
    value = tl.minimum(tl.maximum(tl.load(values + n[:, None] * depth + d, is_valid, other=0.0), 0.0), 1.0)
    level = (tl.sqrt(value) * (_LEVEL_COUNT - 1) + 0.5).to(tl.int32)
    tl.store(
        sums + n, tl.sum(tl.load(tables + d * _LEVEL_COUNT + level, is_valid, other=0.0), 1), n < row_count
    )
