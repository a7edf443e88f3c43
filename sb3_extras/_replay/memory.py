"""Refuses a replay buffer that could never be filled."""

import math
import os

from gymnasium import spaces

from sb3_extras._replay.observations import least_bytes_per_transition
from sb3_extras._spaces import by_key


def physical_memory() -> float:
    try:
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    except (AttributeError, ValueError):  # Windows, which refuses the allocation itself.
        return math.inf


def check_memory(
    capacity: int, observation_space: spaces.Space, action_size: int, share_all: bool
) -> None:
    parts = by_key(observation_space).values()
    each = sum(least_bytes_per_transition(part, share_all) for part in parts)
    needed = capacity * (each + 4 * action_size + 14)
    if needed > physical_memory():
        raise MemoryError(
            f"A replay buffer of {capacity:,} transitions needs {needed / 1e9:,.1f} GB when "
            f"full, and this machine has {physical_memory() / 1e9:,.1f} GB. Lower buffer_size."
        )
