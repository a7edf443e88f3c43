"""Runs an algorithm's one update: as it is written, or by replaying a recording of it."""

import contextlib
import functools
from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import Tensor

from sb3_extras._learning.backend import Backend
from sb3_extras._learning.batch import Batch, map_fields
from sb3_extras._learning.randomness import OwnDropout

Metrics = dict[str, Tensor]
# From a batch, and the delayed parts to leave out, to each row's TD error and what to log.
Update = Callable[[Batch, str], tuple[Tensor, Metrics]]
Logged = Iterable[tuple[str, float]]
Outcome = tuple[np.ndarray, Logged]


class Updater:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._batch: Batch | None = None
        self._metric_names: dict[str, tuple[str, ...]] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return Updater, (self._backend,)

    def _call(
        self, update: Update, batch: Batch, skipped: str, generator: np.random.Generator
    ) -> list[Tensor]:
        with OwnDropout(generator) if self._backend.has_dropout else contextlib.nullcontext():
            errors, metrics = update(batch, skipped)
        if errors.numel() != len(batch.rewards):
            raise ValueError(f"td_loss must give one TD error per row, not {tuple(errors.shape)}")
        self._metric_names[skipped] = tuple(f"train/{name}" for name in metrics)
        with torch.no_grad():
            values = [value.reshape(()) if value.ndim else value for value in metrics.values()]
            return [errors.detach().reshape(-1).float(), torch.stack(values)]

    def by_torch(
        self,
        update: Update,
        batch: Batch,
        skipped: str,
        generator: np.random.Generator,
        device: torch.device,
    ) -> Outcome:
        # Torch aligns its own memory alike in every run. A product's last bit can depend on that.
        own = Batch(*map_fields(lambda tensor: tensor.to(device, copy=True), batch))
        errors, values = self._call(update, own, skipped, generator)
        return errors.cpu().numpy(), zip(self._metric_names[skipped], values.tolist(), strict=True)

    def by_tape(
        self, update: Update, batch: Batch, skipped: str, generator: np.random.Generator
    ) -> Outcome | None:
        """None says that it could not be recorded."""
        backend, key = self._backend, f"update without the {skipped}" if skipped else "update"
        if batch is not self._batch:
            backend.forget_tapes()
            self._batch = batch
        outputs = backend.run(key, functools.partial(self._call, update, batch, skipped, generator))
        if outputs is None:
            return None
        return outputs[0], zip(self._metric_names[skipped], outputs[1].tolist(), strict=True)
