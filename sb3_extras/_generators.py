"""Keeps the global generators of Python, NumPy and torch apart from training."""

import contextlib
import random
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch


def global_generators() -> tuple[Any, ...]:
    cuda = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
    return random.getstate(), np.random.get_state(), torch.get_rng_state(), cuda


def set_global_generators(states: tuple[Any, ...]) -> None:
    random.setstate(states[0])
    np.random.set_state(states[1])
    torch.set_rng_state(states[2])
    torch.cuda.set_rng_state_all(states[3][: torch.cuda.device_count()])


@contextlib.contextmanager
def global_generators_untouched() -> Iterator[None]:
    states = global_generators()
    try:
        yield
    finally:
        set_global_generators(states)


@contextlib.contextmanager
def global_generators_seeded(generator: np.random.Generator, *counters: int) -> Iterator[None]:
    """For draws beside training. They follow from the arguments, and no generator is advanced."""
    entropy = [generator.bit_generator.state["state"]["state"], *counters]
    seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
    with global_generators_untouched():
        random.seed(seed)
        np.random.seed(seed)
        torch.default_generator.manual_seed(seed)
        if torch.cuda.is_initialized():
            torch.cuda.manual_seed_all(seed)
        yield
