"""LayerNorm along the rows of contiguous floats, and batch norm down their columns."""

import numpy as np

from sb3_extras._kernels import lanes
from sb3_extras._kernels.lanes import add, add_product, at, load_up_to, repeat, store_up_to
from sb3_extras._kernels.processor import WIDTH
from sb3_extras._kernels.program import GO_ON
from sb3_extras._kernels.struct import Pointer, Struct
from sb3_extras._kernels.vector_math import at_least, on_lanes

_zeros = lanes.zeros_of(WIDTH)
_minus, _times = on_lanes(lambda a, b: a - b), on_lanes(lambda a, b: a * b)
_at_least, _rsqrt_of_sum = on_lanes(at_least), on_lanes(lambda a, b: 1 / (a + b).call("sqrt"))


class Norm(Struct):
    rows: int
    width: int
    epsilon: float
    relu: bool
    source: Pointer
    gain: Pointer
    shift: Pointer
    out: Pointer
    mean: Pointer
    inverse_std: Pointer


def normalize_rows(job: Norm, share: int, shares: int) -> int:
    width, part, gain, shift = job.width, np.float32(1 / job.width), job.gain, job.shift
    lowest = np.float32(0 if job.relu else -np.inf)
    for i in range(job.rows * share // shares, job.rows * (share + 1) // shares):
        values, out = at(job.source, i * width), at(job.out, i * width)
        mean = variance = np.float32(0)
        for j in range(width):
            mean += values[j]
        mean *= part
        for j in range(width):
            variance += (values[j] - mean) * (values[j] - mean)
        scale = np.float32(1) / np.sqrt(variance * part + np.float32(job.epsilon))
        for j in range(width):
            value = (values[j] - mean) * scale * gain[j] + shift[j]
            out[j] = lowest if value < lowest else value
        job.mean[i], job.inverse_std[i] = mean, scale
    return GO_ON


class NormBackward(Struct):
    rows: int
    width: int
    gradient: Pointer
    source: Pointer
    mean: Pointer
    inverse_std: Pointer
    gain: Pointer
    source_gradient: Pointer
    gain_gradient: Pointer
    shift_gradient: Pointer


def normalize_rows_backward(job: NormBackward, share: int, shares: int) -> int:
    width, part, gain = job.width, np.float32(1 / job.width), job.gain
    for j in range(width):
        job.gain_gradient[j] = job.shift_gradient[j] = 0
    for i in range(job.rows):
        values, gradient = at(job.source, i * width), at(job.gradient, i * width)
        mean, scale, out = job.mean[i], job.inverse_std[i], at(job.source_gradient, i * width)
        level = slope = np.float32(0)
        for j in range(width):
            weighted = gradient[j] * (values[j] - mean) * scale
            job.gain_gradient[j] += weighted
            job.shift_gradient[j] += gradient[j]
            level += gradient[j] * gain[j]
            slope += weighted * gain[j]
        level, slope = level * part, slope * part * scale
        for j in range(width):
            out[j] = (gradient[j] * gain[j] - level - (values[j] - mean) * slope) * scale
    return GO_ON


def normalize_columns(job: Norm, share: int, shares: int) -> int:
    zeros, width = _zeros(), job.width
    part = repeat(zeros, np.float32(1 / job.rows))
    lowest = repeat(zeros, np.float32(0 if job.relu else -np.inf))
    for j in range(0, width, WIDTH):
        count, end, mean, squares = width - j, job.rows * width, zeros, zeros
        for i in range(j, end, width):
            mean = add(mean, load_up_to(zeros, at(job.source, i), count))
        mean = _times(mean, part)
        for i in range(j, end, width):
            centred = _minus(load_up_to(zeros, at(job.source, i), count), mean)
            squares = add_product(squares, centred, centred)
        scale = _rsqrt_of_sum(_times(squares, part), repeat(zeros, np.float32(job.epsilon)))
        store_up_to(at(job.mean, j), mean, count)
        store_up_to(at(job.inverse_std, j), scale, count)
        scale = _times(scale, load_up_to(zeros, at(job.gain, j), count))
        shift = load_up_to(zeros, at(job.shift, j), count)
        for i in range(j, end, width):
            centred = _minus(load_up_to(zeros, at(job.source, i), count), mean)
            store_up_to(
                at(job.out, i), _at_least(add_product(shift, centred, scale), lowest), count
            )
    return GO_ON


def normalize_columns_backward(job: NormBackward, share: int, shares: int) -> int:
    zeros, width = _zeros(), job.width
    part = repeat(zeros, np.float32(1 / job.rows))
    for j in range(0, width, WIDTH):
        count, end, level, slope = width - j, job.rows * width, zeros, zeros
        mean = load_up_to(zeros, at(job.mean, j), count)
        scale = load_up_to(zeros, at(job.inverse_std, j), count)
        for i in range(j, end, width):
            gradient = load_up_to(zeros, at(job.gradient, i), count)
            centred = _minus(load_up_to(zeros, at(job.source, i), count), mean)
            level, slope = add(level, gradient), add_product(slope, gradient, centred)
        slope = _times(slope, scale)
        store_up_to(at(job.shift_gradient, j), level, count)
        store_up_to(at(job.gain_gradient, j), slope, count)
        level, slope = _times(level, part), _times(_times(slope, part), scale)
        scale = _times(scale, load_up_to(zeros, at(job.gain, j), count))
        for i in range(j, end, width):
            centred = _minus(load_up_to(zeros, at(job.source, i), count), mean)
            explained = add_product(level, centred, slope)
            rest = _minus(load_up_to(zeros, at(job.gradient, i), count), explained)
            store_up_to(at(job.source_gradient, i), _times(rest, scale), count)
    return GO_ON
