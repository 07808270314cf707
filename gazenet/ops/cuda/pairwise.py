"""The Triton kernel of `ops.pairwise`: each program keeps one tile of the result in registers."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from gazenet.ops.cuda.programs import launch_kernel

_TILE_ROWS, _TILE_COLUMNS, _WARP_COUNT = 64, 64, 4


@triton.jit
def _compare_histograms(
    x: tl.tensor,
    y: tl.tensor,
    output: tl.tensor,
    row_count: tl.tensor,
    column_count: tl.tensor,
    depth: tl.tensor,
    USE_CHI2: tl.constexpr,
    IS_SYMMETRIC: tl.constexpr,
    TILE_ROWS: tl.constexpr,
    TILE_COLUMNS: tl.constexpr,
) -> None:
    # One grid axis serves tiles and batch, because the other two are limited to 65,535.
    row_tiles, column_tiles = tl.cdiv(row_count, TILE_ROWS), tl.cdiv(column_count, TILE_COLUMNS)
    first_column = tl.program_id(0) % column_tiles * TILE_COLUMNS
    first_row = tl.program_id(0) // column_tiles % row_tiles * TILE_ROWS
    batch = (tl.program_id(0) // (column_tiles * row_tiles)).to(tl.int64)
    if IS_SYMMETRIC and first_column + TILE_COLUMNS <= first_row:
        return
    i, j = first_row + tl.arange(0, TILE_ROWS)[:, None], first_column + tl.arange(0, TILE_COLUMNS)[None, :]
    x_columns = x + batch * depth * row_tiles * TILE_ROWS
    y_columns = y + batch * depth * column_tiles * TILE_COLUMNS
    total = tl.zeros((TILE_ROWS, TILE_COLUMNS), tl.float32)
    for _ in tl.range(depth, loop_unroll_factor=2):
        a, b = tl.load(x_columns + i), tl.load(y_columns + j)
        if USE_CHI2:
            # rsqrt is one instruction, where a division takes five.
            root = (a - b) * tl.rsqrt(a + tl.maximum(b, 1e-37))
            total += root * root
        else:
            total += tl.minimum(a, b)
        x_columns += row_tiles * TILE_ROWS
        y_columns += column_tiles * TILE_COLUMNS
    rows, columns = i.to(tl.int64), j.to(tl.int64)
    is_valid = (rows < row_count) & (columns < column_count)
    if IS_SYMMETRIC:
        is_valid &= rows <= columns
        tl.store(output + batch * row_count * column_count + columns * column_count + rows, total, is_valid)
    tl.store(output + batch * row_count * column_count + rows * column_count + columns, total, is_valid)


def compare_histograms(x: Tensor, y: Tensor | None, use_chi2: bool) -> Tensor:
    if x.dtype != torch.float32:
        return NotImplemented
    is_symmetric = y is None
    y = x if y is None else y
    batch_size, row_count, depth = x.shape
    column_count = y.shape[1]
    x_columns, y_columns = _transpose_and_pad(x, _TILE_ROWS), _transpose_and_pad(y, _TILE_COLUMNS)
    output = x.new_empty(batch_size, row_count, column_count)
    grid = (batch_size * triton.cdiv(row_count, _TILE_ROWS) * triton.cdiv(column_count, _TILE_COLUMNS),)
    arguments = row_count, column_count, depth, use_chi2, is_symmetric, _TILE_ROWS, _TILE_COLUMNS
    launch_kernel(_compare_histograms, grid, x_columns, y_columns, output, *arguments, num_warps=_WARP_COUNT)
    return output


def _transpose_and_pad(rows: Tensor, multiple: int) -> Tensor:
    """Put the bins outermost and pad to whole tiles, so that loads are coalesced and need no mask."""
    return torch.nn.functional.pad(rows.mT, (0, -rows.shape[1] % multiple)).contiguous()
