"""The body of a C function: its constants, working arrays and loops."""

import math
from typing import NamedTuple

import numpy as np
from torch import Tensor

_PER_LINE = 5


class NotExportableError(ValueError):
    def __init__(self, reason: str) -> None:
        super().__init__(f"The model cannot be exported to C: {reason}")


class Vector(NamedTuple):
    """A working array of floats."""

    name: str
    size: int


def literal(value: float) -> str:
    """A float that may stand anywhere in an expression. A layer's bound may well be infinite."""
    if math.isnan(value):
        raise NotExportableError("a setting of a layer or of the VecNormalize is NaN")
    is_infinite = abs(value) > float(np.finfo(np.float32).max)
    text = "INFINITY" if is_infinite else f"{float(np.float32(abs(value))):#.9g}f"
    return f"(-{text})" if value < 0 else text


def clamped(value: str, low: float, high: float) -> str:
    """Unlike fminf and fmaxf, it does not hide a NaN."""
    least, most = literal(low), literal(high)
    return f"({value} < {least} ? {least} : {value} > {most} ? {most} : {value})"


class Body:
    """Everything is local to the function, so that headers cannot clash and threads share nothing.

    Indices are `long`, since an `int` has 16 bits on small controllers.
    """

    def __init__(self) -> None:
        self.declarations: list[str] = []
        self.statements: list[str] = []
        self.working_floats = 0

    def constant(self, label: str, values: Tensor | np.ndarray, double: bool = False) -> str:
        """Declares a flat array, and returns its name."""
        array = values.detach().cpu().numpy() if isinstance(values, Tensor) else values
        with np.errstate(over="ignore"):
            flat = np.ravel(array).astype(np.float64 if double else np.float32)
        kind, form = ("double", "{:#.17g},") if double else ("float", "{:#.9g}f,")
        if not np.isfinite(flat).all():
            raise NotExportableError(f"`{label}` holds a value that is not finite as a {kind}")
        name, texts = f"{label}_{len(self.declarations)}", list(map(form.format, flat.tolist()))
        rows = (" ".join(texts[i : i + _PER_LINE]) for i in range(0, len(texts), _PER_LINE))
        lines = "".join(f"    {row}\n" for row in rows)
        self.declarations.append(f"static const {kind} {name}[{flat.size}] = {{\n{lines}}};")
        return name

    def vector(self, size: int) -> Vector:
        vector = Vector(f"values_{len(self.declarations)}", size)
        self.declarations.append(f"float {vector.name}[{size}];")
        self.working_floats += size
        return vector

    def loop(self, count: int, *lines: str) -> None:
        """Runs the lines for each `i` below `count`."""
        self.statements.append(f"for (long i = 0; i < {count}; ++i) {{")
        self.statements += [*(f"    {line}" for line in lines), "}"]

    def update(self, vector: Vector, formula: str) -> None:
        """Replaces entry `i`, which the formula knows as `x`."""
        entry = f"{vector.name}[i]"
        self.loop(vector.size, f"const float x = {entry};", f"{entry} = {formula};")

    def copy(self, vector: Vector) -> Vector:
        result = self.vector(vector.size)
        self.loop(vector.size, f"{result.name}[i] = {vector.name}[i];")
        return result

    def text(self) -> str:
        return "\n".join([*self.declarations, "", *self.statements])
