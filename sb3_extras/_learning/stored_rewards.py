"""Reads from the buffers, or else from the batches, how large rewards and returns are."""

import math
from typing import Any

import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.vec_env import VecNormalize
from stable_baselines3.her import HerReplayBuffer

from sb3_extras._checks import is_unchanged
from sb3_extras._learning.batch import Batch
from sb3_extras._learning.value_scale import Evidence
from sb3_extras._replay import return_range

Sizes = tuple[float, float, float]  # As `return_range.sizes` gives them.
_SAMPLING = ("sample", "_get_samples", "_normalize_reward")


def gives_what_it_stores(buffer: object) -> bool:
    if not isinstance(buffer, ReplayBuffer) or isinstance(buffer, HerReplayBuffer):
        return False
    return all(is_unchanged(getattr(buffer, name), buffer) for name in _SAMPLING)


def pooled(first: Sizes, second: Sizes) -> Sizes:
    return first[0] + second[0], first[1] + second[1], max(first[2], second[2])


def _is_readable(buffer: object) -> bool:
    return gives_what_it_stores(buffer) or isinstance(buffer, HerReplayBuffer)


def are_endless(buffers: list[Any], gamma: float) -> bool:
    """Whether returns are hardly discounted, and no stored episode has terminated."""
    return gamma > return_range.LONGEST_TAIL and all(
        _is_readable(each) and not return_range.has_terminal(each) for each in buffers
    )


def survey(
    buffers: list[Any],
    batch: Batch,
    drawn: Sizes,
    env: VecNormalize | None,
    gamma: float,
    is_relative: bool,
) -> tuple[Evidence, float]:
    """Also gives the size of the largest reward.

    :param buffers: the replay buffer, and any others.
    :param drawn: of the latest batches, if the replay buffer does not give what it stores.
    """
    rewards, discounts = (each.cpu().numpy() for each in (batch.rewards, batch.discounts))
    ends = [0.0, *return_range.of_batch(rewards, discounts, not gives_what_it_stores(buffers[0]))]
    for buffer in buffers:
        if _is_readable(buffer):
            stored = buffer.rewards[: buffer.size()]
            stored = stored if env is None else env.normalize_reward(stored)
            drawn = pooled(drawn, return_range.sizes(stored))
            ends += return_range.of_buffer(buffer, stored, gamma, is_relative)
    # Without the zeros, a sparse reward has the same unit however often it is found.
    unit = math.sqrt(drawn[0] / drawn[1]) if drawn[1] else 0.0
    unit = unit if np.isfinite(ends).all() else math.nan
    count = sum(each.size() * each.n_envs for each in buffers)
    capacity = buffers[0].buffer_size * buffers[0].n_envs
    return Evidence(unit, min(ends), max(ends), count, capacity), drawn[2]
