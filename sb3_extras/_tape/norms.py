"""LayerNorm, and batch norm over the rows of a matrix, as steps."""

import functools
import math
from typing import Any

from sb3_extras._kernels import norms as kernels
from sb3_extras._kernels.program import Call
from sb3_extras._tape.builder import FLOAT, Builder, NoKernel, Step
from sb3_extras._tape.elementwise_rules import Rule
from sb3_extras._tape.memory import Origin, View
from sb3_extras._tape.plans import ITEMS_PER_THREAD, Places, Plan


def _plan_forward(is_by_row: bool, epsilon: float, step: Step, places: Places) -> Plan:
    names = "source gain shift out mean inverse_std"
    job = kernels.Norm(**places.addresses(names, step.inputs + step.outputs), epsilon=epsilon)
    (job.rows, job.width), job.relu = step.inputs[0].shape, step.options.get("relu", False)
    if is_by_row:
        return Plan(Call(kernels.normalize_rows, job, step.inputs[0].size // ITEMS_PER_THREAD))
    return Plan(Call(kernels.normalize_columns, job))


def _plan_backward(is_by_row: bool, step: Step, places: Places) -> Plan:
    names = "gradient source mean inverse_std gain source_gradient gain_gradient shift_gradient"
    job = kernels.NormBackward(**places.addresses(names, step.inputs + step.outputs))
    job.rows, job.width = step.inputs[0].shape
    kernel = kernels.normalize_rows_backward if is_by_row else kernels.normalize_columns_backward
    return Plan(Call(kernel, job))


def _or_filled(b: Builder, values: View | None, value: float, width: int) -> View:
    return b.contiguous(values or b.constant(value).expand([width]))


def _forward(
    b: Builder, label: str, rows: View, gain: View | None, shift: View | None, epsilon: float
) -> list[View]:
    (count, width), is_by_row = rows.shape, label == "layer_norm"
    inputs = [rows, _or_filled(b, gain, 1, width), _or_filled(b, shift, 0, width)]
    shapes = rows.shape, *[[count if is_by_row else width]] * 2
    outputs = [View.temporary(shape, FLOAT) for shape in shapes]
    plan = functools.partial(_plan_forward, is_by_row, epsilon)
    b.add(Step("norm", label, [*outputs], inputs, {"plan": plan}))
    return outputs


def _backward(b: Builder, label: str, rows: View, gain: View | None, *saved: View) -> list[View]:
    width = rows.shape[1]
    inputs = [rows, *map(b.contiguous, saved), _or_filled(b, gain, 1, width)]
    outputs = [View.temporary(shape, FLOAT) for shape in (rows.shape, [width], [width])]
    plan = functools.partial(_plan_backward, label == "layer_norm")
    b.add(Step("own", f"{label}_backward", [*outputs], inputs, {"plan": plan}))
    return outputs


def _layer_norm(b: Builder, x: View, shape: list[int], *rest: Any) -> list[View]:
    return _forward(b, "layer_norm", b.rows(x, math.prod(shape)), *rest)


def _layer_norm_backward(
    b: Builder, g: View, x: View, shape: list[int], mean: View, scale: View, gain: Any, *_: Any
) -> list[View]:
    return _backward(b, "layer_norm", b.rows(g, math.prod(shape)), gain, x, mean, scale)


def _batch_norm(
    b: Builder,
    x: View,
    gain: View | None,
    shift: View | None,
    running_mean: View | None,
    running_variance: View | None,
    is_fitting: bool,
    momentum: float,
    epsilon: float,
) -> list[View]:
    running = [each for each in (running_mean, running_variance) if each is not None]
    is_lasting = all(each.memory.origin is Origin.EXTERNAL for each in running)
    if len(x.shape) != 2 or x.shape[0] < 2 or not (is_fitting and is_lasting):
        raise NoKernel
    out, mean, scale = _forward(b, "batch_norm", b.contiguous(x), gain, shift, epsilon)
    if running_mean is not None:
        b.write(running_mean, b.map("lerp", running_mean, mean, momentum))
    if running_variance is not None:
        variance = b.map("sub", b.map("div", 1, b.map("mul", scale, scale)), epsilon)
        unbiased = b.map("mul", b.map("relu", variance), x.shape[0] / (x.shape[0] - 1))
        b.write(running_variance, b.map("lerp", running_variance, unbiased, momentum))
    return [out, mean, scale]


def _batch_norm_backward(b: Builder, g: View, x: View, gain: View | None, *rest: Any) -> list[View]:
    _, _, mean, scale, is_fitting, *_ = rest
    if len(x.shape) != 2 or not is_fitting:
        raise NoKernel
    return _backward(b, "batch_norm", b.contiguous(g), gain, x, mean, scale)


RULES: dict[str, Rule] = {
    "native_layer_norm": _layer_norm,
    "native_layer_norm_backward": _layer_norm_backward,
    "native_batch_norm": _batch_norm,
    "native_batch_norm_backward": _batch_norm_backward,
}
