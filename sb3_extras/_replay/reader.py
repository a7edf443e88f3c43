"""Samples our buffers into arrays that stay in place, mostly in one compiled call."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecNormalize

from sb3_extras._checks import is_unchanged
from sb3_extras._kernels.jit import bind, kernel
from sb3_extras._kernels.struct import Struct
from sb3_extras._replay.prioritized import PrioritizedReplayBuffer
from sb3_extras._replay.rows import Rows, RowsOfAll, copy_all, plan_rows
from sb3_extras._replay.uniform import UniformReplayBuffer, has_own_reward_scaling
from sb3_extras._replay.windows import Ring, Windows, draw, n_step_returns, prioritize
from sb3_extras._spaces import ActionFormat, by_key, without_key

Summary = tuple[bool, float]  # Of a batch: whether a row ends, and the largest reward per step.

# What a reader does without calling it.
_BYPASSED = ("sample", "_get_samples", "_normalize_obs", "_normalize_reward", "to_torch")
_methods_of = {
    UniformReplayBuffer: attrgetter(*_BYPASSED),
    PrioritizedReplayBuffer: attrgetter(*_BYPASSED, "update_priorities"),
}


def can_read(buffer: Any, env: VecNormalize | None) -> bool:
    methods = _methods_of.get(type(buffer))
    if methods is None or has_own_reward_scaling(env):
        return False
    return all(is_unchanged(method, buffer) for method in methods(buffer))


def check_readable(kind: type) -> None:
    """For a model with memory, which needs the steps before each transition."""
    if kind not in _methods_of:
        raise ValueError(
            f"memory is not possible with a {kind.__name__}, which gives transitions without the "
            "steps that led to them. Leave replay_buffer_class at None."
        )


class _Reading(Struct):
    ring: Ring
    windows: Windows
    copies: RowsOfAll


@kernel
def _read(
    reading: _Reading,
    filled: int,
    beta: float,
    recency: float,
    position: int,
    n_steps: int,
    tapered_slots: int,
    gamma: float,
    reward_scale: float,
    reward_clip: float,
) -> Summary:
    ring, windows = reading.ring, reading.windows
    draw(ring, windows, filled, beta, recency, position)
    n_step_returns(
        ring, windows, position, n_steps, tapered_slots, gamma, reward_scale, reward_clip
    )
    copy_all(reading.copies)
    has_end, largest = False, np.float32(0)
    for i in range(len(windows.rewards)):
        has_end |= windows.discounts[i] == 0
        largest = max(largest, abs(windows.rewards[i] / windows.lengths[i]))
    return has_end, float(largest)


class Reader:
    """`fields` holds the first eight of a `Batch`, as arrays."""

    history: dict[Any, np.ndarray] | None = None

    def __init__(
        self,
        buffer: UniformReplayBuffer,
        size: int,
        env: VecNormalize | None,
        actions: ActionFormat,
    ) -> None:
        self._buffer, self._env, self._methods_of = buffer, env, _methods_of[type(buffer)]
        self.ring = buffer.current_ring()
        self._basis, self._methods = self._look(size, env), self._methods_in_use()
        windows = self.windows = Windows.of_size(size)
        self._copies: list[Rows] = []
        self._fillers: list[Callable[[], None]] = []
        now, then = self._observations(windows.indices, 0), self._observations(windows.last, 1)
        rewards, discounts, weights = (
            getattr(windows, name)[:, None] for name in ("rewards", "discounts", "weights")
        )
        masks = self._masks(windows.indices, 0), self._masks(windows.last, 1)
        taken = self._actions(actions, windows.indices)
        self.fields = now, taken, rewards, discounts, then, weights, *masks
        self._read = bind(
            _read, _Reading(ring=buffer.ring, windows=windows, copies=RowsOfAll(each=self._copies))
        )
        self._errors = np.zeros(size, np.float32)
        self._prioritize = None
        if isinstance(buffer, PrioritizedReplayBuffer):
            self._prioritize = bind(prioritize, buffer.ring, windows.indices, self._errors)

    def _look(self, size: int, env: VecNormalize | None) -> tuple[Any, ...]:
        return size, env, env and env.norm_obs, self._buffer.ring

    def _methods_in_use(self) -> tuple[Any, ...]:
        return self._methods_of(self._buffer), self._env and self._env.normalize_reward

    def is_current(self) -> bool:
        return self._methods_in_use() == self._methods and self._buffer.current_ring() is self.ring

    def fits(self, buffer: Any, size: int, env: VecNormalize | None) -> bool:
        return buffer is self._buffer and self._look(size, env) == self._basis

    def _copied(self, column: np.ndarray, indices: np.ndarray) -> np.ndarray:
        rows, out = plan_rows(column, indices)
        self._copies.append(rows)
        return out

    def _filled(self, values: Callable[[], Any]) -> Any:
        outs = {key: np.array(part, order="C") for key, part in by_key(values()).items()}

        def fill() -> None:
            for key, part in by_key(values()).items():
                outs[key][...] = part

        self._fillers.append(fill)
        return without_key(outs)

    def _observations(self, indices: np.ndarray, side: int) -> Any:
        buffer, env = self._buffer, self._env
        columns = {key: pair[side] for key, pair in buffer.columns.items()}
        if (env and env.norm_obs) or not all(type(each) is np.ndarray for each in columns.values()):
            return self._filled(lambda: buffer.observations_at(indices, side, env))
        outs = {key: self._copied(column, indices) for key, column in columns.items()}  # type: ignore[arg-type]
        return without_key(outs)

    def _actions(self, actions: ActionFormat, indices: np.ndarray) -> np.ndarray:
        stored = self._copied(self._buffer.actions, indices)
        if not actions.discrete or (stored.dtype == np.int64 and not actions.has_start):
            return stored
        return self._filled(lambda: stored.astype(np.int64) - actions.start)

    def _masks(self, indices: np.ndarray, side: int) -> np.ndarray | None:
        buffer = self._buffer
        return self._filled(lambda: buffer.masks_at(indices, side)) if buffer.illegal.size else None

    def read(self, generator: np.random.Generator) -> Summary | None:
        for_draws, for_returns = self._buffer.sampling_arguments(self._env)
        generator.random(out=self.windows.draws)
        summary = self._read(*for_draws, self._buffer.pos, *for_returns)
        for fill in self._fillers:
            fill()
        return summary

    def prioritize(self, errors: np.ndarray) -> bool:
        if self._prioritize is None:
            return True
        buffer: Any = self._buffer
        self._errors[:] = errors
        return self._prioritize(buffer.alpha, buffer.eps, buffer.floor)
