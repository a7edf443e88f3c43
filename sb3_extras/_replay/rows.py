"""Gathers a batch's rows from arrays of any type."""

import numpy as np

from sb3_extras._kernels.jit import kernel
from sb3_extras._kernels.prefetch import prefetch
from sb3_extras._kernels.struct import Bytes, Integers, Struct


class Rows(Struct):
    source: Bytes
    indices: Integers
    target: Bytes


def plan_rows(column: np.ndarray, indices: np.ndarray) -> tuple[Rows, np.ndarray]:
    """For a contiguous `column` that is indexed by [slot, env]. Also gives the result's array."""
    out = np.zeros((len(indices), *column.shape[2:]), column.dtype)
    source = column.reshape(column.shape[0] * column.shape[1], -1).view(np.uint8)
    return Rows(
        source=source, indices=indices, target=out.reshape(len(out), -1).view(np.uint8)
    ), out


class RowsOfAll(Struct):
    each: list[Rows]


@kernel
def copy_all(every: RowsOfAll) -> None:
    for index in range(len(every.each)):
        rows = every.each[index]
        source, target, width = rows.source, rows.target, rows.target.shape[1]
        for i in range(len(rows.indices)):
            prefetch(source, rows.indices[i] * width)
            prefetch(source, rows.indices[i] * width + min(width - 1, 64))
        for i in range(len(rows.indices)):
            row = np.uint64(rows.indices[i])  # Unsigned: no check for wrap-around.
            for j in range(width):
                target[i, j] = source[row, j]
