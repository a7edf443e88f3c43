"""A convolution and its two gradients: one matrix product, whose entries are found by tables.

No patch is copied. An entry of the left factor lies at its row's offset plus its column's, which
covers every layout, stride and dilation. Swapping the two tables gives the weights' gradient.
"""

from typing import Any

import numpy as np

from sb3_extras._kernels import lanes, tiles
from sb3_extras._kernels.lanes import at, load, load_up_to
from sb3_extras._kernels.processor import CONVOLUTION_TILES
from sb3_extras._kernels.program import GO_ON
from sb3_extras._kernels.struct import Integers, Pointer, Struct, pointer_to, variant_of

_Table: Any = pointer_to(np.dtype(np.int64))

_PANEL = 6144  # So many floats of `right` stay in the L1 cache while a block of rows uses them.


class TabledProduct(Struct):
    """For each part, `out = left @ right + bias`. The rows of `right` and `out` are contiguous."""

    rows: int
    block: int  # So many rows go to one thread together. Those of other blocks never overlap them.
    depth: int
    columns: int
    left: Pointer
    left_rows: _Table
    left_columns: _Table
    right: Pointer
    right_row_step: int
    out: Pointer
    out_rows: _Table
    bias: Pointer  # Laid out like a row of `right`.
    parts: Integers  # Where each starts in `left`, in `right` and in `out`.
    has_bias: bool
    relu: bool
    adds: bool  # To what `out` holds.


JOBS = {width: variant_of(TabledProduct, f"TabledProduct{width}") for _, width in CONVOLUTION_TILES}
_tile_zeros = tiles.zeros_by_job({JOBS[width]: (rows, width) for rows, width in CONVOLUTION_TILES})


def multiply(job: TabledProduct, share: int, shares: int) -> int:
    zeros, blocks, step = _tile_zeros(job), -(-job.rows // job.block), job.right_row_step
    height, width = len(zeros), lanes.width_of(zeros[0])
    for block in range(blocks * share // shares, blocks * (share + 1) // shares):
        first, last = block * job.block, min((block + 1) * job.block, job.rows)
        for part in range(0, len(job.parts), 3):
            left = at(job.left, job.parts[part])
            for start in range(0, job.depth, _PANEL // width):
                stop = min(start + _PANEL // width, job.depth)
                for j in range(0, job.columns, width):
                    right, rest = at(job.right, job.parts[part + 1] + j), job.columns - j
                    out = at(job.out, job.parts[part + 2] + j)
                    for i in range(first, last, height):
                        tile, rows = zeros, last - i
                        sources, targets = at(job.left_rows, i), at(job.out_rows, i)
                        if start or job.adds:
                            tile = tiles.load_listed(tile, out, targets, rows, rest)
                        elif job.has_bias:
                            bias = at(job.bias, job.parts[part + 1] + j)
                            tile = tiles.load(tile, bias, 0, rows, rest)
                        if rest >= width:  # Apart, so that the usual loop has no branch.
                            for k in range(start, stop):
                                line = load(zeros[0], at(right, k * step))
                                column = at(left, job.left_columns[k])
                                tile = tiles.add_outer_listed(tile, column, sources, rows, line)
                        else:
                            for k in range(start, stop):
                                line = load_up_to(zeros[0], at(right, k * step), rest)
                                column = at(left, job.left_columns[k])
                                tile = tiles.add_outer_listed(tile, column, sources, rows, line)
                        if job.relu and stop == job.depth:
                            tile = tiles.where_positive(tile, tile)
                        tiles.store_listed(tile, out, targets, rows, rest)
    return GO_ON
