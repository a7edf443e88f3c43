"""How often `pretrain` has been over the same data, which slows its rates."""

from collections.abc import Iterable
from typing import Any

import numpy as np

_PASSES, _FEWEST_UPDATES = 75, 3000  # At the full rate.


class Passes:
    """A critic that kept its rate would learn each transition's luck as its action's effect.

    :param saved: plain values that a model's file keeps. They are changed in place.
    :param buffers: all that is learned from. With other data than last time, the count restarts.
    """

    def __init__(self, saved: dict[str, Any], buffers: Iterable[Any]) -> None:
        filled = [(each.rewards[: each.size()], each.actions[: each.size()]) for each in buffers]
        self._saved, self._n_rows = saved, sum(rewards.size for rewards, _ in filled)
        checksum = sum(float(np.sum(each, dtype=float)) for pair in filled for each in pair)
        if saved.get("data") != (data := [self._n_rows, checksum]):
            saved.update(data=data, n_updates=0)

    def next_share(self, batch_size: int) -> float:
        """Of a constant rate, for one more update. The shares have a finite sum."""
        self._saved["n_updates"] += 1
        at_full_rate = max(_PASSES * self._n_rows / batch_size, _FEWEST_UPDATES)
        return min(at_full_rate / self._saved["n_updates"], 1.0) ** 2
