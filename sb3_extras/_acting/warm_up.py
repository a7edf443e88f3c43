"""The random actions with which a run begins."""

import math
from typing import Any, NamedTuple

import numpy as np

from sb3_extras._spaces import ActionFormat

_STEPS_PER_EPISODE = 1000  # At most, on average: an env's episodes may never end.
_AUTO_EPISODES = 5  # After fewer, many a body settles on a slow gait for good.
_EARLIEST_START = 100  # SB3's.
_MOMENTUM_STEPS = 24
_OTHER_HOLDS = np.array([8, 32, 2, 16, 4, 64, 1])  # In an order that soon covers their range.


class Progress(NamedTuple):
    n_steps: int
    n_episodes: int
    n_updates: int


class WarmUp:
    """Methods take the `learning_starts` that SB3's loop hands on.

    :param settings: the model's, and `filled_in` those of them that were left open.
    :param usual_start: the `learning_starts` of a class whose defaults have the "auto" warm-up.
    """

    def __init__(
        self,
        actions: ActionFormat,
        settings: dict[str, Any],
        filled_in: dict[str, Any],
        usual_start: int,
    ) -> None:
        self._actions, self._settings = actions, settings
        self._filled_in, self._usual_start = filled_in, usual_start

    def start_within(self, last_step: int) -> int:
        """The default `learning_starts`. A short run is to learn too."""
        return min(self._usual_start, max(last_step // 4, _EARLIEST_START))

    def is_auto(self, learning_starts: int) -> bool:
        """A default gives way to a `learning_starts` that a script has set since."""
        is_auto = self._settings["random_steps"] == "auto"
        if is_auto and "random_steps" in self._filled_in:
            return learning_starts == self._filled_in.get("learning_starts", self._usual_start)
        return is_auto

    def end(
        self, learning_starts: int, progress: Progress, is_blind: bool, is_needless: bool
    ) -> float:
        """The step at which random actions end, as far as is known now.

        :param is_blind: whether all rewards have been alike.
        :param is_needless: whether the model has a better way to explore.
        """
        n_steps, n_episodes, n_updates = progress
        if self.is_auto(learning_starts):
            # The updates tell if another `learn` counts its steps from 0.
            goes_on = is_blind or _is_within(_AUTO_EPISODES, max(n_steps, n_updates), n_episodes)
            return math.inf if goes_on and not is_needless else learning_starts
        if isinstance(fixed := self._settings["random_steps"], int):
            return fixed
        wanted = self._settings["random_episodes"]
        at_most = wanted * _STEPS_PER_EPISODE * _is_within(wanted, n_steps, n_episodes)
        return max(learning_starts, at_most)

    def hold_steps(self, n_steps: int, n_envs: int) -> np.ndarray | int:
        """Fresh pushes cancel out, and never reach a distant reward.

        With more entries there are more directions to try, and less time for each. If that has
        found nothing, the env may have another time scale, so each env goes through several.
        """
        if (overtime := n_steps - _AUTO_EPISODES * _STEPS_PER_EPISODE) < 0:
            return max(round(_MOMENTUM_STEPS / self._actions.size**2), 1)
        turns = overtime // (n_envs * _STEPS_PER_EPISODE) + np.arange(n_envs)
        return _OTHER_HOLDS[turns % len(_OTHER_HOLDS)]

    def softened(self, uniform: np.ndarray, learning_starts: int, is_blind: bool) -> np.ndarray:
        """Changes the flat actions in place."""
        if (size := self._actions.n_continuous) and self.is_auto(learning_starts) and not is_blind:
            uniform[:, :size] *= amplitude(self._actions)
        return uniform


def _is_within(wanted: int, n_steps: int, n_episodes: int) -> bool:
    return n_episodes < wanted and n_steps < wanted * _STEPS_PER_EPISODE


def amplitude(actions: ActionFormat) -> float:
    """It gives random amounts one length, however many there are.

    A body that flails with many joints learns only to keep still.
    """
    return min(math.sqrt(2 / max(actions.n_continuous, 1)), 1.0)
