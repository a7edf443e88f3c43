"""Actions that come from the user's code, in the env's units, as the networks see them."""

from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_extras._spaces import ActionFormat

_MOST_DRAWS = 1_000  # From the space's own `sample`, for one action that the mask allows.


def flat_actions(
    chosen: Any, count: int, source: str, actions: ActionFormat, policy: Any
) -> np.ndarray:
    """:param source: what gave them, for an error."""
    if actions.mixed:
        flat = policy.scale_action(chosen).reshape(-1, actions.size)
        if len(flat) != count:
            raise ValueError(f"{source} gave {len(flat)} action(s), not {count}")
        return flat
    if (chosen := np.asarray(chosen)).size != count * actions.size:
        raise ValueError(f"{source} gave shape {chosen.shape}, not {(count, *actions.shape)}")
    if actions.continuous:
        return policy.scale_action(chosen.reshape(-1, *actions.shape)).reshape(-1, actions.size)
    return chosen.reshape(-1, actions.size).astype(np.int64) - actions.start


def sampled_actions(
    space: spaces.Space, count: int, masks: np.ndarray | None, actions: ActionFormat, policy: Any
) -> np.ndarray:
    """From the space's own `sample`, which knows nothing of the masks."""
    source = "The space's `sample`"

    def draw(mask: np.ndarray | None) -> np.ndarray:
        for _ in range(_MOST_DRAWS):
            flat = flat_actions([space.sample()], 1, source, actions, policy)
            if mask is None or actions.allows(mask[None], flat)[0]:
                return flat
        raise ValueError(f"{source} keeps choosing an action that the mask forbids")

    return np.concatenate([*map(draw, [None] * count if masks is None else masks)])
