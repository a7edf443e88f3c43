"""Times `predict` on one observation against stock's, and the diagnostics against a step."""

import statistics
import time
from collections.abc import Callable
from functools import partial

import torch
from stable_baselines3 import DDPG, DQN, SAC, TD3

from sb3_extras import OUDDPG, PERDQN, ACOff, DelayedTD3
from sb3_extras._learning.diagnostics import MOST_UPDATES_BETWEEN

ROUNDS = 15
PAIRS = {ACOff: SAC, PERDQN: DQN, DelayedTD3: TD3, OUDDPG: DDPG}


def microseconds(function: Callable[[], object], calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        function()
    return (time.perf_counter() - start) / calls * 1e6


def in_turns(first: Callable[[], float], second: Callable[[], float]) -> tuple[float, float]:
    """The first's median, and the median of the rounds' ratios of the second to it."""
    rounds = [(first(), second()) for _ in range(ROUNDS + 1)][1:]
    return statistics.median(a for a, _ in rounds), statistics.median(b / a for a, b in rounds)


def row(cls: type, peer: type) -> list[str]:
    env = "CartPole-v1" if cls is PERDQN else "Pendulum-v1"
    options = {"policy_kwargs": {"net_arch": [64, 64]}, "batch_size": 32, "train_freq": 1}
    ours, stock = (kind("MlpPolicy", env, device="cpu", **options) for kind in (cls, peer))
    observation, cells = ours.learn(500).get_env().reset()[0], [cls.__name__]
    for deterministic in (True, False):
        calls = (
            partial(m.predict, observation, deterministic=deterministic) for m in (ours, stock)
        )
        own, speed_up = in_turns(*(partial(microseconds, call, 200) for call in calls))
        cells.append(f"{own:.0f} ({speed_up:.1f}x)")
    steps = partial(ours.learn, MOST_UPDATES_BETWEEN, reset_num_timesteps=False)
    _, share = in_turns(*(partial(microseconds, call, 1) for call in (steps, ours._diagnose)))
    return [*cells, f"{share:.2%}"]


if __name__ == "__main__":
    torch.set_num_threads(1)
    print("| Class | Deterministic | Exploring | Diagnostics |\n|---|---|---|---|")
    for pair in PAIRS.items():
        print(f"| {' | '.join(row(*pair))} |", flush=True)
