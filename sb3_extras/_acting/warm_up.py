"""The random actions with which a run begins."""

import math
from typing import Any, NamedTuple

import numpy as np

from sb3_extras._spaces import ActionFormat

_STEPS_PER_EPISODE = 1000  # At most, on average: an env's episodes may never end.
_AUTO_EPISODES = 5  # After fewer, many a body settles on a slow gait for good.
_EARLIEST_START = 100  # SB3's.
_MOMENTUM_STEPS = 24


class Progress(NamedTuple):
    n_steps: int
    n_episodes: int

    def is_within(self, n_episodes: int) -> bool:
        return self.n_episodes < n_episodes and self.n_steps < n_episodes * _STEPS_PER_EPISODE

    def is_early(self, n_updates: int) -> bool:
        """The updates tell if another `learn` counts its steps from 0."""
        return Progress(max(self.n_steps, n_updates), self.n_episodes).is_within(_AUTO_EPISODES)


def fixed_end(settings: dict[str, Any], learning_starts: int, progress: Progress) -> int:
    """The step at which they end, as far as is known now, unless `random_steps` is "auto"."""
    if isinstance(settings["random_steps"], int):
        return settings["random_steps"]
    wanted = settings["random_episodes"]
    return max(learning_starts, wanted * _STEPS_PER_EPISODE * progress.is_within(wanted))


def learning_starts_within(usual: int, last_step: int) -> int:
    """A short run is to learn too."""
    return min(usual, max(last_step // 4, _EARLIEST_START))


def amplitude(actions: ActionFormat) -> float:
    """It gives random amounts one length, however many there are.

    A body that flails with many joints learns only to keep still.
    """
    return min(math.sqrt(2 / max(actions.n_continuous, 1)), 1.0)


def gentle(chosen: np.ndarray, actions: ActionFormat) -> np.ndarray:
    if actions.n_continuous:
        chosen[:, : actions.n_continuous] *= amplitude(actions)
    return chosen


def hold_steps(actions: ActionFormat) -> int:
    """Fresh pushes cancel out, and never reach a distant reward.

    With more entries there are more directions to try, and less time for each.
    """
    return max(round(_MOMENTUM_STEPS / actions.size**2), 1)
