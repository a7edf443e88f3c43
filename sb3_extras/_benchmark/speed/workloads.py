"""The speed benchmark's workloads, and the process that trains one library on one of them."""

import contextlib
import copy
import importlib
import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3.common.noise import NormalActionNoise
from threadpoolctl import threadpool_limits
from torch.utils.flop_counter import FlopCounterMode


@dataclass(frozen=True)
class Workload:
    env: str
    stock: str
    ours: str
    width: int
    batch_size: int
    steps_per_round: int
    burst: int = 1


WORKLOADS = {
    "W1": Workload("CartPole-v1", "DQN", "PERDQN", 64, 32, 1000),
    "W2": Workload("LunarLander-v3", "DQN", "PERDQN", 256, 128, 400, burst=4),
    "W3": Workload("Pendulum-v1", "TD3", "DelayedTD3", 128, 128, 300),
    "W4": Workload("HalfCheetah-v5", "TD3", "DelayedTD3", 256, 256, 150),
    "W5": Workload("Pendulum-v1", "SAC", "ACOff", 64, 128, 250),
}
_MODULES = {"stock": "stable_baselines3", "sbx": "sbx", "ours": "sb3_extras"}


def build(workload: Workload, library: str, **changes: Any) -> Any:
    """Every argument that the libraries share gets the same value, with one update per step."""
    env = gym.make(workload.env)
    settings: dict[str, Any] = {
        "learning_rate": 1e-3,
        "buffer_size": 1_000_000,
        "learning_starts": 200,
        "batch_size": workload.batch_size,
        "gamma": 0.99,
        "tau": 0.005,
        "n_steps": 1,
        "train_freq": workload.burst,
        "gradient_steps": workload.burst,
        "policy_kwargs": {"net_arch": [workload.width] * 2},
        "seed": 0,
        "device": "cpu",
    }
    if workload.stock == "DQN":
        settings |= {"learning_rate": 5e-4, "tau": 1.0, "target_update_interval": 250}
        settings |= {"exploration_fraction": 0.1, "exploration_final_eps": 0.05}
    if workload.stock == "TD3":
        zeros = np.zeros(env.action_space.shape or ())
        settings["action_noise"] = NormalActionNoise(zeros, zeros + 0.1)
    name = workload.ours if library == "ours" else workload.stock
    algorithm = getattr(importlib.import_module(_MODULES[library]), name)
    return algorithm("MlpPolicy", env, **copy.deepcopy(settings | changes))


def pin_to(cores: list[int]) -> None:
    """Every thread of this process, since JAX's and BLAS's pools ignore torch's setting."""
    torch.set_num_threads(len(cores))
    for thread in Path("/proc/self/task").glob("*"):
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread.name), cores)


def microseconds_per_step(model: Any, steps: int) -> float:
    steps_before, updates_before = model.num_timesteps, model._n_updates
    start = time.perf_counter()
    model.learn(steps, reset_num_timesteps=False)
    if type(model).__module__.startswith("sbx"):  # JAX returns before its work is done.
        importlib.import_module("jax").block_until_ready(model.policy.qf_state)
    seconds, taken = time.perf_counter() - start, model.num_timesteps - steps_before
    if (updates := model._n_updates - updates_before) != taken:
        raise RuntimeError(f"{type(model).__name__} made {updates} updates in {taken} steps")
    return seconds / taken * 1e6


_model: Any = None  # Each library trains in a process of its own, which keeps its model here.


def warm_up(workload: Workload, library: str, steps: int, core: int) -> None:
    global _model
    pin_to([core])
    _model = build(workload, library)
    _model.learn(max(steps, _model.learning_starts + workload.burst))


def time_round(steps: int, cores: list[int], backend: str | None) -> float:
    pin_to(cores)
    if backend:
        _model.backend = backend
    microseconds_per_step(_model, steps // 4)  # Refills the caches after the last contestant.
    return microseconds_per_step(_model, steps)


def dense_floor(core: int) -> float:
    """Microseconds for one update's matrix products alone, at the rate of a large BLAS product."""
    pin_to([core])
    _model.backend = "torch"
    with FlopCounterMode(display=False) as counter:
        _model.train(2)  # Two, because TD3's actor skips every other one.
    left, right, out = np.ones((3, 512, 512), np.float32)
    seconds = []
    with threadpool_limits(1):
        for _ in range(20):
            start = time.perf_counter()
            np.dot(left, right, out=out)
            seconds.append(time.perf_counter() - start)
    return counter.get_total_flops() / 2 / (2 * 512**3) * float(np.median(seconds)) * 1e6
