"""The envs and the small CNN of the `learning` suite. Importing this registers all checks' envs."""

import importlib
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from gymnasium.envs.toy_text.taxi import TaxiEnv
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

from sb3_extras._benchmark import control_suite
from sb3_extras._benchmark.runs import memory_tasks
from sb3_extras._input.extras import import_extra


class MaskedTaxi(TaxiEnv):
    """Offers a mask of its legal actions, and raises on any other."""

    def action_masks(self) -> np.ndarray:
        return self.action_mask(int(self.s))

    def step(self, a: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        if not self.action_masks()[a]:
            raise RuntimeError(f"Action {a} is illegal")
        return super().step(a)


class TenOfFive(gym.Env[np.ndarray, np.ndarray]):
    """Shows ten numbers below five, and pays a tenth for each that the action repeats."""

    def __init__(self) -> None:
        self.observation_space = self.action_space = spaces.MultiDiscrete([5] * 10)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.shown = self.np_random.integers(5, size=10, dtype=np.int64)
        return self.shown, {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        return self.shown.copy(), float(np.mean(action == self.shown)), True, False, {}


def minatar_breakout() -> gym.Env:
    """With observations that SB3 takes for images."""
    game = importlib.import_module("minatar.gym").BaseEnv("breakout", use_minimal_action_set=True)
    image = spaces.Box(0, 255, (4, 10, 10), np.uint8)
    return gym.wrappers.TransformObservation(
        game, lambda obs: 255 * obs.transpose(2, 0, 1).astype(np.uint8), image
    )


def door_key() -> gym.Env:
    """MiniGrid's smallest, showing the 7 x 7 cells ahead as one vector."""
    wrappers = import_extra("minigrid.wrappers", "minigrid", "MiniGrid")
    grid = wrappers.ImgObsWrapper(gym.make("MiniGrid-DoorKey-5x5-v0").unwrapped)
    return gym.wrappers.FlattenObservation(grid)


class SmallCnn(BaseFeaturesExtractor):
    """One convolution, for images below the 36 x 36 that SB3's default CNN needs."""

    def __init__(self, observation_space: spaces.Box) -> None:
        channels, height, width = observation_space.shape
        super().__init__(observation_space, 16 * (height - 2) * (width - 2))
        self.layers = nn.Sequential(nn.Conv2d(channels, 16, 3), nn.ReLU(), nn.Flatten())

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        return self.layers(observations)


gym.register("sb3_extras/MaskedTaxi-v0", f"{__name__}:MaskedTaxi", max_episode_steps=200)
gym.register("sb3_extras/TenOfFive-v0", f"{__name__}:TenOfFive")
gym.register(
    "sb3_extras/MinAtarBreakout-v0", f"{__name__}:minatar_breakout", max_episode_steps=1000
)
gym.register("sb3_extras/DoorKey-5x5-v0", f"{__name__}:door_key")
for _task in (*control_suite.TUNED_ON, *control_suite.HELD_OUT, *control_suite.LARGE):
    _entry_point = f"{control_suite.__name__}:ControlTask"
    gym.register(control_suite.env_id(_task), _entry_point, kwargs={"task": _task})

_OPERATIONS = f"{__package__}.operations"
gym.register("sb3_extras/Stock-v0", f"{_OPERATIONS}:Stock", max_episode_steps=91)
gym.register(
    "sb3_extras/StockDiscrete-v0",
    f"{_OPERATIONS}:Stock",
    max_episode_steps=91,
    kwargs={"is_discrete": True},
)
gym.register("sb3_extras/Battery-v0", f"{_OPERATIONS}:Battery", max_episode_steps=168)
gym.register("sb3_extras/Tank-v0", f"{_OPERATIONS}:Tank", max_episode_steps=200)
memory_tasks.register()
