"""From observations and replayed transitions to the inputs of fused networks."""

from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_extras._kernels.jit import bind, kernel
from sb3_extras._kernels.lanes import padded
from sb3_extras._kernels.native import Random, uniform
from sb3_extras._kernels.struct import (
    DoubleMatrix,
    Doubles,
    IntegerMatrix,
    Integers,
    Matrix,
    Struct,
    Vector,
    row,
)
from sb3_extras._networks.normalizer import ABSOLUTE_FLOOR, CLIP, RELATIVE_FLOOR
from sb3_extras._replay.uniform import UniformReplayBuffer
from sb3_extras._replay.windows import Ring, Windows, draw, measure
from sb3_extras._spaces import by_key

_SOURCE_FIELDS = {np.dtype("f4"): "floats", np.dtype("f8"): "doubles", np.dtype("i8"): "integers"}


class Copy(Struct):
    """Takes `rows` of the one source that is set to the columns of `target` from `offset` on."""

    floats: Matrix
    doubles: DoubleMatrix
    integers: IntegerMatrix
    width: int
    rows: Integers
    target: Matrix
    offset: int
    start: Integers  # If set, it is subtracted.
    choices: Integers  # If set, each column becomes one-hot.
    mean: Doubles  # If set, the columns are normalised.
    variance: Doubles
    scale: Doubles


class Copies(Struct):
    each: list[Copy]


class Batch(Struct):
    windows: Windows
    inputs: Matrix
    next_inputs: Matrix
    actions: Matrix
    illegal: Matrix
    next_illegal: Matrix
    targets: Vector
    errors: Vector
    totals: Doubles  # Of the algorithm's logged figures, over the burst.


class _Sampler(Struct):
    random: Random
    ring: Ring
    windows: Windows
    copies: Copies


@kernel
def run_copies(copies: Copies) -> None:
    for index in range(len(copies.each)):
        copy = copies.each[index]
        mean, scale, choices = copy.mean, copy.scale, copy.choices
        for j in range(len(mean)):
            floor = RELATIVE_FLOOR * mean[j] * mean[j] + ABSOLUTE_FLOOR
            scale[j] = 1 / np.sqrt(copy.variance[j] + floor)
        for i in range(len(copy.rows)):
            out, at, source = row(copy.target, i), copy.offset, copy.rows[i]
            for j in range(copy.width):
                if copy.floats.size:
                    value = np.float64(copy.floats[source, j])
                elif copy.doubles.size:
                    value = np.float64(np.float32(copy.doubles[source, j]))
                else:
                    value = np.float64(copy.integers[source, j])
                if len(choices):
                    if not 0 <= value < choices[j]:
                        raise ValueError("A discrete observation lies outside its space")
                    for choice in range(choices[j]):
                        out[at + choice] = choice == int(value)
                    at += choices[j]
                elif len(mean):
                    out[at + j] = min(max((value - mean[j]) * scale[j], -CLIP), CLIP)
                else:
                    out[at + j] = value - copy.start[j] if len(copy.start) else value


@kernel
def _sample(
    sampler: _Sampler,
    filled: int,
    beta: float,
    position: int,
    n_steps: int,
    gamma: float,
    reward_scale: float,
    reward_clip: float,
) -> None:
    windows = sampler.windows
    for i in range(len(windows.draws)):
        windows.draws[i] = uniform(sampler.random)
    draw(sampler.ring, windows, filled, beta)
    measure(sampler.ring, windows, position, n_steps, gamma, reward_scale, reward_clip)
    run_copies(sampler.copies)


def _copy_from(source: np.ndarray, rows: np.ndarray, target: np.ndarray) -> Copy:
    fields = {_SOURCE_FIELDS[source.dtype]: source}
    return Copy(width=source.shape[1], rows=rows, target=target, **fields)


def n_features(model: Any) -> int:
    return spaces.flatdim(model.observation_space)


def _observation_copies(
    model: Any, sources: dict, rows: np.ndarray, target: np.ndarray
) -> list[Copy]:
    """What SB3's preprocessing, our normaliser and the flattening extractors do together."""
    moments = model.policy.normalizer.by_key if model._normalizes() else {}
    copies, offset = [], 0
    for key, space in by_key(model.observation_space).items():
        copy = _copy_from(sources[key], rows, target)
        copy.offset = offset
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
            copy.choices = np.ravel(counts).astype(np.int64)
        if key in moments:
            copy.mean, copy.variance = moments[key].mean.numpy(), moments[key].variance.numpy()
            copy.scale = np.zeros_like(copy.mean)
        offset += spaces.flatdim(space)
        copies.append(copy)
    return copies


class Staging:
    """Room for observations of any type, from which `copies` takes them to `target`."""

    def __init__(self, model: Any, target: np.ndarray) -> None:
        parts, count = by_key(model.observation_space), len(target)
        self._rooms = {
            key: np.zeros((count, *part.shape), np.float32) for key, part in parts.items()
        }
        sources = {key: room.reshape(count, -1) for key, room in self._rooms.items()}
        self.copies = Copies(each=_observation_copies(model, sources, np.arange(count), target))

    def put(self, observations: Any) -> None:
        for key, room in self._rooms.items():
            room[...] = (observations if key is None else observations[key]).reshape(room.shape)


class BatchReader:
    """Fills a `Batch`, in one call for plain arrays and by way of the buffer for the rest."""

    def __init__(self, model: Any, size: int, width: int, n_figures: int, random: Random) -> None:
        buffer: UniformReplayBuffer = model.replay_buffer
        actions, capacity, windows = model._actions, buffer.rewards.size, Windows.of_size(size)
        batch = self.batch = Batch(windows=windows, totals=np.zeros(n_figures))
        batch.inputs, batch.next_inputs = padded(size, width), padded(size, width)
        batch.illegal, batch.next_illegal = np.zeros((2, size, actions.n_choices), np.float32)
        batch.targets, batch.errors = np.zeros((2, size), np.float32)
        batch.actions = np.zeros((size, actions.size), np.float32)
        self._buffer, self._start = buffer, actions.start
        self._sides = [(windows.indices, batch.inputs), (windows.last, batch.next_inputs)]
        self._stagings = [Staging(model, inputs) for _, inputs in self._sides]
        self._observations_in_place = all(
            isinstance(column, np.ndarray) and column.dtype in _SOURCE_FIELDS
            for column, _ in buffer.columns.values()
        )
        copies = []
        for side, (rows, inputs) in enumerate(self._sides if self._observations_in_place else ()):
            columns: dict[Any, Any] = buffer.columns
            sources = {key: pair[side].reshape(capacity, -1) for key, pair in columns.items()}
            copies += _observation_copies(model, sources, rows, inputs)
        self._actions = buffer.actions.reshape(capacity, -1)
        self._actions_in_place = buffer.actions.dtype in _SOURCE_FIELDS
        if self._actions_in_place:
            copies.append(_copy_from(self._actions, windows.indices, batch.actions))
            copies[-1].start = actions.start
        sampler = _Sampler(
            random=random, ring=buffer.ring, windows=windows, copies=Copies(each=copies)
        )
        self._sample = bind(_sample, sampler)

    def read(self, env: Any, reward_scale: float) -> None:
        buffer, batch = self._buffer, self.batch
        self._sample(*buffer._sampling_arguments(env, reward_scale))
        if not self._observations_in_place or (env is not None and env.norm_obs):
            for side, staging in enumerate(self._stagings):
                staging.put(buffer._observe(self._sides[side][0], side, env))
                run_copies(staging.copies)
        if not self._actions_in_place:
            batch.actions[:] = self._actions[batch.windows.indices] - self._start
        if buffer.illegal.size:
            flags = buffer.illegal.reshape(-1, *buffer.illegal.shape[2:])
            batch.illegal[:] = flags[batch.windows.indices, 0]
            batch.next_illegal[:] = flags[batch.windows.last, 1]
