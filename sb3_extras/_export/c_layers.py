"""Torch's layers in C, as they act in evaluation mode."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from sb3_extras._export.c_code import Body, NotExportableError, Vector, clamped, literal
from sb3_extras.per_dqn._networks import NoisyLinear

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805
_HARD_SIGMOID = f"{clamped('x + 3.0f', 0, 6)} / 6.0f"


def _leaky(slope: str) -> str:
    return f"x < 0.0f ? {slope} * x : x"


def _elu(alpha: float, exponent: str = "x") -> str:
    return f"(x > 0.0f ? x : {literal(alpha)} * expm1f({exponent}))"


def _gelu(layer: nn.GELU) -> str:
    if layer.approximate == "tanh":
        inner = f"{literal(math.sqrt(2 / math.pi))} * (x + 0.044715f * x * x * x)"
        return f"0.5f * x * (1.0f + tanhf({inner}))"
    return f"0.5f * x * (1.0f + erff({literal(math.sqrt(0.5))} * x))"


def _softplus(layer: nn.Softplus) -> str:
    beta = literal(layer.beta)
    return f"{beta} * x > {literal(layer.threshold)} ? x : log1pf(expf({beta} * x)) / {beta}"


# From a layer to its formula in `x`.
_ELEMENTWISE: dict[type[nn.Module], Callable[[Any], str]] = {
    nn.ReLU: lambda _: "x < 0.0f ? 0.0f : x",
    nn.ReLU6: lambda layer: clamped("x", layer.min_val, layer.max_val),
    nn.Hardtanh: lambda layer: clamped("x", layer.min_val, layer.max_val),
    nn.LeakyReLU: lambda layer: _leaky(literal(layer.negative_slope)),
    nn.RReLU: lambda layer: _leaky(literal((layer.lower + layer.upper) / 2)),
    nn.ELU: lambda layer: _elu(layer.alpha),
    nn.CELU: lambda layer: _elu(layer.alpha, f"x / {literal(layer.alpha)}"),
    nn.SELU: lambda _: f"{literal(_SELU_SCALE)} * {_elu(_SELU_ALPHA)}",
    nn.GELU: _gelu,
    nn.SiLU: lambda _: "x / (1.0f + expf(-x))",
    nn.Mish: lambda _: "x * tanhf(log1pf(expf(x)))",
    nn.Tanh: lambda _: "tanhf(x)",
    nn.Sigmoid: lambda _: "1.0f / (1.0f + expf(-x))",
    nn.Softsign: lambda _: "x / (1.0f + fabsf(x))",
    nn.Softplus: _softplus,
    nn.LogSigmoid: lambda _: "fminf(x, 0.0f) - log1pf(expf(-fabsf(x)))",
    nn.Hardswish: lambda _: f"x * {_HARD_SIGMOID}",
    nn.Hardsigmoid: lambda _: _HARD_SIGMOID,
    nn.Hardshrink: lambda layer: f"fabsf(x) <= {literal(layer.lambd)} ? 0.0f : x",
    nn.Softshrink: lambda layer: f"x - {clamped('x', -layer.lambd, layer.lambd)}",
    nn.Tanhshrink: lambda _: "x - tanhf(x)",
    nn.Threshold: lambda layer: f"x <= {literal(layer.threshold)} ? {literal(layer.value)} : x",
}


def write_layer(body: Body, layer: Any, values: Vector) -> Vector:
    """It may overwrite `values`. Types must match exactly, since a subclass may do anything."""
    kind = type(layer)
    if kind is nn.Sequential:
        for each in layer:
            values = write_layer(body, each, values)
    elif kind in (nn.Linear, NoisyLinear):  # `predict` uses no noise when it is deterministic.
        return _linear(body, layer, values)
    elif kind in _ELEMENTWISE:
        body.update(values, _ELEMENTWISE[kind](layer))
    elif kind is nn.PReLU:
        if layer.weight.numel() > 1:
            _check_width(layer, layer.weight.shape, values)
        index = "i" if layer.weight.numel() > 1 else "0"
        body.update(values, _leaky(f"{body.constant('slope', layer.weight)}[{index}]"))
    elif kind in (nn.Softmax, nn.LogSoftmax):
        if layer.dim not in (1, -1, None):
            raise NotExportableError(f"{layer} mixes the observations of a batch")
        write_softmax(body, values, values.size, log=kind is nn.LogSoftmax)
    elif kind in (nn.LayerNorm, nn.RMSNorm):
        _layer_norm(body, layer, values)
    elif kind is nn.BatchNorm1d:
        _batch_norm(body, layer, values)
    elif kind not in (nn.Identity, nn.Dropout, nn.Flatten):
        raise NotExportableError(f"the layer {kind.__name__} has no C version")
    return values


def write_softmax(body: Body, values: Vector, width: int, log: bool = False) -> None:
    """Over each run of `width` entries."""
    each = f"for (long j = 0; j < {width}; ++j)"
    result = "row[j] - top - logf(sum)" if log else "expf(row[j] - top) / sum"
    body.loop(
        values.size // width,
        f"float *row = {values.name} + i * {width};",
        "float top = row[0], sum = 0.0f;",
        f"{each} {{ top = fmaxf(top, row[j]); }}",
        f"{each} {{ sum += expf(row[j] - top); }}",
        f"{each} {{ row[j] = {result}; }}",
    )


def _check_width(layer: nn.Module, shape: tuple[int, ...], values: Vector) -> None:
    """Torch would raise an error, where C would read out of bounds."""
    if tuple(shape) != (values.size,):
        raise NotExportableError(f"{layer} does not fit the {values.size} values that it is given")


def _linear(body: Body, layer: nn.Linear, values: Vector) -> Vector:
    _check_width(layer, layer.weight.shape[1:], values)
    weight, result = body.constant("weight", layer.weight), body.vector(len(layer.weight))
    bias = "" if layer.bias is None else f" + {body.constant('bias', layer.bias)}[i]"
    body.loop(
        result.size,
        f"const float *row = {weight} + i * {values.size};",
        "float sum = 0.0f;",
        f"for (long j = 0; j < {values.size}; ++j) {{ sum += row[j] * {values.name}[j]; }}",
        f"{result.name}[i] = sum{bias};",
    )
    return result


def _affine(body: Body, formula: str, weight: Tensor | None, bias: Tensor | None) -> str:
    if weight is not None:
        formula += f" * {body.constant('gain', weight)}[i]"
    return formula if bias is None else f"{formula} + {body.constant('bias', bias)}[i]"


def _mean(body: Body, values: Vector, term: str) -> str:
    total = f"{body.vector(1).name}[0]"
    body.statements.append(f"{total} = 0.0f;")
    body.loop(values.size, f"const float x = {values.name}[i];", f"{total} += {term};")
    return f"{total} / {literal(values.size)}"


def _layer_norm(body: Body, layer: nn.LayerNorm | nn.RMSNorm, values: Vector) -> None:
    _check_width(layer, layer.normalized_shape, values)
    bias = None
    if isinstance(layer, nn.LayerNorm):
        bias = layer.bias
        body.update(values, f"x - {_mean(body, values, 'x')}")
    epsilon = torch.finfo(torch.float32).eps if layer.eps is None else layer.eps
    scale = f"{body.vector(1).name}[0]"
    variance = _mean(body, values, "x * x")
    body.statements.append(f"{scale} = 1.0f / sqrtf({variance} + {literal(epsilon)});")
    body.update(values, _affine(body, f"x * {scale}", layer.weight, bias))


def _batch_norm(body: Body, layer: nn.BatchNorm1d, values: Vector) -> None:
    if layer.running_mean is None or layer.running_var is None:
        raise NotExportableError("a BatchNorm1d without running statistics needs a whole batch")
    _check_width(layer, layer.running_mean.shape, values)
    mean = body.constant("running_mean", layer.running_mean)
    scale = body.constant("running_scale", (layer.running_var + layer.eps).rsqrt())
    body.update(values, _affine(body, f"(x - {mean}[i]) * {scale}[i]", layer.weight, layer.bias))
