"""Presents an env with the bounds of a model that was built from a log."""

from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper


class VecWithSpaces(VecEnvWrapper):
    """Declares other bounds than the env does, and keeps the actions within `limits`."""

    def __init__(
        self, venv: VecEnv, observations: gym.Space, actions: gym.Space, limits: Any
    ) -> None:
        super().__init__(venv, observations, actions)
        self._limits = limits

    def reset(self) -> Any:
        return self.venv.reset()

    def step_async(self, actions: np.ndarray) -> None:
        if (box := self._limits) is not None:
            actions = actions.astype(box.dtype).clip(box.low, box.high)
        self.venv.step_async(actions)

    def step_wait(self) -> Any:
        return self.venv.step_wait()
