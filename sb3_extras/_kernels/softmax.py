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

_zeros, _row_room = lanes.zeros_of(WIDTH), lanes.on_stack(types.float32, WIDTH)


class Softmax(Struct):
    rows: int
    width: int
    source: Pointer
    out: Pointer
    takes_log: bool


_larger, _log, _reciprocal = on_lanes(at_least), on_lanes(log), on_lanes(lambda a: 1 / a)
_times, _less_both = on_lanes(lambda a, b: a * b), on_lanes(lambda a, b, c: a - b - c)
_exp_of_gap = on_lanes(lambda a, b: exp(a - b))


@lanes.operation(types.float32)
def _largest(builder: Any, values: Any) -> Any:
    """It may pass over a NaN, which still reaches the whole row through the sum."""
    kind = values.type
    return lanes.call_llvm(builder, "vector.reduce.fmax", kind.element, values, on=kind)


def softmax(job: Softmax, share: int, shares: int) -> int:
    """Each stage goes through several rows, since within a row all waits for one maximum or sum."""
    zeros, width, tops, totals = _zeros(), job.width, _row_room(), _row_room()
    stop = job.rows * (share + 1) // shares
    for first in range(job.rows * share // shares, stop, WIDTH):
        count = min(WIDTH, stop - first)
        for i in range(count):
            values = at(job.source, (first + i) * width)
            top = load(zeros, at(values, width - WIDTH))
            for j in range(0, width - WIDTH, WIDTH):
                top = _larger(top, load(zeros, at(values, j)))
            tops[i] = _largest(top)
        for i in range(count):
            values, out = at(job.source, (first + i) * width), at(job.out, (first + i) * width)
            top, sums = repeat(zeros, tops[i]), zeros
            for j in range(0, width, WIDTH):
                powers = _exp_of_gap(load_up_to(zeros, at(values, j), width - j), top)
                store_up_to(at(out, j), powers, width - j)
                sums = lanes.add(sums, lanes.keep_first(powers, width - j))
            totals[i] = lanes.total_of(sums)
        sums = load_up_to(zeros, totals, count)
        lanes.store(totals, _log(sums) if job.takes_log else _reciprocal(sums))
        for i in range(count):
            values, out = at(job.source, (first + i) * width), at(job.out, (first + i) * width)
            top, total = repeat(zeros, tops[i]), repeat(zeros, totals[i])
            for j in range(0, width, WIDTH):
                if job.takes_log:
                    results = _less_both(load_up_to(zeros, at(values, j), width - j), top, total)
                else:
                    results = _times(load_up_to(zeros, at(out, j), width - j), total)
                store_up_to(at(out, j), results, width - j)
    return GO_ON
