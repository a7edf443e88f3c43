"""Lets the cache misses of a batch overlap, where a loop with branches would wait for each."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload

from sb3_extras._kernels import lanes


def prefetch(array: np.ndarray, position: int) -> None:
    """Announce a read of a contiguous array, counted in items. Outside a kernel it does nothing."""


def _emit_prefetch(builder: Any, pointer: Any, offset: Any) -> None:
    number = ir.IntType(32)
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, number, number, number])
    place = builder.bitcast(builder.gep(pointer, [offset]), cgutils.voidptr_t)
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(function, [place, number(0), number(2), number(1)])  # To read data, into L2.


@intrinsic
def _prefetch(_: Any, array: Any, position: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(array)(context, builder, values[0]).data
        _emit_prefetch(builder, data, values[1])
        return context.get_dummy_value()

    return types.void(array, types.int64), generate


@overload(prefetch, inline="always")
def _in_kernels(array, position):  # type: ignore[no-untyped-def]  # Numba compares the signatures.
    return lambda array, position: _prefetch(array, position)


@lanes.operation(types.void)
def prefetch_rows(builder: Any, pointer: Any, step: Any, rows: Any, count: Any) -> None:
    """Start to bring `rows` runs of `count` floats, `step` apart, into the L2 cache."""
    line = count.type(16)
    with cgutils.for_range(builder, rows) as row:
        start = builder.mul(row.index, step)
        with cgutils.for_range_slice(builder, start, builder.add(start, count), line) as (item, _):
            _emit_prefetch(builder, pointer, item)
