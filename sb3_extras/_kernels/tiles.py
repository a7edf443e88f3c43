"""A tile is a few rows of lanes: the part of a matrix product whose sums stay in registers.

Each function takes the `step` between rows in memory, and how many `rows` are left. Past the last
row, that one is used again.
"""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from sb3_extras._kernels import lanes
from sb3_extras._kernels.lanes import LanesType, operation
from sb3_extras._kernels.struct import Struct


def zeros_by_job(shapes: dict[type[Struct], tuple[int, int]]) -> Any:
    """A kernel function that gives zeros, in the rows and the width for its argument's type."""
    by_type = {job._numba_type_: shape for job, shape in shapes.items()}

    def typed(_: Any, job: Any) -> Any:
        rows, width = by_type[job]
        tile = types.UniTuple(LanesType(width, 32), rows)
        return tile(job), lambda context, *_: context.get_constant_null(tile)

    return intrinsic(typed)


def _rows_of(builder: Any, tile: Any, pointer: Any, step: Any, rows: Any) -> list[tuple[Any, Any]]:
    """Each row's lanes, and its place."""
    pairs = []
    for index, values in enumerate(cgutils.unpack_tuple(builder, tile)):
        pairs.append((values, pointer))
        has_next = builder.icmp_signed(">", rows, rows.type(index + 1))
        pointer = builder.gep(pointer, [builder.select(has_next, step, step.type(0))])
    return pairs


@operation(0)
def load(builder: Any, like: Any, pointer: Any, step: Any, rows: Any, count: Any) -> Any:
    pairs = _rows_of(builder, like, pointer, step, rows)
    return cgutils.pack_array(builder, [lanes.emit_load_up_to(builder, *p, count) for p in pairs])


@operation(types.void)
def store(builder: Any, tile: Any, pointer: Any, step: Any, rows: Any, count: Any) -> None:
    for values, place in _rows_of(builder, tile, pointer, step, rows):
        lanes.emit_store_up_to(builder, place, values, count)


@operation(0)
def add_outer(builder: Any, tile: Any, column: Any, step: Any, rows: Any, right: Any) -> Any:
    """Adds `right` to each row, times that row's entry of the `column`."""
    sums = [
        lanes.emit_add_product(builder, values, builder.load(place), right)
        for values, place in _rows_of(builder, tile, column, step, rows)
    ]
    return cgutils.pack_array(builder, sums)


def _listed(builder: Any, tile: Any, pointer: Any, table: Any, rows: Any) -> list[tuple[Any, Any]]:
    """As `_rows_of`, with the rows' offsets in a table."""
    entries = _rows_of(builder, tile, table, rows.type(1), rows)
    return [(values, builder.gep(pointer, [builder.load(entry)])) for values, entry in entries]


@operation(0)
def load_listed(builder: Any, like: Any, pointer: Any, table: Any, rows: Any, count: Any) -> Any:
    pairs = _listed(builder, like, pointer, table, rows)
    return cgutils.pack_array(builder, [lanes.emit_load_up_to(builder, *p, count) for p in pairs])


@operation(types.void)
def store_listed(builder: Any, tile: Any, pointer: Any, table: Any, rows: Any, count: Any) -> None:
    for values, place in _listed(builder, tile, pointer, table, rows):
        lanes.emit_store_up_to(builder, place, values, count)


@operation(0)
def add_outer_listed(
    builder: Any, tile: Any, column: Any, table: Any, rows: Any, right: Any
) -> Any:
    sums = [
        lanes.emit_add_product(builder, values, builder.load(place), right)
        for values, place in _listed(builder, tile, column, table, rows)
    ]
    return cgutils.pack_array(builder, sums)


@operation(0)
def where_positive(builder: Any, gates: Any, tile: Any) -> Any:
    """`tile` where `gates` is positive or NaN, and zero elsewhere."""
    zeros, rows = tile.type.element(None), []
    for gate, values in zip(
        *(cgutils.unpack_tuple(builder, t) for t in (gates, tile)), strict=True
    ):
        rows.append(builder.select(builder.fcmp_unordered(">", gate, zeros), values, zeros))
    return cgutils.pack_array(builder, rows)
