"""A quicker `sample` for SB3's `HerReplayBuffer`, with the same draws and the same results."""

import copy
import functools
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.type_aliases import DictReplayBufferSamples
from stable_baselines3.common.vec_env import VecNormalize
from stable_baselines3.her import HerReplayBuffer

from sb3_extras._checks import is_unchanged
from sb3_extras._replay.observations import take_rows

_REPLACED = ("sample", "_get_real_samples", "_get_virtual_samples", "to_torch")


def can_sample(buffer: Any) -> bool:
    if type(buffer) is not HerReplayBuffer:
        return False
    return all(is_unchanged(getattr(buffer, name), buffer) for name in _REPLACED)


def sample(buffer: Any, size: int, env: VecNormalize | None) -> DictReplayBufferSamples:
    """SB3's scans the empty part of the buffer too, and builds each field in two halves."""
    if buffer.env is None:
        raise ValueError("HER needs the env's compute_reward to relabel goals: call set_env first")
    valid = np.flatnonzero(buffer.ep_length[: buffer.size()] > 0)
    if not len(valid):
        return buffer.sample(size, env)  # It says what to do.
    drawn, n_relabelled = np.random.choice(valid, size), int(buffer.her_ratio * size)
    relabelled, first = np.divmod(drawn[:n_relabelled], buffer.n_envs), size - n_relabelled
    indices = np.concatenate([drawn[n_relabelled:], drawn[:n_relabelled]])

    take = functools.partial(take_rows, indices=indices)

    def tensor(values: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(values).to(buffer.device)

    now, then = (
        {key: take(column) for key, column in side.items()}
        for side in (buffer.observations, buffer.next_observations)
    )
    rewards = take(buffer.rewards)
    if n_relabelled:  # Not every `compute_reward` takes empty arrays.
        infos: list[dict[str, Any]] = [{} for _ in range(n_relabelled)]
        if buffer.copy_info_dict:
            infos = copy.deepcopy(buffer.infos[relabelled])
        goals = buffer._sample_goals(*relabelled)
        for side in (now, then):
            side["desired_goal"] = np.concatenate([side["desired_goal"][:first], goals])
        arguments = then["achieved_goal"][first:], now["desired_goal"][first:], infos
        by_env = buffer.env.env_method("compute_reward", *arguments, indices=[0])
        rewards[first:] = np.ravel(by_env[0])
    now, then = (buffer._normalize_obs(side, env) for side in (now, then))
    return DictReplayBufferSamples(
        observations={key: tensor(values) for key, values in now.items()},
        actions=tensor(take(buffer.actions)),
        next_observations={key: tensor(values) for key, values in then.items()},
        dones=tensor((take(buffer.dones) * (1 - take(buffer.timeouts)))[:, None]),
        rewards=tensor(buffer._normalize_reward(rewards[:, None], env)),
    )
