"""Storage for one observation key, indexed as `[slot, env]` like SB3's arrays."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_obs_shape

from sb3_extras._replay.windows import Seam

_POINTER_BYTES = 8
_SMALLEST_WORTH_SHARING = 128  # Bytes. Below it a frame's own bookkeeping outweighs the saving.


class _FrameStore:
    """The frames of observations (side 0) and of next observations (side 1)."""

    def __init__(self, slots: int, n_envs: int, n_frames: int) -> None:
        self.sides = [np.empty((slots, n_envs, n_frames), object) for _ in range(2)]
        self.recent: list[dict[bytes, bytes]] = [{} for _ in range(n_envs)]
        # Where the next slot starts from other frames. A kernel cannot compare them itself.
        self.gaps = np.zeros((slots, n_envs), np.uint8)

    def find_gaps(self, slots: int | np.ndarray) -> None:
        starts, ends = self.sides
        self.gaps[slots] = (ends[slots] != starts[(slots + 1) % len(starts)]).any(axis=-1)


class SharedFrames:
    """Observations kept as references to immutable frames, each stored once.

    A frame is shared only with an equal one of the same env's latest observations, so what comes
    out is byte for byte what went in, however the stacks overlap. Python's reference counts free
    a frame with its last transition, and pickle keeps the sharing.
    """

    def __init__(
        self, shape: tuple[int, ...], dtype: Any, axis: int | None, store: _FrameStore, side: int
    ) -> None:
        self.shape, self.dtype, self._axis = shape, np.dtype(dtype), axis
        self.store, self._side, self.frames = store, side, store.sides[side]
        # Stacks are padded with zeros after every reset.
        self._blank = bytes(math.prod(shape[2:]) // self.frames.shape[2] * self.dtype.itemsize)

    def __len__(self) -> int:
        return self.shape[0]

    def __setitem__(self, where: Any, values: Any) -> None:
        if type(where) is int and getattr(values, "shape", None) == self.shape[1:]:
            self._write(where, values)
            return
        where = where if isinstance(where, tuple) else (where,)
        first, *rest = (slice(None), *where) if where[0] is Ellipsis else where
        slots = np.arange(len(self))[first]
        block = self[slots.ravel()]
        places = np.arange(slots.size).reshape(slots.shape)
        block[(slice(None) if isinstance(first, slice) else places, *rest)] = values
        for slot, observations in zip(slots.ravel().tolist(), block, strict=True):
            self._write(slot, observations)

    def _write(self, slot: int, observations: np.ndarray) -> None:
        for env, observation in enumerate(np.asarray(observations, self.dtype)):
            pieces = (
                [observation] if self._axis is None else np.moveaxis(observation, self._axis, 0)
            )
            known, kept = self.store.recent[env], {self._blank: self._blank}
            for position, piece in enumerate(pieces):
                frame = piece.tobytes()
                self.frames[slot, env, position] = kept.setdefault(frame, known.get(frame, frame))
            self.store.recent[env] = kept
        self.store.find_gaps(slot if self._side else slot - 1)

    def __getitem__(self, where: Any) -> np.ndarray:
        where = where if isinstance(where, tuple) else (where,)
        if len(where) > 2 or any(part is Ellipsis for part in where):
            return self[:][where]
        frames = self.frames[where]
        data = bytearray().join([frame or self._blank for frame in frames.flat])
        values, shape = np.frombuffer(data, self.dtype), self.shape[2:]
        if self._axis != -1:
            return values.reshape(*frames.shape[:-1], *shape)
        return np.moveaxis(values.reshape(*frames.shape, *shape[:-1]), -len(shape), -1)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self[:], dtype)


Column = np.ndarray | SharedFrames


def take_rows(column: Column, indices: np.ndarray) -> np.ndarray:
    if isinstance(column, np.ndarray):
        return column.reshape(-1, *column.shape[2:]).take(indices, axis=0)
    return column[np.divmod(indices, column.shape[1])]


def seam_of(column: Column, next_column: Column) -> Seam:
    """Views of two columns of one kind, which show later writes too."""
    count = math.prod(column.shape[:2])
    if isinstance(column, SharedFrames):
        return Seam.between(column.store.gaps.reshape(count, 1), np.zeros((count, 1), np.uint8))
    return Seam.between(np.reshape(next_column, (count, -1)), np.reshape(column, (count, -1)))


def fitted(name: str, values: Any, like: Any, rows: tuple[int, int]) -> Any:
    """What a script has put in the place of the array `like`, in that array's type and layout."""
    shape = (*rows, *like.shape[2:])
    if values is like and like.shape == shape:
        return like
    values = np.asarray(values)
    if values.size != math.prod(shape) or values.shape[:1] != shape[:1]:
        raise ValueError(f"The buffer's {name} must have shape {shape}, not {values.shape}")
    return np.require(values, like.dtype, ["C", "A", "W"]).reshape(shape)


def fitted_columns(
    given: tuple[Any, Any], like: tuple[Column, Column], rows: tuple[int, int]
) -> tuple[Column, Column]:
    """Frames stay shared only while neither side is replaced."""
    first = fitted("observations", given[0], like[0], rows)
    second = fitted("next_observations", given[1], like[1], rows)
    if type(first) is type(second):
        return first, second
    return np.ascontiguousarray(first), np.ascontiguousarray(second)


def _frame_axis(space: spaces.Space) -> int | None:
    """The axis along which an image is split into frames, or None if it is no image."""
    shape = space.shape or ()
    if space.dtype != np.uint8 or len(shape) < 3:
        return None
    axis = -1 if len(shape) == 3 and shape[-1] < shape[0] else 0
    return axis if math.prod(shape) // shape[axis] >= _SMALLEST_WORTH_SHARING else None


def _bytes_each(space: spaces.Space) -> int:
    return math.prod(space.shape or ()) * np.dtype(space.dtype).itemsize


def _is_shared(space: spaces.Space, share_all: bool) -> bool:
    worth_it = share_all and _bytes_each(space) >= _SMALLEST_WORTH_SHARING
    return worth_it or _frame_axis(space) is not None


def least_bytes_per_transition(space: spaces.Space, share_all: bool) -> int:
    if not _is_shared(space, share_all):
        return 2 * _bytes_each(space)
    axis = _frame_axis(space)
    n_frames = 1 if axis is None else (space.shape or ())[axis]
    new_per_step = 3 if n_frames % 3 == 0 else 1  # A colour image brings three channels at once.
    return _bytes_each(space) // n_frames * new_per_step + 2 * n_frames * _POINTER_BYTES


def new_columns(
    space: spaces.Space, slots: int, n_envs: int, share_all: bool
) -> tuple[Column, Column]:
    """Room for observations and next observations. The system commits it only as it is written."""
    shape: Any = (slots, n_envs, *get_obs_shape(space))
    if not _is_shared(space, share_all):
        return np.zeros(shape, space.dtype), np.zeros(shape, space.dtype)
    axis = _frame_axis(space)
    store = _FrameStore(slots, n_envs, 1 if axis is None else shape[2:][axis])
    first, second = (SharedFrames(shape, space.dtype, axis, store, side) for side in (0, 1))
    return first, second
