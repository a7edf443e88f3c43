"""Pooling of contiguous images whose channels come last."""

from typing import Any

import numpy as np

from sb3_extras._kernels.lanes import at
from sb3_extras._kernels.program import GO_ON
from sb3_extras._kernels.struct import Integers, Pointer, Struct, Vector, pointer_to

_IntegerPointer: Any = pointer_to(np.dtype(np.int64))


class Pooling(Struct):
    """Window `w` covers `pixels[starts[w] : starts[w + 1]]` of each image."""

    images: int
    image_size: int  # In pixels.
    channels: int
    starts: Integers
    pixels: Integers
    divisors: Vector  # Of each window's sum.
    full: Pointer
    pooled: Pointer
    positions: _IntegerPointer  # The pixel of each maximum.
    backward: bool  # Averaging then adds the gradient `pooled` to `full`.


def take_maxima(job: Pooling, share: int, shares: int) -> int:
    """As in torch, the first of equals counts, and the last NaN."""
    channels, windows = job.channels, len(job.starts) - 1
    for image in range(job.images * share // shares, job.images * (share + 1) // shares):
        for window in range(windows):
            place = (image * windows + window) * channels
            best, positions = at(job.pooled, place), at(job.positions, place)
            for c in range(channels):
                best[c], positions[c] = -np.inf, job.pixels[job.starts[window]]
            for entry in range(job.starts[window], job.starts[window + 1]):
                pixel = job.pixels[entry]
                values = at(job.full, (image * job.image_size + pixel) * channels)
                for c in range(channels):
                    better = (values[c] > best[c]) | (values[c] != values[c])
                    best[c] = values[c] if better else best[c]
                    positions[c] = pixel if better else positions[c]
    return GO_ON


def average(job: Pooling, share: int, shares: int) -> int:
    channels, windows = job.channels, len(job.starts) - 1
    for image in range(job.images * share // shares, job.images * (share + 1) // shares):
        for window in range(windows):
            pooled = at(job.pooled, (image * windows + window) * channels)
            part = np.float32(1) / job.divisors[window]
            for c in range(0 if job.backward else channels):
                pooled[c] = 0
            for entry in range(job.starts[window], job.starts[window + 1]):
                full = at(job.full, (image * job.image_size + job.pixels[entry]) * channels)
                target, source = (full, pooled) if job.backward else (pooled, full)
                for c in range(channels):
                    target[c] += part * source[c]
    return GO_ON
