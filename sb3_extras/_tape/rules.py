"""Torch's ops as steps. A rule takes a builder and every argument of the op's schema.

It returns views with the results' items in order. Their shapes and types are then made torch's.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch

from sb3_extras._kernels import softmax
from sb3_extras._tape import convolutions, elementwise_rules, norms, pooling
from sb3_extras._tape.builder import FLOAT, Builder, NoKernel, Operand
from sb3_extras._tape.elementwise_rules import Rule
from sb3_extras._tape.memory import View

Dims = Sequence[int] | int | None

_NO_REDUCTION, _MEAN = 0, 1  # How torch's losses spell their `reduction`.


def _dims(x: View, dims: Any) -> Sequence[int]:
    """None, an empty list and, in the overloads that have no `dim`, a dtype all mean every one."""
    if isinstance(dims, int):
        return [dims]
    return dims if isinstance(dims, Sequence) and dims else range(len(x.shape))


def _count(x: View, dims: Dims) -> int:
    return math.prod(x.shape[dim] for dim in _dims(x, dims)) if x.shape else 1


def _reduction(name: str) -> Rule:
    return lambda b, x, dims=None, *_: b.reduce(name, x, _dims(x, dims))


_sum = _reduction("sum")


def _mean(b: Builder, x: View, dims: Dims = None, *_: Any) -> View:
    total, count = _sum(b, x, dims), _count(x, dims)
    return total if count == 1 else b.map("div", total, count)


def _position(name: str) -> Rule:
    return lambda b, x, dim, *_: b.exactly_as(b.reduce(name, x, _dims(x, dim)), torch.int64)


def _extreme(name: str) -> Rule:
    def rule(b: Builder, x: View, dim: int | None = None, *_: Any) -> Any:
        values = b.reduce(name, x, _dims(x, dim))
        return values if dim is None else (values, _position(f"arg{name}")(b, x, dim))

    return rule


def _variance(b: Builder, x: View, dims: Dims, correction: float | None, *_: Any) -> View:
    centred = b.map("sub", x, _mean(b, x, dims))
    freedom = max(_count(x, dims) - (1 if correction is None else correction), 0)
    return b.map("div", _sum(b, b.map("mul", centred, centred), dims), freedom)


def _norm(b: Builder, x: View, order: float, dims: Dims, *_: Any) -> View:
    if order != 2:
        raise NoKernel
    return b.map("sqrt", _sum(b, b.map("mul", x, x), dims))


def _softmax(name: str) -> Rule:
    def rule(b: Builder, x: View, dim: int, _: bool) -> View:
        if x.shape and dim in (-1, len(x.shape) - 1) and x.shape[-1] >= softmax.SHORTEST_ROW:
            rows = b.rows(x, x.shape[-1])
            return b.compute("softmax", name, View.temporary(x.shape, FLOAT), [rows])
        shifted = b.map("sub", x, b.reduce("max", x, [dim]))
        powers = b.map("exp", shifted)
        total = _sum(b, powers, dim)
        if name == "softmax":
            return b.map("div", powers, total)
        return b.map("sub", shifted, b.map("log", total))

    return rule


def _softmax_backward(b: Builder, g: View, y: View, dim: int, _: Any) -> View:
    return b.map("mul", y, b.map("sub", g, _sum(b, b.map("mul", g, y), dim)))


def _log_softmax_backward(b: Builder, g: View, y: View, dim: int, _: Any) -> View:
    return b.map("sub", g, b.map("mul", b.map("exp", y), _sum(b, g, dim)))


def _loss(b: Builder, each: View, reduction: int) -> View:
    return each if reduction == _NO_REDUCTION else (_mean if reduction == _MEAN else _sum)(b, each)


def _mse(b: Builder, x: View, y: View, reduction: int) -> View:
    error = b.map("sub", x, y)
    return _loss(b, b.map("mul", error, error), reduction)


def _smooth_l1(b: Builder, x: View, y: View, reduction: int, beta: float) -> View:
    if not beta:
        raise NoKernel
    return _loss(b, b.map("div", b.map("huber", x, y, beta), beta), reduction)


def _loss_backward(
    b: Builder, g: View, x: View, y: View, reduction: int, limit: float, factor: float = 1
) -> View:
    error = b.map("sub", x, y)
    factor /= error.size if reduction == _MEAN else 1
    slope = error if limit == math.inf else b.map("clamp", error, -limit, limit)
    return b.map("mul", slope, g if factor == 1 else b.map("mul", g, factor))


def _smooth_l1_backward(b: Builder, g: View, x: View, y: View, reduction: int, beta: float) -> View:
    if not beta:
        raise NoKernel
    return _loss_backward(b, g, x, y, reduction, beta, 1 / beta)


def _addmm(b: Builder, bias: View, left: View, right: View, beta: float, alpha: float) -> View:
    if (beta, alpha) != (1, 1):
        raise NoKernel
    if bias.shape == right.shape[1:]:
        return b.product(left, right, bias)
    return b.map("add", b.product(left, right), bias)


def _cat(b: Builder, parts: list[View], dim: int) -> View:
    if len({part.dtype for part in parts}) > 1:
        raise NoKernel
    if len(parts) == 1:
        return parts[0]
    shape, start = [*parts[0].shape], 0
    shape[dim] = sum(part.shape[dim] for part in parts)
    out = View.temporary(shape, parts[0].dtype)
    for part in parts:
        b.write(out.narrow(dim, start, part.shape[dim]), part)
        start += part.shape[dim]
    return out


def _stack(b: Builder, parts: list[View], dim: int) -> View:
    dim %= len(parts[0].shape) + 1
    return _cat(b, [part.unsqueeze(dim) for part in parts], dim)


def _pad(b: Builder, x: View, widths: list[int], value: float) -> View:
    for back, (before, after) in enumerate(zip(widths[::2], widths[1::2], strict=True), start=1):
        x = x.narrow(-back, max(-before, 0), x.shape[-back] + min(before, 0) + min(after, 0))
    widths = [max(width, 0) for width in widths]
    if not any(widths):
        return x
    shape = [*x.shape]
    for position, width in enumerate(widths):
        shape[-1 - position // 2] += width
    out = inside = b.filled(shape, value, x.dtype)
    for back, before in enumerate(widths[::2], start=1):
        inside = inside.narrow(-back, before, x.shape[-back])
    b.write(inside, x)
    return out


def _slice_backward(
    b: Builder, g: View, shape: list[int], dim: int, start: int, stop: int, step: int
) -> View:
    if g.shape == tuple(shape):
        return g
    out, taken = b.filled(shape, 0, g.dtype), range(shape[dim])[start:stop:step]
    b.write(inside := out.narrow(dim, taken.start, len(taken), step), g)
    if inside.is_contiguous:
        out.memory.zeros_from = inside.offset + inside.size
    return out


def _select_backward(b: Builder, g: View, shape: list[int], dim: int, index: int) -> View:
    dim %= len(shape)
    index %= shape[dim]
    return _slice_backward(b, g.unsqueeze(dim), shape, dim, index, index + 1, 1)


def _scatter(b: Builder, x: View, dim: int, index: View, values: Operand, *reduce: str) -> View:
    if reduce:
        raise NoKernel
    return b.scatter(x, dim, index, values, adds=False)


def _fill(b: Builder, x: View, value: Operand, *_: Any) -> View:
    return b.constant(value, x.dtype).expand(x.shape)


# These only move items, so they serve every type.
MOVES: dict[str, Rule] = {
    "clone": lambda b, x, *_: x,
    "_to_copy": lambda b, x, *_: x,
    "copy": _fill,
    "fill": _fill,
    "zero": lambda b, x: _fill(b, x, 0),
    "cat": _cat,
    "stack": _stack,
    "constant_pad_nd": _pad,
    "slice_backward": _slice_backward,
    "select_backward": _select_backward,
}

ARITHMETIC: dict[str, Rule] = {
    **elementwise_rules.RULES,
    "sum": _sum,
    "mean": _mean,
    "amax": _reduction("max"),
    "amin": _reduction("min"),
    "max": _extreme("max"),
    "min": _extreme("min"),
    "argmax": _position("argmax"),
    "argmin": _position("argmin"),
    "cumsum": _reduction("running_sum"),
    "var": _variance,
    "std": lambda b, *args: b.map("sqrt", _variance(b, *args)),
    "linalg_vector_norm": _norm,
    "_softmax": _softmax("softmax"),
    "_log_softmax": _softmax("log_softmax"),
    "_softmax_backward_data": _softmax_backward,
    "_log_softmax_backward_data": _log_softmax_backward,
    "mse_loss": _mse,
    "mse_loss_backward": lambda b, *args: _loss_backward(b, *args, limit=math.inf, factor=2),  # type: ignore[misc]
    "huber_loss": lambda b, x, y, reduction, delta: _loss(
        b, b.map("huber", x, y, delta), reduction
    ),
    "huber_loss_backward": _loss_backward,
    "smooth_l1_loss": _smooth_l1,
    "smooth_l1_loss_backward": _smooth_l1_backward,
    "mm": lambda b, left, right: b.product(left, right),
    "addmm": _addmm,
    "mv": lambda b, left, right: b.product(left, right.unsqueeze(1)),
    "dot": lambda b, left, right: b.product(left.unsqueeze(0), right.unsqueeze(1)),
    "gather": lambda b, x, dim, index, _: b.gather(x, dim, index),
    "scatter": _scatter,
    "scatter_add": lambda b, x, dim, index, values: b.scatter(x, dim, index, values, adds=True),
}

# For float32 alone. They may give images in any layout, if the shape is torch's.
LAYERS: dict[str, Rule] = {
    **norms.RULES,
    **pooling.RULES,
    "convolution": convolutions.convolve,
    "convolution_backward": convolutions.convolve_backward,
}
