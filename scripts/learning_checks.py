"""Trains each algorithm on tasks that it must solve, and stores one JSON file per check.

A score is the final policy's mean return over 10 deterministic episodes, and a check's figure is
the median over the seeds.
The image checks need `pip install minatar ale-py opencv-python-headless`.
"""

import argparse
import gc
import importlib
import json
import statistics
import time
import tracemalloc
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
import yaml
from gymnasium import spaces
from sb3_contrib.common.maskable.evaluation import evaluate_policy
from sb3_contrib.common.wrappers import ActionMasker
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecFrameStack
from torch import nn

from sb3_extras import OUDDPG, PERDQN, ACOff, DelayedTD3
from sb3_extras._benchmark.machine import describe_machine

EVALUATION_SEED = 10_000


@dataclass
class Check:
    algorithm: Any
    env: str | Callable[[], gym.Env]
    steps: int
    bar: float
    settings: dict[str, Any] = field(default_factory=dict)
    reward_scale: float = 1.0


def from_zoo(algorithm: Any, file: str, env: str, bar: float) -> Check:
    text = (resources.files("sb3_extras.zoo") / "hyperparams" / f"{file}.yml").read_text()
    settings = yaml.safe_load(text)[env]
    return Check(algorithm, env, settings.pop("n_timesteps"), bar, settings)


class LegalOnly(gym.Wrapper):
    def step(self, action: Any) -> Any:
        if not taxi_mask(self)[action]:
            raise RuntimeError(f"Action {action} is illegal")
        return self.env.step(action)


def taxi_mask(env: Any) -> np.ndarray:
    return env.unwrapped.action_mask(env.unwrapped.s)


def masked_taxi() -> gym.Env:
    latest = max(name for name in gym.registry if name.startswith("Taxi-"))
    return ActionMasker(LegalOnly(gym.make(latest)), taxi_mask)


class TenOfFive(gym.Env):
    """Shows ten numbers below five, and pays a tenth for each that the action repeats."""

    def __init__(self) -> None:
        self.observation_space = self.action_space = spaces.MultiDiscrete([5] * 10)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.shown = self.np_random.integers(5, size=10)
        return self.shown, {}

    def step(self, action: Any) -> Any:
        return self.shown, float(np.mean(action == self.shown)), True, False, {}


def minatar_breakout() -> gym.Env:
    game = importlib.import_module("minatar.gym").BaseEnv("breakout", use_minimal_action_set=True)
    image = spaces.Box(0, 255, (4, 10, 10), np.uint8)
    pictured = gym.wrappers.TransformObservation(
        game, lambda obs: 255 * obs.transpose(2, 0, 1).astype(np.uint8), image
    )
    return gym.wrappers.TimeLimit(pictured, 1000)


class SmallCnn(BaseFeaturesExtractor):
    """SB3's default CNN needs images of at least 36 x 36."""

    def __init__(self, observation_space: spaces.Box) -> None:
        super().__init__(observation_space, 16 * 8 * 8)
        self.layers = nn.Sequential(nn.Conv2d(4, 16, 3), nn.ReLU(), nn.Flatten())

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        return self.layers(observations)


RAINBOW = {"dueling": True, "noisy": True, "n_atoms": 51, "v_min": 0, "v_max": 100}
NO_EPSILON = {"exploration_initial_eps": 0, "exploration_final_eps": 0}
CNN = {"features_extractor_class": SmallCnn, "net_arch": [128]}
CHECKS = {
    "acoff-pendulum": Check(ACOff, "Pendulum-v1", 10_000, -250),
    "acoff-pendulum-x100": Check(ACOff, "Pendulum-v1", 10_000, -250, reward_scale=100),
    "acoff-pendulum-x0.01": Check(ACOff, "Pendulum-v1", 10_000, -250, reward_scale=0.01),
    "acoff-cartpole": Check(ACOff, "CartPole-v1", 50_000, 475),
    "acoff-acrobot": Check(ACOff, "Acrobot-v1", 50_000, -100),
    "acoff-ten-of-five": Check(ACOff, TenOfFive, 20_000, 0.9),
    "acoff-lunarlander": from_zoo(ACOff, "acoff", "LunarLander-v3", 200),
    "td3-pendulum": Check(DelayedTD3, "Pendulum-v1", 15_000, -250),
    "ddpg-pendulum": Check(OUDDPG, "Pendulum-v1", 15_000, -250),
    "ddpg-mountaincar": from_zoo(OUDDPG, "ou_ddpg", "MountainCarContinuous-v0", 90),
    "dqn-cartpole": Check(PERDQN, "CartPole-v1", 50_000, 475),
    "dqn-taxi": Check(PERDQN, masked_taxi, 100_000, 5),
    "rainbow-cartpole": Check(
        PERDQN,
        "CartPole-v1",
        25_000,
        195,
        {"policy_kwargs": RAINBOW, "train_freq": 4, **NO_EPSILON},
    ),
    "dqn-minatar": Check(
        PERDQN,
        minatar_breakout,
        20_000,
        2,
        {"policy": "CnnPolicy", "policy_kwargs": CNN, "batch_size": 32, "train_freq": 4},
    ),
}


class RandomPlay:
    def __init__(self, space: spaces.Space) -> None:
        self.space = space
        space.seed(EVALUATION_SEED)

    def predict(self, observations: Any, **_: Any) -> Any:
        return np.array([self.space.sample() for _ in observations]), None


def score(player: Any, check: Check) -> float:
    env = make_vec_env(check.env, 10, seed=EVALUATION_SEED)
    masked = env.has_attr("action_masks")
    return round(float(evaluate_policy(player, env, 10, use_masking=masked)[0]), 2)  # type: ignore[arg-type]


def run(check: Check, seeds: list[int]) -> dict[str, Any]:
    scores, seconds = [], []
    for seed in seeds:
        env = gym.make(check.env) if isinstance(check.env, str) else check.env()
        if check.reward_scale != 1:
            env = gym.wrappers.TransformReward(env, lambda r: float(r) * check.reward_scale)
        model = check.algorithm(env=env, seed=seed, **{"policy": "MlpPolicy"} | check.settings)
        start = time.process_time()
        model.learn(check.steps)
        seconds.append(round(time.process_time() - start))
        scores.append(score(model, check))
    median = statistics.median(scores)
    result = {"steps": check.steps, "seeds": seeds, "scores": scores, "cpu_seconds": seconds}
    if check.env is not masked_taxi:
        result["random_play"] = score(RandomPlay(model.action_space), check)
    return result | {"median": median, "bar": check.bar, "passed": median >= check.bar}


def atari_memory(steps: int = 3000) -> dict[str, Any]:
    """What is freed with the buffer, after training under SB3's Atari wrappers."""
    gym.register_envs(importlib.import_module("ale_py"))
    env = VecFrameStack(make_atari_env("BreakoutNoFrameskip-v4", seed=0), 4)
    PERDQN("CnnPolicy", env, buffer_size=100, batch_size=2).learn(110)  # Loads the kernels.
    tracemalloc.start()
    model = PERDQN("CnnPolicy", env, buffer_size=steps, batch_size=32, train_freq=32, seed=0)
    buffer = model.learn(steps + 500).replay_buffer
    gc.collect()
    held = tracemalloc.get_traced_memory()[0]
    vars(buffer).clear()
    each = round((held - tracemalloc.get_traced_memory()[0]) / steps)
    tracemalloc.stop()
    return {"updates": model._n_updates, "bytes_per_transition": each, "passed": 0 < each <= 8000}


def main() -> int:
    names = [*CHECKS, "atari-memory"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", help=f"by default all: {', '.join(names)}")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--out", type=Path, help="a folder for the results")
    options = parser.parse_args()
    if unknown := set(options.checks) - set(names):
        parser.error(f"unknown checks: {', '.join(sorted(unknown))}")
    torch.set_num_threads(1)
    passed = True
    for name in options.checks or names:
        result = run(CHECKS[name], options.seeds) if name in CHECKS else atari_memory()
        print(name, result, flush=True)
        passed &= result["passed"]
        if options.out:
            options.out.mkdir(parents=True, exist_ok=True)
            stored = {"format": 1, **result, "machine": describe_machine()}
            (options.out / f"{name}.json").write_text(json.dumps(stored) + "\n")
    return 0 if passed else 1


if __name__ == "__main__":
    raise SystemExit(main())
