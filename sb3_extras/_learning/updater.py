"""Runs an algorithm's one update: as it is written, or by replaying a recording of it."""

import contextlib
import enum
import functools
from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import Tensor

from sb3_extras._learning.backend import Backend
from sb3_extras._learning.batch import Batch, map_fields
from sb3_extras._learning.randomness import OwnDropout
from sb3_extras._spaces import by_key
from sb3_extras._tape.tape import Tape


class Phase(enum.Flag):
    """Which of the parts that may be delayed an update has."""

    PLAIN = 0
    ACTOR = enum.auto()
    TARGET = enum.auto()
    WHOLE = ACTOR | TARGET

    __hash__ = object.__hash__  # An enum's own is written in Python.


_TAPE_NAMES = {
    Phase.WHOLE: "update",
    Phase.ACTOR: "update without the target",
    Phase.TARGET: "update without the actor",
    Phase.PLAIN: "update without the actor and target",
}
PHASES = (*_TAPE_NAMES,)

Metrics = dict[str, Tensor]
# From a batch to each row's TD error, and what to log.
Update = Callable[[Batch, Phase], tuple[Tensor, Metrics]]
Logged = Iterable[tuple[str, float]]
Outcome = tuple[np.ndarray, Logged]


def _layout_of(tensor: Tensor) -> object:
    """Equal to no other, unless the tensor fills a storage of its own."""
    is_whole = tensor.is_contiguous() and tensor.nbytes == tensor.untyped_storage().nbytes()
    return (tensor.shape, tensor.dtype, tensor.device) if is_whole else object()


def _tensors_of(batch: Batch) -> list[Tensor]:
    parts = (by_key(field) for field in batch if field is not None)
    return [part[key] for part in parts for key in sorted(part, key=str)]


class Updater:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._batch: Batch | None = None
        self._metric_names: dict[Phase, tuple[str, ...]] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return Updater, (self._backend,)

    def _call(
        self, update: Update, batch: Batch, phase: Phase, generator: np.random.Generator
    ) -> list[Tensor]:
        with OwnDropout(generator) if self._backend.has_dropout else contextlib.nullcontext():
            errors, metrics = update(batch, phase)
        if errors.numel() != len(batch.rewards):
            raise ValueError(f"td_loss must give one TD error per row, not {tuple(errors.shape)}")
        self._metric_names[phase] = tuple(f"train/{name}" for name in metrics)
        with torch.no_grad():
            values = [value.reshape(()) if value.ndim else value for value in metrics.values()]
            return [errors.detach().reshape(-1).float(), torch.stack(values)]

    def by_torch(
        self,
        update: Update,
        batch: Batch,
        phase: Phase,
        generator: np.random.Generator,
        device: torch.device,
    ) -> Outcome:
        # Torch aligns its own memory alike in every run. A product's last bit can depend on that.
        own = Batch(*map_fields(lambda tensor: tensor.to(device, copy=True), batch))
        errors, values = self._call(update, own, phase, generator)
        return errors.cpu().numpy(), zip(self._metric_names[phase], values.tolist(), strict=True)

    def _follow(self, batch: Batch) -> None:
        """The tapes serve a new batch too, if its tensors lie as the last one's did."""
        old, self._batch = self._batch, batch
        if old is None or map_fields(_layout_of, old) != map_fields(_layout_of, batch):
            self._backend.forget_tapes()
        else:
            self._backend.replace_inputs([*zip(_tensors_of(old), _tensors_of(batch), strict=True)])

    def by_tape(
        self, update: Update, batch: Batch, phase: Phase, generator: np.random.Generator
    ) -> Outcome | None:
        """None says that it could not be recorded."""
        backend, key = self._backend, _TAPE_NAMES[phase]
        if batch is not self._batch:
            self._follow(batch)
        outputs = backend.run(key, functools.partial(self._call, update, batch, phase, generator))
        return None if outputs is None else self._outcome(phase, *outputs)

    def settled(self, phase: Phase) -> Tape | None:
        return self._backend.settled(_TAPE_NAMES[phase])

    def repeat(self, tape: Tape, batch: Batch, phase: Phase) -> Outcome | None:
        """None if the batch lies elsewhere now."""
        return self._outcome(phase, *self._backend.repeat(tape)) if batch is self._batch else None

    def _outcome(self, phase: Phase, errors: np.ndarray, metrics: np.ndarray) -> Outcome:
        return errors, zip(self._metric_names[phase], metrics.tolist(), strict=True)
