"""Finds what an env carries over from one episode to the next, which no replay brings back.

A replay can arrive at the right observation and still leave a counter or a physics world behind,
whose effect shows only later. So the env's attributes are compared too.
"""

import hashlib
import inspect
import io
import logging
import os
from collections import deque
from collections.abc import Iterable, Iterator
from types import ModuleType

import gymnasium as gym
import numpy as np
import torch
from gymnasium.envs.registration import EnvSpec
from stable_baselines3.common.monitor import Monitor

from sb3_extras._acting.sub_envs import layers_of

# Wrappers, attributes, values and packages that have no effect on the steps.
_ONLOOKERS = (
    Monitor,
    gym.wrappers.RecordEpisodeStatistics,
    gym.wrappers.PassiveEnvChecker,
    gym.wrappers.OrderEnforcing,
    gym.wrappers.RecordVideo,
    gym.wrappers.RenderCollection,
    gym.wrappers.HumanRendering,
)
_BOOKKEEPING = (
    "_np_random_seed",
    "_saved_kwargs",
    "_ezpickle_args",
    "_ezpickle_kwargs",
    "render_mode",
    "mujoco_renderer",
)
# The model seeds and samples this space, so its generator says nothing of the env.
_SHARED_WITH_THE_MODEL = ("action_space", "_action_space")
_NO_STATE = (gym.Env, EnvSpec, type, ModuleType, os.PathLike, io.IOBase, logging.Logger)
# MuJoCo does have an effect, but a reset clears all of its data.
_HARMLESS_PACKAGES = ("mujoco", "pygame", "matplotlib", "_thread", "threading")

# An env may hold a whole data set. What is beyond these, in one attribute, is not looked at.
_MOST_VALUES, _MOST_BYTES = 100_000, 2**24

# By the wrapper's depth and the attribute's name: the hash, and the length if it is a list.
Digests = dict[tuple[int, str], tuple[bytes, int]]


class Survey:
    """The state of an env and its wrappers at one moment."""

    def __init__(self, env: gym.Env) -> None:
        self.digests: Digests = {}
        self._unreadable: dict[str, list[object]] = {}
        for depth, layer in enumerate(_layers(env)):
            for name, value in [*vars(layer).items()]:
                if name in _BOOKKEEPING or name in _SHARED_WITH_THE_MODEL:
                    continue
                label, (digest, unreadable) = f"{type(layer).__name__}.{name}", _read(value)
                if unreadable:
                    self._unreadable[label] = unreadable
                elif digest:
                    length = len(value) if isinstance(value, list) else 0
                    self.digests[depth, label] = digest, length

    def unreadable_part_kept_since(self, earlier: "Survey") -> str | None:
        """Names a native object, such as a physics world, that has outlived a reset."""
        old = {id(part) for parts in earlier._unreadable.values() for part in parts}
        for label, parts in self._unreadable.items():
            if not old.isdisjoint(map(id, parts)):
                return f"{label} is kept from one episode to the next, and cannot be read"
        return None

    def difference_from(self, recorded: Digests) -> str | None:
        for key, (digest, length) in recorded.items():
            own_digest, own_length = self.digests.get(key, (b"", 0))
            is_a_log = length > own_length
            if digest != own_digest and not is_a_log:
                return f"after the replay {key[1]} is not what it was in the run"
        return None


def _layers(env: gym.Env) -> list[gym.Env]:
    """Innermost first."""
    return [layer for layer in reversed(layers_of(env)) if type(layer) not in _ONLOOKERS]


def _read(root: object) -> tuple[bytes | None, list[object]]:
    """A hash of what `root` holds, if anything, and the parts that do not show their state."""
    hasher, empty, unreadable = hashlib.sha256(), True, []
    visited: dict[int, object] = {}  # Holding on to a value keeps its id from being used again.
    pending: list[Iterator[object]] = [iter([root])]
    for _ in range(_MOST_VALUES):
        if not pending:
            break
        if (value := next(pending[-1], pending)) is pending:
            pending.pop()
            continue
        try:
            if (content := _content(value)) is not None:
                hasher.update(content)
                empty = False
            elif not _is_harmless(value) and id(value) not in visited:
                visited[id(value)] = value
                pending.append(iter(_parts(value)))
        except Exception:  # Whatever a foreign object raises when it is asked for its state.
            unreadable.append(value)
    return None if empty else hasher.digest(), unreadable


def _content(value: object) -> bytes | None:
    if isinstance(value, int | float | complex | str | np.generic):
        return f"{value!r},".encode()
    if isinstance(value, bytes | bytearray):
        return bytes(value[:_MOST_BYTES])
    if isinstance(value, torch.Tensor):
        value = value.numpy(force=True)
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return np.asarray(value).flat[: _MOST_BYTES // max(value.itemsize, 1)].tobytes()
    return None


def _is_harmless(value: object) -> bool:
    package = str(type(value).__module__).partition(".")[0]
    if value is None or package in _HARMLESS_PACKAGES:
        return True
    return isinstance(value, _NO_STATE) or inspect.isroutine(value)


def _parts(value: object) -> Iterable[object]:
    """What pickle would store."""
    if isinstance(value, dict):
        return [*value.keys(), *value.values()]
    if isinstance(value, list | tuple | deque):
        return [*value]
    if isinstance(value, set | frozenset):  # Its order differs between processes.
        return sorted(_read(member)[0] or b"" for member in value)
    if isinstance(value, np.random.Generator):  # Not its seed, which a replay does not restore.
        return [value.bit_generator.state]
    recipe = value.__reduce_ex__(4)
    if isinstance(recipe, str):
        return [recipe]
    return [*recipe[1:3], *([*items] for items in recipe[3:5] if items is not None)]
