"""Trains a task's demonstrators, and records their episodes as local Minari datasets."""

import copy
import warnings
from typing import Any

import gymnasium as gym
import minari
import numpy as np
import torch
from minari.data_collector import EpisodeBuffer
from stable_baselines3.common.callbacks import ConvertCallback

from scripts.demonstrations.tasks import Policy, Task, policy_of, score

_SEED = 100
_MIDDLING = 0.45  # Of the way from a random policy to the good one.
_CANDIDATES = 3  # Snapshots that get a closer look.


def record(task: Task) -> dict[str, Any]:
    """Trained demonstrators are snapshots of one run, and explore as they would in training."""
    model = task.learners[0]("MlpPolicy", task.env, seed=_SEED, **task.demonstrator_settings)
    snapshots = {}

    def take_snapshot(*_: object) -> bool:
        if model.num_timesteps % task.snapshot_every == 0:
            snapshots[model.num_timesteps] = copy.deepcopy(model.policy.state_dict())
        return True

    model.learn(task.demonstrator_steps, ConvertCallback(take_snapshot))

    def demonstrator(step: int | None) -> Policy:
        if step is None:
            return task.expert
        model.policy.load_state_dict(snapshots[step])
        torch.manual_seed(_SEED)
        return policy_of(model, deterministic=False)

    rough = {step: score(task.env, demonstrator(step), task.episodes) for step in snapshots}

    def nearest(wanted: float) -> tuple[int, float]:
        steps = sorted(rough, key=lambda step: abs(rough[step] - wanted))[:_CANDIDATES]
        scores = [(step, score(task.env, demonstrator(step), 4 * task.episodes)) for step in steps]
        return min(scores, key=lambda pair: abs(pair[1] - wanted))

    space = model.action_space
    at_random = score(task.env, lambda rows: [space.sample() for _ in rows], 4 * task.episodes)
    if task.expert is None:
        good = nearest(2 * max(rough.values()) - at_random)
    else:
        good = None, score(task.env, task.expert, 4 * task.episodes)
    middling = nearest(at_random + _MIDDLING * (good[1] - at_random))
    result: dict[str, Any] = {"random": at_random}
    for quality, (step, its_score) in {"good": good, "middling": middling}.items():
        dataset = _write_dataset(task, quality, demonstrator(step))
        result[quality] = {
            "snapshot": step,
            "score": its_score,
            "transitions": int(dataset.total_steps),
            "episodes": int(dataset.total_episodes),
            "mean_recorded_return": float(np.mean([each.rewards.sum() for each in dataset])),
        }
    return result


def _write_dataset(task: Task, quality: str, policy: Policy) -> minari.MinariDataset:
    env, episodes = gym.make(task.env), []
    while sum(map(len, episodes)) < task.transitions:
        observations, steps = [env.reset(seed=len(episodes))[0]], []
        while not (steps and any(steps[-1][2:])):
            action = policy(observations[-1][None])[0]
            observation, *outcome, _ = env.step(action)
            observations.append(observation)
            steps.append((action, *outcome))
        names = ("actions", "rewards", "terminations", "truncations")
        fields = dict(zip(names, map(list, zip(*steps, strict=True)), strict=True))
        episodes.append(EpisodeBuffer(observations=observations, **fields))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # That it names no author.
        return minari.create_dataset_from_buffers(task.dataset_id(quality), episodes, env)
