"""Gradient clipping, Adam and Polyak averaging, on views of torch's own tensors."""

from typing import Any

import numpy as np
import torch

from sb3_extras._kernels.jit import kernel, kernel_part
from sb3_extras._kernels.lanes import padded
from sb3_extras._kernels.native import Machine, Team, own_share, run
from sb3_extras._kernels.struct import Integers, Struct, Vector

Gradients = dict[torch.Tensor, np.ndarray]

# The moments of a dead unit decay towards denormal numbers, which are slow on many processors.
_NEGLIGIBLE = np.float32(1e-32)
_PARAMETERS_PER_THREAD = 16_000
_CHUNK = 256  # Threads take whole chunks, so that the same entries are vectorised for any number.


def flat_view(tensor: torch.Tensor) -> np.ndarray:
    return tensor.detach().view(-1).numpy()


class Split(Struct):
    """Deals out the chunks of several arrays in one run, so that a twin stays with its thread."""

    team: Team
    first_chunks: Integers  # Of each array, and then the number of all chunks.


def _plan_split(machine: Machine, worker: Any, job_type: type, arrays: list[np.ndarray]) -> Split:
    team = Team.of(machine, worker, job_type, sum(map(len, arrays)) // _PARAMETERS_PER_THREAD)
    chunks = [0, *(-(-len(array) // _CHUNK) for array in arrays)]
    return Split(team=team, first_chunks=np.cumsum(chunks, dtype=np.int64))


@kernel_part
def _own_entries(split: Split, index: int, length: int) -> tuple[np.uint64, np.uint64]:
    """The calling thread's part of array number `index`."""
    firsts = split.first_chunks
    start, stop = own_share(split.team, firsts[len(firsts) - 1])
    start, stop = (start - firsts[index]) * _CHUNK, (stop - firsts[index]) * _CHUNK
    return np.uint64(min(max(start, 0), length)), np.uint64(min(max(stop, 0), length))


class Settings(Struct):
    rate: float
    beta1: float
    beta2: float
    epsilon: float


class Slot(Struct):
    values: Vector
    gradient: Vector
    mean: Vector
    square: Vector
    step: Vector
    settings: Settings


class Adam(Struct):
    slots: list[Slot]
    max_norm: float  # 0 turns either kind of clipping off.
    max_value: float
    scale: Vector  # What the clipping by norm multiplies this step's gradient with.
    split: Split


class AdamView:
    """Keeps an `Adam` struct in step with the torch optimizer whose state it works on."""

    def __init__(
        self, machine: Machine, optimizer: torch.optim.Optimizer, gradients: Gradients
    ) -> None:
        self._groups = [(group, Settings()) for group in optimizer.param_groups]
        self._seen: list[object] = []
        slots = []
        for group, settings in self._groups:
            for parameter in group["params"]:
                state = optimizer.state[parameter]
                if not state:
                    state["step"] = torch.zeros((), dtype=torch.float32)
                    state["exp_avg"] = torch.zeros_like(parameter)
                    state["exp_avg_sq"] = torch.zeros_like(parameter)
                gradients[parameter] = padded(1, parameter.numel())[0, : parameter.numel()]
                slot = Slot(values=flat_view(parameter), gradient=gradients[parameter])
                slot.mean, slot.square = flat_view(state["exp_avg"]), flat_view(state["exp_avg_sq"])
                slot.step, slot.settings = flat_view(state["step"]), settings
                slots.append(slot)
        self.struct = Adam(slots=slots, scale=np.ones(1, np.float32))
        self.struct.split = _plan_split(machine, _step_share, Adam, [slot.values for slot in slots])

    def refresh(self, max_norm: float | None, max_value: float | None) -> None:
        current: list[object] = [max_norm, max_value]
        for group, _ in self._groups:
            current += (group["lr"], *group["betas"], group["eps"])
        if current == self._seen:
            return
        self._seen = current
        self.struct.max_norm, self.struct.max_value = max_norm or 0, max_value or 0
        for group, settings in self._groups:
            settings.rate, settings.epsilon = group["lr"], group["eps"]
            settings.beta1, settings.beta2 = group["betas"]


@kernel_part
def descend(adam: Adam) -> None:
    """Clip by value, then by norm, then take one step."""
    limit = np.float32(adam.max_value if adam.max_value else np.inf)
    adam.scale[0] = 1
    if adam.max_norm:
        norm_squared = 0.0
        for index in range(len(adam.slots)):
            gradient = adam.slots[index].gradient
            for i in range(len(gradient)):
                size = np.float64(limit if abs(gradient[i]) > limit else gradient[i])
                norm_squared += size * size
        adam.scale[0] = min(1.0, adam.max_norm / (np.sqrt(norm_squared) + 1e-6))
    for index in range(len(adam.slots)):
        adam.slots[index].step[0] += 1
    run(adam.split.team, adam)


def _step_share(adam: Adam) -> None:
    limit, scale = np.float32(adam.max_value if adam.max_value else np.inf), adam.scale[0]
    for index in range(len(adam.slots)):
        slot = adam.slots[index]
        settings, zero = slot.settings, np.float32(0)
        rate = np.float32(settings.rate / (1 - settings.beta1 ** np.float64(slot.step[0])))
        unbias = np.float32(1 / np.sqrt(1 - settings.beta2 ** np.float64(slot.step[0])))
        gain1, gain2 = np.float32(1 - settings.beta1), np.float32(1 - settings.beta2)
        epsilon = np.float32(settings.epsilon)
        values, gradient, means, squares = slot.values, slot.gradient, slot.mean, slot.square
        start, stop = _own_entries(adam.split, index, len(values))
        for i in range(start, stop):
            g = gradient[i]
            g = (limit if g > limit else -limit if g < -limit else g) * scale
            mean = means[i] + (g - means[i]) * gain1
            square = squares[i] + (g * g - squares[i]) * gain2
            means[i] = zero if abs(mean) < _NEGLIGIBLE else mean
            squares[i] = zero if square < _NEGLIGIBLE else square
            values[i] -= rate * mean / (np.sqrt(square) * unbias + epsilon)


class Follower(Struct):
    source: Vector
    target: Vector


class Targets(Struct):
    followers: list[Follower]
    tau: Vector
    split: Split


def plan_targets(machine: Machine, online: torch.nn.Module, trailing: torch.nn.Module) -> Targets:
    followers = [
        Follower(source=flat_view(source), target=flat_view(target))
        for source, target in zip(online.parameters(), trailing.parameters(), strict=True)
    ]
    split = _plan_split(machine, _follow_share, Targets, [each.target for each in followers])
    return Targets(followers=followers, tau=np.zeros(1, np.float32), split=split)


@kernel
def follow(targets: Targets, tau: float) -> None:
    targets.tau[0] = tau
    run(targets.split.team, targets)


def _follow_share(targets: Targets) -> None:
    tau = targets.tau[0]
    for index in range(len(targets.followers)):
        source, target = targets.followers[index].source, targets.followers[index].target
        start, stop = _own_entries(targets.split, index, len(target))
        for i in range(start, stop):
            target[i] = source[i] if tau == 1 else target[i] + tau * (source[i] - target[i])
