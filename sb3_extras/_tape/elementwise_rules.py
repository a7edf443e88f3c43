"""Torch's elementwise ops as formulas. A rule takes a builder and every argument of the schema."""

import math
from collections.abc import Callable
from typing import Any

import torch

from sb3_extras._tape.builder import FLOAT, Builder, NoKernel, Operand
from sb3_extras._tape.memory import View

Rule = Callable[..., Any]

_POWERS = {0.5: "sqrt", -0.5: "rsqrt"}


def _formula(name: str, arity: int | None = None) -> Rule:
    return lambda b, *operands: b.map(name, *operands[:arity])


def _scaled(b: Builder, x: Operand, factor: float) -> Operand:
    return x if factor == 1 else b.map("mul", x, factor)


def _add_product(b: Builder, x: View, y: View, z: View, factor: float) -> View:
    if b.precision == FLOAT:
        return b.map("addcmul", x, y, _scaled(b, z, factor))
    return b.map("add", x, _scaled(b, b.map("mul", y, z), factor))


def _divide(b: Builder, x: View, y: Operand, rounding: str | None = None) -> View:
    if rounding:
        raise NoKernel
    is_plain = isinstance(x, View) and x.is_contiguous and x.dtype == FLOAT
    if is_plain and not isinstance(y, View) and (raw := b.before_conversion(x, torch.uint8)):
        return b.compute("scale", "scale bytes", View.temporary(x.shape, FLOAT), [raw], divisor=y)
    return b.map("div", x, y)


def _power(b: Builder, x: Operand, exponent: Operand) -> View:
    if not isinstance(x, View) or isinstance(exponent, View):
        raise NoKernel
    if exponent in _POWERS:
        return b.map(_POWERS[exponent], x)
    if exponent not in (-4, -3, -2, -1, 1, 2, 3, 4):
        raise NoKernel
    result = x
    for _ in range(int(abs(exponent)) - 1):
        result = b.map("mul", result, x)
    return result if exponent > 0 else b.map("div", 1, result)


def _clamp(b: Builder, x: View, low: Operand | None = None, high: Operand | None = None) -> View:
    has_tensor = isinstance(low, View) or isinstance(high, View)  # A NaN in it spreads too.
    bounds = -math.inf if low is None else low, math.inf if high is None else high
    return b.map("between" if has_tensor else "clamp", x, *bounds)


def _bitwise(formula: str, *more: float) -> Rule:
    def rule(b: Builder, *operands: Operand) -> View:
        if any(isinstance(each, View) and each.dtype != torch.bool for each in operands):
            raise NoKernel
        return b.map(formula, *operands, *more)

    return rule


def _elu_backward(
    b: Builder, g: View, alpha: float, scale: float, rate: float, is_result: bool, x: View
) -> View:
    if not is_result:
        return b.map("mul", g, b.map("elu_slope", x, alpha * scale, scale, rate))
    below = b.map("mul", b.map("add", x, alpha * scale), rate)
    return b.map("mul", g, b.map("where", b.map("le", x, 0), below, scale))


def _gelu(name: str) -> Rule:
    return lambda b, *args: b.map(f"tanh_{name}" if args[-1] == "tanh" else name, *args[:-1])


def _prelu_backward(b: Builder, g: View, x: View, slope: View) -> tuple[View, View]:
    return b.map("leaky_relu_backward", g, x, slope), b.map("mul", g, _clamp(b, x, None, 0))


def _log_sigmoid(b: Builder, x: View) -> tuple[View, View]:
    """Torch's backward, which reads the second result, is never used with this forward."""
    out = b.map("softplus", x, -1, math.inf)
    return out, out


_SAME_NAME = (
    "mul neg abs sign floor ceil sqrt rsqrt exp expm1 log log1p xlogy maximum minimum where lerp "
    "eq ne lt le logical_and logical_or relu threshold threshold_backward tanh tanh_backward "
    "sigmoid sigmoid_backward leaky_relu hardtanh_backward silu silu_backward mish mish_backward "
    "softplus softplus_backward hardsigmoid hardswish hardswish_backward hardshrink_backward"
)

RULES: dict[str, Rule] = {name: _formula(name) for name in _SAME_NAME.split()} | {
    "add": lambda b, x, y, alpha: b.map("add", x, _scaled(b, y, alpha)),
    "sub": lambda b, x, y, alpha: b.map("sub", x, _scaled(b, y, alpha)),
    "rsub": lambda b, x, y, alpha: b.map("sub", y, _scaled(b, x, alpha)),
    "addcmul": _add_product,
    "div": _divide,
    "reciprocal": lambda b, x: b.map("div", 1, x),
    "pow": _power,
    "sgn": _formula("sign"),
    "clamp": _clamp,
    "clamp_min": _clamp,
    "clamp_max": lambda b, x, high: _clamp(b, x, None, high),
    "hardtanh": _clamp,
    "masked_fill": lambda b, x, mask, value: b.map("where", mask, value, x),
    "gt": lambda b, x, y: b.map("lt", y, x),
    "ge": lambda b, x, y: b.map("le", y, x),
    "isnan": lambda b, x: b.map("ne", x, x),
    "logical_not": lambda b, x: b.map("eq", x, 0),
    "bitwise_not": _bitwise("eq", 0),
    "bitwise_and": _bitwise("logical_and"),
    "bitwise_or": _bitwise("logical_or"),
    "leaky_relu_backward": _formula("leaky_relu_backward", arity=3),
    "_prelu_kernel": _formula("leaky_relu"),
    "_prelu_kernel_backward": _prelu_backward,
    "elu": lambda b, x, alpha, scale, rate: b.map("elu", x, alpha * scale, scale, rate),
    "celu": lambda b, x, alpha: b.map("elu", x, alpha, 1, 1 / alpha),
    "elu_backward": _elu_backward,
    "gelu": _gelu("gelu"),
    "gelu_backward": _gelu("gelu_backward"),
    "hardsigmoid_backward": lambda b, g, x: b.map(
        "div", b.map("hardtanh_backward", g, x, -3, 3), 6
    ),
    "hardshrink": lambda b, x, limit: b.map("hardshrink_backward", x, x, limit),
    "softshrink": lambda b, x, limit: b.map("sub", x, b.map("clamp", x, -limit, limit)),
    "softshrink_backward": _formula("hardshrink_backward"),
    "log_sigmoid_forward": _log_sigmoid,
    "log_sigmoid_backward": lambda b, g, x, _: b.map("softplus_backward", g, x, -1, math.inf),
}
