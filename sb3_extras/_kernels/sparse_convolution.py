"""The convolution of boolean frames, which visits only the entries that are true."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from sb3_extras._kernels import lanes
from sb3_extras._kernels.lanes import add, at, load, store
from sb3_extras._kernels.program import GO_ON
from sb3_extras._kernels.struct import Pointer, Struct, pointer_to
from sb3_extras._kernels.vector_math import Vector, at_least

FILTERS = 16  # So many at a time.
MOST_WINDOWS = 511

_BytePointer: Any = pointer_to(np.dtype(np.uint8))
_Table: Any = pointer_to(np.dtype(np.int32))

_zeros = lanes.zeros_of(FILTERS)
_image_room = lanes.on_stack(types.float32, (MOST_WINDOWS + 1) * FILTERS)


class SparseConvolution(Struct):
    """`weights` is (channels, taps, filters), and `results` is (images, windows, filters)."""

    images: int
    entries: int  # Of one frame.
    taps: int
    windows: int
    filters: int
    frames: _BytePointer
    channel_starts: _Table  # For each entry, in `weights`.
    pixel_starts: _Table  # For each entry, in `readers`.
    readers: _Table  # For each pixel and tap, `FILTERS` times the window, or `windows` if none.
    weights: Pointer
    results: Pointer
    bias: Pointer
    has_bias: bool
    relu: bool


@lanes.operation(types.int64)
def _true_bits(builder: Any, pointer: Any, count: Any) -> Any:
    """Of up to 64 bytes."""
    zeros = ir.VectorType(ir.IntType(8), 64)(None)
    values = lanes.emit_load_up_to(builder, zeros, pointer, count, align=1)
    return builder.bitcast(builder.icmp_unsigned("!=", values, zeros), ir.IntType(64))


@lanes.operation(0)
def _relu(builder: Any, values: Any) -> Any:
    return at_least(Vector(builder, values, values.type), 0).value


def convolve(job: SparseConvolution, share: int, shares: int) -> int:
    room, zeros, filters = _image_room(), _zeros(), job.filters
    for image in range(job.images * share // shares, job.images * (share + 1) // shares):
        frame = at(job.frames, image * job.entries)
        for j in range(0, filters, FILTERS):
            bias = load(zeros, at(job.bias, j)) if job.has_bias else zeros
            for window in range(job.windows + 1):
                store(at(room, window * FILTERS), bias)
            for first in range(0, job.entries, 64):
                bits = _true_bits(at(frame, first), job.entries - first)
                while bits:
                    entry = first + lanes.lowest_bit(bits)
                    bits &= bits - 1
                    weights = at(job.weights, job.channel_starts[entry] + j)
                    readers = at(job.readers, job.pixel_starts[entry])
                    for tap in range(job.taps):
                        sums, weight = at(room, readers[tap]), at(weights, tap * filters)
                        store(sums, add(load(zeros, sums), load(zeros, weight)))
            results = at(job.results, image * job.windows * filters + j)
            for window in range(job.windows):
                values = load(zeros, at(room, window * FILTERS))
                store(at(results, window * filters), _relu(values) if job.relu else values)
    return GO_ON


def add_to_filters(job: SparseConvolution, share: int, shares: int) -> int:
    """From the gradient in `results` to the one in `weights`. For one thread."""
    room, zeros, filters = _image_room(), _zeros(), job.filters
    store(at(room, job.windows * FILTERS), zeros)
    for image in range(job.images):
        frame = at(job.frames, image * job.entries)
        for j in range(0, filters, FILTERS):
            results = at(job.results, image * job.windows * filters + j)
            for window in range(job.windows):
                store(at(room, window * FILTERS), load(zeros, at(results, window * filters)))
            for first in range(0, job.entries, 64):
                bits = _true_bits(at(frame, first), job.entries - first)
                while bits:
                    entry = first + lanes.lowest_bit(bits)
                    bits &= bits - 1
                    weights = at(job.weights, job.channel_starts[entry] + j)
                    readers = at(job.readers, job.pixel_starts[entry])
                    for tap in range(job.taps):
                        sums, gradient = at(weights, tap * filters), at(room, readers[tap])
                        store(sums, add(load(zeros, sums), load(zeros, gradient)))
    return GO_ON
