"""Gradient clipping and Adam, on torch's own tensors."""

import numpy as np

from sb3_extras._kernels import lanes
from sb3_extras._kernels.jit import kernel_part
from sb3_extras._kernels.lanes import at
from sb3_extras._kernels.processor import WIDTH
from sb3_extras._kernels.program import GO_ON, STOP
from sb3_extras._kernels.struct import Doubles, Pointer, Struct

# The moments of a dead unit decay towards denormal numbers, which are slow on many processors.
_NEGLIGIBLE = np.float32(1e-32)
_CHUNK = 256  # Threads take whole chunks, so that the same entries are vectorised for any number.

_zeros = lanes.zeros_of(2 * WIDTH)


class Clipping(Struct):
    """All of an optimizer's gradients lie side by side. Infinity turns a limit off."""

    size: int
    gradients: Pointer
    loss: Pointer
    max_norm: float
    max_value: float
    norm_before: Pointer


@kernel_part
def _norm_of(values: Pointer, size: int) -> np.float32:
    squares = _zeros()
    for i in range(0, size, 2 * WIDTH):
        some = lanes.load_up_to(squares, at(values, i), size - i)
        squares = lanes.add_product(squares, some, some)
    return np.sqrt(lanes.total_of(squares))


def clip(job: Clipping, share: int, shares: int) -> int:
    """By value, then by norm. Stops if the loss or the norm is not finite."""
    gradients, limit = job.gradients, np.float32(job.max_value)
    norm = job.norm_before[0] = _norm_of(gradients, job.size)
    if limit < np.inf:
        for i in range(job.size):
            value = gradients[i]
            gradients[i] = limit if value > limit else -limit if value < -limit else value
        norm = _norm_of(gradients, job.size)
    if not (norm < np.inf and abs(job.loss[0]) < np.inf):
        return STOP
    scale = np.float32(job.max_norm / (norm + 1e-6))
    if scale < 1:
        for i in range(job.size):
            gradients[i] *= scale
    return GO_ON


class AdamSettings(Struct):
    rate: Doubles  # One.
    beta1: float
    beta2: float
    epsilon: float
    coupled_decay: float
    decoupled_decay: float


class AdamSlot(Struct):
    size: int
    values: Pointer
    gradient: Pointer
    mean: Pointer
    square: Pointer
    step: Pointer
    settings: AdamSettings


class Adam(Struct):
    slots: list[AdamSlot]


def count_steps(job: Adam, share: int, shares: int) -> int:
    for index in range(len(job.slots)):
        job.slots[index].step[0] += 1
    return GO_ON


def adam_step(job: Adam, share: int, shares: int) -> int:
    zero = np.float32(0)
    for index in range(len(job.slots)):
        slot = job.slots[index]
        settings, step = slot.settings, np.float64(slot.step[0])
        rate = np.float32(settings.rate[0] / (1 - settings.beta1**step))
        unbias = np.float32(1 / np.sqrt(1 - settings.beta2**step))
        gain1, gain2 = np.float32(1 - settings.beta1), np.float32(1 - settings.beta2)
        epsilon, decay = np.float32(settings.epsilon), np.float32(settings.coupled_decay)
        kept = np.float32(1 - settings.rate[0] * settings.decoupled_decay)
        values, gradient, means, squares = slot.values, slot.gradient, slot.mean, slot.square
        chunks = -(-slot.size // _CHUNK)
        start, stop = chunks * share // shares * _CHUNK, chunks * (share + 1) // shares * _CHUNK
        for i in range(start, min(stop, slot.size)):
            g = gradient[i] + decay * values[i]
            mean = means[i] + (g - means[i]) * gain1
            square = squares[i] + (g * g - squares[i]) * gain2
            means[i] = zero if abs(mean) < _NEGLIGIBLE else mean
            squares[i] = zero if square < _NEGLIGIBLE else square
            values[i] = values[i] * kept - rate * mean / (np.sqrt(square) * unbias + epsilon)
    return GO_ON
