"""Pooling as steps. Its results have the channels last in memory."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from sb3_extras._kernels import pooling
from sb3_extras._kernels.program import Call
from sb3_extras._tape.builder import FLOAT, Builder, NoKernel, Step
from sb3_extras._tape.convolutions import pair
from sb3_extras._tape.memory import CHANNELS_FIRST, CHANNELS_LAST, View
from sb3_extras._tape.plans import ITEMS_PER_THREAD, Places, Plan


class _Span(NamedTuple):
    """A window along one axis."""

    pixels: Sequence[int]
    padded_length: int


Spans = list[list[_Span]]  # Along the height, and along the width.


def _sliding(
    x: View,
    kernel: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    ceil_mode: bool,
) -> Spans:
    def along(size: int, length: int, step: int, margin: int, gap: int) -> list[_Span]:
        reach = gap * (length - 1) + 1
        last = min(size + margin - reach + (step - 1) * ceil_mode, size - 1)
        return [
            _Span(
                [pixel for pixel in range(start, start + reach, gap) if 0 <= pixel < size],
                min(reach, size + margin - start),
            )
            for start in range(-margin, last + 1, step)
        ]

    return [*map(along, x.shape[-2:], *map(pair, (kernel, stride or kernel, padding, dilation)))]


def _adaptive(x: View, out_size: Sequence[int]) -> Spans:
    def along(size: int, count: int) -> list[_Span]:
        windows = (range(i * size // count, -(-(i + 1) * size // count)) for i in range(count))
        return [_Span(pixels, len(pixels)) for pixels in windows]

    return [*map(along, x.shape[-2:], out_size)]


def _channels_last(b: Builder, x: View, dtype: torch.dtype = FLOAT) -> View:
    if len(x.shape) != 4:
        raise NoKernel
    return b.contiguous(x.permute(CHANNELS_LAST), dtype)


def _planner(
    kernel: Callable[..., int],
    full: View,
    spans: Spans,
    counts_padding: bool = False,
    divisor: int | None = None,
    backward: bool = False,
) -> dict[str, Any]:
    """The options of a step between `full` and its pooled form."""
    images, height, width, channels = full.shape
    windows = [*itertools.product(*spans)]
    pixels = [[y * width + x for y in ys.pixels for x in xs.pixels] for ys, xs in windows]
    if not all(pixels):
        raise NoKernel
    sizes = [*map(len, pixels)]
    padded = [ys.padded_length * xs.padded_length for ys, xs in windows]
    divisors = [divisor] * len(sizes) if divisor else padded if counts_padding else sizes

    def plan(step: Step, places: Places) -> Plan:
        names = "pooled full" if backward else "full pooled positions"
        job = pooling.Pooling(**places.addresses(names, step.inputs[:1] + step.outputs))
        job.images, job.image_size, job.channels = images, height * width, channels
        job.starts, job.pixels = np.cumsum([0, *sizes], dtype=np.int64), np.int64(np.hstack(pixels))  # type: ignore[assignment]
        job.divisors, job.backward = np.array(divisors, np.float32), backward
        return Plan(Call(kernel, job, min(full.size // ITEMS_PER_THREAD, images)))

    return {"plan": plan}


def _pooled(full: View, spans: Spans, dtype: torch.dtype = FLOAT) -> View:
    return View.temporary([full.shape[0], *map(len, spans), full.shape[3]], dtype)


def _maxima(b: Builder, x: View, spans: Spans) -> list[View]:
    full = _channels_last(b, x)
    outputs = [_pooled(full, spans), _pooled(full, spans, torch.int64)]
    b.add(Step("own", "max pool", outputs, [full], _planner(pooling.take_maxima, full, spans)))
    return [view.permute(CHANNELS_FIRST) for view in outputs]


def _maxima_backward(b: Builder, gradient: View, x: View, *rest: Any) -> View:
    gradient, positions = _channels_last(b, gradient), _channels_last(b, rest[-1], torch.int64)
    images, channels, height, width = x.shape
    flat = images, gradient.size // (images * channels), channels
    zeros = b.constant(0).expand([images, height * width, channels])
    out = b.scatter(zeros, 1, positions.reshape(*flat), gradient.reshape(*flat), adds=True)
    return out.reshape(images, height, width, channels).permute(CHANNELS_FIRST)


def _means(b: Builder, x: View, spans: Spans, *counting: Any) -> View:
    full = _channels_last(b, x)
    out, options = _pooled(full, spans), _planner(pooling.average, full, spans, *counting)
    b.add(Step("own", "average pool", [out], [full], options))
    return out.permute(CHANNELS_FIRST)


def _means_backward(b: Builder, gradient: View, x: View, spans: Spans, *counting: Any) -> View:
    gradient = _channels_last(b, gradient)
    out = b.filled(x.permute(CHANNELS_LAST).shape, 0)
    options = _planner(pooling.average, out, spans, *counting, backward=True)  # type: ignore[misc]
    b.add(Step("own", "average pool backward", [out], [gradient, out], options))
    return out.permute(CHANNELS_FIRST)


def _averaging(
    x: View, kernel: list[int], stride: list[int], padding: list[int], ceil_mode: bool, *rest: Any
) -> tuple[Any, ...]:
    return _sliding(x, kernel, stride, padding, [1], ceil_mode), *rest


RULES: dict[str, Callable[..., Any]] = {
    "max_pool2d_with_indices": lambda b, x, *rest: _maxima(b, x, _sliding(x, *rest)),
    "max_pool2d_with_indices_backward": _maxima_backward,
    "adaptive_max_pool2d": lambda b, x, size: _maxima(b, x, _adaptive(x, size)),
    "adaptive_max_pool2d_backward": _maxima_backward,
    "avg_pool2d": lambda b, x, *rest: _means(b, x, *_averaging(x, *rest)),
    "avg_pool2d_backward": lambda b, g, x, *rest: _means_backward(b, g, x, *_averaging(x, *rest)),
    "_adaptive_avg_pool2d": lambda b, x, size: _means(b, x, _adaptive(x, size)),
    "_adaptive_avg_pool2d_backward": lambda b, g, x: _means_backward(
        b, g, x, _adaptive(x, g.shape[-2:])
    ),
}
