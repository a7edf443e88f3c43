"""Matrix products that skip the zeros of their left factor.

After a ReLU about half of the activations are zero, and more of the gradients. Each entry of the
result is summed in a fixed order, so the number of threads does not change it.
"""

import numpy as np
from numba import types

from sb3_extras._kernels import lanes
from sb3_extras._kernels.jit import kernel_part
from sb3_extras._kernels.lanes import TILE, WIDTH
from sb3_extras._kernels.native import Machine, Team, call, own_share, run
from sb3_extras._kernels.struct import Integers, StridedMatrix, Struct, Vector, on_stack, row

_ROW_BLOCK = 256  # Keeps a block of `left` and of `out` in the L2 cache.
_FEW_ROWS, _FEW_COLUMNS = 4, 12  # Below either, dot products beat packing a panel.
_WORK_PER_THREAD = 400_000  # Multiply-adds that repay waking a thread.
_FLOAT_BYTES = 4

_panel_memory = on_stack(types.float32, WIDTH + 1, WIDTH)
_bits_memory = on_stack(types.int64, _ROW_BLOCK)


class Product(Struct):
    """`out = left @ right + bias`, then zeroed wherever `gate` (or, with `relu`, itself) is <= 0.

    `out` and `gate` are views of padded matrices, and so is `left` or its transpose.
    """

    left: StridedMatrix
    right: StridedMatrix
    out: StridedMatrix
    bias: Vector
    gate: StridedMatrix
    relu: bool
    transposed_left: StridedMatrix  # If set, `left` is only room for a copy of it.
    blas_arguments: Integers
    team: Team


def plan_product(
    machine: Machine, left: np.ndarray, right: np.ndarray, out: np.ndarray, **finish: object
) -> Product:
    (rows, depth), columns = left.shape, right.shape[1]
    product = Product(left=left, right=right, out=out, **finish)
    worker = _multiply_with_blas if machine.sgemm else _multiply_share
    work = rows * depth * max(columns, 16)
    product.team = Team.of(machine, worker, Product, work // _WORK_PER_THREAD)
    if machine.sgemm:
        product.blas_arguments = _blas_arguments(left, right, out)
    elif left.strides[1] != _FLOAT_BYTES:
        product.transposed_left, product.left = left, lanes.padded(rows, depth)[:, :depth]
    return product


@kernel_part
def multiply(product: Product) -> None:
    run(product.team, product)


def _multiply_share(product: Product) -> None:
    """Compute the calling thread's share of the rows."""
    rows = product.out.shape[0]
    start, stop = own_share(product.team, rows)
    narrow = rows < _FEW_ROWS or product.out.shape[1] < _FEW_COLUMNS
    for first in range(start, stop, _ROW_BLOCK):
        last = min(first + _ROW_BLOCK, stop)
        if product.transposed_left.size:
            copy_matrix(product.left[first:last], product.transposed_left[first:last])
        if narrow and product.right.strides[0] == _FLOAT_BYTES:
            _dot_products(product, first, last)
        else:
            _sum_of_rows(product, first, last)


@kernel_part
def _sum_of_rows(product: Product, first: int, last: int) -> None:
    """Each row of the result is a sum of rows of `right`, one per non-zero in that row of `left`.

    `right` is taken in 64x64 panels, which stay in the L1 cache.
    """
    left, right, out, gate = product.left, product.right, product.out, product.gate
    depth, columns = right.shape
    panel = _panel_memory()  # Its last row holds the bias.
    nonzeros = _bits_memory()
    for k in range(0, depth, WIDTH):
        inside = -1 if depth - k >= WIDTH else (1 << (depth - k)) - 1
        for i in range(first, last):
            nonzeros[i - first] = lanes.nonzero_bits(lanes.load(left, i, k)) & inside
        finishing = k + WIDTH >= depth
        for j in range(0, columns, WIDTH):
            for i in range(0 if columns - j < WIDTH else WIDTH, WIDTH + 1):
                lanes.store(panel, i, 0, lanes.zeros())
            copy_matrix(panel, right[k : k + WIDTH, j : j + WIDTH])
            for i in range(min(WIDTH, len(product.bias) - j)):
                panel[WIDTH, i] = product.bias[j + i]
            for i in range(first, last):
                lanes.prefetch(left, i + 2, k)
                lanes.prefetch(out, i + 2, j)
                total = lanes.load(out, i, j) if k else lanes.load(panel, WIDTH, 0)
                factors, bits = row(left, i), nonzeros[i - first]
                while bits:
                    at = lanes.lowest_bit(bits)
                    bits &= bits - 1
                    factor = factors[np.uint64(k + at)]  # Unsigned: no check for wrap-around.
                    total = lanes.add_scaled(total, factor, lanes.load(panel, at, 0))
                if finishing and product.relu:
                    total = lanes.where_positive(total, total)
                elif finishing and gate.size:
                    total = lanes.where_positive(lanes.load(gate, i, j), total)
                lanes.store(out, i, j, total)


@kernel_part
def _dot_products(product: Product, first: int, last: int) -> None:
    columns = product.right.T
    for i in range(first, last):
        left = row(product.left, i)
        for j in range(columns.shape[0]):
            right, total = row(columns, j), np.float32(0)
            for k in range(len(left)):
                total += left[k] * right[k]
            if len(product.bias):
                total += product.bias[j]
            closed = product.gate[i, j] <= 0 if product.gate.size else product.relu and total <= 0
            product.out[i, j] = np.float32(0) if closed else total


@kernel_part
def copy_matrix(target: np.ndarray, source: np.ndarray) -> None:
    """Copy `source`, with contiguous rows or columns, to the top left of `target`."""
    rows, columns = source.shape
    if source.strides[1] == _FLOAT_BYTES:
        for i in range(rows):
            to, values = row(target, i), row(source, i)
            for j in range(columns):
                to[j] = values[j]
        return
    tiled_rows, tiled_columns = rows - rows % TILE, columns - columns % TILE
    for j in range(0, tiled_columns, TILE):
        for i in range(0, tiled_rows, TILE):
            lanes.transpose_tile(target, source, i, j)
    for j in range(columns):
        for i in range(tiled_rows if j < tiled_columns else 0, rows):
            target[i, j] = source[i, j]


def _blas_arguments(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> np.ndarray:
    """The 13 pointers that Fortran's `sgemm` takes, followed by the values that they point to."""
    words = np.zeros(26, np.int64)

    def pointer(value: object, dtype: type, slot: int) -> int:
        words[13 + slot :].view(dtype)[0] = value
        return words[13 + slot :].ctypes.data

    def layout(matrix: np.ndarray, slot: int) -> tuple[int, int]:
        by_rows = matrix.strides[1] == _FLOAT_BYTES and matrix.strides[0] >= matrix[0].nbytes
        step = matrix.strides[0 if by_rows else 1] // _FLOAT_BYTES
        flag = ord("N" if by_rows else "T")
        return pointer(flag, np.uint8, slot), pointer(step, np.int32, slot + 1)

    # BLAS is column-major, so it is asked for out.T = right.T @ left.T.
    (right_flag, right_step), (left_flag, left_step) = layout(right, 0), layout(left, 2)
    sizes = [pointer(n, np.int32, 4 + i) for i, n in enumerate((out.shape[1], *left.shape))]
    words[:13] = (
        *(right_flag, left_flag, *sizes, pointer(1, np.float32, 7)),
        *(right.ctypes.data, right_step, left.ctypes.data, left_step),
        *(pointer(0, np.float32, 8), out.ctypes.data, layout(out, 9)[1]),
    )
    return words


def _multiply_with_blas(product: Product) -> None:
    a, out = product.blas_arguments, product.out
    call(
        product.team.machine.sgemm,
        (a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10], a[11], a[12]),
    )
    bias, zero = product.bias, np.float32(0)
    for i in range(out.shape[0]):
        values = row(out, i)
        for j in range(len(bias)):
            values[j] += bias[j]
        if product.relu or product.gate.size:
            gate = values if product.relu else row(product.gate, i)
            for j in range(len(values)):
                values[j] = zero if gate[j] <= 0 else values[j]
