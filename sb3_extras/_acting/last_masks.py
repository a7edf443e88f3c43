"""Asks envs for their last state's mask at a time limit, before a `DummyVecEnv` resets them."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from sb3_contrib.common.maskable.utils import get_action_masks
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecEnvWrapper

from sb3_extras._checks import is_unchanged


@contextlib.contextmanager
def telling_last_masks(env: VecEnv) -> Iterator[None]:
    """Within it, a truncated step has `info["action_mask"]` wherever the envs can be reached."""
    while isinstance(env, VecEnvWrapper) and is_unchanged(env.env_method, env):
        env = env.venv
    if not (
        isinstance(env, DummyVecEnv)
        and is_unchanged(env.env_method, env)
        and is_unchanged(env.step_wait, env)
    ):
        yield
        return
    vars(env)["step_wait"] = functools.partial(_step_wait, env)
    try:
        yield
    finally:
        del vars(env)["step_wait"]


def _step_wait(venv: Any) -> Any:
    envs, venv.envs = venv.envs, [*map(_Telling, venv.envs)]
    try:
        return type(venv).step_wait(venv)
    finally:
        venv.envs = envs


class _Telling:
    def __init__(self, env: gym.Env) -> None:
        self._env, self.reset = env, env.reset

    def step(self, action: Any) -> Any:
        *outcome, terminated, truncated, info = self._env.step(action)
        if truncated and not terminated and info.get("action_mask") is None:
            with contextlib.suppress(Exception):  # No env has promised a mask beyond its end.
                info = info | {"action_mask": np.array(get_action_masks(self._env), bool)}
        return *outcome, terminated, truncated, info
