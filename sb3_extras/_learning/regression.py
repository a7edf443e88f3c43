"""Fits a small network of the library's own to arrays, by a tape, alike in every run."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from sb3_extras._generators import global_generators_untouched
from sb3_extras._learning.backend import Backend, Job
from sb3_extras._tape.recorder import plain_modes

_BATCH, _RATE = 256, 5e-3
_FEWEST_STEPS, _MOST_EPOCHS = 300, 200


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """For making and fitting networks, whatever the caller's modes and generators."""
    with global_generators_untouched(), plain_modes(), torch.device("cpu"), torch.enable_grad():
        torch.default_generator.manual_seed(seed)
        yield


def perceptron(
    n_inputs: int, n_outputs: int, width: int, activation: type[nn.Module] = nn.ReLU
) -> nn.Sequential:
    layers = nn.Linear(n_inputs, width), activation(), nn.Linear(width, width), activation()
    return nn.Sequential(*layers, nn.Linear(width, n_outputs)).float()


def log_chances(logits: Tensor, counts: np.ndarray) -> Tensor:
    """Of several choices side by side, with so many values each."""
    if not len(counts):
        return logits
    return torch.cat([each.log_softmax(dim=1) for each in logits.split(counts.tolist(), 1)], dim=1)


def fit(
    network: nn.Module,
    loss_of: Callable[..., Tensor],
    columns: Sequence[np.ndarray],
    steps: int,
    weight_decay: float = 0.0,
) -> None:
    """AdamW, at a rate that falls to 0. `loss_of` gets a batch of each column's rows.

    :param steps: at most. A small log gets fewer, or it would be learned by heart.
    """
    steps = min(steps, max(_MOST_EPOCHS * len(columns[0]) // _BATCH, _FEWEST_STEPS))
    optimizer = torch.optim.AdamW(
        network.parameters(), _RATE, weight_decay=weight_decay, fused=True
    )
    backend, random = Backend("A model of the log", announces=False), np.random.default_rng(0)
    backend.refresh(lambda: None, lambda: Job("fused", network, [network], [optimizer], {}))
    batch = [np.zeros((_BATCH, *each.shape[1:]), each.dtype) for each in columns]
    tensors = [*map(torch.from_numpy, batch)]

    def step() -> None:
        backend.steps.optimizer_step(loss_of(*tensors), optimizer, lambda: (None, None))

    for done, rows in enumerate(random.integers(len(columns[0]), size=(steps, _BATCH))):
        for column, out in zip(columns, batch, strict=True):
            column.take(rows, axis=0, out=out, mode="clip")
        optimizer.param_groups[0]["lr"] = _RATE * (1 - done / steps)
        backend.run("step", step)
