"""Checks one field of logged transitions against its space, and names the row that is wrong."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space

from sb3_extras._spaces import env_space_of, flattened_rows

FLAG, NUMBER = spaces.MultiBinary(1), spaces.Box(-np.inf, np.inf, (1,))
_LARGEST_FLOAT32 = np.finfo(np.float32).max
_ROUNDING = 1e-5


def as_rows_or_parts(values: Any, space: spaces.Space) -> Any:
    """A tuple becomes a list if it holds rows, as `zip` gives them, and not a Tuple's parts."""
    if not isinstance(values, tuple):
        return values
    if not (isinstance(space, spaces.Tuple) and len(space) == len(values)):
        return [*values]
    has_plain_part = not all(isinstance(part, spaces.Tuple) for part in space)
    return [*values] if has_plain_part and all(type(x) is tuple for x in values) else values


def parts_of(name: str, space: spaces.Space, values: Any) -> Iterator[tuple[str, Any, Any]]:
    """The name, space and values of each part. A Dict's come part by part, or row by row."""
    if not isinstance(space, spaces.Dict):
        yield name, space, values
        return
    values = flattened_rows(as_rows_or_parts(values, env_space_of(space)), space, name)
    for key, part in space.items():
        try:
            column = values[key] if isinstance(values, Mapping) else [row[key] for row in values]
        except (LookupError, TypeError):
            raise ValueError(
                f"{name} lacks the part {key!r}. It must hold an array for each of {[*space]}"
            ) from None
        yield f"{name}[{key!r}]", part, column


class Field:
    """`values` has a row per transition, of the space's shape."""

    def __init__(self, name: str, space: Any, values: Any, count: int | None) -> None:
        self._name, self._space = name, space
        self.values = self._shaped(self._numbers(values), count)
        if self.values.dtype.kind == "f":
            self._require(np.abs(self.values) <= _LARGEST_FLOAT32, "is NaN or infinite")

    def _numbers(self, values: Any) -> np.ndarray:
        if isinstance(values, np.ndarray) and values.dtype == object:
            values = values.tolist()
        try:
            array = np.asarray(values)
        except ValueError:
            shapes = [np.shape(np.asarray(row, object)) for row in values]
            row = next((row for row, shape in enumerate(shapes) if not self._fits(shape)), 0)
            raise ValueError(
                f"{self._name}, row {row}: the shape is {shapes[row]}, not {self._space.shape}"
            ) from None
        if array.dtype.kind not in "biuf" or not array.ndim:
            raise ValueError(f"{self._name} must be an array of numbers, not {values!r:.80}")
        return array

    def _fits(self, shape: tuple[int, ...]) -> bool:
        """Axes of length 1 do not count: a column of rewards is as good as a vector."""
        return [n for n in shape if n != 1] == [n for n in self._space.shape if n != 1]

    def _shaped(self, values: np.ndarray, count: int | None) -> np.ndarray:
        if count is not None and len(values) != count:
            raise ValueError(f"{self._name} has {len(values):,} rows, but rewards has {count:,}")
        shape = self._space.shape
        if values.shape[1:] != shape and values.ndim == 4 and is_image_space(self._space):
            channels_first = values.transpose(0, 3, 1, 2)  # As SB3 turns the env's own images.
            values = channels_first if channels_first.shape[1:] == shape else values
        if not self._fits(values.shape[1:]):
            wanted = (len(values), *(() if self._space in (FLAG, NUMBER) else shape))
            raise ValueError(f"{self._name} has shape {values.shape}, not {wanted}")
        return values.reshape(len(values), *shape)

    def _require(self, is_right: np.ndarray, complaint: str) -> None:
        if not is_right.all():
            first = np.unravel_index(is_right.argmin(), is_right.shape)
            raise ValueError(f"{self._name}, row {first[0]}: {self.values[first]} {complaint}")

    def flags(self) -> np.ndarray:
        return self._whole(0, 1, "is not true or false") != 0

    def within_bounds(self) -> np.ndarray:
        values, space = self.values, self._space
        is_inside = (values >= space.low - _ROUNDING) & (values <= space.high + _ROUNDING)
        self._require(is_inside, f"is outside {space}, to which a buffer's actions are scaled")
        return values.clip(space.low, space.high)

    def observable(self) -> np.ndarray:
        """Many envs overstep their Box, so there it need only be possible to store the values."""
        space = self._space
        if not isinstance(space, spaces.Box):
            count = space.n if isinstance(space, spaces.Discrete) else getattr(space, "nvec", 2)
            start = getattr(space, "start", 0)
            return self._whole(start, start + count - 1, f"is not in {space}")
        if space.dtype.kind == "f" or self.values.dtype == space.dtype:
            return self.values
        limits = np.iinfo(space.dtype) if space.dtype.kind in "iu" else None
        low, high = (limits.min, limits.max) if limits else (0, 1)
        return self._whole(low, high, f"does not fit the space's type, {space.dtype}")

    def _whole(self, low: Any, high: Any, complaint: str) -> np.ndarray:
        values = self.values
        is_whole = values == np.floor(values) if values.dtype.kind == "f" else True
        self._require((values >= low) & (values <= high) & is_whole, complaint)
        return values.astype(self._space.dtype, copy=False)
