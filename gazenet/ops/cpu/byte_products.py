"""The SIMD core of `ops.cpu.nearest`: a tile of byte products with 16-bit accumulators, as LLVM IR.

One instruction (`pmaddubsw`) multiplies four times as many bytes as a fused multiply-add does floats.
The accumulators wrap around, so only the final sum has to fit in 16 bits.
"""

from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils

from gazenet.ops.cpu.loops import emit_broadcast, intrinsic
from gazenet.ops.cpu.simd import CPU_FEATURES

if "+avx512bw" in CPU_FEATURES:
    _LANE_COUNT, _INSTRUCTION = 32, "llvm.x86.avx512.pmaddubs.w.512"
elif "+avx2" in CPU_FEATURES:
    _LANE_COUNT, _INSTRUCTION = 16, "llvm.x86.avx2.pmadd.ub.sw"
else:
    _LANE_COUNT, _INSTRUCTION = 8, ""
# With more rows, LLVM spills AVX2's 16 registers.
TILE_ROWS, TILE_COLUMNS = 4, 2 * _LANE_COUNT
MASK_WIDTH = 64

_I8, _I16, _I32, _I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
_WORDS, _BYTES = ir.VectorType(_I16, _LANE_COUNT), ir.VectorType(_I8, 2 * _LANE_COUNT)


def _multiply_pairs(builder: Any, unsigned: Any, signed: Any) -> Any:
    """Emit the sums of adjacent products of two byte vectors, each given as a vector of 16-bit pairs."""
    if _INSTRUCTION:
        function = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(_WORDS, [_BYTES] * 2), _INSTRUCTION
        )
        return builder.call(function, [builder.bitcast(unsigned, _BYTES), builder.bitcast(signed, _BYTES)])
    shift = _WORDS([8] * _LANE_COUNT)
    low = builder.mul(
        builder.and_(unsigned, _WORDS([255] * _LANE_COUNT)), builder.ashr(builder.shl(signed, shift), shift)
    )
    return builder.add(low, builder.mul(builder.lshr(unsigned, shift), builder.ashr(signed, shift)))


def _multiply_high(builder: Any, a: Any, b: Any) -> Any:
    """Emit the high 16 bits of the unsigned products of `a` and `b`."""
    wide_type = ir.VectorType(_I32, _LANE_COUNT)
    return builder.trunc(
        builder.lshr(
            builder.mul(builder.zext(a, wide_type), builder.zext(b, wide_type)), wide_type([16] * _LANE_COUNT)
        ),
        _WORDS,
    )


@intrinsic
def score_tile(
    _context: Any, rows: Any, row_factors: Any, panels: Any, scores: Any, _first_row: Any, _panel_index: Any
) -> Any:
    """Write one tile of int16 `scores`: rows · columns + offsets + (norms x row_factors >> 16).

    `rows` (N, pairs) is int32, each a pair of unsigned bytes stored twice, and `row_factors` (N,) is unsigned 16-bit.
    `panels` (count, 2 + pairs, TILE_COLUMNS) is int16: the norms, the offsets, then pairs of signed bytes.
    """

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        row_array, factor_array, panel_array, score_array = (
            context.make_array(value_type)(context, builder, value)
            for value_type, value in zip(signature.args[:4], args, strict=False)
        )
        first_row, panel_index = args[4:]
        pair_count, score_stride = (
            builder.extract_value(array.shape, 1) for array in (row_array, score_array)
        )
        panel_size = builder.mul(builder.extract_value(panel_array.shape, 1), _I64(TILE_COLUMNS))
        panel = builder.gep(panel_array.data, [builder.mul(panel_index, panel_size)])
        row_indices = [builder.add(first_row, _I64(row)) for row in range(TILE_ROWS)]

        def get_vector_pointers(base: Any, index: Any) -> list[Any]:
            starts = (builder.gep(base, [builder.add(index, _I64(half * _LANE_COUNT))]) for half in range(2))
            return [builder.bitcast(start, _WORDS.as_pointer()) for start in starts]

        def load_panel_line(line: Any) -> list[Any]:
            pointers = get_vector_pointers(panel, builder.mul(line, _I64(TILE_COLUMNS)))
            return [builder.load(pointer, align=2) for pointer in pointers]

        accumulators = []
        for row in row_indices:
            factor = emit_broadcast(builder, builder.load(builder.gep(factor_array.data, [row])), _LANE_COUNT)
            initial = (
                builder.add(_multiply_high(builder, norms, factor), offsets)
                for norms, offsets in zip(load_panel_line(_I64(0)), load_panel_line(_I64(1)), strict=True)
            )
            accumulators.append([cgutils.alloca_once_value(builder, value) for value in initial])
        with cgutils.for_range(builder, pair_count) as loop:
            columns = load_panel_line(builder.add(loop.index, _I64(2)))
            for row, row_accumulators in zip(row_indices, accumulators, strict=True):
                pair = builder.load(
                    builder.gep(row_array.data, [builder.add(builder.mul(row, pair_count), loop.index)])
                )
                pairs = builder.bitcast(emit_broadcast(builder, pair, _LANE_COUNT // 2), _WORDS)
                for column, accumulator in zip(columns, row_accumulators, strict=True):
                    products = _multiply_pairs(builder, pairs, column)
                    builder.store(builder.add(builder.load(accumulator), products), accumulator)
        for row, row_accumulators in zip(row_indices, accumulators, strict=True):
            start = builder.add(builder.mul(row, score_stride), builder.mul(panel_index, _I64(TILE_COLUMNS)))
            for pointer, accumulator in zip(
                get_vector_pointers(score_array.data, start), row_accumulators, strict=True
            ):
                builder.store(builder.load(accumulator), pointer, align=2)

    return numba.void(rows, row_factors, panels, scores, numba.intp, numba.intp), generate_code


def _load_segment(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """Emit a load of MASK_WIDTH int16 values from flat index `args[1]` of the array `args[0]`."""
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    pointer = builder.bitcast(builder.gep(data, [args[1]]), ir.VectorType(_I16, MASK_WIDTH).as_pointer())
    return builder.load(pointer, align=2)


@intrinsic
def compute_threshold_mask(_context: Any, scores: Any, _start: Any, _limit: Any) -> Any:
    """Return a mask whose bit i is set if the int16 at flat index `start + i` of `scores` is at most `limit`."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        segment = _load_segment(context, builder, signature, args)
        return builder.bitcast(
            builder.icmp_signed("<=", segment, emit_broadcast(builder, args[2], MASK_WIDTH)), _I64
        )

    return numba.int64(scores, numba.intp, numba.int16), generate_code


@intrinsic
def find_minimum(_context: Any, scores: Any, _start: Any, _segment_count: Any) -> Any:
    """Return the minimum of `segment_count` x MASK_WIDTH int16 values from flat index `start` of `scores`."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        minima = cgutils.alloca_once_value(builder, _load_segment(context, builder, signature, args))
        with cgutils.for_range(builder, args[2], start=_I64(1)) as loop:
            start = builder.add(args[1], builder.mul(loop.index, _I64(MASK_WIDTH)))
            segment = _load_segment(context, builder, signature, (args[0], start))
            current = builder.load(minima)
            builder.store(
                builder.select(builder.icmp_signed("<", segment, current), segment, current), minima
            )
        value_type = ir.FunctionType(_I16, [minima.allocated_type])
        reduce_minimum = cgutils.get_or_insert_function(
            builder.module, value_type, f"llvm.vector.reduce.smin.v{MASK_WIDTH}i16"
        )
        return builder.call(reduce_minimum, [builder.load(minima)])

    return numba.int16(scores, numba.intp, numba.intp), generate_code
