"""Puts each update's transitions and noise into the same tensors, from which a tape reads them."""

import functools
from collections.abc import Callable
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import torch
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.vec_env import VecNormalize
from torch import Tensor

from sb3_extras._checks import whole_number
from sb3_extras._learning.batch import Batch, batch_from, map_fields
from sb3_extras._learning.steps import NotFinite
from sb3_extras._replay import her
from sb3_extras._replay.prioritized import PrioritizedReplayBuffer
from sb3_extras._replay.reader import Reader, can_read, check_readable
from sb3_extras._replay.stretches import StretchReader
from sb3_extras._replay.uniform import UniformReplayBuffer
from sb3_extras._spaces import ActionFormat

_layout_of = attrgetter("shape", "dtype", "device")


class Noise(NamedTuple):
    shape: tuple[int, ...]
    draw: Callable[[], np.ndarray]

    @classmethod
    def normal(cls, generator: np.random.Generator, *shape: int) -> "Noise":
        return cls(shape, functools.partial(generator.standard_normal, shape, np.float32))  # type: ignore[arg-type]


Noises = tuple[Noise | None, Noise | None]  # For `Batch.noise` and `Batch.actor_noise`.
Filling = list[tuple[np.ndarray, Callable[[], np.ndarray]]]


class BatchLoader:
    """`batch` stays the same object for as long as its shapes and types hold.

    :param span: for a memory, how many earlier steps come with each row.
    """

    batch: Batch

    def __init__(self, actions: ActionFormat, gives_masks: bool = True, span: int = 0) -> None:
        self._actions, self.gives_masks, self.span = actions, gives_masks, span
        self._reader: Reader | None = None
        self._layout: list[Any] | None = None
        self._samples: Any = None
        self._noise: list[Any] = [None, None]

    def __reduce__(self) -> tuple[Any, ...]:
        return BatchLoader, (self._actions, self.gives_masks, self.span)

    def look_again(self) -> None:
        """The user's code may have replaced an array, or a method that the reader stands in for."""
        if self._reader is not None and not self._reader.is_current():
            self._reader = None

    def draw(
        self,
        buffer: ReplayBuffer,
        size: int,
        env: VecNormalize | None,
        gamma: float,
        generator: np.random.Generator,
    ) -> None:
        reader = self._reader
        if reader is None or not reader.fits(buffer, size, env):
            size = whole_number("batch_size", size, 1)
            reader = self._reader = self._new_reader(buffer, size, env)
        if reader is not None:
            reader.read(generator)
            return
        self._samples = _sample(buffer, size, env, generator)
        fresh = batch_from(self._samples, self._actions, gamma)
        if (layout := map_fields(_layout_of, fresh)) != self._layout:
            self._start(Batch(*map_fields(_empty_like, fresh)), layout)
        for out, values in zip(self.batch[:8], fresh, strict=False):
            if isinstance(out, dict):
                for key, part in out.items():
                    part.copy_(values[key])  # type: ignore[index]
            elif out is not None:
                out.copy_(values.detach())  # type: ignore[union-attr]

    def _new_reader(self, buffer: Any, size: int, env: VecNormalize | None) -> Reader | None:
        if not can_read(buffer, env):
            if self.span:
                check_readable(type(buffer))
                raise ValueError(
                    "memory is not possible once a method of the buffer's sampling, or "
                    "VecNormalize.normalize_reward, is replaced"
                )
            return None
        arguments = buffer, size, env, self._actions
        reader = StretchReader(*arguments, self.span) if self.span else Reader(*arguments)
        *fields, history = map_fields(torch.from_numpy, (*reader.fields, reader.history))
        self._start(Batch(*fields)._replace(history=history), None)
        return reader

    def _start(self, batch: Batch, layout: list[Any] | None) -> None:
        if not self.gives_masks:
            batch = batch._replace(action_masks=None, next_action_masks=None)
        self.batch, self._layout, self._noise = batch, layout, [None, None]

    @property
    def indices(self) -> np.ndarray:
        """Of the latest rows, if they came from one of our buffers."""
        return self._samples.indices if self._reader is None else self._reader.windows.indices

    @property
    def plain_reader(self) -> Reader | None:
        """If it alone fills the batch, and without masks."""
        return self._reader if not self.span and self.batch.action_masks is None else None

    def noise_filling(self, noises: Noises, with_actor: bool) -> Filling:
        """Makes room in the batch. Gives each array that is due, and what draws its values."""
        shapes = [each and each.shape for each in noises]
        if shapes != [None if out is None else out.shape for out in self._noise]:
            self._noise = [shape and np.zeros(shape, np.float32) for shape in shapes]
            for_critic, for_actor = map_fields(torch.from_numpy, self._noise)
            self.batch = self.batch._replace(noise=for_critic, actor_noise=for_actor)
        due = zip(self._noise, noises[: 1 + with_actor], strict=False)
        return [(out, each.draw) for out, each in due if each]

    def rewards_per_step(self, buffer: ReplayBuffer) -> np.ndarray:
        """Each row's return over the steps that it spans, which does not grow with `n_steps`."""
        if self._reader is not None:
            return self._reader.windows.rewards / self._reader.windows.lengths
        returns = self.batch.rewards.cpu().numpy().ravel()
        if isinstance(buffer, UniformReplayBuffer):
            return returns / np.maximum(buffer.latest_lengths(len(returns)), 1)
        return returns / getattr(buffer, "n_steps", 1)

    def report_errors(self, buffer: ReplayBuffer, errors: np.ndarray) -> None:
        """Sets the priorities, if there are any."""
        if self._reader is not None:
            is_finite = self._reader.prioritize(errors)
        elif not isinstance(buffer, PrioritizedReplayBuffer):
            return
        elif is_finite := bool(np.isfinite(errors).all()):
            buffer.update_priorities(self._samples.indices, errors.copy())
        if not is_finite:
            raise NotFinite("a TD error is not finite")


def _empty_like(tensor: Tensor) -> Tensor:
    return torch.empty(tensor.shape, dtype=tensor.dtype, device=tensor.device)


def _sample(
    buffer: Any, size: int, env: VecNormalize | None, generator: np.random.Generator
) -> Any:
    if her.can_sample(buffer):
        return her.sample(buffer, size, env)
    if not isinstance(buffer, UniformReplayBuffer):
        return buffer.sample(size, env=env)
    with buffer.drawing_from(generator):  # An overridden `sample` need not know of it.
        return buffer.sample(size, env=env)
