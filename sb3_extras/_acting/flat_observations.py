"""Gives SB3 a flat Dict in place of observations that it cannot take."""

from typing import Any

import gymnasium as gym
from stable_baselines3.common.vec_env import (
    VecEnv,
    VecEnvWrapper,
    VecTransposeImage,
    is_vecenv_wrapped,
)

from sb3_extras._acting.lean_vec_env import vectorized
from sb3_extras._networks.images import mixes_channel_orders
from sb3_extras._spaces import check_observations, env_space_of, flat_space, flattened


def wrapped(env: gym.Env | VecEnv, verbose: int, monitor_wrapper: bool) -> VecEnv:
    """Vectorises the env if need be."""
    if not isinstance(env, VecEnv):
        env = vectorized(env, verbose, monitor_wrapper)
    check_observations(env.observation_space)
    if flat_space(env.observation_space) is not env.observation_space:
        env = VecFlatObservations(env)
    if mixes_channel_orders(env.observation_space) and not is_vecenv_wrapped(
        env, VecTransposeImage
    ):
        env = VecTransposeImage(env, skip=True)  # Our networks take either order.
    return env


def policy_for(space: gym.Space, policy: Any) -> Any:
    """The user need not know that the env's observations become a Dict."""
    becomes_dict = flat_space(space) is not space or env_space_of(space) is not space
    return "MultiInputPolicy" if becomes_dict and policy in ("MlpPolicy", "CnnPolicy") else policy


class VecFlatObservations(VecEnvWrapper):
    def __init__(self, venv: VecEnv) -> None:
        super().__init__(venv, flat_space(venv.observation_space))

    def reset(self) -> Any:
        return flattened(self.venv.reset(), self.observation_space)

    def step_wait(self) -> Any:
        observations, rewards, dones, infos = self.venv.step_wait()
        space = self.observation_space
        for env in dones.nonzero()[0]:
            if (last := infos[env].get("terminal_observation")) is not None:
                infos[env]["terminal_observation"] = flattened(last, space)
        return flattened(observations, space), rewards, dones, infos
