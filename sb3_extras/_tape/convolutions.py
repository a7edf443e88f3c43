"""Convolutions as steps. Their results have the channels last in memory."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from sb3_extras._kernels import convolution, processor, sparse_convolution
from sb3_extras._kernels.program import Call
from sb3_extras._tape.builder import FLOAT, Builder, NoKernel, Step
from sb3_extras._tape.memory import CHANNELS_FIRST, CHANNELS_LAST, Shape, View
from sb3_extras._tape.plans import MULTIPLY_ADDS_PER_THREAD, Places, Plan

Loops = tuple[Shape, ...]  # Nested, the outermost first. Each is a length, then steps.

_BLOCK = 96  # Rows. A multiple of every tile's height.
_NARROWEST_GROUP = 4  # With fewer filters in each, most lanes would be idle.


class _Tables(NamedTuple):
    """Of a `TabledProduct`."""

    rows: Loops  # With steps in `left` and in `out`.
    depth: Loops  # In `left`.
    parts: Loops  # In `left`, `right` and `out`.
    columns: int
    right_row_step: int
    block: int = _BLOCK


def _offsets(loops: Loops) -> np.ndarray:
    """A row for each of the loops' steps, and a column for each turn of the innermost."""
    table = np.array(loops, np.int64)
    return table[:, 1:].T @ np.indices(table[:, 0].tolist()).reshape(len(loops), -1)


def _plan(step: Step, places: Places) -> Plan:
    tables: _Tables = step.options["tables"]
    width = min(convolution.JOBS, key=lambda width: (-(-tables.columns // width) * width, -width))
    job = convolution.JOBS[width](
        **places.addresses("out left right bias", step.outputs + step.inputs),
        **{name: step.options.get(name, False) for name in ("has_bias", "relu", "adds")},
    )
    rows, depth = vars(job)["kept_alive"] = _offsets(tables.rows), _offsets(tables.depth)
    job.left_rows, job.out_rows, job.left_columns = (each.ctypes.data for each in (*rows, *depth))
    job.rows, job.depth, job.columns = rows.shape[1], depth.shape[1], tables.columns
    job.block, job.right_row_step = tables.block, tables.right_row_step
    job.parts = _offsets(tables.parts).T.flatten()
    work = job.rows * job.depth * job.columns * len(job.parts) // 3
    threads = min(work // MULTIPLY_ADDS_PER_THREAD, job.rows // job.block)
    return Plan(Call(convolution.multiply, job, threads))


def _plan_sparse(step: Step, places: Places) -> Plan:
    frames, is_forward = step.inputs[0], step.kind == "convolution"
    names = "results frames weights bias" if is_forward else "weights frames results"
    job = sparse_convolution.SparseConvolution(
        **places.addresses(names, step.outputs + step.inputs),
        **{name: step.options.get(name, False) for name in ("has_bias", "relu")},
    )
    readers = step.options["layer"].readers()
    job.images, *size, job.filters = (step.outputs[0] if is_forward else step.inputs[1]).shape
    job.entries, job.windows, job.taps = (
        math.prod(frames.shape[1:]),
        math.prod(size),
        len(readers[0]),
    )
    channels, pixels = np.indices((frames.shape[1], len(readers)))
    tables = channels * job.taps * job.filters, pixels * job.taps
    kept = [
        (each if frames.is_contiguous else each.T).astype(np.int32, order="C") for each in tables
    ]
    kept.append((readers * sparse_convolution.FILTERS).astype(np.int32, order="C"))
    job.channel_starts, job.pixel_starts, job.readers = (table.ctypes.data for table in kept)
    vars(job)["kept_alive"] = kept
    kernel = sparse_convolution.convolve if is_forward else sparse_convolution.add_to_filters
    return Plan(Call(kernel, job))


def pair(values: Sequence[int], before: int | None = None) -> tuple[int, int]:
    """For height and width. One value serves both, unless `before` is given for the height."""
    return values[0] if before is None else before, values[-1]


class _Convolution:
    """Of images, or of sequences as images of one row."""

    def __init__(
        self,
        b: Builder,
        x: View,
        weight: View,
        stride: Sequence[int],
        padding: Sequence[int],
        dilation: Sequence[int],
        transposed: bool,
        _: Sequence[int],
        groups: int,
    ) -> None:
        self.b, self.groups, self.filters = b, groups, weight.shape[0] // groups
        if transposed or len(x.shape) > 4 or not processor.HAS_VECTOR_FMA:
            raise NoKernel
        if groups > 1 and self.filters < _NARROWEST_GROUP:
            raise NoKernel
        self.is_flat = flat = len(x.shape) == 3
        self.x, self.weight = self.as_images(x), self.as_images(weight)
        self.stride, self.dilation = pair(stride), pair(dilation)
        self.padding = pair(padding, 0 if flat else None)
        self.padded_size = [n + 2 * p for n, p in zip(self.x.shape[2:], self.padding, strict=True)]
        self.channels, *self.kernel = self.weight.shape[1:]  # Of one group, like `filters`.
        self.out_size = [
            (n - d * (k - 1) - 1) // s + 1
            for n, k, s, d in zip(
                self.padded_size, self.kernel, self.stride, self.dilation, strict=True
            )
        ]

    def as_images(self, view: View) -> View:
        return view.unsqueeze(2) if self.is_flat else view

    def as_given(self, view: View) -> View:
        return view.without(2) if self.is_flat else view

    def _inside(self, padded: View) -> View:
        for dim, margin in enumerate(self.padding, start=2):
            padded = padded.narrow(dim, margin, self.x.shape[dim])
        return padded

    def _padded_zeros(self) -> View:
        images, channels, *_ = self.x.shape
        return self.b.filled([images, *self.padded_size, channels], 0).permute(CHANNELS_FIRST)

    def _padded_input(self) -> View:
        def pad() -> View:
            padded = self._padded_zeros()
            self.b.write(self._inside(padded), self.x)
            return padded

        return self.b.once("pad", [self.x], self.padding, pad) if any(self.padding) else self.x

    def _windows(self, images: View) -> Loops:
        """From the corner of one window to the next."""
        image, _, row, column = images.strides
        steps = image, row * self.stride[0], column * self.stride[1]
        return tuple(zip((images.shape[0], *self.out_size), steps, strict=True))

    def _taps(self, images: View) -> Loops:
        """Within a window, in the order of a filter's weights."""
        _, channel, row, column = images.strides
        steps = channel, row * self.dilation[0], column * self.dilation[1]
        return tuple(zip((self.channels, *self.kernel), steps, strict=True))

    def _by_group(self, x: View) -> Loops:
        return ((self.groups, self.channels * x.strides[1], self.filters, self.filters),)

    def _weights_as(self, rows: int) -> View:
        """The transpose of the weights, taken as a matrix of so many rows."""
        matrix = self.b.contiguous(self.weight).reshape(rows, self.weight.size // rows)
        return self.b.contiguous(matrix.transposed())

    def _sparse_frames(self) -> View | None:
        """Boolean frames are mostly false, so a kernel of their own does well to skip those."""
        fits = math.prod(self.out_size) <= sparse_convolution.MOST_WINDOWS
        if not fits or self.groups > 1 or self.filters % sparse_convolution.FILTERS:
            return None
        is_dense = self.x.is_contiguous or self.x.has_channels_last
        return self.b.before_conversion(self.x, torch.bool) if is_dense else None

    def readers(self) -> np.ndarray:
        """For each pixel and tap, the window that reads it there, or else their number."""
        (height, width), (rows, columns) = self.x.shape[2:], self.out_size
        table = np.full((*self.padded_size, math.prod(self.kernel)), rows * columns)
        ys, xs = np.indices((rows, columns))
        for tap, (y, x) in enumerate(np.ndindex(*self.kernel)):
            y, x = y * self.dilation[0], x * self.dilation[1]
            table[y + ys * self.stride[0], x + xs * self.stride[1], tap] = ys * columns + xs
        top, left = self.padding
        return table[top : top + height, left : left + width].reshape(height * width, -1)

    def forward(self, bias: View | None) -> View:
        b, filters, has_bias = self.b, self.weight.shape[0], bias is not None
        out = View.temporary([self.x.shape[0], *self.out_size, filters], FLOAT)
        options: dict[str, Any]
        if x := self._sparse_frames():
            label, options = "sparse convolution", {"plan": _plan_sparse, "layer": self}
        else:
            x = self._padded_input()
            rows = _beside(self._windows(x), out.strides[:3])
            tables = _Tables(rows, self._taps(x), self._by_group(x), self.filters, filters)
            label, options = "convolution", {"plan": _plan, "tables": tables}
        inputs = [x, self._weights_as(filters), *([b.contiguous(bias)] if bias else [])]
        out = b.compute("convolution", label, out, inputs, has_bias=has_bias, **options)
        return self.as_given(out.permute(CHANNELS_FIRST))

    def weight_gradient(self, gradient: View) -> View:
        b, filters = self.b, self.weight.shape[0]
        shape = self.channels, *self.kernel, filters
        if frames := self._sparse_frames():
            out, options = b.filled(shape, 0), {"plan": _plan_sparse, "layer": self}
            b.add(Step("own", "sparse filter gradient", [out], [frames, gradient, out], options))
        else:
            x, out = self._padded_input(), View.temporary(shape, FLOAT)
            # Taps that are neighbours in memory share a tile.
            rows = sorted(_beside(self._taps(x), out.strides[:3]), key=lambda loop: -loop[1])
            tables = _Tables((*rows,), self._windows(x), self._by_group(x), self.filters, filters)
            out = b.compute("own", "filter gradient", out, [x, gradient], plan=_plan, tables=tables)
        return b.contiguous(out.reshape(out.size // filters, filters).transposed())

    def input_gradient(self, gradient: View) -> View:
        """Each tap adds its share to the pixels that it has read."""
        out, channels, filters = self._padded_zeros(), self.channels, self.filters
        weights = self._weights_as(self.weight.shape[0] * channels)  # By tap, filter and channel.
        (_, _), (height, row), (width, column) = self._taps(out)
        parts = (
            (self.groups, filters, filters * channels, channels),
            (height, 0, width * weights.shape[1], row),
            (width, 0, weights.shape[1], column),
        )
        sources = tuple(zip(gradient.shape[:3], gradient.strides[:3], strict=True))
        rows = _beside(sources, [step for _, step in self._windows(out)])
        per_image = math.prod(self.out_size)
        block = -(-_BLOCK // per_image) * per_image
        tables = _Tables(rows, ((filters, 1),), parts, channels, channels, block)
        options = {"plan": _plan, "tables": tables, "adds": True}
        self.b.add(Step("own", "image gradient", [out], [gradient, weights, out], options))
        return self.as_given(self._inside(out))


def _beside(loops: Loops, steps: Sequence[int]) -> Loops:
    return tuple((*loop, step) for loop, step in zip(loops, steps, strict=True))


def convolve(b: Builder, x: View, weight: View, bias: View | None, *settings: Any) -> View:
    return _Convolution(b, x, weight, *settings).forward(bias)


def convolve_backward(
    b: Builder, gradient: View, x: View, weight: View, _: object, *settings: Any
) -> list[View]:
    """What nothing reads is dropped later, so the last argument, a mask, is not needed."""
    layer = _Convolution(b, x, weight, *settings[:-1])
    gradient = b.contiguous(layer.as_images(gradient).permute(CHANNELS_LAST))
    of_bias = b.reduce("sum", gradient, [0, 1, 2])
    return [layer.input_gradient(gradient), layer.weight_gradient(gradient), of_bias]
