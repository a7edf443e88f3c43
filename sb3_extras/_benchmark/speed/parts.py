"""The speed benchmark's smaller measurements. Each gives its figures by name, unit included."""

import functools
import importlib
import importlib.util
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from sb3_extras._benchmark.speed.worker import microseconds_per_step
from sb3_extras._benchmark.speed.workloads import (
    LEARNING_STARTS,
    WORKLOADS,
    Figures,
    Workload,
    build_ours,
)
from sb3_extras._replay.prioritized import PrioritizedReplayBuffer

_BATCH, _N_OBSERVED, _N_ACTIONS, _CHUNK, _REPEATS = 256, 17, 6, 100, 200


def _our_replay(size: int, errors: np.ndarray) -> Callable[[], None]:
    observed, acted = (spaces.Box(-1, 1, (n,)) for n in (_N_OBSERVED, _N_ACTIONS))
    buffer = PrioritizedReplayBuffer(size, observed, acted, "cpu", n_envs=_CHUNK)
    obs, action, zeros = (
        np.ones((_CHUNK, _N_OBSERVED)),
        np.ones((_CHUNK, _N_ACTIONS)),
        np.zeros(_CHUNK),
    )
    for _ in range(size // _CHUNK):
        buffer.add(obs, obs, action, zeros, zeros, [])
    return lambda: buffer.update_priorities(buffer.sample(_BATCH).indices, errors)


def _cpprb_replay(size: int, errors: np.ndarray) -> Callable[[], None]:
    shapes = {"obs": _N_OBSERVED, "next_obs": _N_OBSERVED, "act": _N_ACTIONS, "rew": 1, "done": 1}
    fields = {name: {"shape": shape} for name, shape in shapes.items()}
    buffer = importlib.import_module("cpprb").PrioritizedReplayBuffer(size, fields, alpha=0.6)
    for _ in range(size // _CHUNK):
        buffer.add(**{name: np.ones((_CHUNK, shape)) for name, shape in shapes.items()})
    return lambda: buffer.update_priorities(buffer.sample(_BATCH, beta=0.4)["indexes"], errors)


def replay(rounds: int) -> Figures:
    """A prioritized sample of 256 and its update. Ours gives tensors, and cpprb only arrays."""
    torch.set_num_threads(1)
    errors = np.random.default_rng(0).exponential(size=_BATCH).astype(np.float32)
    makers = {"ours": _our_replay}
    if importlib.util.find_spec("cpprb"):
        makers["cpprb"] = _cpprb_replay
    figures: Figures = defaultdict(list)
    for size in (10_000, 100_000, 1_000_000):
        cycles = {name: make(size, errors) for name, make in makers.items()}
        for _ in range(rounds):
            for name, cycle in cycles.items():
                cycle()
                start = time.perf_counter()
                for _ in range(_REPEATS):
                    cycle()
                seconds = (time.perf_counter() - start) / _REPEATS
                figures[f"{name}, {size:,} transitions (us)"].append(seconds * 1e6)
    return figures


def _seconds_to_train(module: str, name: str, env: str, cache: str) -> float:
    program = f"from {module} import {name}; {name}('MlpPolicy', '{env}', device='cpu').learn(104)"
    variables = os.environ | {"NUMBA_CACHE_DIR": cache, "OMP_NUM_THREADS": "1"}
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", program], env=variables, check=True, capture_output=True)
    return time.perf_counter() - start


def _seconds_to_record(workload: Workload) -> float:
    """What a new model's first steps cost more than its next: recording its updates and acting."""
    model, seconds = build_ours(workload), []
    model.learn(2 * LEARNING_STARTS, lambda *_: model.num_timesteps < LEARNING_STARTS)
    for _ in range(2):
        start = time.perf_counter()
        model.learn(4, reset_num_timesteps=False)
        seconds.append(time.perf_counter() - start)
    return seconds[0] - seconds[1]


def startup(rounds: int) -> Figures:
    """From starting Python until the first few updates are done and it has exited.

    Recording is also timed alone, in a process that has the kernels loaded.
    """
    torch.set_num_threads(1)
    figures: Figures = defaultdict(list)
    for workload in (WORKLOADS[name] for name in ("W1", "W3", "W5")):
        with tempfile.TemporaryDirectory() as cache:
            run = functools.partial(_seconds_to_train, env=workload.env, cache=cache)
            figures[f"{workload.ours}, cold cache (s)"].append(run("sb3_extras", workload.ours))
            for _ in range(min(rounds, 3)):
                figures[f"{workload.ours}, warm cache (s)"].append(run("sb3_extras", workload.ours))
                figures[f"{workload.stock} (s)"].append(run("stable_baselines3", workload.stock))
        _seconds_to_record(workload)  # Loads the kernels.
        figures[f"{workload.ours}, recording (ms)"] = [
            _seconds_to_record(workload) * 1e3 for _ in range(min(rounds, 3))
        ]
    return figures


def _resident_megabytes() -> float:
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 1e6


def long_run(rounds: int) -> Figures:
    """W1 over a million steps. It is timed in turns with young models, so that drift cancels."""
    torch.set_num_threads(1)

    def trained(steps: int, buffer_size: int) -> OffPolicyAlgorithm:
        return build_ours(WORKLOADS["W1"], buffer_size=buffer_size).learn(steps)

    figures: Figures = defaultdict(list)
    models = {"after 10k steps, buffer of 10k": trained(10_000, 10_000)}
    old = models["after 1M steps, buffer of 10k"] = trained(20_000, 10_000)
    watch_memory = Path("/proc/self/statm").exists()
    for stage, steps in (("20k", 0), ("1M", 980_000)):
        old.learn(steps, reset_num_timesteps=False)
        if watch_memory:
            figures[f"resident after {stage} steps, buffer of 10k (MB)"].append(
                _resident_megabytes()
            )
    filled = build_ours(WORKLOADS["W1"], learning_starts=990_000)
    models["after 10k updates, full buffer of 1M"] = filled.learn(1_000_000)
    for _ in range(rounds):
        for name, model in models.items():
            figures[f"{name} (us per step)"].append(microseconds_per_step(model, 2000))
    return figures
