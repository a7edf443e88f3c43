"""Matrix products: by dot products, by dense tiles, or skipping the zeros of the left factor.

Each entry of a result is summed in a fixed order, so the number of threads does not change it.
"""

import numpy as np
from numba import types

from sb3_extras._kernels import lanes
from sb3_extras._kernels.copying import transpose
from sb3_extras._kernels.jit import kernel_part
from sb3_extras._kernels.lanes import add_product, at, load, load_up_to, store, store_up_to
from sb3_extras._kernels.processor import DENSE_WIDTH, SPARSE_WIDTH, WIDTH
from sb3_extras._kernels.program import GO_ON
from sb3_extras._kernels.struct import Pointer, Struct

# `right` is copied in panels of this many rows, which stay in the L1 cache.
_DEPTH = 64
_DENSE_PANEL = 64
_ROW_BLOCK = 256  # Keeps a block of `left` and of `out` in the L2 cache.

_dot_zeros, _dense_zeros = lanes.zeros_of(WIDTH), lanes.zeros_of(DENSE_WIDTH)
_sparse_zeros, _depth_zeros = lanes.zeros_of(SPARSE_WIDTH), lanes.zeros_of(_DEPTH)
_dense_panel = lanes.on_stack(types.float32, _DEPTH * _DENSE_PANEL)
_sparse_panel = lanes.on_stack(types.float32, _DEPTH * SPARSE_WIDTH)
_bits_room = lanes.on_stack(types.int64, _ROW_BLOCK)


class Product(Struct):
    """`out = left @ right + bias`, then zeroed wherever `gate` (or, with `relu`, itself) is <= 0.

    Steps are in floats. One of `right`'s is 1, and `out` and `gate` are contiguous.
    """

    rows: int
    depth: int
    columns: int
    left: Pointer
    left_row_step: int
    left_step: int
    right: Pointer
    right_row_step: int
    right_step: int
    out: Pointer
    bias: Pointer
    gate: Pointer
    has_bias: bool
    has_gate: bool
    relu: bool


def multiply_by_dots(job: Product, share: int, shares: int) -> int:
    """For few rows or columns. `left`'s rows and `right`'s columns are contiguous."""
    zeros, depth = _dot_zeros(), job.depth
    for i in range(job.rows * share // shares, job.rows * (share + 1) // shares):
        left = at(job.left, i * job.left_row_step)
        for j in range(job.columns):
            right, sums = at(job.right, j * job.right_step), zeros
            for k in range(0, depth, WIDTH):
                factors = load_up_to(zeros, at(left, k), depth - k)
                sums = add_product(sums, factors, load_up_to(zeros, at(right, k), depth - k))
            total, place = lanes.total_of(sums), i * job.columns + j
            if job.has_bias:
                total += job.bias[j]
            closed = job.gate[place] <= 0 if job.has_gate else job.relu != 0 and total <= 0
            job.out[place] = 0 if closed else total
    return GO_ON


@kernel_part
def _pack(job: Product, panel: Pointer, width: np.int64, k: int, j: int) -> None:
    """Copy `right` from row `k` and column `j` on, with zeros beyond its last column."""
    depth, count, zeros = min(_DEPTH, job.depth - k), min(width, job.columns - j), _depth_zeros()
    source = at(job.right, k * job.right_row_step + j * job.right_step)
    by_rows = job.right_step == 1
    if by_rows or count < width:
        for i in range(depth):
            for column in range(0, width, _DEPTH):
                values, left_over = zeros, count - column
                if by_rows and left_over > 0:
                    row = at(source, i * job.right_row_step + column)
                    values = load_up_to(zeros, row, left_over)
                store(at(panel, i * width + column), values)
    if not by_rows:
        transpose(panel, width, source, job.right_step, count, depth)


def multiply_dense(job: Product, share: int, shares: int) -> int:
    """Four rows at a time, whose sums stay in registers."""
    panel, zeros, step, columns = _dense_panel(), _dense_zeros(), job.left_step, job.columns
    start, stop = job.rows * share // shares, job.rows * (share + 1) // shares
    for j in range(0, columns, _DENSE_PANEL):
        for k in range(0, job.depth, _DEPTH):
            _pack(job, panel, np.int64(_DENSE_PANEL), k, j)
            depth, finishing = min(_DEPTH, job.depth - k), k + _DEPTH >= job.depth
            for i in range(start, stop, 4):
                # Past the end, the last row is computed again.
                i1, i2, i3 = min(i + 1, stop - 1), min(i + 2, stop - 1), min(i + 3, stop - 1)
                left = at(job.left, k * step)
                left0, left1 = at(left, i * job.left_row_step), at(left, i1 * job.left_row_step)
                left2, left3 = at(left, i2 * job.left_row_step), at(left, i3 * job.left_row_step)
                for column in range(j, min(j + _DENSE_PANEL, columns), DENSE_WIDTH):
                    count, out = columns - column, at(job.out, column)
                    out0, out1 = at(out, i * columns), at(out, i1 * columns)
                    out2, out3 = at(out, i2 * columns), at(out, i3 * columns)
                    if k:
                        a, b = load_up_to(zeros, out0, count), load_up_to(zeros, out1, count)
                        c, d = load_up_to(zeros, out2, count), load_up_to(zeros, out3, count)
                    elif job.has_bias:
                        a = b = c = d = load_up_to(zeros, at(job.bias, column), count)
                    else:
                        a = b = c = d = zeros
                    for n in range(depth):
                        right = load(zeros, at(panel, n * _DENSE_PANEL + column - j))
                        a = add_product(a, left0[n * step], right)
                        b = add_product(b, left1[n * step], right)
                        c = add_product(c, left2[n * step], right)
                        d = add_product(d, left3[n * step], right)
                    if finishing and job.relu:
                        a, b = lanes.where_positive(a, a), lanes.where_positive(b, b)
                        c, d = lanes.where_positive(c, c), lanes.where_positive(d, d)
                    elif finishing and job.has_gate:
                        gate = at(job.gate, column)
                        a = lanes.where_positive(load_up_to(a, at(gate, i * columns), count), a)
                        b = lanes.where_positive(load_up_to(b, at(gate, i1 * columns), count), b)
                        c = lanes.where_positive(load_up_to(c, at(gate, i2 * columns), count), c)
                        d = lanes.where_positive(load_up_to(d, at(gate, i3 * columns), count), d)
                    store_up_to(out0, a, count)
                    store_up_to(out1, b, count)
                    store_up_to(out2, c, count)
                    store_up_to(out3, d, count)
    return GO_ON


def multiply_sparse(job: Product, share: int, shares: int) -> int:
    """Each row of the result is a sum of rows of `right`, one per non-zero in that row of `left`.

    After a ReLU at least half of the activations are zero, and of the gradients. `left`'s rows are
    contiguous.
    """
    panel, nonzeros, zeros = _sparse_panel(), _bits_room(), _sparse_zeros()
    start, stop = job.rows * share // shares, job.rows * (share + 1) // shares
    for first in range(start, stop, _ROW_BLOCK):
        last = min(first + _ROW_BLOCK, stop)
        for k in range(0, job.depth, _DEPTH):
            finishing = k + _DEPTH >= job.depth
            for i in range(first, last):
                factors = at(job.left, i * job.left_row_step + k)
                values = load_up_to(_depth_zeros(), factors, job.depth - k)
                nonzeros[i - first] = lanes.nonzero_bits(values)
            for j in range(0, job.columns, SPARSE_WIDTH):
                _pack(job, panel, np.int64(SPARSE_WIDTH), k, j)
                count = job.columns - j
                for i in range(first, last):
                    factors, place = at(job.left, i * job.left_row_step + k), i * job.columns + j
                    lanes.prefetch(_depth_zeros(), at(factors, 2 * job.left_row_step))
                    lanes.prefetch(zeros, at(job.out, place + 2 * job.columns))
                    total, bits = zeros, nonzeros[i - first]
                    if k or job.has_bias:
                        so_far = at(job.out, place) if k else at(job.bias, j)
                        total = load_up_to(zeros, so_far, count)
                    while bits:
                        n = lanes.lowest_bit(bits)
                        bits &= bits - 1
                        right = load(zeros, at(panel, n * SPARSE_WIDTH))
                        total = add_product(total, factors[n], right)
                    if finishing and job.relu:
                        total = lanes.where_positive(total, total)
                    elif finishing and job.has_gate:
                        gate = load_up_to(zeros, at(job.gate, place), count)
                        total = lanes.where_positive(gate, total)
                    store_up_to(at(job.out, place), total, count)
    return GO_ON
