"""Runs a network on one observation, for any number of threads."""

import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from sb3_extras._learning.backend import Backend
from sb3_extras._learning.inference import Inference
from sb3_extras._spaces import by_key

_CPU = torch.device("cpu")
_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


class OneObservation(NamedTuple):
    batch: Any  # Of one row.
    was_batched: bool


class _Part:
    def __init__(self, space: Any) -> None:
        self.shape, self.as_batch = space.shape, (1, *space.shape)
        self._counts = space.n if type(space) is spaces.Discrete else getattr(space, "nvec", None)

    def read(self, values: np.ndarray) -> np.ndarray | None:
        """None for whatever SB3 would have to convert or refuse."""
        kind = values.dtype.kind
        if self._counts is not None:
            fits = kind in "iu" and ((values >= 0) & (values < self._counts)).all()
            return values.reshape(self.as_batch).astype(np.int64) if fits else None
        if kind not in "fiub" or (kind == "f" and not float(abs(values).max()) <= _LARGEST_FLOAT32):
            return None
        return values.reshape(self.as_batch).astype(np.float32, copy=False)


class SinglePredictor:
    def __init__(self, space: spaces.Space) -> None:
        self._space = space
        self._parts = {key: _Part(part) for key, part in by_key(space).items()}
        self._lock = threading.Lock()  # A tape has one place for its inputs and its results.
        self._inferences: dict[tuple[bool, bool], Inference] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return SinglePredictor, (self._space,)

    def read(self, observation: Any) -> OneObservation | None:
        """None unless it is one valid observation, alone or as a batch."""
        given = observation if isinstance(observation, dict) else {None: observation}
        if given.keys() != self._parts.keys() or type(observation) is tuple:
            return None
        batch, forms = {}, set()
        for key, part in self._parts.items():
            values = np.asarray(given[key])
            if values.shape not in (part.shape, part.as_batch) or not values.size:
                return None
            if (row := part.read(values)) is None:
                return None
            batch[key] = row
            forms.add(values.shape == part.as_batch)
        return OneObservation(batch.get(None, batch), *forms) if len(forms) == 1 else None

    def run(
        self,
        network: nn.Module,
        choose: Callable[..., Tensor],
        batch: Any,
        noise: np.ndarray | None,
        masks: np.ndarray | None,
    ) -> np.ndarray:
        with self._lock:
            if (inference := self._inferences.get(kind := (noise is None, masks is None))) is None:
                inference = self._inferences[kind] = Inference(Backend("predict", announces=False))
            return inference.run("auto", network, choose, _CPU, (batch, noise, masks))
