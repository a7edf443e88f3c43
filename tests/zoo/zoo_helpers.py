"""What the tests name in zoo settings, by this module's path."""

import os
import signal
from typing import ClassVar

import gymnasium as gym
import numpy as np
from stable_baselines3.common.callbacks import BaseCallback


class Crash(Exception):
    pass


class Interrupt(BaseCallback):
    """Ends the run at the step in INTERRUPT_AT: by an exception, or with INTERRUPT_BY's signal."""

    def _on_step(self):
        if self.num_timesteps == int(os.environ.get("INTERRUPT_AT", 0)):
            if "INTERRUPT_BY" not in os.environ:
                raise Crash
            signal.raise_signal(getattr(signal, os.environ["INTERRUPT_BY"]))
        return True


class Drift(gym.Env):
    """A simulator that is not one of Gymnasium's."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (1,))
    action_space = gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.np_random.normal(size=1).astype(np.float32)
        return self.position, {}

    def step(self, action):
        self.position = self.position + action + np.float32(self.np_random.normal())
        return self.position, -abs(self.position.item()), False, False, {}


class Items(gym.Env):
    """Take each of four items once. The observation does not show which are left."""

    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": 4}
    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(4)

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def reset(self, *, seed=None, options=None):
        self.left = np.ones(4, bool)
        return np.zeros(1, "f"), {}

    def step(self, action):
        assert self.left[action], "an illegal action"
        self.left[action] = False
        return np.zeros(1, "f"), 1.0, not self.left.any(), False, {}

    def action_masks(self):
        return self.left.copy()

    def render(self):
        return np.zeros((16, 16, 3), np.uint8)


gym.register("ZooItems-v0", Items)
gym.register("ZooDrift-v0", Drift, max_episode_steps=30)
gym.register("ZooBits-v0", "stable_baselines3.common.envs:BitFlippingEnv", kwargs={"n_bits": 4})


class OwnWrapper(gym.Wrapper):
    pass
