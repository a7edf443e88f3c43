"""The few kinds of step that every op is lowered to. What was computed once is used again."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from sb3_extras._kernels import copying, processor, reductions
from sb3_extras._kernels.formulas import ARITHMETIC
from sb3_extras._tape.memory import CHANNELS_FIRST, CHANNELS_LAST, Memory, Origin, View, collapse

FLOAT = torch.float32
Operand = View | float

_SHORTEST_ROW = 16  # Shorter rows waste most of a vector, and are first copied into one run.
_FEW_ROWS, _FEW_COLUMNS = 4, 12  # Below either, dot products beat packing a panel.
_EXACT_IN_FLOAT = 2**24


class NoKernel(Exception):
    """Leaves the op to torch."""


@dataclass(eq=False)
class Step:
    kind: str  # Its key in `plans.PLANS`.
    label: str
    outputs: list[View]
    inputs: list[View]
    options: dict[str, Any] = field(default_factory=dict)
    is_effect: bool = False  # It must run even if nothing reads its outputs.


def _nonzero_rows(matrix: View) -> int:
    """How many come before those that are known to be zero, as after a slice. 0 if none are."""
    if matrix.memory.zeros_from is None or not matrix.is_whole:
        return 0
    return -(-matrix.memory.zeros_from // matrix.shape[1])


class Builder:
    """A method that returns a view has made it, or found it. Nothing is written there again."""

    def __init__(self, gradients: dict[Any, Any]) -> None:
        self.steps: list[Step] = []
        self.numbers: list[tuple[np.ndarray, Callable[[], float]]] = []  # As for `live`.
        self.storages: list[Any] = []  # Those that jobs use, though no step names them.
        self.after_users_code: list[Callable[[], None]] = []  # What only that can have undone.
        self.new_state: list[tuple[Any, ...]] = []  # An optimizer's table, a key and its value.
        self.gradients = gradients  # By optimizer, and shared by the tapes that step it.
        self.precision = FLOAT  # Of the op that is being lowered.
        self._computed: dict[Hashable, View] = {}
        self._bytes: dict[Memory, tuple[View, int]] = {}  # What floats were made of, and when.

    def add(self, step: Step) -> None:
        for view in step.outputs:
            view.memory.version += 1
        self.steps.append(step)

    def forget_results(self) -> None:
        """For a step that may change tensors which it does not name."""
        self._computed.clear()
        self._bytes.clear()

    @staticmethod
    def _key(label: str, inputs: Sequence[View], detail: Hashable) -> Hashable:
        return label, detail, *inputs, *(view.memory.version for view in inputs)

    def once(
        self, label: str, inputs: list[View], detail: Hashable, make: Callable[[], View]
    ) -> View:
        key = self._key(label, inputs, detail)
        if key not in self._computed:
            self._computed[key] = make()
        return self._computed[key]

    def compute(self, kind: str, label: str, out: View, inputs: list[View], **options: Any) -> View:
        def make() -> View:
            self.add(Step(kind, label, [out], inputs, options))
            return out

        return self.once(label, inputs, (out.shape, out.dtype, *options.values()), make)

    def constant(self, value: Operand, dtype: torch.dtype = FLOAT) -> View:
        if isinstance(value, View):
            return value
        key = repr(value), dtype
        if key not in self._computed:
            self._computed[key] = View.keeping(torch.tensor(value, dtype=dtype), Origin.CONSTANT)
        return self._computed[key]

    def write(self, target: View, source: Operand) -> None:
        source = self.constant(source, target.dtype)
        if source.may_overlap(target):
            source = self.copy(source)
        self.add(Step("copy", "copy", [target], [source.expand(target.shape)]))

    def copy(self, source: View, dtype: torch.dtype | None = None) -> View:
        """A new temporary, which the caller may write to."""
        out = View.temporary(source.shape, dtype or source.dtype)
        self.write(out, source)
        return out

    def filled(self, shape: Sequence[int], value: float, dtype: torch.dtype = FLOAT) -> View:
        return self.copy(self.constant(value, dtype).expand(shape))

    def contiguous(self, source: View, dtype: torch.dtype = FLOAT) -> View:
        if source.dtype == dtype and source.is_contiguous:
            return source
        if source.is_whole:  # A way back that `exactly_as` has noted may be quicker.
            flat = source.reshape(source.size)
            if known := self._computed.get(self._key("exactly", [flat], dtype)):
                return known.reshape(*source.shape)
        out = self.compute("copy", "copy", View.temporary(source.shape, dtype), [source])
        out.memory.mostly_zeros = source.memory.mostly_zeros
        if source.dtype in (torch.bool, torch.uint8) and source.is_contiguous:
            self._bytes[out.memory] = source, source.memory.version
        return out

    def rows(self, source: View, width: int) -> View:
        return self.contiguous(source).reshape(source.size // width, width)

    def before_conversion(self, view: View, dtype: torch.dtype) -> View | None:
        """The same items as bytes or truth values, if they were made of those, which are intact."""
        source, version = self._bytes.get(view.memory, (None, 0))
        if source is None or source.dtype != dtype or source.memory.version != version:
            return None
        return View(source.memory, dtype, view.shape, view.strides, source.offset + view.offset)

    def exactly_as(self, source: View, dtype: torch.dtype) -> View:
        """A conversion that loses nothing, so that converting back need not run."""
        source = self.contiguous(source, source.dtype)
        out = self.contiguous(source, dtype)
        self._computed[self._key("exactly", [out.reshape(out.size)], source.dtype)] = source
        return out

    def map(self, formula: str, *operands: Operand) -> View:
        dtype = self.precision
        if dtype != FLOAT and (dtype != torch.float64 or formula not in ARITHMETIC):
            raise NoKernel
        views = [self.constant(each, dtype) for each in operands]
        shape = np.broadcast_shapes(*(view.shape for view in views))
        if next((v.has_channels_last for v in views if v.shape == shape), False):
            turned = (view.expand(shape).permute(CHANNELS_LAST) for view in views)
            return self.map(formula, *turned).permute(CHANNELS_FIRST)
        views = [v if v.dtype == dtype else self.contiguous(v, dtype) for v in views]
        views = [view.expand(shape) for view in views]
        *outer, (length, *steps) = collapse(views) or [(1, 0)]
        if len(outer) > 2 or (outer and length < _SHORTEST_ROW) or max(steps) > 1:
            views = [self.contiguous(v, dtype) if any(v.strides) else v for v in views]
        out = self.compute("map", formula, View.temporary(shape, dtype), views)
        out.memory.mostly_zeros = formula in ("relu", "threshold_backward") or (
            formula == "mul" and any(view.memory.mostly_zeros for view in views)
        )
        return out

    def reduce(self, name: str, source: View, dims: Sequence[int]) -> View:
        """`name` is a mode of `reductions`. The dimensions are kept, and positions are floats."""
        mode, out = getattr(reductions, name.upper()), self.contiguous(source)
        if self.precision != FLOAT or (name != "sum" and source.size > _EXACT_IN_FLOAT):
            raise NoKernel
        left = sorted({dim % len(source.shape) for dim in dims}) if source.shape else []
        if name.startswith("arg") and math.prod(source.shape[dim] for dim in left) == 1:
            return self.filled(source.shape, 0)
        while left:
            shape, stop = out.shape, left.pop() + 1
            start = stop - 1
            while left and left[-1] == start - 1:
                start = left.pop()
            sizes = [*map(math.prod, (shape[:start], shape[start:stop], shape[stop:]))]
            if sizes[1] == 1:
                continue
            if mode != reductions.RUNNING_SUM:
                shape = (*shape[:start], *[1] * (stop - start), *shape[stop:])
            result = View.temporary(shape, FLOAT)
            out = self.compute("reduce", name, result, [out.reshape(*sizes)], mode=mode)
        return out

    def product(self, left: View, right: View, bias: View | None = None) -> View:
        """Chooses the kernel by processor and shape. `bias` has one value per column."""
        if not processor.HAS_VECTOR_FMA or {left.dtype, right.dtype} != {FLOAT}:
            raise NoKernel
        if used := _nonzero_rows(left.transposed()):
            left, right = left.narrow(1, 0, used), right.narrow(0, 0, used)
        (rows, depth), columns = left.shape, right.shape[1]
        by_rows = left.strides[1] == 1 or depth == 1
        fills_wide_tiles = rows % processor.WIDE_TILE[1] == 0 and min(depth, columns) >= 64
        could_skip = right.memory.mostly_zeros > left.memory.mostly_zeros and fills_wide_tiles
        # Turned, it leaves no lanes idle, or skips the zeros of a weight gradient's activations.
        if not by_rows and bias is None and (columns < min(rows, 32) or could_skip):
            return self.contiguous(self.product(right.transposed(), left.transposed()).transposed())
        if by_rows and (columns < _FEW_COLUMNS or (rows < _FEW_ROWS and right.strides[0] == 1)):
            kernel, skips = "dots", False
            if right.strides[0] != 1 and depth > 1:
                right = self.contiguous(right.transposed()).transposed()
        else:
            is_sparse = left.memory.mostly_zeros and min(depth, rows) >= 32
            is_wide = is_sparse and columns >= processor.WIDE_TILE[1] * 3 // 4
            kernel = "wide tiles" if is_wide else "tiles"
            left = self.contiguous(left) if is_wide and not by_rows else left
            right = right if 1 in right.strides else self.contiguous(right)
            skips = (is_sparse or bool(_nonzero_rows(left))) and left.strides[1] == 1
        inputs = [left, right, *([self.contiguous(bias)] if bias else [])]
        out, options = View.temporary((rows, columns), FLOAT), {"has_bias": bias is not None}
        return self.compute("product", kernel, out, inputs, skips_zeros=skips, **options)

    def _by_index(self, mode: int, table: View, dim: int, index: View, values: View) -> None:
        dim %= max(len(table.shape), 1)
        others = [(*view.shape[:dim], *view.shape[dim + 1 :]) for view in (table, index)]
        if (
            () in (table.shape, index.shape)
            or others[0] != others[1]
            or values.shape != index.shape
        ):
            raise NoKernel
        outer, inner = math.prod(table.shape[:dim]), math.prod(table.shape[dim + 1 :])
        table = table.reshape(outer, table.shape[dim], inner)
        index = self.contiguous(index, torch.int64).reshape(outer, index.shape[dim], inner)
        label, out = ("gather", values) if mode == copying.GATHER else ("scatter", table)
        self.add(Step("index", label, [out], [table, index, values], {"mode": mode}))

    def gather(self, table: View, dim: int, index: View) -> View:
        out = View.temporary(index.shape, FLOAT)
        self._by_index(copying.GATHER, self.contiguous(table), dim, index, out)
        return out

    def scatter(self, table: View, dim: int, index: View, values: Operand, adds: bool) -> View:
        if not isinstance(values, View):
            values = self.constant(values).expand(index.shape)
        out, mode = self.copy(table, FLOAT), copying.SCATTER_ADD if adds else copying.SCATTER
        self._by_index(mode, out, dim, index, self.contiguous(values))
        return out

    def call(
        self, label: str, function: Callable[..., Any], outputs: list[View], inputs: list[View]
    ) -> Step:
        """A step in Python. `function(outputs, inputs)` takes tensors, and gives what to call."""
        self.add(Step("python", label, outputs, inputs, {"prepare": function}))
        return self.steps[-1]
