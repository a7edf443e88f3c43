"""Matrix products: by dot products, or by tiles that can skip the zeros of the left factor.

Each entry of a result is summed in a fixed order, so the number of threads does not change it.
"""

from numba import types

from sb3_extras._kernels import lanes, tiles
from sb3_extras._kernels.copying import transpose
from sb3_extras._kernels.jit import c_function, kernel_part
from sb3_extras._kernels.lanes import add_product, at, load, load_up_to, store
from sb3_extras._kernels.prefetch import prefetch_rows
from sb3_extras._kernels.processor import TALL_TILE, WIDE_TILE, WIDTH
from sb3_extras._kernels.program import GO_ON, call
from sb3_extras._kernels.struct import Pointer, Struct, variant_of

# `right` is copied in panels of this many rows, which stay in the L1 cache.
_DEPTH = 64
_ROW_BLOCK = 256  # Keeps a block of `left` and of `out` in the L2 cache.
_OUT_OF_CACHE = 100_000  # Floats. With its target and Adam's state, such a layer outgrows the L2.

_dot_zeros, _depth_zeros = lanes.zeros_of(WIDTH), lanes.zeros_of(_DEPTH)
_panel_room = lanes.on_stack(types.float32, _DEPTH * max(WIDE_TILE[1], _DEPTH))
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
    skips_zeros: bool  # Then `left`'s rows are contiguous.
    fetcher: int  # The address of `_fetch_ahead`, or 0. Small layers are spared compiling it.


WideProduct = variant_of(Product, "WideProduct")
_tile_zeros = tiles.zeros_by_job({Product: TALL_TILE, WideProduct: WIDE_TILE})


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
def _pack(
    panel: Pointer, width: int, source: Pointer, row_step: int, step: int, depth: int, count: int
) -> None:
    """Copy `depth` rows of `count` columns, with zeros beyond them."""
    zeros = _depth_zeros()
    if step == 1 or count < width:
        for i in range(depth):
            for j in range(0, width, _DEPTH):
                values = zeros
                if step == 1 and j < count:
                    values = load_up_to(zeros, at(source, i * row_step + j), count - j)
                store(at(panel, i * width + j), values)
    if step != 1:
        transpose(panel, width, source, step, count, depth)


def _fetch_ahead(job: Product, i: int, j: int, k: int) -> int:
    """Each tile asks for a later tile of `out`, or for its share of the next panel of `right`."""
    zeros = _tile_zeros(job)
    height, width = len(zeros), max(lanes.width_of(zeros[0]), _DEPTH)
    if job.depth <= _DEPTH:
        prefetch_rows(at(job.out, (i + 2 * height) * job.columns + j), job.columns, height, width)
        return GO_ON
    j, k = (j + width, k) if j + width < job.columns else (0, k + _DEPTH)
    panel = at(job.right, k * job.right_row_step + j * job.right_step)
    lines, length, step = _DEPTH, width, job.right_row_step
    if job.right_step != 1:
        lines, length, step = width, _DEPTH, job.right_step
    each = -(-lines * height // job.rows)
    prefetch_rows(at(panel, i // height * each * step), step, each, length)
    return GO_ON


def fetcher_for(job: Product) -> int:
    """With a small batch, a large layer waits for its weights or for their gradient's room.

    The processor cannot foresee a panel's scattered lines by itself.
    """
    least, most = sorted((job.rows, job.depth))
    if least > _DEPTH or most * job.columns < _OUT_OF_CACHE:
        return 0
    return c_function(_fetch_ahead, job._numba_type_, *[types.int64] * 3).address


def multiply_by_tiles(job: Product, share: int, shares: int) -> int:
    """Each row of the result is a sum of rows of `right`.

    After a ReLU about half of the activations are zero, and of the gradients, and mostly the same
    ones from row to row. A tile skips the rows of `right` that all of its factors would cancel.
    """
    panel, needed, zeros = _panel_room(), _bits_room(), _tile_zeros(job)
    height, width, columns = len(zeros), lanes.width_of(zeros[0]), job.columns
    panel_width, row_step = max(width, _DEPTH), job.left_row_step
    start, stop = job.rows * share // shares, job.rows * (share + 1) // shares
    for first in range(start, stop, _ROW_BLOCK):
        last = min(first + _ROW_BLOCK, stop)
        for k in range(0, job.depth, _DEPTH):
            depth, finishing = min(_DEPTH, job.depth - k), k + _DEPTH >= job.depth
            left = at(job.left, k * job.left_step)
            for i in range(first, last, height):
                bits = 0 if job.skips_zeros else -1 if depth == _DEPTH else (1 << depth) - 1
                for row in range(i, min(i + height, last) if job.skips_zeros else i):
                    factors = load_up_to(_depth_zeros(), at(left, row * row_step), depth)
                    bits |= lanes.nonzero_bits(factors)
                needed[i - first] = bits
            for j in range(0, columns, panel_width):
                right = at(job.right, k * job.right_row_step + j * job.right_step)
                count = min(panel_width, columns - j)
                _pack(panel, panel_width, right, job.right_row_step, job.right_step, depth, count)
                for i in range(first, last, height):
                    if job.fetcher:
                        call(job.fetcher, (job, i, j, k))
                    for column in range(j, j + count, width):
                        place, rows, rest = i * columns + column, last - i, columns - column
                        tile, bits, factors = zeros, needed[i - first], at(left, i * row_step)
                        if k:
                            tile = tiles.load(tile, at(job.out, place), columns, rows, rest)
                        elif job.has_bias:
                            tile = tiles.load(tile, at(job.bias, column), 0, rows, rest)
                        while bits:
                            n = lanes.lowest_bit(bits)
                            bits &= bits - 1
                            line = load(zeros[0], at(panel, n * panel_width + column - j))
                            factor = at(factors, n * job.left_step)
                            tile = tiles.add_outer(tile, factor, row_step, rows, line)
                        if finishing and job.relu:
                            tile = tiles.where_positive(tile, tile)
                        elif finishing and job.has_gate:
                            gates = tiles.load(tile, at(job.gate, place), columns, rows, rest)
                            tile = tiles.where_positive(gates, tile)
                        tiles.store(tile, at(job.out, place), columns, rows, rest)
    return GO_ON
