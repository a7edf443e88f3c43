"""The speed benchmark's workloads, and the equal settings that each library gets for them."""

import importlib
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

Figures = dict[str, list[float]]

LEARNING_STARTS = 200
RATE, GAMMA, TAU, NOISE, POLICY_DELAY = 1e-3, 0.99, 0.005, 0.1, 2


@dataclass(frozen=True)
class Workload:
    env: str
    stock: str
    ours: str
    width: int
    batch_size: int
    steps_per_round: int
    burst: int = 1
    buffer_size: int = 1_000_000
    has_rltools: bool = False


WORKLOADS = {
    "W1": Workload("CartPole-v1", "DQN", "PERDQN", 64, 32, 1000),
    "W2": Workload("LunarLander-v3", "DQN", "PERDQN", 256, 128, 400, burst=4),
    "W3": Workload("Pendulum-v1", "TD3", "DelayedTD3", 128, 128, 300, has_rltools=True),
    "W4": Workload("HalfCheetah-v5", "TD3", "DelayedTD3", 256, 256, 150, has_rltools=True),
    "W5": Workload("Pendulum-v1", "SAC", "ACOff", 64, 128, 250, has_rltools=True),
    # A million of its transitions would take 5.6 GB in each process.
    "W6": Workload("Humanoid-v5", "SAC", "ACOff", 128, 128, 40, buffer_size=100_000),
}


def settings_for(workload: Workload, env: gym.Env) -> dict[str, Any]:
    """Every argument that the libraries share gets the same value, with one update per step."""
    settings: dict[str, Any] = {
        "learning_rate": RATE,
        "buffer_size": workload.buffer_size,
        "learning_starts": LEARNING_STARTS,
        "batch_size": workload.batch_size,
        "gamma": GAMMA,
        "tau": TAU,
        "n_steps": 1,
        "train_freq": workload.burst,
        "gradient_steps": workload.burst,
        "policy_kwargs": {"net_arch": [workload.width] * 2},
        "seed": 0,
        "device": "cpu",
    }
    if workload.ours == "PERDQN":
        settings |= {"learning_rate": 5e-4, "tau": 1.0, "target_update_interval": 250}
        settings |= {"exploration_fraction": 0.1, "exploration_final_eps": 0.05}
    if workload.ours == "DelayedTD3":
        zeros = np.zeros(env.action_space.shape or ())
        settings["action_noise"] = NormalActionNoise(zeros, zeros + NOISE)
        settings["policy_delay"] = POLICY_DELAY
    return settings


def build_ours(workload: Workload, **changes: Any) -> OffPolicyAlgorithm:
    env = gym.make(workload.env)
    algorithm = getattr(importlib.import_module("sb3_extras"), workload.ours)
    return algorithm("MlpPolicy", env, **settings_for(workload, env) | changes)
