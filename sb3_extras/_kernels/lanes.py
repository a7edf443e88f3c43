"""A value of 64 floats that lives in vector registers, and the few operations on it.

LLVM maps it to whatever the processor has: eight AVX2 registers, or four of AVX-512.
Loads and stores touch 64 floats from the given place on, so their arrays must be padded.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

WIDTH = 64
TILE = 8
CACHE_LINE = 64

_FLOAT, _INT = ir.FloatType(), ir.IntType(32)
_VECTOR = ir.VectorType(_FLOAT, WIDTH)
_ZEROS = ir.Constant(_VECTOR, None)


class _LanesType(types.Type):
    pass


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes_type: _LanesType) -> None:
        super().__init__(manager, lanes_type, _VECTOR)


_LANES = _LanesType("Lanes")
_PLACE = (types.float32[:, :], types.int64, types.int64)


def _operation(result: Any, *arguments: Any) -> Callable[[Callable[..., Any]], Any]:
    """Turn `emit(builder, *values)`, which writes LLVM instructions, into a kernel function."""

    def decorate(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            unpacked = [
                context.make_array(kind)(context, builder, value)
                if isinstance(kind, types.Array)
                else value
                for kind, value in zip(arguments, values, strict=True)
            ]
            return emit(builder, *unpacked) or context.get_dummy_value()

        typed = (result(*arguments), generate)
        by_arity: list[Any] = [
            lambda _: typed,
            lambda _, a: typed,
            lambda _, a, b: typed,
            lambda _, a, b, c: typed,
            lambda _, a, b, c, d: typed,
        ]
        return intrinsic(by_arity[len(arguments)])

    return decorate


def _pointer(builder: Any, matrix: Any, row: Any, column: Any, kind: Any, axis: int = 0) -> Any:
    stride = builder.extract_value(matrix.strides, axis)
    start = builder.gep(builder.bitcast(matrix.data, cgutils.voidptr_t), [builder.mul(row, stride)])
    first = builder.bitcast(start, _FLOAT.as_pointer())
    return builder.bitcast(builder.gep(first, [column]), kind.as_pointer())


def _shuffle(builder: Any, first: Any, second: Any, picks: list[int]) -> Any:
    order = ir.Constant(ir.VectorType(_INT, len(picks)), picks)
    return builder.shuffle_vector(first, second, order)


@_operation(_LANES)
def zeros(builder: Any) -> Any:
    return _ZEROS


@_operation(_LANES, *_PLACE)
def load(builder: Any, matrix: Any, row: Any, column: Any) -> Any:
    return builder.load(_pointer(builder, matrix, row, column, _VECTOR), align=4)


@_operation(types.void, *_PLACE, _LANES)
def store(builder: Any, matrix: Any, row: Any, column: Any, lanes: Any) -> None:
    builder.store(lanes, _pointer(builder, matrix, row, column, _VECTOR), align=4)


@_operation(types.void, *_PLACE)
def prefetch(builder: Any, matrix: Any, row: Any, column: Any) -> None:
    """Announce a `load`. The place may lie outside the matrix."""
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT, _INT, _INT])
    fetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    start = _pointer(builder, matrix, row, column, ir.IntType(8))
    for offset in range(0, 4 * WIDTH, CACHE_LINE):
        builder.call(fetch, [builder.gep(start, [_INT(offset)]), _INT(0), _INT(3), _INT(1)])


@_operation(_LANES, _LANES, types.float32, _LANES)
def add_scaled(builder: Any, total: Any, factor: Any, lanes: Any) -> Any:
    single = builder.insert_element(_ZEROS, factor, _INT(0))
    factors = _shuffle(builder, single, single, [0] * WIDTH)
    product = builder.fmul(factors, lanes, flags=["contract"])
    return builder.fadd(total, product, flags=["contract"])


@_operation(_LANES, _LANES, _LANES)
def where_positive(builder: Any, gate: Any, lanes: Any) -> Any:
    """`lanes` where `gate` is positive or NaN, and zero elsewhere."""
    return builder.select(builder.fcmp_unordered(">", gate, _ZEROS), lanes, _ZEROS)


@_operation(types.int64, _LANES)
def nonzero_bits(builder: Any, lanes: Any) -> Any:
    return builder.bitcast(builder.fcmp_unordered("!=", lanes, _ZEROS), ir.IntType(WIDTH))


@_operation(types.int64, types.int64)
def lowest_bit(builder: Any, bits: Any) -> Any:
    """The position of the lowest set bit, of which there must be one."""
    return builder.cttz(bits, cgutils.true_bit)


@_operation(types.void, _PLACE[0], *_PLACE)
def transpose_tile(builder: Any, target: Any, source: Any, row: Any, column: Any) -> None:
    """Copy 8x8 entries from a matrix with contiguous columns to one with contiguous rows."""
    line = ir.VectorType(_FLOAT, TILE)
    lines = [
        builder.load(
            _pointer(builder, source, builder.add(column, column.type(i)), row, line, axis=1),
            align=4,
        )
        for i in range(TILE)
    ]
    for size in (1, 2, 4):  # Swap the off-diagonal blocks of every 2x2, 4x4 and 8x8 square.
        upper = [TILE + i - size if i & size else i for i in range(TILE)]
        lower = [TILE + i if i & size else i + size for i in range(TILE)]
        lines = [
            _shuffle(builder, lines[i & ~size], lines[i | size], lower if i & size else upper)
            for i in range(TILE)
        ]
    for i in range(TILE):
        place = _pointer(builder, target, builder.add(row, row.type(i)), column, line)
        builder.store(lines[i], place, align=4)


def padded(rows: int, columns: int) -> np.ndarray:
    """A zeroed, aligned matrix that is wide enough for whole lanes over `columns` columns."""
    line = CACHE_LINE // 4
    # The extra line keeps the rows from all competing for the same few cache sets.
    stride = -(-columns // WIDTH) * WIDTH + line
    memory = np.zeros(rows * stride + line, np.float32)
    start = -memory.ctypes.data % CACHE_LINE // 4
    return memory[start : start + rows * stride].reshape(rows, stride)
