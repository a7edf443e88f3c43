"""Plays the same episodes for every run, and leaves no trace in training."""

import contextlib
import random
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm

FIRST_EPISODE_SEED = 1_000_000  # far from any training seed
MAX_EPISODE_STEPS = 27_000  # for envs with no time limit of their own


def evaluation_steps(steps: int, evaluations: int) -> list[int]:
    """When to evaluate: more often early on, where a fast learner crosses its threshold."""
    points = (round(steps * (index / evaluations) ** 1.5) for index in range(1, evaluations + 1))
    return sorted({max(1, point) for point in points})


def policy_returns(model: BaseAlgorithm, envs: list[gym.Env]) -> list[float]:
    """The deterministic policy's return in one episode of each env."""
    normalizer = model.get_vec_normalize_env()
    state = None  # of a recurrent policy

    def act(observations: list[Any]) -> Any:
        nonlocal state
        batch = _stack(observations)
        if normalizer is not None:
            batch = normalizer.normalize_obs(batch)
        actions, state = model.predict(batch, state, deterministic=True)
        return actions

    return _play(envs, act)


def random_returns(envs: list[gym.Env]) -> list[float]:
    space = envs[0].action_space
    space.seed(FIRST_EPISODE_SEED)
    return _play(envs, lambda observations: [space.sample() for _ in observations])


def _play(envs: list[gym.Env], act: Callable[[list[Any]], Any]) -> list[float]:
    """The episodes run in lockstep, so that one forward pass serves them all."""
    returns = [0.0] * len(envs)
    with _own_random_state():
        observations = [env.reset(seed=FIRST_EPISODE_SEED + i)[0] for i, env in enumerate(envs)]
        playing = list(range(len(envs)))
        for _ in range(MAX_EPISODE_STEPS):
            actions = act(observations)
            for i in tuple(playing):
                observations[i], reward, terminated, truncated, _info = envs[i].step(actions[i])
                returns[i] += float(reward)
                if terminated or truncated:
                    playing.remove(i)
            if not playing:
                break
    if not np.isfinite(returns).all():
        raise FloatingPointError(f"an evaluation episode's return is not finite: {returns}")
    return returns


def _stack(observations: list[Any]) -> Any:
    if isinstance(observations[0], dict):
        return {key: np.stack([item[key] for item in observations]) for key in observations[0]}
    return np.stack(observations)


@contextlib.contextmanager
def _own_random_state() -> Iterator[None]:
    """An env or a policy may draw from the global generators, which training uses too."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    with torch.random.fork_rng(devices=[]):
        random.seed(FIRST_EPISODE_SEED)
        np.random.seed(FIRST_EPISODE_SEED)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)
