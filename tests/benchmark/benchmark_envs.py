"""Tiny envs for the benchmark's tests. Worker processes load them through --gym-packages."""

import os
import time
from pathlib import Path

import gymnasium as gym
import numpy as np


class Match(gym.Env):
    """Pays 1 for naming the side that is shown. Like some real envs, it uses NumPy's generator."""

    observation_space = gym.spaces.Box(0, 1, (2,))
    steps_of_all_copies = 0

    def __init__(self, trouble=None):
        self.action_space = gym.spaces.Discrete(2)
        self.trouble = trouble
        self.steps = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._show(), {}

    def step(self, action):
        Match.steps_of_all_copies += 1
        self.steps += 1
        if self.steps == 150 and self.trouble:  # later than the check before training goes
            self.trouble()
        reward = float(action == self.side) + np.random.uniform(-0.01, 0.01)
        return self._show(), reward, False, False, {}

    def _show(self):
        self.side = self.np_random.integers(2)
        return np.eye(2, dtype=np.float32)[self.side]


def fail():
    raise RuntimeError("the simulator broke")


def crash():
    os._exit(9)


def wait_at_gate():
    """Holds a run midway, and tells the test which process has it."""
    gate = Path(os.environ["BENCHMARK_GATE"])
    (gate / f"{os.getpid()}.pid").touch()
    while not (gate / "open").exists():
        time.sleep(0.02)


for name, trouble in {"Match": None, "Fail": fail, "Crash": crash, "Gate": wait_at_gate}.items():
    gym.register(f"{name}-v0", Match, max_episode_steps=10, kwargs={"trouble": trouble})
gym.register("Bits-v0", "stable_baselines3.common.envs:BitFlippingEnv", kwargs={"n_bits": 3})
