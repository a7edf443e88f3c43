"""The tasks of docs/demonstrations.md, their budgets, and how a policy is scored."""

from collections.abc import Callable
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.box2d import lunar_lander

from sb3_extras import OUDDPG, PERDQN, ACOff, DelayedTD3

NET_ARCH = [64, 64]  # Of every learner, the peers too.
QUALITIES = ("good", "middling")
_FIRST_EPISODE_SEED = 1_000_000

Policy = Callable[[np.ndarray], np.ndarray]  # From a batch of observations to their actions.


@dataclass(frozen=True)
class Task:
    env: str
    learners: tuple[Any, ...]  # The first also trains the demonstrators.
    demonstrator_steps: int
    snapshot_every: int
    transitions: int  # In a dataset, rounded up to whole episodes.
    updates: int
    online_learners: tuple[Any, ...]
    online_steps: int  # Without data.
    evaluate_every: int
    episodes: int  # Of a first look at a snapshot. Every other score has four times as many.
    demonstrator_settings: dict[str, Any] = field(default_factory=dict)
    seeds: tuple[int, ...] = (940, 941, 942)
    expert: Policy | None = None  # The good demonstrator, if that is no trained one.

    def dataset_id(self, quality: str) -> str:
        return f"{self.env.partition('-')[0].lower()}/{quality}-v0"


def _fly_the_lander(observations: np.ndarray) -> np.ndarray:
    """The controller that comes with Gymnasium's env."""
    env: Any = SimpleNamespace(unwrapped=SimpleNamespace(continuous=False))
    return np.array([lunar_lander.heuristic(env, row) for row in observations])


TASKS = {
    task.env: task
    for task in (
        Task(
            "Pendulum-v1",
            (ACOff, DelayedTD3, OUDDPG),
            demonstrator_steps=4_000,
            snapshot_every=50,
            transitions=5_000,
            updates=10_000,
            online_learners=(ACOff, DelayedTD3),
            online_steps=6_000,
            evaluate_every=500,
            episodes=10,
        ),
        Task(
            "LunarLander-v3",
            (PERDQN, ACOff),
            demonstrator_steps=24_000,
            snapshot_every=2_000,
            transitions=20_000,
            updates=10_000,
            online_learners=(PERDQN,),
            online_steps=24_000,
            evaluate_every=2_000,
            episodes=10,
            demonstrator_settings={"learning_rate": "lin_1e-3", "gamma": 0.995, "n_steps": 5},
            expert=_fly_the_lander,
        ),
        Task(
            "HalfCheetah-v5",
            (ACOff, DelayedTD3),
            demonstrator_steps=30_000,
            snapshot_every=2_000,
            transitions=20_000,
            updates=10_000,
            online_learners=(ACOff,),
            online_steps=18_000,
            evaluate_every=1_500,
            episodes=2,
        ),
    )
}


def score(env_id: str, policy: Policy, episodes: int) -> float:
    """The mean return. Every policy meets the same episodes, which no training has seen."""
    envs = [gym.make(env_id) for _ in range(episodes)]
    running = {env: env.reset(seed=_FIRST_EPISODE_SEED + i)[0] for i, env in enumerate(envs)}
    total = 0.0
    while running:
        for env, action in zip([*running], policy(np.stack([*running.values()])), strict=True):
            running[env], reward, terminated, truncated, _ = env.step(action)
            total += float(reward)
            if terminated or truncated:
                del running[env]
    return total / episodes


def policy_of(model: Any, deterministic: bool = True) -> Policy:
    return lambda observations: model.predict(observations, deterministic=deterministic)[0]
