"""What the replayed transitions have shown of the env so far."""

from typing import Any

import numpy as np

from sb3_extras._learning.batch import Batch

_ROUNDING = 1e-6  # A few times that of a float32.


class Outcomes:
    """It goes by the batches, which hold HER's rewards and the demonstrations too.

    :param state: plain values that a model's file keeps. They are changed in place.
    """

    def __init__(self, state: dict[str, Any]) -> None:
        state.update({"first_reward": None, "differ": False, "need_caution": False} | state)
        self._state = state
        self._viewed: tuple[Any, Any] = None, None

    def __reduce__(self) -> tuple[Any, ...]:
        return Outcomes, (self._state,)  # A copy of a view is none.

    @property
    def differ(self) -> bool:
        """Until they do, every policy has the same return, and a critic's slopes are noise."""
        return self._state["differ"]

    @property
    def are_alike(self) -> bool:
        """As opposed to unknown."""
        return self._state["first_reward"] is not None and not self._state["differ"]

    @property
    def need_caution(self) -> bool:
        """An overrated action costs little, unless it may end the episode or cannot be tried."""
        return self._state["need_caution"]

    def call_for_caution(self) -> None:
        self._state["need_caution"] = True

    def see_ends(self, batch: Batch) -> None:
        discounts = batch.discounts  # It stays in place, and NumPy reads it far more quickly.
        if discounts is not self._viewed[0]:
            self._viewed = discounts.is_cpu and discounts, discounts.numpy(force=True)
        values = self._viewed[1]
        if batch.is_demonstration is not None or np.count_nonzero(values) < len(values):
            self.call_for_caution()

    def see_rewards(self, batch: Batch, per_step: np.ndarray, gamma: float) -> None:
        """Equal rewards still differ in their sum if an episode's end cuts some of them off.

        :param per_step: each row's return, divided by the steps that it spans.
        """
        state, tolerance = self._state, _ROUNDING
        returns, discounts = (each.numpy(force=True).ravel() for each in batch[2:4])
        if gamma < 1:  # Later rewards weigh less in a return.
            per_step, tolerance = returns * (1 - gamma) / (1 - discounts), _ROUNDING / (1 - gamma)
        if state["first_reward"] is None:
            state["first_reward"] = float(per_step[0])
        are_equal = np.allclose(per_step, state["first_reward"], rtol=tolerance, atol=0)
        state["differ"] = not are_equal or bool(gamma and returns[discounts == 0].any())
