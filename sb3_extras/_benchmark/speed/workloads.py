"""The speed benchmark's workloads, and the equal settings that each library gets for them."""

import importlib
import importlib.util
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.torch_layers import NatureCNN
from stable_baselines3.common.vec_env import VecEnv

from sb3_extras._benchmark.speed.worker import make_env
from sb3_extras._networks.images import FrameCNN

Figures = dict[str, list[float]]

LEARNING_STARTS = 200
RATE, GAMMA, TAU, NOISE, POLICY_DELAY = 1e-3, 0.99, 0.005, 0.1, 2
_UNSCALED = {"normalize_observations": False, "normalize_rewards": False}
# What version 0.1.0 did by default.
_PLAIN: dict[str, dict[str, Any]] = {
    "ACOff": {"baseline": "value", "normalize_advantage": True, "n_action_samples": 8}
    | {"policy_delay": 1, "cautious_actor": False, "target_networks": True, "noise_correlation": 0}
    | {"learning_rate_decay": 0.0, "replay_recency": 0.0},
    "PERDQN": _UNSCALED,
    "DelayedTD3": _UNSCALED,
}
_PLAIN_POLICY: dict[str, dict[str, Any]] = {
    "ACOff": {"batch_norm": False, "actor_layer_norm": False, "n_atoms": 1, "averaged": False},
    "PERDQN": {"layer_norm": False, "n_atoms": 1, "averaged": False},
}
# ACOff's preset in version 0.1.0, for HalfCheetah.
_FIRST_PRESET: dict[str, Any] = {
    "n_steps": 2,
    "policy_delay": 3,
    "baseline": "mean",
    "n_action_samples": 4,
    "cautious_actor": True,
    "target_networks": False,
    "target_entropy": -6.0,
    "tau": 0.01,
    "learning_rate_decay": 1e-5,
    "replay_recency": 2.0,
    "random_episodes": 5,
    "policy_kwargs": {
        "net_arch": [128, 128],
        **dict.fromkeys(("batch_norm", "actor_layer_norm", "unit_weights", "averaged"), True),
        "n_atoms": 51,
        "optimizer_kwargs": {"betas": (0.5, 0.999)},
    },
}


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
    has_callback: bool = False  # Whether it is also timed with one.
    game_package: str | None = None  # For a workload on frames, with the default CNN.
    longest_warm_up: int | None = None
    steps_per_update: int = 1
    learning_starts: int = LEARNING_STARTS
    changes: dict[str, Any] | None = None  # To our settings.
    is_default: bool = False  # Then ours gets no settings, and the peers get networks of its size.

    @property
    def is_installed(self) -> bool:
        return self.game_package is None or bool(importlib.util.find_spec(self.game_package))

    def warm_up(self, wanted: int) -> int:
        return min(wanted, self.longest_warm_up or wanted)


WORKLOADS = {
    "W1": Workload("CartPole-v1", "DQN", "PERDQN", 64, 32, 1000, has_callback=True),
    "W2": Workload("LunarLander-v3", "DQN", "PERDQN", 256, 128, 400, burst=4),
    "W3": Workload("Pendulum-v1", "TD3", "DelayedTD3", 128, 128, 300, has_rltools=True),
    "W4": Workload("HalfCheetah-v5", "TD3", "DelayedTD3", 256, 256, 150, has_rltools=True),
    "W5": Workload("Pendulum-v1", "SAC", "ACOff", 64, 128, 250, has_rltools=True),
    # A million of its transitions would take 5.6 GB in each process.
    "W6": Workload("Humanoid-v5", "SAC", "ACOff", 128, 128, 40, buffer_size=100_000),
    "W7": Workload(
        "MinAtar/Breakout-v0",
        "DQN",
        "PERDQN",
        128,
        32,
        400,
        buffer_size=100_000,
        game_package="minatar",
    ),
    "W8": Workload(
        "PongNoFrameskip-v4",
        "DQN",
        "PERDQN",
        512,
        32,
        24,
        buffer_size=10_000,
        game_package="ale_py",
        longest_warm_up=1000,
    ),
    "W9": Workload("HalfCheetah-v5", "SAC", "ACOff", 128, 128, 300, changes=_FIRST_PRESET),
    "W10": Workload(
        "HalfCheetah-v5", "SAC", "ACOff", 128, 128, 300, learning_starts=500, is_default=True
    ),
    "W11": Workload(
        "CartPole-v1",
        "DQN",
        "PERDQN",
        128,
        128,
        800,
        steps_per_update=2,
        is_default=True,
    ),
}


def settings_for(workload: Workload, env: gym.Env | VecEnv) -> dict[str, Any]:
    """Every argument that the libraries share gets the same value."""
    settings: dict[str, Any] = {
        "policy": "MlpPolicy",
        "learning_rate": RATE,
        "buffer_size": workload.buffer_size,
        "learning_starts": workload.learning_starts,
        "batch_size": workload.batch_size,
        "gamma": GAMMA,
        "tau": TAU,
        "n_steps": 1,
        "train_freq": workload.burst * workload.steps_per_update,
        "gradient_steps": workload.burst,
        "policy_kwargs": {"net_arch": [workload.width] * 2},
        "seed": 0,
        "device": "cpu",
    }
    if workload.ours == "PERDQN":
        settings |= {"learning_rate": 5e-4, "tau": 1.0, "target_update_interval": 250}
        settings |= {"exploration_fraction": 0.1, "exploration_final_eps": 0.05}
    if workload.game_package:
        is_atari = workload.game_package == "ale_py"
        settings |= {"policy": "CnnPolicy", "learning_rate": 1e-4 if is_atari else 2.5e-4}
        settings["policy_kwargs"] = {
            "features_extractor_class": NatureCNN if is_atari else FrameCNN,
            "features_extractor_kwargs": {"features_dim": workload.width},
            "net_arch": [],
        }
    if workload.ours == "DelayedTD3":
        zeros = np.zeros(env.action_space.shape or ())
        settings["action_noise"] = NormalActionNoise(zeros, zeros + NOISE)
        settings["policy_delay"] = POLICY_DELAY
    return settings


def our_settings(workload: Workload, env: gym.Env | VecEnv) -> dict[str, Any]:
    """Those, and ours for an update like stock's, so that no change of a default moves the work."""
    settings = settings_for(workload, env)
    if workload.is_default:
        return {name: settings[name] for name in ("policy", "seed", "device")}
    settings["policy_kwargs"] |= _PLAIN_POLICY.get(workload.ours, {})
    return settings | _PLAIN[workload.ours] | (workload.changes or {})


def build_ours(workload: Workload, **changes: Any) -> OffPolicyAlgorithm:
    env = make_env(workload.env)
    algorithm = getattr(importlib.import_module("sb3_extras"), workload.ours)
    return algorithm(env=env, **our_settings(workload, env) | changes)
