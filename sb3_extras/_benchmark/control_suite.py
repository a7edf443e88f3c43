"""DeepMind Control's tasks (Tassa 2018), as the published agents were run on them."""

import os
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_extras._input.extras import import_extra

ACTION_REPEAT = 2  # Papers count the simulator's steps, and a suite counts decisions.
TUNED_ON = (
    *("acrobot-swingup", "cheetah-run", "finger-turn-hard"),
    *("hopper-hop", "reacher-hard", "walker-run"),
)
HELD_OUT = (
    *("cartpole-balance", "cartpole-swingup", "finger-spin", "finger-turn-easy", "fish-swim"),
    *("hopper-stand", "pendulum-swingup", "quadruped-run", "quadruped-walk", "reacher-easy"),
    *("walker-stand", "walker-walk"),
)
LARGE = ("dog-trot", "humanoid-walk")  # Held out for longer.


def env_id(task: str) -> str:
    return f"sb3_extras/{task}-v0"


def _flat(time_step: Any) -> np.ndarray:
    parts = [np.ravel(part) for part in time_step.observation.values()]
    return np.concatenate(parts, dtype=np.float32)


class ControlTask(gym.Env[np.ndarray, np.ndarray]):
    """Shows the flattened state. Its episodes end only by their time limit."""

    def __init__(self, task: str) -> None:
        os.environ.setdefault("MUJOCO_GL", "disable")  # Nothing is drawn, so no display is needed.
        domain, name = task.split("-", 1)
        suite = import_extra("dm_control.suite", "control", "DeepMind Control")
        self._task = suite.load(domain, name.replace("-", "_"))
        bounds = self._task.action_spec()
        self.action_space = spaces.Box(*np.float32([bounds.minimum, bounds.maximum]))  # type: ignore[arg-type, misc]
        self.observation_space = spaces.Box(-np.inf, np.inf, _flat(self._task.reset()).shape)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._task.task.random.seed(self.np_random.integers(2**32))
        return _flat(self._task.reset()), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        steps = [self._task.step(action) for _ in range(ACTION_REPEAT)]
        reward = float(sum(each.reward for each in steps))
        return _flat(steps[-1]), reward, False, steps[-1].last(), {}
