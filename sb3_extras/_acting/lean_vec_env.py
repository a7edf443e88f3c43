"""The vectorised wrappers for envs that were given unwrapped."""

import copy
import functools
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.env_util import is_wrapped
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv
from stable_baselines3.common.vec_env.patch_gym import _patch_env

from sb3_extras._spaces import check_observations, flat_space, flattened
from sb3_extras._spaces.parts import assembled, leaves

_IMMUTABLE = frozenset((bool, int, float, str, np.bool_, np.int64, np.float32, np.float64))


def vectorized(env: gym.Env, verbose: int, monitor_wrapper: bool) -> DummyVecEnv:
    """Wraps it as SB3 would, and says so in SB3's words."""
    env = _patch_env(env)
    if monitor_wrapper and not is_wrapped(env, Monitor):
        if verbose >= 1:
            print("Wrapping the env with a `Monitor` wrapper")
        env = Monitor(env)
    if verbose >= 1:
        print("Wrapping the env in a DummyVecEnv.")
    return (NestedVecEnv if _is_nested(env) else LeanVecEnv)([lambda: env])


def dummy_vec_env(envs: list[gym.Env]) -> DummyVecEnv:
    """SB3's, also for the nested observations that it refuses."""
    kind = NestedVecEnv if _is_nested(envs[0]) else DummyVecEnv
    return kind([lambda env=env: env for env in envs])  # type: ignore[misc]


def _is_nested(env: gym.Env) -> bool:
    return any(len(path) > 1 for path, _ in leaves(env.observation_space))


class NestedVecEnv(DummyVecEnv):
    """SB3's `DummyVecEnv`, for observations with a Dict or Tuple inside another.

    :param env_fns: for each env, a function that makes it.
    """

    def __init__(self, env_fns: list[Callable[[], gym.Env]]) -> None:
        envs = [_patch_env(make()) for make in env_fns]
        check_observations(envs[0].observation_space)
        # SB3 makes room for the flat form, in which the observations are kept.
        self._flat_space = flat = flat_space(envs[0].observation_space)
        show_flat = functools.partial(gym.wrappers.TransformObservation, observation_space=flat)
        super().__init__([functools.partial(show_flat, env, copy.copy) for env in envs])
        self.envs, self.observation_space = envs, envs[0].observation_space
        self._shapes = [part.shape for _, part in leaves(self.observation_space)]

    def _save_obs(self, env_idx: int, obs: Any) -> None:
        super()._save_obs(env_idx, flattened(obs, self._flat_space))

    def _obs_from_buf(self) -> Any:
        parts = zip(self.buf_obs.values(), self._shapes, strict=True)
        columns = (values.reshape(self.num_envs, *shape).copy() for values, shape in parts)
        return assembled(self.observation_space, columns)


class LeanVecEnv(DummyVecEnv):
    """Gives what `DummyVecEnv` gives, whose deep copies cost as much as a small update."""

    def step_wait(self) -> Any:
        (env,) = self.envs
        obs, self.buf_rews[0], terminated, truncated, info = env.step(self.actions[0])
        self.buf_dones[0], self.buf_infos[0] = terminated or truncated, info
        info["TimeLimit.truncated"] = truncated and not terminated
        if terminated or truncated:
            # Copied now, since an env may reuse the array when it is reset.
            info["terminal_observation"] = copy.deepcopy(obs)
            obs, self.reset_infos[0] = env.reset()
        if (array := self.buf_obs.get(None)) is None:  # type: ignore[call-overload]
            self._save_obs(0, obs)
            obs = self._obs_from_buf()
        else:
            array[0] = obs
            obs = array.copy()
        copied = info.copy()
        if not _IMMUTABLE.issuperset(map(type, info.values())):
            copied.update({key: _deep_copy(value) for key, value in info.items()})
        return obs, self.buf_rews.copy(), self.buf_dones.copy(), [copied]


def _deep_copy(value: Any) -> Any:
    if type(value) is np.ndarray and not value.dtype.hasobject:
        return value.copy("K")
    return value if type(value) in _IMMUTABLE else copy.deepcopy(value)
