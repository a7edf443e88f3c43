"""Tells one valid observation from all that SB3 would have to convert or refuse."""

from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_extras._kernels.finite import unfit_row
from sb3_extras._spaces import by_key

OneObservation = tuple[Any, bool]  # A batch of one row, and whether it was given as a batch.


class _Part:
    def __init__(self, space: Any) -> None:
        self._shape, self._as_batch = space.shape, (1, *space.shape)
        self._counts = space.n if type(space) is spaces.Discrete else getattr(space, "nvec", None)
        self._start = getattr(space, "start", 0)

    def read(self, given: Any) -> OneObservation | None:
        """None for whatever SB3 would have to convert or refuse."""
        values = np.asarray(given)
        if not (was_batched := values.shape == self._as_batch):
            if values.shape != self._shape:
                return None
            values = values[None]
        kind = values.dtype.kind
        if self._counts is not None:
            start = self._start
            fits = kind in "iu" and ((values >= start) & (values - start < self._counts)).all()
            return (values.astype(np.int64), was_batched) if fits else None
        if kind not in "fiub" or not values.size or unfit_row(values) >= 0:
            return None
        return values.astype(np.float32, copy=False), was_batched


class ObservationReader:
    def __init__(self, space: spaces.Space) -> None:
        self._parts = {key: _Part(part) for key, part in by_key(space).items()}

    def read(self, observation: Any) -> OneObservation | None:
        """None unless it is one valid observation, alone or as a batch."""
        if not isinstance(observation, dict):
            whole = self._parts.get(None)
            return None if whole is None or type(observation) is tuple else whole.read(observation)
        if observation.keys() != self._parts.keys():
            return None
        batch, forms = {}, set()
        for key, part in self._parts.items():
            if (one := part.read(observation[key])) is None:
                return None
            batch[key], was_batched = one
            forms.add(was_batched)
        return (batch, forms.pop()) if len(forms) == 1 else None
