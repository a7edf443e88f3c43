"""Kills training with SIGKILL at random moments, resumes it, and compares it with an unbroken run.

Checkpoints are so frequent that most kills land in the middle of writing one. It needs `fork`.
"""

import argparse
import itertools
import multiprocessing
import random
import signal
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from stable_baselines3.common.callbacks import ConvertCallback

from sb3_extras import OUDDPG, PERDQN, ACOff, DelayedTD3, ResumableCheckpoint

STEPS, KILLS_PER_RUN = 700, 4
RUNS = [
    (cls, env, backend)
    for backend in ("fused", "torch")
    for cls, env in (
        (PERDQN, "LunarLander-v3"),
        (ACOff, "Hopper-v5"),
        (DelayedTD3, "Pendulum-v1"),
        (OUDDPG, "Pendulum-v1"),
    )
]


def new_model(cls: Any, env: str, backend: str) -> Any:
    options = {"prioritized_replay": True, "batch_size": 16, "policy_kwargs": {"net_arch": [16]}}
    return cls("MlpPolicy", env, backend=backend, seed=0, device="cpu", **options)


def train(cls: Any, env: str, backend: str, folder: Path, started: Any) -> Any:
    def announce(*_: object) -> bool:
        started.set()
        return True

    if (folder / "checkpoint.zip").exists():
        return cls.resume(folder, env, announce)
    callbacks = [ResumableCheckpoint(folder, save_freq=6), ConvertCallback(announce)]
    return new_model(cls, env, backend).learn(STEPS, callbacks)


def soak(run: tuple[Any, str, str], kills: int) -> tuple[int, int]:
    """Returns how many kills hit a running process, and how many of them hit a write."""
    context, landed, mid_write = multiprocessing.get_context("fork"), 0, 0
    expected = new_model(*run).learn(STEPS).policy.state_dict()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for _ in range(kills):
            started = context.Event()
            child = context.Process(target=train, args=(*run, folder, started))
            child.start()
            while child.is_alive() and not started.wait(0.05):
                pass
            time.sleep(random.uniform(0, 0.4))
            child.kill()
            child.join()
            if child.exitcode not in (0, -signal.SIGKILL):
                raise SystemExit(f"Training or resuming failed for {run}")
            landed += child.exitcode == -signal.SIGKILL
            mid_write += any(folder.glob(".*.partial"))
        final = train(*run, folder, context.Event()).policy.state_dict()
    torch.testing.assert_close(final, expected, rtol=0, atol=0)
    return landed, mid_write


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    wanted, kills, mid_writes = parser.parse_args().kills, 0, 0
    torch.set_num_threads(1)
    for run in itertools.cycle(RUNS):
        if kills >= wanted:
            break
        landed, mid_write = soak(run, min(KILLS_PER_RUN, wanted - kills))
        kills, mid_writes = kills + landed, mid_writes + mid_write
        print(f"{run[0].__name__} on {run[1]}, {run[2]}: identical after {landed} kill(s)")
    print(f"{kills} kills, {mid_writes} of them during a write; every run ended bit for bit alike")


if __name__ == "__main__":
    main()
