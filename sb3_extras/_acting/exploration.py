"""Exploration that keeps state per env."""

import copy
from collections.abc import Iterable
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.noise import ActionNoise, NormalActionNoise, VectorizedActionNoise

from sb3_extras._checks import is_library_code, is_unchanged
from sb3_extras._spaces import ActionFormat, by_key

_SB3_NORMAL = next(filter(is_library_code, [NormalActionNoise.__call__]), None)


class CorrelatedNoise(VectorizedActionNoise):
    """`x = memory * x + sigma * N(0, 1)` in every env at once.

    With memory 0 this is white noise; with `1 - theta`, an Ornstein-Uhlenbeck process at dt 1.
    """

    def __init__(
        self, n_envs: int, size: int, memory: float, sigma: float, generator: np.random.Generator
    ) -> None:
        self.n_envs, self.memory, self.sigma = n_envs, memory, sigma
        self.state = np.zeros((n_envs, size), np.float32)
        self.generator = generator

    def __call__(self) -> np.ndarray:
        fresh = self.generator.standard_normal(self.state.shape, np.float32)
        if self.sigma != 1:
            fresh = fresh * self.sigma
        self.state = self.memory * self.state + fresh if self.memory else fresh
        return self.state.copy()

    def reset(self, indices: Iterable[int] | None = None) -> None:
        self.state[slice(None) if indices is None else list(indices)] = 0

    def restart(self, envs: np.ndarray) -> None:
        """Like `reset`, but to a draw from the long-run distribution and not to 0."""
        fresh = self.generator.standard_normal(self.state[envs].shape, np.float32)
        self.state[envs] = fresh * self.sigma / np.sqrt(1 - self.memory**2)

    def resize(self, n_envs: int) -> None:
        if n_envs != self.n_envs:
            self.n_envs, self.state = n_envs, np.zeros((n_envs, self.state.shape[1]), np.float32)

    def __repr__(self) -> str:
        return f"CorrelatedNoise(memory={self.memory}, sigma={self.sigma})"


def has_own_sample(space: spaces.Space) -> bool:
    """Whether the user says what a random action is, for the space or for a part of it."""
    inner = getattr(space, "spaces", ())
    parts = inner.values() if isinstance(inner, dict) else inner
    return not is_unchanged(space.sample, space) or any(map(has_own_sample, parts))


def epsilon_greedy(
    values: np.ndarray, masks: np.ndarray | None, epsilon: float, generator: np.random.Generator
) -> tuple[np.ndarray, list[bool]]:
    """Each env's choice, and whether it explores. Each has its own coin."""
    if len(values) == 1:  # The same draw, without the cost of arrays.
        exploring = [generator.random() < epsilon]
    else:
        exploring = (generator.random(len(values)) < epsilon).tolist()
    if True in exploring:
        values = np.where(np.array(exploring)[:, None], generator.random(values.shape), values)
    return (values if masks is None else np.where(masks, values, -np.inf)).argmax(1), exploring


def _check_noise_size(noise: ActionNoise, n_envs: int, size: int) -> None:
    """Draws once from a copy."""
    state = np.random.get_state()
    try:
        drawn = np.size(copy.deepcopy(noise)())
    except Exception:  # It may need a running model, and will then speak for itself.
        return
    finally:
        np.random.set_state(state)
    is_for_all = isinstance(noise, VectorizedActionNoise)
    _check_noise_width(drawn / n_envs if is_for_all else drawn, size)


def _check_noise_width(width: float, size: int) -> None:
    """As in SB3, one value may serve all of an action's dimensions."""
    if width not in (1, size):
        raise ValueError(f"action_noise gives {width:g} values, but an action has {size}")


class HeldActions:
    """Repeats each env's action for as long as was asked when it was chosen."""

    def __init__(self, n_envs: int) -> None:
        self.steps_left = np.zeros(n_envs, np.int64)
        self.actions: np.ndarray | None = None
        self.has_stalled = np.zeros(n_envs, bool)  # Whether a step of this episode changed nothing.

    def apply(self, fresh: np.ndarray, durations: np.ndarray | int) -> np.ndarray:
        holding = self.steps_left > 0
        held = fresh if self.actions is None else self.actions
        self.actions = np.where(holding[:, None], held, fresh)
        self.steps_left = np.where(holding, self.steps_left, durations) - 1
        return self.actions

    def release(self, envs: np.ndarray | slice) -> None:
        self.steps_left[envs] = 0

    def restart(self, envs: np.ndarray | slice) -> None:
        """For a new episode."""
        self.steps_left[envs], self.has_stalled[envs] = 0, False

    def note_stalls(self, before: Any, after: Any) -> None:
        """Where a step can change nothing, as on a grid, a hold builds no momentum."""
        pairs = zip(by_key(before).values(), by_key(after).values(), strict=True)
        same = [(old == new).reshape(len(old), -1).all(axis=1) for old, new in pairs]
        self.has_stalled |= (stalled := np.all(same, axis=0))
        self.release(stalled)


def fitted_noise(noise: Any, n_envs: int, actions: ActionFormat) -> ActionNoise | None:
    """The user's `action_noise`, for so many envs."""
    if noise is None:
        return None
    if not isinstance(noise, ActionNoise):
        raise ValueError(f"action_noise must be an ActionNoise or None, not {noise!r}")
    if not actions.continuous:
        raise ValueError("action_noise applies to Box actions only")
    if isinstance(noise, CorrelatedNoise):
        noise.resize(n_envs)
    elif isinstance(noise, VectorizedActionNoise) and noise.n_envs != n_envs:
        noise = noise.base_noise
    _check_noise_size(noise, n_envs, actions.size)
    return noise


def drawn(noise: Any) -> np.ndarray:
    """`noise()`. NumPy's `normal` spends a twentieth of a small step on checking its arrays."""
    if type(noise).__call__ is _SB3_NORMAL:
        mean, sigma = noise._mu, noise._sigma
        if type(mean) is type(sigma) is np.ndarray and mean.shape == sigma.shape != ():
            return (mean + sigma * np.random.standard_normal(mean.shape)).astype(noise._dtype)
    return noise()


def with_noise(chosen: np.ndarray, noise: np.ndarray) -> np.ndarray:
    noise = np.asarray(noise).reshape(len(chosen), -1)
    _check_noise_width(noise.shape[1], chosen.shape[1])
    return np.minimum(np.maximum(chosen + noise, -1), 1)


def restart_noise(noise: ActionNoise | None, envs: list[int], n_envs: int) -> None:
    if noise is not None and envs:
        noise.reset(**({"indices": envs} if n_envs > 1 else {}))
