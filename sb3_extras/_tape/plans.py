"""From each kind of step to a kernel and its job, once every view has an address."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from sb3_extras._kernels import copying, elementwise, product, reductions, softmax
from sb3_extras._kernels.program import Call
from sb3_extras._tape.builder import FLOAT, Step
from sb3_extras._tape.memory import Memory, Origin, View, collapse

MULTIPLY_ADDS_PER_THREAD = 400_000  # What repays waking a thread.
ITEMS_PER_THREAD = 16_000
_COPIED_BY_KERNEL = {
    getattr(torch, name): np.dtype(name)
    for name in ("float32", "float64", "uint8", "int8", "int16", "int32", "int64")
} | {torch.bool: np.dtype("uint8")}


class Plan(NamedTuple):
    """`in_python` runs if there is no kernel, or if that stops."""

    call: Call | None
    in_python: Callable[[], object] | None = None


class Places:
    def __init__(self, starts: dict[Memory, int], size: int) -> None:
        self._starts, self._arena = starts, torch.zeros(size, dtype=torch.uint8).untyped_storage()

    def address(self, view: View) -> int:
        storage = self._arena if view.memory.storage is None else view.memory.storage
        start = self._starts.get(view.memory, 0)
        return storage.data_ptr() + start + view.offset * view.dtype.itemsize

    def addresses(self, names: str, views: list[View]) -> dict[str, int]:
        return dict(zip(names.split(), map(self.address, views), strict=False))

    def tensor(self, view: View) -> Tensor:
        if view.memory.origin is Origin.TEMPORARY:
            return view.tensor(self._arena, self._starts[view.memory])
        return view.tensor()


def _copy(step: Step, places: Places) -> Plan:
    (target,), (source,) = step.outputs, step.inputs
    order = sorted(range(len(target.shape)), key=lambda dim: -target.strides[dim])
    loops = collapse([target, source], order)
    if len(loops) > 4 or not {target.dtype, source.dtype} <= _COPIED_BY_KERNEL.keys():
        step.label = "torch: copy"
        return Plan(None, functools.partial(places.tensor(target).copy_, places.tensor(source)))
    if loops and loops[-1][0] < 8:  # The innermost loop should be a long one.
        loops.append(loops.pop(loops.index(max(loops))))
    blocks, planes, rows, columns = [(1, 0, 0)] * (4 - len(loops)) + loops
    written = np.dtype(bool) if target.dtype == torch.bool else _COPIED_BY_KERNEL[target.dtype]
    job = copying.copy_job(written, _COPIED_BY_KERNEL[source.dtype])()
    job.target, job.source = places.address(target), places.address(source)
    job.blocks, job.target_block_step, job.source_block_step = blocks
    job.planes, job.target_plane_step, job.source_plane_step = planes
    job.rows, job.target_row_step, job.source_row_step = rows
    job.columns, job.target_step, job.source_step = columns
    turns = len(loops) in (2, 3) and job.target_step == job.source_row_step == 1 < job.source_step
    floats = target.dtype == source.dtype == FLOAT
    return Plan(Call(copying.copy_transposed if turns and floats else copying.copy, job))


def _scale(step: Step, places: Places) -> Plan:
    job = copying.ScaledBytes(**places.addresses("source target", step.inputs + step.outputs))
    job.size, job.divisor = step.inputs[0].size, step.options["divisor"]
    return Plan(Call(copying.scale_bytes, job))


def _map(step: Step, places: Places) -> Plan:
    (out,), operands = step.outputs, step.inputs
    loops = np.zeros((3, 5), np.int64)  # As `collapse` gives them. An absent operand never moves.
    loops[:, 0] = 1
    for row, loop in zip(loops[::-1], collapse(operands)[::-1], strict=False):
        row[: len(loop)] = loop
    fields: dict[str, Any] = dict(zip(("planes", "rows", "columns"), loops[:, 0], strict=True))
    fields |= {"formula": elementwise.CODES[step.label], "steps": loops[:, 1:].T.flatten()}
    views = [out, *operands, *[operands[0]] * 3]
    if out.dtype != FLOAT:
        doubles = elementwise.DoubleArithmetic(**fields, **places.addresses("out a b", views))
        return Plan(Call(elementwise.apply_to_doubles, doubles))
    job = elementwise.Elementwise(**fields, **places.addresses("out a b c d", views))
    return Plan(Call(elementwise.apply, job, job.columns // ITEMS_PER_THREAD))


def _reduce(step: Step, places: Places) -> Plan:
    job = reductions.Reduction(**places.addresses("source out", step.inputs + step.outputs))
    job.mode, (job.outer, job.length, job.inner) = step.options["mode"], step.inputs[0].shape
    return Plan(Call(reductions.add_up if job.mode == reductions.SUM else reductions.scan, job))


def _product(step: Step, places: Places) -> Plan:
    left, right, *_ = step.inputs
    names = "out left right" + " bias" * step.options["has_bias"] + " gate"
    kind = product.WideProduct if step.label.startswith("wide") else product.Product
    job = kind(**places.addresses(names, step.outputs + step.inputs), **step.options)
    (job.rows, job.depth), job.columns = left.shape, right.shape[1]
    (job.left_row_step, job.left_step), (job.right_row_step, job.right_step) = (
        left.strides,
        right.strides,
    )
    job.fetcher = product.fetcher_for(job) if "tiles" in step.label else 0
    threads = job.rows * job.depth * max(job.columns, 16) // MULTIPLY_ADDS_PER_THREAD
    kernel = product.multiply_by_tiles if "tiles" in step.label else product.multiply_by_dots
    return Plan(Call(kernel, job, min(threads, job.rows // 4)))


def _index(step: Step, places: Places) -> Plan:
    table, index, _ = step.inputs
    job = copying.Indexed(**places.addresses("table index values", step.inputs), **step.options)
    (job.outer, job.length, job.inner), job.count = table.shape, index.shape[1]

    def refuse() -> None:
        values = places.tensor(index)
        wrong = values[(values < 0) | (values >= job.length)][0]
        raise ValueError(
            f"The index {wrong} is outside 0 to {job.length - 1}. Does a discrete observation or "
            "action lie outside its space?"
        )

    return Plan(Call(copying.move_by_index, job), refuse)


def _softmax(step: Step, places: Places) -> Plan:
    job = softmax.Softmax(**places.addresses("source out", step.inputs + step.outputs))
    (job.rows, job.width), job.takes_log = step.inputs[0].shape, step.label == "log_softmax"
    return Plan(Call(softmax.softmax, job, step.inputs[0].size // ITEMS_PER_THREAD))


def _python(step: Step, places: Places) -> Plan:
    outputs, inputs = ([*map(places.tensor, views)] for views in (step.outputs, step.inputs))
    return Plan(None, step.options["prepare"](outputs, inputs))


def _own(step: Step, places: Places) -> Plan:
    return step.options["plan"](step, places)


PLANS: dict[str, Callable[[Step, Places], Plan]] = {
    "copy": _copy,
    "scale": _scale,
    "map": _map,
    "reduce": _reduce,
    "product": _product,
    "index": _index,
    "softmax": _softmax,
    "python": _python,
    "own": _own,
    "convolution": _own,
    "norm": _own,
}
