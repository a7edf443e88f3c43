"""Where a tape's values lie: blocks of memory, and strided views of them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

import torch
from torch import Tensor

Shape = tuple[int, ...]

# From torch's order of an image's axes to the one that kernels keep in memory, and back.
CHANNELS_LAST, CHANNELS_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)


class Origin(Enum):
    TEMPORARY = auto()  # Lives in the tape's arena, for a part of one replay.
    CONSTANT = auto()  # Has its value for good.
    OWN = auto()  # Belongs to the tape, and is filled or read from outside.
    EXTERNAL = auto()  # Was there before the recording: a parameter, an input.


@dataclass(eq=False)
class Memory:
    origin: Origin
    size: int  # In bytes.
    storage: torch.UntypedStorage | None = None  # Keeps all but a temporary alive.
    version: int = 0  # Counts writes while a tape is built.
    mostly_zeros: bool = False
    zeros_from: int | None = None  # The item from which all are known to be zero.


class View(NamedTuple):
    """As in torch, the offset and the strides count items."""

    memory: Memory
    dtype: torch.dtype
    shape: Shape
    strides: Shape
    offset: int = 0

    @classmethod
    def of(cls, tensor: Tensor, memory: Memory) -> "View":
        offset = int(tensor.storage_offset())
        return cls(memory, tensor.dtype, tuple(tensor.shape), tensor.stride(), offset)

    @classmethod
    def keeping(cls, tensor: Tensor, origin: Origin) -> "View":
        storage = tensor.untyped_storage()
        return cls.of(tensor, Memory(origin, storage.nbytes(), storage))

    @classmethod
    def temporary(cls, shape: Sequence[int], dtype: torch.dtype) -> "View":
        memory = Memory(Origin.TEMPORARY, math.prod(shape) * dtype.itemsize)
        return cls(memory, dtype, tuple(shape), _contiguous_strides(shape))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_contiguous(self) -> bool:
        expected = 1
        for length, stride in zip(self.shape[::-1], self.strides[::-1], strict=True):
            if length != 1 and stride != expected:
                return False
            expected *= length
        return True

    @property
    def is_whole(self) -> bool:
        """Whether it shows all of its memory, in order."""
        return self.size * self.dtype.itemsize == self.memory.size and self.is_contiguous

    def _bytes(self) -> tuple[int, int]:
        last = sum((n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True))
        return self.offset * self.dtype.itemsize, (self.offset + last + 1) * self.dtype.itemsize

    def may_overlap(self, other: "View") -> bool:
        if self.memory is not other.memory:
            return False
        (start, stop), (other_start, other_stop) = self._bytes(), other._bytes()
        return start < other_stop and other_start < stop

    def reshape(self, *shape: int) -> "View":
        assert self.is_contiguous and math.prod(shape) == self.size
        return self._replace(shape=shape, strides=_contiguous_strides(shape))

    def expand(self, shape: Sequence[int]) -> "View":
        own = (0 if n == 1 else stride for n, stride in zip(self.shape, self.strides, strict=True))
        strides = (*[0] * (len(shape) - len(self.shape)), *own)
        return self._replace(shape=tuple(shape), strides=strides)

    def narrow(self, dim: int, start: int, length: int, step: int = 1) -> "View":
        shape, strides = [*self.shape], [*self.strides]
        offset = self.offset + start * strides[dim]
        shape[dim], strides[dim] = length, strides[dim] * step
        return View(self.memory, self.dtype, tuple(shape), tuple(strides), offset)

    def unsqueeze(self, dim: int) -> "View":
        shape, strides = [*self.shape], [*self.strides]
        shape.insert(dim, 1)
        strides.insert(dim, 1)
        return self._replace(shape=tuple(shape), strides=tuple(strides))

    def without(self, dim: int) -> "View":
        """For a dimension of length 1."""
        return self.permute([each for each in range(len(self.shape)) if each != dim])

    def permute(self, order: Sequence[int]) -> "View":
        shape, strides = (tuple(each[dim] for dim in order) for each in (self.shape, self.strides))
        return self._replace(shape=shape, strides=strides)

    @property
    def has_channels_last(self) -> bool:
        """Whether it shows images that are contiguous in that order, and not in torch's."""
        is_image = len(self.shape) == 4 and not self.is_contiguous
        return is_image and self.permute(CHANNELS_LAST).is_contiguous

    def transposed(self) -> "View":
        return self._replace(shape=self.shape[::-1], strides=self.strides[::-1])

    def tensor(self, storage: torch.UntypedStorage | None = None, start: int = 0) -> Tensor:
        """On its memory's own storage, or on another in which that begins at byte `start`."""
        storage = self.memory.storage if storage is None else storage
        offset = self.offset + start // self.dtype.itemsize
        return torch.empty(0, dtype=self.dtype).set_(storage, offset, self.shape, self.strides)  # type: ignore[arg-type]


def _contiguous_strides(shape: Sequence[int]) -> Shape:
    return tuple(math.prod(shape[dim + 1 :]) for dim in range(len(shape)))


def collapse(views: Sequence[View], order: Sequence[int] | None = None) -> list[Shape]:
    """The fewest nested loops over views of one shape. Each is a length, then a step per view."""
    shape, loops = views[0].shape, list[Shape]()
    for dim in range(len(shape)) if order is None else order:
        length, steps = shape[dim], tuple(view.strides[dim] for view in views)
        if length == 1:
            continue
        if loops and loops[-1][1:] == tuple(step * length for step in steps):
            length *= loops.pop()[0]
        loops.append((length, *steps))
    return loops
