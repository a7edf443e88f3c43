"""How much of a constant rate is used, within `pretrain` and after it."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

_PASSES, _FEWEST_UPDATES = 75, 3000  # At the full rate.
_LONGEST_RISE = 10_000  # In updates.


class Shares(NamedTuple):
    of_all: float
    of_actor: float  # On top of that.


_WHOLE = Shares(1.0, 1.0)


class RateShares:
    """All rates fade on a log, and the actor's rises again slowly in the env.

    Otherwise a critic learns each transition's luck as its action's effect, and the actor follows
    the critics' first guesses about states that the log lacks.

    :param saved: plain values that a model's file keeps. They are changed in place.
    """

    def __init__(self, saved: dict[str, Any]) -> None:
        saved.update({"data": None, "n_updates": 0, "rises_from": None} | saved)
        self._saved = saved
        self._fading: Shares | None = None

    @contextlib.contextmanager
    def pretraining(self, buffers: Iterable[Any]) -> Iterator[None]:
        """:param buffers: all that is drawn from. With other data, the count restarts."""
        filled = [(each.rewards[: each.size()], each.actions[: each.size()]) for each in buffers]
        checksum = sum(float(np.sum(each, dtype=float)) for pair in filled for each in pair)
        if self._saved["data"] != (data := [sum(each.size for each, _ in filled), checksum]):
            self._saved.update(data=data, n_updates=0, rises_from=None)
        try:
            yield
        finally:
            self._fading = None

    def fade(self, batch_size: int, n_updates: int, has_log: bool) -> None:
        """Before each update of `pretrain`. The shares have a finite sum.

        :param n_updates: the model's, so far.
        """
        saved = self._saved
        saved.update(n_updates=saved["n_updates"] + 1, rises_from=n_updates if has_log else None)
        at_full_rate = max(_PASSES * saved["data"][0] / batch_size, _FEWEST_UPDATES)
        self._fading = Shares(min(at_full_rate / saved["n_updates"], 1.0) ** 2, 1.0)

    def after(self, n_updates: int) -> Shares:
        """For the model's next update."""
        if self._fading or (start := self._saved["rises_from"]) is None:
            return self._fading or _WHOLE
        risen = (n_updates - start) / min(self._saved["n_updates"], _LONGEST_RISE)
        return Shares(1.0, risen) if 0 < risen < 1 else _WHOLE
