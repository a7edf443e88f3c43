"""Softmax and its logarithm along long contiguous rows, such as a categorical head's."""

from typing import Any

from numba import types

from sb3_extras._kernels import lanes
from sb3_extras._kernels.lanes import at, load, load_up_to, repeat, store_up_to
from sb3_extras._kernels.processor import WIDTH
from sb3_extras._kernels.program import GO_ON
from sb3_extras._kernels.struct import Pointer, Struct
from sb3_extras._kernels.vector_math import at_least, exp, log, on_lanes

SHORTEST_ROW = 32  # No less than `WIDTH`.

_zeros = lanes.zeros_of(WIDTH)


class Softmax(Struct):
    rows: int
    width: int
    source: Pointer
    out: Pointer
    takes_log: bool


_larger, _minus, _over = map(on_lanes, (at_least, lambda a, b: a - b, lambda a, b: a / b))
_exp_of_gap, _minus_log = on_lanes(lambda a, b: exp(a - b)), on_lanes(lambda a, b: a - log(b))


@lanes.operation(types.float32)
def _largest(builder: Any, values: Any) -> Any:
    """It may pass over a NaN, which still reaches the whole row through the sum."""
    kind = values.type
    return lanes.call_llvm(builder, "vector.reduce.fmax", kind.element, values, on=kind)


def softmax(job: Softmax, share: int, shares: int) -> int:
    zeros, width = _zeros(), job.width
    for i in range(job.rows * share // shares, job.rows * (share + 1) // shares):
        values, out = at(job.source, i * width), at(job.out, i * width)
        top, sums = load(zeros, at(values, width - WIDTH)), zeros
        for j in range(0, width - WIDTH, WIDTH):
            top = _larger(top, load(zeros, at(values, j)))
        top = repeat(zeros, _largest(top))
        for j in range(0, width, WIDTH):
            powers = _exp_of_gap(load_up_to(zeros, at(values, j), width - j), top)
            store_up_to(at(out, j), powers, width - j)
            sums = lanes.add(sums, lanes.keep_first(powers, width - j))
        total = repeat(zeros, lanes.total_of(sums))
        for j in range(0, width, WIDTH):
            if job.takes_log:
                results = _minus_log(
                    _minus(load_up_to(zeros, at(values, j), width - j), top), total
                )
            else:
                results = _over(load_up_to(zeros, at(out, j), width - j), total)
            store_up_to(at(out, j), results, width - j)
    return GO_ON
