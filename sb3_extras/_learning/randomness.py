"""Layers that draw random numbers get them from the model, so that nothing else disturbs a run."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from sb3_extras._tape.recorder import drawn

_LEVELS = 2**16  # A dropout rate is met to one part in this many.


class OwnDropout(TorchFunctionMode):
    """Within it, dropout's masks come from `generator`, which is also quicker than torch's."""

    def __init__(self, generator: np.random.Generator) -> None:
        super().__init__()
        self._generator = generator

    def _draw(self, count: int) -> np.ndarray:
        return self._generator.bit_generator.random_raw(-(-count // 4)).view(np.int16)[:count]

    def _dropout(self, input: Tensor, p: float, training: bool, inplace: bool) -> Tensor:
        if not training or not 0 < p < 1:
            return functional.dropout(input, p, training, inplace)
        levels = drawn(input.shape, torch.int16, self._draw).to(input.device, input.dtype)
        mask = (levels >= round((p - 0.5) * _LEVELS)) * (1 / (1 - p))
        return input.mul_(mask) if inplace else input * mask

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return (self._dropout if function is functional.dropout else function)(
            *args, **kwargs or {}
        )


@contextlib.contextmanager
def torch_seeded_from(generator: np.random.Generator, counter: int) -> Iterator[None]:
    """For any other draw. It takes nothing from `generator`, and puts torch's own state back."""
    before = torch.get_rng_state()
    torch.default_generator.manual_seed(
        (generator.bit_generator.state["state"]["state"] + counter) % 2**32
    )
    try:
        yield
    finally:
        torch.set_rng_state(before)
