"""Sums and extremes, along the middle axis of contiguous floats."""

import numpy as np

from sb3_extras._kernels import lanes
from sb3_extras._kernels.lanes import at, load_up_to
from sb3_extras._kernels.processor import WIDTH
from sb3_extras._kernels.program import GO_ON
from sb3_extras._kernels.struct import Pointer, Struct

SUM, RUNNING_SUM, MAX, MIN, ARGMAX, ARGMIN = range(6)

_COLUMNS_AT_ONCE = 64
_zeros, _wide_zeros = lanes.zeros_of(WIDTH), lanes.zeros_of(_COLUMNS_AT_ONCE)


class Reduction(Struct):
    """From (outer, length, inner) to (outer, inner), or to the same shape for a running sum."""

    mode: int
    outer: int
    length: int
    inner: int
    source: Pointer
    out: Pointer


def add_up(job: Reduction, share: int, shares: int) -> int:
    length, inner = job.length, job.inner
    for outer in range(job.outer):
        source = at(job.source, outer * length * inner)
        if inner == 1:
            sums = _zeros()
            for i in range(0, length, WIDTH):
                sums = lanes.add(sums, load_up_to(sums, at(source, i), length - i))
            job.out[outer] = lanes.total_of(sums)
            continue
        for j in range(0, inner, _COLUMNS_AT_ONCE):
            totals = _wide_zeros()
            for i in range(length):
                totals = lanes.add(totals, load_up_to(totals, at(source, i * inner + j), inner - j))
            lanes.store_up_to(at(job.out, outer * inner + j), totals, inner - j)
    return GO_ON


def scan(job: Reduction, share: int, shares: int) -> int:
    """Every mode but `SUM`. As in torch, a NaN is the extreme, and the first of equals counts."""
    mode, inner = job.mode, job.inner
    sign = np.float32(1 if mode in (MAX, ARGMAX) else -1)
    for outer in range(job.outer):
        for j in range(inner):
            first = outer * job.length * inner + j
            if mode == RUNNING_SUM:
                total = 0.0
                for i in range(job.length):
                    total += job.source[first + i * inner]
                    job.out[first + i * inner] = total
                continue
            best, position = sign * job.source[first], 0
            for i in range(1, job.length):
                value = sign * job.source[first + i * inner]
                better = (not value <= best) & (best == best)
                best, position = value if better else best, i if better else position
            job.out[outer * inner + j] = position if mode >= ARGMAX else sign * best
    return GO_ON
