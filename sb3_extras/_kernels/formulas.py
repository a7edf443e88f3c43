"""Every elementwise function that a tape can run, with torch's arguments in torch's order."""

import math
from collections.abc import Callable

from sb3_extras._kernels.vector_math import (
    Vector,
    at_least,
    at_most,
    exp,
    expm1,
    log,
    log1p,
    normal_cdf,
    sigmoid,
    softplus,
    tanh,
    where,
)

Formulas = dict[str, Callable[..., Vector]]

# These exist for float64 too.
ARITHMETIC: Formulas = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "div": lambda a, b: a / b,
    "neg": lambda x: -x,
    "sqrt": lambda x: x.call("sqrt"),
    "rsqrt": lambda x: 1 / x.call("sqrt"),
}


def _sign(x: Vector) -> Vector:
    return where(x > 0, 1, where(x < 0, -1, 0))


def _maximum(a: Vector, b: Vector) -> Vector:
    return where((a > b) | a.differs(a), a, b)


def _minimum(a: Vector, b: Vector) -> Vector:
    return where((a < b) | a.differs(a), a, b)


def _clamp(x: Vector, low: Vector | float, high: Vector | float) -> Vector:
    return at_most(at_least(x, low), high)


def _huber(error: Vector, delta: Vector) -> Vector:
    return where(abs(error) < delta, 0.5 * error * error, delta * (abs(error) - 0.5 * delta))


def _silu_backward(gradient: Vector, x: Vector) -> Vector:
    share = sigmoid(x)
    return gradient * share * (1 + x * (1 - share))


def _mish_factor(x: Vector) -> tuple[Vector, Vector]:
    """tanh(softplus(x)) and sigmoid(x), from one exponential."""
    rise = exp(at_most(x, 20))
    top = rise * (rise + 2)
    return top / (top + 2), rise / (1 + rise)


def _mish_backward(gradient: Vector, x: Vector) -> Vector:
    factor, slope = _mish_factor(x)
    return gradient * (factor + x * slope * (1 - factor * factor))


_GELU_SLOPE, _GELU_CUBE = 2 * math.sqrt(2 / math.pi), 0.044715


def _tanh_gelu_factor(x: Vector) -> Vector:
    return sigmoid(_GELU_SLOPE * x * (1 + _GELU_CUBE * x * x))


def _tanh_gelu_backward(gradient: Vector, x: Vector) -> Vector:
    share, inner = _tanh_gelu_factor(x), _GELU_SLOPE * (1 + 3 * _GELU_CUBE * x * x)
    return gradient * (share + x * share * (1 - share) * inner)


FORMULAS: Formulas = ARITHMETIC | {
    "addcmul": lambda a, b, c: a + b * c,
    "addcmul + relu": lambda a, b, c: at_least(a + b * c, 0),
    "abs": lambda x: abs(x),
    "sign": _sign,
    "floor": lambda x: x.call("floor"),
    "ceil": lambda x: x.call("ceil"),
    "maximum": _maximum,
    "minimum": _minimum,
    "between": lambda x, low, high: _minimum(_maximum(x, low), high),
    "clamp": lambda x, low, high: _clamp(x, low, high),
    "where": lambda condition, a, b: where(condition.differs(0), a, b),
    "lerp": lambda a, b, w: where(abs(w) < 0.5, a + w * (b - a), b - (b - a) * (1 - w)),
    "eq": lambda a, b: a.equals(b),
    "ne": lambda a, b: a.differs(b),
    "lt": lambda a, b: a < b,
    "le": lambda a, b: a <= b,
    "logical_and": lambda a, b: a.differs(0) & b.differs(0),
    "logical_or": lambda a, b: a.differs(0) | b.differs(0),
    "exp": exp,
    "expm1": expm1,
    "log": log,
    "log1p": log1p,
    "xlogy": lambda x, y: where(x.equals(0) & y.equals(y), 0, x * log(y)),
    "huber": lambda a, b, delta: _huber(a - b, delta),
    "relu": lambda x: at_least(x, 0),
    "threshold": lambda x, limit, value: where(x <= limit, value, x),
    "threshold_backward": lambda g, x, limit: where(x <= limit, 0, g),
    "tanh": tanh,
    "tanh_backward": lambda g, y: g * (1 - y * y),
    "sigmoid": sigmoid,
    "sigmoid_backward": lambda g, y: g * y * (1 - y),
    "leaky_relu": lambda x, slope: where(x > 0, x, x * slope),
    "leaky_relu_backward": lambda g, x, slope: where(x > 0, g, g * slope),
    "hardtanh_backward": lambda g, x, low, high: where((x <= low) | (x >= high), 0, g),
    "elu": lambda x, depth, scale, rate: where(x > 0, x * scale, depth * expm1(x * rate)),
    "elu_slope": lambda x, depth, scale, rate: where(x > 0, scale, depth * rate * exp(x * rate)),
    "silu": lambda x: x * sigmoid(x),
    "silu_backward": _silu_backward,
    "mish": lambda x: x * _mish_factor(x)[0],
    "mish_backward": _mish_backward,
    "gelu": lambda x: x * normal_cdf(x),
    "gelu_backward": lambda g, x: g * (normal_cdf(x) + x * exp(-0.5 * x * x) * math.tau**-0.5),
    "tanh_gelu": lambda x: x * _tanh_gelu_factor(x),
    "tanh_gelu_backward": _tanh_gelu_backward,
    "softplus": lambda x, beta, limit: where(x * beta > limit, x, softplus(x * beta) / beta),
    "softplus_backward": lambda g, x, beta, limit: where(
        x * beta > limit, g, g * sigmoid(x * beta)
    ),
    "hardsigmoid": lambda x: _clamp(x + 3, 0, 6) / 6,
    "hardswish": lambda x: x * _clamp(x + 3, 0, 6) / 6,
    "hardswish_backward": lambda g, x: where(x <= -3, 0, where(x < 3, g * (x / 3 + 0.5), g)),
    "hardshrink_backward": lambda g, x, limit: where(abs(x) <= limit, 0, g),
}
