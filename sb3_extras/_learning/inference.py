"""Runs a network on arrays, by a tape or by torch."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sb3_extras._learning.backend import Backend, Job
from sb3_extras._learning.batch import map_fields
from sb3_extras._tape.recorder import plain_modes

_KEY = "acting"


def _new_input(values: np.ndarray) -> np.ndarray:
    # SB3 turns observations into float32 anyway, and a tape would have to convert them.
    return np.array(values, np.float32 if values.dtype == np.float64 else None, order="C")


def _fill(out: Any, values: Any) -> bool:
    """False if they do not fit."""
    if type(out) is np.ndarray:
        if values is None or out.shape != values.shape or out.dtype.kind != values.dtype.kind:
            return False
        out[...] = values
        return True
    return values is None if out is None else all(_fill(out[key], values[key]) for key in out)


class Inference:
    """Inputs are arrays, dicts of arrays, or None."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self._inputs: list[Any] = []

    def __reduce__(self) -> tuple[object, ...]:
        return Inference, (self.backend,)

    def run(
        self,
        requested_backend: str,
        network: nn.Module,
        function: Callable[..., Tensor],
        device: torch.device,
        inputs: Sequence[Any],
    ) -> np.ndarray:
        """`function(network, *inputs)`, in evaluation mode."""
        backend = self.backend
        settings = requested_backend, network, function
        if backend.refresh(
            lambda: settings, lambda: Job(requested_backend, network, [network], [], {})
        ):
            if not (self._inputs and all(map(_fill, self._inputs, inputs))):
                self._inputs = map_fields(_new_input, inputs)
                with plain_modes():
                    self._tensors = map_fields(torch.from_numpy, self._inputs)
                backend.forget_tapes()
            outputs = backend.run(_KEY, lambda: self._evaluate(function, network, self._tensors))
            if outputs is not None:
                return outputs[0].copy()
        backend.end_any_rehearsal()
        tensors = map_fields(lambda values: torch.tensor(values, device=device), inputs)
        return self._evaluate(function, network, tensors)[0].cpu().numpy()

    def repeat(self, inputs: Sequence[Any]) -> np.ndarray | None:
        """The last `run` on other inputs, or None if anything else may have changed."""
        if (tape := self.backend.settled(_KEY)) is None:
            return None
        for out, values in zip(self._inputs, inputs, strict=False):
            if out is not values and not _fill(out, values):
                return None
        return self.backend.repeat(tape)[0].copy()

    def _evaluate(
        self, function: Callable[..., Tensor], network: nn.Module, inputs: list[Any]
    ) -> list[Tensor]:
        if self.backend.has_modes:
            network.eval()
        with torch.no_grad():
            return [function(network, *inputs)]
