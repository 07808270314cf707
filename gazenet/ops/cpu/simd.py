"""A float32 SIMD vector type for Numba kernels, with arithmetic operators, loads and stores.

Explicit vectors let a kernel fuse many streams in one loop, where LLVM's vectorizer gives up on possible
aliasing. They also compile several times faster. Indices are flat offsets into C-contiguous arrays, and are
not checked. A scalar operand is broadcast. Elementwise functions have their conventional NumPy or SIMD names.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import lower_builtin, models, register_model, type_callable

from gazenet.ops.cpu.loops import compile_helper, emit_broadcast, intrinsic

CPU_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2].split(",")
LANE_COUNT = 16 if "+avx512f" in CPU_FEATURES else 8
_I32 = ir.IntType(32)
_FLOATS, _INTEGERS = ir.VectorType(ir.FloatType(), LANE_COUNT), ir.VectorType(_I32, LANE_COUNT)

type Vector = Any


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(f"float32x{LANE_COUNT}")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, value_type: Any) -> None:
        super().__init__(manager, value_type, _FLOATS)


_VECTOR = _VectorType()


def _to_vectors(context: Any, builder: Any, signature: Any, args: Any) -> list[Any]:
    return [
        value
        if value_type == _VECTOR
        else emit_broadcast(builder, context.cast(builder, value, value_type, types.float32), LANE_COUNT)
        for value_type, value in zip(signature.args, args, strict=True)
    ]


def _define_operator(function: Callable[..., Any], instruction: str) -> None:
    def infer_type(_context: Any) -> Callable[[Any, Any], Any]:
        return lambda a, b: _VECTOR if _VECTOR in (a, b) else None

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return getattr(builder, instruction)(*_to_vectors(context, builder, signature, args))

    type_callable(function)(infer_type)
    for operands in ((_VectorType, _VectorType), (_VectorType, types.Number), (types.Number, _VectorType)):
        lower_builtin(function, *operands)(generate_code)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define_operator(getattr(operator, _name), _instruction)
    _define_operator(getattr(operator, f"i{_name}"), _instruction)


def _emit_call(builder: Any, name: str, result_type: Any, *args: Any) -> Any:
    value_type = ir.FunctionType(result_type, [value.type for value in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, value_type, name), args)


def _lower_elementwise(emit: Callable[..., Any], *operands: Any) -> Any:
    """Return an intrinsic's signature and code generator for `emit(builder, *vectors)`."""
    return _VECTOR(*operands), lambda context, builder, *rest: emit(
        builder, *_to_vectors(context, builder, *rest)
    )


def _emit_select_less(builder: Any, a: Any, b: Any, if_less: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), if_less, otherwise)


@intrinsic
def splat(_context: Any, value: Any) -> Any:
    """Return a vector with `value` in every lane."""
    return _lower_elementwise(lambda _builder, vector: vector, value)


@intrinsic
def arange(_context: Any, start: Any) -> Any:
    """Return start, start + 1, ..."""
    return _lower_elementwise(
        lambda builder, vector: builder.fadd(vector, _FLOATS(list(range(LANE_COUNT)))), start
    )


@intrinsic
def sqrt(_context: Any, x: Any) -> Any:
    return _lower_elementwise(
        lambda builder, v: _emit_call(builder, f"llvm.sqrt.v{LANE_COUNT}f32", _FLOATS, v), x
    )


@intrinsic
def floor(_context: Any, x: Any) -> Any:
    return _lower_elementwise(
        lambda builder, v: _emit_call(builder, f"llvm.floor.v{LANE_COUNT}f32", _FLOATS, v), x
    )


@intrinsic
def absolute(_context: Any, x: Any) -> Any:
    return _lower_elementwise(
        lambda builder, v: _emit_call(builder, f"llvm.fabs.v{LANE_COUNT}f32", _FLOATS, v), x
    )


@intrinsic
def minimum(_context: Any, a: Any, b: Any) -> Any:
    """Return `b` in lanes where either is NaN."""
    return _lower_elementwise(lambda builder, x, y: _emit_select_less(builder, x, y, x, y), a, b)


@intrinsic
def maximum(_context: Any, a: Any, b: Any) -> Any:
    """Return `b` in lanes where either is NaN."""
    return _lower_elementwise(lambda builder, x, y: _emit_select_less(builder, y, x, x, y), a, b)


@intrinsic
def select_less(_context: Any, a: Any, b: Any, if_less: Any, otherwise: Any) -> Any:
    """Return `if_less` in lanes where a < b, and `otherwise` in the rest."""
    return _lower_elementwise(_emit_select_less, a, b, if_less, otherwise)


def _get_pointer(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """Emit the address of element `args[1]` of the array `args[0]`."""
    return builder.gep(context.make_array(signature.args[0])(context, builder, args[0]).data, [args[1]])


def _get_vector_pointer(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    vector = ir.VectorType(context.get_data_type(signature.args[0].dtype), LANE_COUNT)
    return builder.bitcast(_get_pointer(context, builder, signature, args), vector.as_pointer())


@intrinsic
def load(_context: Any, array: Any, _index: Any) -> Any:
    """Load LANE_COUNT elements of a float32 or uint8 array."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = builder.load(_get_vector_pointer(context, builder, signature, args), align=1)
        return builder.uitofp(values, _FLOATS) if array.dtype == types.uint8 else values

    return _VECTOR(array, types.intp), generate_code


@intrinsic
def store(_context: Any, array: Any, _index: Any, _values: Any) -> Any:
    """Store LANE_COUNT elements in a float32 array."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _get_vector_pointer(context, builder, signature, args), align=4)

    return types.void(array, types.intp, _VECTOR), generate_code


@intrinsic
def copy_elements(
    _context: Any, target: Any, _target_index: Any, source: Any, _source_index: Any, _count: Any
) -> Any:
    """Copy `count` elements between arrays of one type."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        target_pointer = _get_pointer(context, builder, signature, args)
        source_pointer = _get_pointer(context, builder, types.void(*signature.args[2:]), args[2:])
        cgutils.raw_memcpy(builder, target_pointer, source_pointer, args[4], source.dtype.bitwidth // 8)

    return types.void(target, types.intp, source, types.intp, types.intp), generate_code


@intrinsic
def fill_zeros(_context: Any, array: Any, _index: Any, _count: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        byte_count = builder.mul(args[2], args[2].type(array.dtype.bitwidth // 8))
        cgutils.memset(builder, _get_pointer(context, builder, signature, args), byte_count, 0)

    return types.void(array, types.intp, types.intp), generate_code


@intrinsic
def load_even_odd(_context: Any, array: Any, _index: Any) -> Any:
    """Load 2 x LANE_COUNT float32 elements, and return the even-numbered ones and the odd-numbered ones."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _get_vector_pointer(context, builder, signature, args)
        halves = [builder.load(builder.gep(pointer, [_I32(half)]), align=4) for half in range(2)]
        vectors = [
            builder.shuffle_vector(*halves, _INTEGERS(list(range(parity, 2 * LANE_COUNT, 2))))
            for parity in range(2)
        ]
        return context.make_tuple(builder, signature.return_type, vectors)

    return types.UniTuple(_VECTOR, 2)(array, types.intp), generate_code


@intrinsic
def load_cross_difference(
    _context: Any, array: Any, _index: Any, _column_stride: Any, _row_stride: Any
) -> Any:
    """Return a[i] − a[i + c] − a[i + r] + a[i + c + r] of an int32 array as unsigned, for strides c and r."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def load_difference(index: Any) -> Any:
            pointers = (
                _get_vector_pointer(context, builder, signature, (args[0], offset))
                for offset in (index, builder.add(index, args[2]))
            )
            return builder.sub(*(builder.load(pointer, align=4) for pointer in pointers))

        difference = builder.sub(load_difference(args[1]), load_difference(builder.add(args[1], args[3])))
        return builder.uitofp(difference, _FLOATS)

    return _VECTOR(array, types.intp, types.intp, types.intp), generate_code


@intrinsic
def sum_lanes(_context: Any, _values: Any) -> Any:
    def generate_code(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return _emit_call(
            builder, f"llvm.vector.reduce.fadd.v{LANE_COUNT}f32", ir.FloatType(), ir.FloatType()(0), args[0]
        )

    return types.float32(_VECTOR), generate_code


@intrinsic
def gather(_context: Any, array: Any, _index: Any, _width: Any, _y: Any, _x: Any) -> Any:
    """Load float32 elements at `index` + y x `width` + x, for vectors y and x of whole numbers."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        base = _get_pointer(context, builder, signature, args)
        y, x = (builder.fptosi(coordinates, _INTEGERS) for coordinates in args[3:])
        offsets = builder.add(builder.mul(y, emit_broadcast(builder, args[2], LANE_COUNT)), x)
        values = _FLOATS(ir.Undefined)
        for lane in map(_I32, range(LANE_COUNT)):
            element = builder.load(builder.gep(base, [builder.extract_element(offsets, lane)]))
            values = builder.insert_element(values, element, lane)
        return values

    return _VECTOR(array, types.intp, types.int32, _VECTOR, _VECTOR), generate_code


@compile_helper
def read_row(
    line: np.ndarray, start: int, byte_array: np.ndarray, float_array: np.ndarray, offset: int, count: int
) -> None:
    """Copy `count` elements into the float32 `line`, from whichever result of `split_by_dtype` is not empty.

    Up to LANE_COUNT further elements of `line` are overwritten.
    """
    if len(float_array):
        copy_elements(line, start, float_array, offset, count)
    elif offset + count + LANE_COUNT <= len(byte_array):
        for x in range(0, count, LANE_COUNT):
            store(line, start + x, load(byte_array, offset + x))
    else:  # a vector would reach past the array's end
        for x in range(count):
            line[np.uint64(start + x)] = byte_array[np.uint64(offset + x)]
