"""Refuses a log that was recorded in other units, which its values alone need not show."""

from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_extras._spaces import env_space_of, is_byte_frame
from sb3_extras._spaces.parts import leaves, spelled

_NO_BOUND = 2**31 - 1  # Many spaces give the limit of their type where they mean infinity.


def check_units(name: str, logged: Any, own: spaces.Space, skips_images: bool = False) -> None:
    """Compares the bounds that both spaces give. Shapes are checked with the rows."""
    logged_parts = dict(leaves(env_space_of(logged)))
    for path, part in leaves(env_space_of(own)):
        theirs: Any = logged_parts.get(path)
        if not (skips_images and is_byte_frame(theirs)) and _differ(
            bounds_of(theirs), bounds_of(part)
        ):
            raise ValueError(
                f"The demonstrations' {name}{spelled(path)} is {theirs}, but the model's is "
                f"{part}. Wrap the env as it was for the log, or give a mapping in the env's units."
            )


def bounds_of(part: Any) -> np.ndarray | None:
    if isinstance(part, spaces.Box):
        return np.array([part.low, part.high], float)
    if isinstance(part, spaces.MultiBinary):
        return np.array([np.zeros(part.shape), np.ones(part.shape)])
    if isinstance(part, spaces.Discrete | spaces.MultiDiscrete):
        count = part.n if isinstance(part, spaces.Discrete) else part.nvec
        return np.array([part.start, part.start + count - 1], float)
    return None


def _differ(first: np.ndarray | None, second: np.ndarray | None) -> bool:
    if first is None or second is None or first.size != second.size:
        return False
    is_turned = first.shape != second.shape  # As an image's channels may be.
    first, second = (each.reshape(2, -1) for each in (first, second))
    if is_turned:
        first, second = np.sort(first), np.sort(second)
    both = (abs(first) < _NO_BOUND) & (abs(second) < _NO_BOUND)
    return not np.allclose(first[both], second[both], atol=0)
