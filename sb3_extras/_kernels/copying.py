"""Copies between layouts and types, and reading or writing by index."""

import functools
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from sb3_extras._kernels import lanes
from sb3_extras._kernels.jit import kernel_part
from sb3_extras._kernels.lanes import TILE, at
from sb3_extras._kernels.program import GO_ON, STOP
from sb3_extras._kernels.struct import Pointer, Struct, pointer_to, variant_of

_IntegerPointer = pointer_to(np.dtype(np.int64))
_BytePointer: Any = pointer_to(np.dtype(np.uint8))


class Copy(Struct):
    """Blocks of planes, rows and columns. Steps are in items, and the source's may be 0."""

    blocks: int
    planes: int
    rows: int
    columns: int
    source: Pointer
    source_block_step: int
    source_plane_step: int
    source_row_step: int
    source_step: int
    target: Pointer
    target_block_step: int
    target_plane_step: int
    target_row_step: int
    target_step: int


@functools.cache
def copy_job(target: np.dtype, source: np.dtype) -> type[Copy]:
    """`Copy` for a pair of types. `copy` is compiled for each pair when it is first needed."""
    pointers = {"source": pointer_to(source), "target": pointer_to(target)}
    return variant_of(Copy, f"Copy_{source}_to_{target}", **pointers)


def _typed_put(_: Any, pointer: Any, offset: Any, value: Any) -> Any:
    """`pointer[offset] = value`, which Numba cannot do for truth values."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        context.pack_value(builder, pointer.dtype, values[2], builder.gep(values[0], [values[1]]))
        return context.get_dummy_value()

    return types.void(pointer, types.int64, pointer.dtype), generate


_put: Any = intrinsic(_typed_put)


def copy(job: Copy, share: int, shares: int) -> int:
    for index in range(job.blocks * job.planes):
        block, plane = index // job.planes, index % job.planes
        sources = at(job.source, block * job.source_block_step + plane * job.source_plane_step)
        targets = at(job.target, block * job.target_block_step + plane * job.target_plane_step)
        for row in range(job.rows):
            source = at(sources, row * job.source_row_step)
            target = at(targets, row * job.target_row_step)
            if job.source_step == 1 and job.target_step == 1:  # These two vectorise.
                for column in range(job.columns):
                    _put(target, column, source[column])
            elif job.source_step == 0 and job.target_step == 1:
                value = source[0]
                for column in range(job.columns):
                    _put(target, column, value)
            else:
                for column in range(job.columns):
                    _put(target, column * job.target_step, source[column * job.source_step])
    return GO_ON


@kernel_part
def transpose(
    target: Pointer, target_step: int, source: Pointer, step: int, rows: int, columns: int
) -> None:
    """`source` has `rows` contiguous rows, `step` apart."""
    tiled_rows, tiled_columns = rows & -TILE, columns & -TILE
    for i in range(0, tiled_rows, TILE):
        for j in range(0, tiled_columns, TILE):
            tile = at(source, i * step + j)
            lanes.transpose_tile(at(target, j * target_step + i), target_step, tile, step)
    for j in range(columns):
        for i in range(tiled_rows if j < tiled_columns else 0, rows):
            target[j * target_step + i] = source[i * step + j]


def copy_transposed(job: Copy, share: int, shares: int) -> int:
    """For one block of floats, with contiguous columns in the source and rows in the target."""
    for plane in range(job.planes):
        source = at(job.source, plane * job.source_plane_step)
        target = at(job.target, plane * job.target_plane_step)
        transpose(target, job.target_row_step, source, job.source_step, job.columns, job.rows)
    return GO_ON


class ScaledBytes(Struct):
    size: int
    divisor: float
    source: _BytePointer
    target: Pointer


def scale_bytes(job: ScaledBytes, share: int, shares: int) -> int:
    divisor = np.float32(job.divisor)
    for i in range(job.size):
        job.target[i] = np.float32(job.source[i]) / divisor
    return GO_ON


GATHER, SCATTER, SCATTER_ADD = range(3)


class Indexed(Struct):
    """`table` is (outer, length, inner). `index` and `values` are (outer, count, inner)."""

    mode: int
    outer: int
    length: int
    count: int
    inner: int
    table: Pointer
    index: _IntegerPointer  # type: ignore[valid-type]
    values: Pointer


def move_by_index(job: Indexed, share: int, shares: int) -> int:
    """Stops at an index that is out of range."""
    inner, length, count, largest = job.inner, job.length, job.count, np.uint64(0)
    for position in range(job.outer * count * inner):
        largest = max(largest, np.uint64(job.index[position]))  # type: ignore[index]
    if largest >= np.uint64(length):
        return STOP
    for outer in range(job.outer):
        for lane in range(inner):
            table, first = (
                at(job.table, outer * length * inner + lane),
                outer * count * inner + lane,
            )
            for i in range(count):
                position = first + i * inner
                place = job.index[position] * inner  # type: ignore[index]
                if job.mode == GATHER:
                    job.values[position] = table[place]
                elif job.mode == SCATTER:
                    table[place] = job.values[position]
                else:
                    table[place] += job.values[position]
    return GO_ON
