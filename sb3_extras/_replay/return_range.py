"""The lowest and highest discounted return in what is stored."""

import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer

from sb3_extras._kernels.jit import kernel


@kernel
def _extremes(
    rewards: np.ndarray, dones: np.ndarray, timeouts: np.ndarray, gamma: float
) -> tuple[float, float]:
    """A critic bootstraps at a time limit, so the next episode stands in for what would follow."""
    low = high = 0.0
    for env in range(rewards.shape[1]):
        total = 0.0
        for slot in range(len(rewards) - 1, -1, -1):
            goes_on = not dones[slot, env] or timeouts[slot, env] != 0
            total = rewards[slot, env] + (gamma * total if goes_on else 0.0)
            low, high = min(low, total), max(high, total)
    return low, high


def of_buffer(buffer: object, gamma: float) -> tuple[float, float]:
    """The range includes 0. Of a buffer that is not SB3's kind, nothing more is known."""
    if not isinstance(buffer, ReplayBuffer):
        return 0.0, 0.0
    arrays = buffer.rewards, buffer.dones, buffer.timeouts
    rewards, dones, timeouts = (np.asarray(each[: buffer.size()], np.float32) for each in arrays)
    return _extremes(rewards, dones, timeouts, float(gamma))


def of_batch(rewards: np.ndarray, discounts: np.ndarray) -> tuple[float, float]:
    """For rewards that exist only in batches, as HER's do: each one, and their mean for ever."""
    ending = 1 - float(discounts.mean())
    lasting = float(rewards.mean()) / ending if ending > 0 else 0.0
    return min(float(rewards.min()), lasting), max(float(rewards.max()), lasting)
