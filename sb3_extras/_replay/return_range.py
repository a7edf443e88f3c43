"""How large the stored rewards are, and the lowest and highest discounted return of them."""

import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer

from sb3_extras._kernels.jit import kernel

# Where a sum across time limits has no end, or only shows how long the agent took to find one.
LONGEST_TAIL = 0.99


@kernel
def _extremes(
    rewards: np.ndarray, dones: np.ndarray, timeouts: np.ndarray, gamma: float, tail_gamma: float
) -> tuple[float, float]:
    """A critic bootstraps at a time limit, so the next episodes stand in for what would follow."""
    low = high = 0.0
    for env in range(rewards.shape[1]):
        total = tail = 0.0
        for slot in range(len(rewards) - 1, -1, -1):
            if dones[slot, env]:
                total = tail = tail if timeouts[slot, env] else 0.0
            total = rewards[slot, env] + gamma * total
            tail = rewards[slot, env] + tail_gamma * tail
            low, high = min(low, total), max(high, total)
    return low, high


def has_terminal(buffer: ReplayBuffer) -> bool:
    return bool((buffer.dones[: buffer.size()] > buffer.timeouts[: buffer.size()]).any())


def of_buffer(
    buffer: ReplayBuffer, rewards: np.ndarray, gamma: float, is_relative: bool = False
) -> tuple[float, float]:
    """The range includes 0.

    :param rewards: those of its filled part, as the updates get them.
    :param is_relative: whether values are held near a mean, about which they spread both ways.
    """
    arrays = rewards, buffer.dones, buffer.timeouts
    rewards, dones, timeouts = (np.asarray(each[: len(rewards)], np.float32) for each in arrays)
    gamma, short = float(gamma), min(float(gamma), LONGEST_TAIL)
    tail = short if is_relative or gamma == 1 else gamma
    low, high = _extremes(rewards, dones, timeouts, gamma, tail)
    if is_relative:
        room = (high - low) * (gamma - short) / (1 - short) / 4
        return min(low, -room), max(high, room)
    if short < tail and has_terminal(buffer):
        low, _ = _extremes(rewards, dones, timeouts, gamma, short)
    return low, high


def of_batch(rewards: np.ndarray, discounts: np.ndarray, is_all: bool) -> tuple[float, float]:
    """Each reward, and their mean for as long as the discounts last.

    :param is_all: whether they exist only in batches, as HER's do.
    """
    ending = 1 - float(discounts.mean())
    if not (is_all and ending > 0):
        ending = max(ending, 1 - LONGEST_TAIL)
    lasting = float(rewards.mean(dtype=np.float64)) / ending
    return min(float(rewards.min()), lasting), max(float(rewards.max()), lasting)


@kernel
def _sizes(rewards: np.ndarray) -> tuple[float, float, float]:
    squares = count = largest = 0.0
    for reward in rewards:
        size = abs(np.float64(reward))
        squares, count, largest = squares + size * size, count + (size > 0), max(largest, size)
    return squares, count, largest


def sizes(rewards: np.ndarray) -> tuple[float, float, float]:
    """The sum of their squares, how many are not 0, and the largest size."""
    return _sizes(np.asarray(rewards, np.float32).ravel())
