"""From a recording's ops to steps: by a rule, as a constant, or else by torch itself."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from sb3_extras._tape import rules
from sb3_extras._tape.builder import FLOAT, Builder, NoKernel
from sb3_extras._tape.memory import CHANNELS_LAST, Memory, Origin, View
from sb3_extras._tape.recorder import Node, Recording, leaves_of, map_leaves, out_arguments

_EXACT_AS_FLOAT = frozenset((FLOAT, torch.bool, torch.uint8, torch.int8, torch.int16))
_INDEXED = ("gather", "scatter", "scatter_add")
_GIVE_POSITIONS = ("argmax", "argmin", "max", "min")
# Computed as floats, these give nothing but 0 and 1 where torch gives truth values.
_TRUTH_VALUED = ("eq", "ne", "lt", "le", "gt", "ge", "isnan", "logical", "bitwise")


def _name(op: Any) -> str:
    """Ops that work in place share the rule of their plain form."""
    return op.overloadpacket.__name__.removesuffix("_")


def _may_draw(op: Any) -> bool:
    """Of an op that is not ATen's, nothing is known, whatever its name."""
    return op.namespace != "aten" or torch.Tag.nondeterministic_seeded in op.tags


def _reads_only_shapes(name: str) -> bool:
    return name.endswith("_like") or name.startswith("new_")


def _precision(name: str, inputs: list[View], results: list[View]) -> torch.dtype:
    """The type in which kernels get torch's own result. They have no integer arithmetic."""
    read = {view.dtype for view in inputs if name not in _INDEXED or view.dtype != torch.int64}
    given = {view.dtype for view in results}
    if given == {torch.float64} and name in rules.elementwise_rules.RULES:
        return torch.float64
    if given == {FLOAT} and all(view.dtype != torch.float64 for view in inputs):
        return FLOAT
    counts = name in _GIVE_POSITIONS or (name in ("sum", "cumsum") and read == {torch.bool})
    if read <= _EXACT_AS_FLOAT and given <= {FLOAT, torch.bool, *[torch.int64] * counts}:
        return FLOAT
    raise NoKernel


def _all_arguments(node: Node) -> list[Any]:
    rest = node.op._schema.arguments[len(node.args) :]
    return [*node.args, *(node.kwargs.get(each.name, each.default_value) for each in rest)]


def _with_tensors(node: Node, tensors: Sequence[Tensor]) -> Callable[[], Any]:
    remaining = iter(tensors)
    args, kwargs = map_leaves(
        lambda leaf: next(remaining) if isinstance(leaf, View) else leaf, (node.args, node.kwargs)
    )
    return functools.partial(node.op, *args, **kwargs)


def _with_views(find: Callable[[Any], Any], node: Node) -> Node:
    args, kwargs = map_leaves(find, (node.args, node.kwargs))
    return node._replace(args=args, kwargs=kwargs)


def _as_list(results: Any) -> Sequence[Any]:
    is_several = isinstance(results, list | tuple) and not isinstance(results, View)
    return results if is_several else [results]


class _Lowering:
    """Each recorded temporary stands for whichever memory holds its value at present.

    That memory may serve other values too, so it is copied before a part of it is written.
    Images also keep the form with their channels last, so the copy in torch's order is often dead.
    """

    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self._holders: dict[Memory, Memory] = {}
        self._images: dict[Memory, dict[View, View]] = {}

    def current(self, value: Any) -> Any:
        if not isinstance(value, View) or value.memory.origin is not Origin.TEMPORARY:
            return value
        return value._replace(memory=self._holders[value.memory])

    def _as_made(self, value: Any) -> Any:
        """For rules, which take any strides. Some of torch's ops rely on the recorded ones."""
        image = isinstance(value, View) and self._images.get(value.memory, {}).get(value)
        return image or self.current(value)

    def _writable(self, recorded: View) -> View:
        memory = recorded.memory
        self._images.pop(memory, None)
        if memory.origin is Origin.TEMPORARY:
            whole = View.temporary([memory.size // recorded.dtype.itemsize], recorded.dtype)
            if (holder := self._holders.get(memory)) is not None:
                # It may have been resized since.
                held = whole.narrow(0, 0, min(holder.size, memory.size) // whole.dtype.itemsize)
                if held.size:
                    self.builder.write(held, held._replace(memory=holder))
            self._holders[memory] = whole.memory
        return self.current(recorded)

    def _assign(self, recorded: View, value: View) -> None:
        b = self.builder
        if value.shape != recorded.shape:
            value = b.contiguous(value, value.dtype).reshape(*recorded.shape)
        images = {recorded: value} if value.has_channels_last else {}
        if recorded.has_channels_last:
            recorded, value = recorded.permute(CHANNELS_LAST), value.permute(CHANNELS_LAST)
        if recorded.memory.origin is not Origin.TEMPORARY or not recorded.is_whole:
            b.write(self._writable(recorded), value)
            return
        is_kept = value.memory.origin is Origin.TEMPORARY and value.dtype == recorded.dtype
        self._images[recorded.memory] = images if is_kept else {}
        value = b.contiguous(value, recorded.dtype)
        lasts = value.memory.origin in (Origin.TEMPORARY, Origin.CONSTANT)
        self._holders[recorded.memory] = (
            value if lasts and value.is_whole else b.copy(value)
        ).memory

    def lower(self, recorded: Node) -> None:
        node = _with_views(self._as_made, recorded)
        self.builder.precision = FLOAT
        if not hasattr(node.op, "overloadpacket"):
            self._assign_all(node.results, node.op(self.builder, *node.args))
            return
        try:
            self._by_rule(node)
        except NoKernel:
            self._by_torch(recorded)

    def _assign_all(self, targets: Sequence[View | None], values: Any) -> None:
        for target, value in zip(targets, _as_list(values), strict=False):
            if target is not None:
                self._assign(target, value)

    def _by_rule(self, node: Node) -> None:
        b, name, inputs = self.builder, _name(node.op), leaves_of(View, (node.args, node.kwargs))
        results = [*filter(None, node.written or node.results)]
        if _may_draw(node.op) or out_arguments(node.op):
            raise NoKernel
        is_constant = all(view.memory.origin is Origin.CONSTANT for view in inputs)
        if not node.written and (is_constant or _reads_only_shapes(name)):
            self._fold(node, inputs)
        elif node.written and not any(view.size for view in results):
            return
        elif not all(view.size for view in (*inputs, *results)):
            raise NoKernel
        elif name in rules.MOVES:
            value = rules.MOVES[name](b, *_all_arguments(node))
            if value.dtype == torch.bool and results[0].dtype == torch.int64:
                value = b.exactly_as(b.contiguous(value), torch.int64)
            self._assign(results[0], value)
        elif name in rules.ARITHMETIC and len(node.written) <= 1:
            b.precision = _precision(name, inputs, results)
            values = rules.ARITHMETIC[name](b, *_all_arguments(node))
            if results[0].dtype == torch.bool and name.split("_")[0] in _TRUTH_VALUED:
                values = b.exactly_as(values, torch.bool)
            elif results[0].dtype == torch.int64 and values.dtype == FLOAT:
                values = b.exactly_as(values, torch.int64)
            self._assign_all(node.written or node.results, values)
        elif name in rules.LAYERS and inputs[0].dtype == FLOAT:
            self._assign_all(node.results, rules.LAYERS[name](b, *_all_arguments(node)))
        else:
            raise NoKernel

    def _fold(self, node: Node, inputs: list[View]) -> None:
        tensors = [
            view.tensor()
            if view.memory.origin is Origin.CONSTANT
            else torch.empty_strided(view.shape, view.strides, dtype=view.dtype)
            for view in inputs
        ]
        for recorded, tensor in zip(
            node.results, _as_list(_with_tensors(node, tensors)()), strict=True
        ):
            if recorded is not None:
                self._holders[recorded.memory] = View.keeping(tensor, Origin.CONSTANT).memory

    def _by_torch(self, recorded: Node) -> None:
        for view in {view.memory: view for view in recorded.written}.values():
            self._writable(view)
        node = _with_views(self.current, recorded)
        positions = [index for index, view in enumerate(node.results) if view is not None]
        results = [self._writable(view) for view in node.results if view is not None]

        def prepare(outputs: list[Tensor], inputs: list[Tensor]) -> Callable[[], None]:
            op = _with_tensors(node, inputs)

            def run() -> None:
                values = _as_list(op())
                for position, out in zip(positions, outputs, strict=False):
                    out.copy_(values[position])

            return run

        outputs = [*results, *map(self.current, node.written)]
        inputs = leaves_of(View, (node.args, node.kwargs))
        step = self.builder.call(f"torch: {node.op}", prepare, outputs, inputs)
        # Skipping a draw would change the ones after it.
        step.is_effect = _may_draw(node.op)


def lower(recording: Recording, builder: Builder) -> list[Tensor]:
    """Adds the recording's steps. Returns the tensors in which a replay leaves its outputs."""
    lowering = _Lowering(builder)
    for node in recording.nodes:
        lowering.lower(node)
    outputs = [torch.zeros(view.shape, dtype=view.dtype) for view in recording.outputs]
    for tensor, view in zip(outputs, recording.outputs, strict=True):
        builder.write(View.keeping(tensor, Origin.OWN), lowering.current(view))
    return outputs
