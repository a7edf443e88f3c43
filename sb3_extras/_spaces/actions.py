"""How actions pass between an env and the networks."""

import functools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from sb3_extras._spaces.parts import CONTAINERS, Path, Rows, assembled, leaves, spelled, taken_apart

_BOUNDS_TOLERANCE = 1e-5  # A share of a Box's width, for actions that were rounded on their way.


class ActionFormat:
    """Networks see flat actions: in [-1, 1] for a Box, and otherwise as choices counted from 0."""

    mixed = False
    rounds = False  # For a Box of integers, each of which has an equal share of [-1, 1].

    def __new__(cls, space: Any = None) -> "ActionFormat":
        return super().__new__(MixedFormat if isinstance(space, CONTAINERS) else cls)

    def __init__(self, space: Any) -> None:
        self.shape, self.dtype = space.shape, space.dtype
        self.size = math.prod(space.shape)
        self.continuous = isinstance(space, spaces.Box)
        self.start = np.zeros(self.size, np.int64)
        self.choices = np.zeros(0, np.int64)
        if self.continuous and space.dtype.kind != "f":
            self._low, self._high = (each.ravel().astype(float) for each in (space.low, space.high))
            self.rounds, self._width = True, self._high - self._low + 1
        elif self.continuous:
            self._low, self._high = space.low.ravel(), space.high.ravel()
            with np.errstate(over="ignore"):
                self._width = self._high - self._low
            if not np.isfinite(self._width).all():
                self._width = self._high.astype(np.float64) - self._low
        elif isinstance(space, spaces.MultiBinary):
            self.choices = np.full(self.size, 2, np.int64)
        else:
            counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
            self.choices = np.ravel(counts).astype(np.int64)
            self.start += np.ravel(space.start)
        self._firsts = np.cumsum(self.choices) - self.choices
        self.n_choices, self.has_start = int(self.choices.sum()), bool(self.start.any())

    @functools.cached_property
    def discrete(self) -> bool:
        """Whether flat actions are integers. Otherwise they are float32."""
        return not (self.continuous or self.mixed)

    @functools.cached_property
    def _as_rows(self) -> list[np.ndarray]:
        """For one env, NumPy would spend more on scalars and broadcasting than on the sums."""
        terms = np.ones(self.size, np.float32), 0.5 * self._width, self._low, self._high
        return [each[None] for each in terms]

    @functools.cached_property
    def n_continuous(self) -> int:
        """How many entries of a flat action belong to a Box. They come before the choices."""
        return self.size - len(self.choices)

    def to_env(self, actions: np.ndarray) -> np.ndarray:
        if self.continuous:
            one, half_width, low, high = self._as_rows
            offsets = (actions + one) * half_width
            if self.rounds:
                offsets = np.maximum(np.floor(offsets), 0)
            actions = np.minimum(low + offsets, high)  # Rounding can step just outside the bounds.
        elif self.has_start:
            actions = actions + self.start
        return actions.astype(self.dtype, copy=False).reshape(len(actions), *self.shape)

    def from_env(self, actions: Any, name: str = "actions") -> np.ndarray:
        """Undoes `to_env`. A `ValueError` gives `name` and the first row that is not an action."""
        try:
            values = np.asarray(actions)
            values = values if values.dtype.kind in "biuf" else np.array(values.tolist(), float)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name} must be numbers in rows of one shape: {error}") from None
        if not values.ndim or math.prod(values.shape[1:]) != self.size:
            raise ValueError(f"{name} has shape {values.shape}, not {('rows', *self.shape)}")
        values = values.reshape(len(values), self.size)
        if self.rounds:
            fits = (values >= self._low) & (values <= self._high) & (values % 1 == 0)
        elif self.continuous:
            slack = _BOUNDS_TOLERANCE * self._width.astype(float) + 1e-7 * abs(self._high)
            fits = (values >= self._low - slack) & (values <= self._high + slack)
        else:
            fits = (values >= self.start) & (values < self.start + self.choices)
            if values.dtype.kind == "f":
                fits &= values == np.floor(values)
        if not fits.all():
            row = int(fits.all(axis=1).argmin())
            raise ValueError(f"{name} is outside the action space in row {row}: {values[row]}")
        if self.continuous:
            return self.scale(values).clip(-1, 1).astype(np.float32, copy=False)
        return values.astype(np.int64) - self.start

    def scale(self, actions: np.ndarray) -> np.ndarray:
        """From a Box's own units to [-1, 1], and to 0 where it has no width."""
        rows = actions.reshape(-1, self.size) if self.size else actions
        offsets = rows.astype(self._width.dtype) - self._low
        if self.rounds:
            offsets += 0.5
        shares = np.full(offsets.shape, 0.5, self._width.dtype)
        return 2.0 * np.divide(offsets, self._width, out=shares, where=self._width > 0) - 1.0

    def split(self, per_choice: np.ndarray) -> list[np.ndarray]:
        return np.split(per_choice, self._firsts[1:], axis=1)

    def uniform(
        self, generator: np.random.Generator, count: int, masks: np.ndarray | None
    ) -> np.ndarray:
        if self.continuous:
            return generator.uniform(-1, 1, (count, self.size)).astype(np.float32)
        return self._uniform_choices(generator, count, masks)

    def _uniform_choices(
        self, generator: np.random.Generator, count: int, masks: np.ndarray | None
    ) -> np.ndarray:
        if masks is None:
            return (generator.random((count, len(self.choices))) * self.choices).astype(np.int64)
        scores = np.where(masks, generator.random(masks.shape), -1)
        return np.stack([part.argmax(axis=1) for part in self.split(scores)], axis=1)

    def read_masks(self, masks: Any, count: int) -> np.ndarray:
        """sb3-contrib's layout: one flag per choice, the dimensions side by side."""
        masks = np.asarray(masks, bool)
        if masks.size != count * self.n_choices:
            raise ValueError(
                f"Expected {count} action mask(s) of {self.n_choices} flags, one per choice, "
                f"but got shape {masks.shape}"
            )
        return masks.reshape(count, self.n_choices)

    def playable(self, masks: np.ndarray) -> np.ndarray:
        """Which rows leave at least one choice in every dimension."""
        return np.all(np.logical_or.reduceat(masks, self._firsts, axis=1), axis=1)

    def check_playable(self, masks: np.ndarray) -> np.ndarray:
        playable = self.playable(masks)
        if not playable.all():
            raise ValueError(f"The action mask of env {playable.argmin()} allows no action")
        return masks

    def allows(self, masks: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return np.all(np.take_along_axis(masks, actions + self._firsts, axis=1), axis=1)


class Part(NamedTuple):
    """One Box or discrete space within a Dict or Tuple."""

    path: Path
    format: ActionFormat
    columns: slice  # Of a flat action.


class MixedFormat(ActionFormat):
    """For a Dict or Tuple. A flat action has the entries of every Box, and then every choice.

    For the env, a batch is an object array of its own actions, since SB3 indexes it by env.
    """

    mixed = True

    def __init__(self, space: spaces.Dict | spaces.Tuple) -> None:
        self._space = space
        formats = {path: ActionFormat(part) for path, part in leaves(space)}
        columns: dict[Path, slice] = {}
        self.size = 0
        for path in sorted(formats, key=lambda path: formats[path].discrete):
            columns[path] = slice(self.size, self.size + formats[path].size)
            self.size += formats[path].size
        self.parts = [Part(path, each, columns[path]) for path, each in formats.items()]
        self.shape, self.dtype = (), np.dtype(object)
        self.continuous = self.has_start = False
        self.start = np.zeros(self.size, np.int64)
        self.choices = np.concatenate([each.choices for each in formats.values()])
        self._firsts = np.cumsum(self.choices) - self.choices
        self.n_choices = int(self.choices.sum())

    def __reduce__(self) -> tuple[Any, ...]:
        return ActionFormat, (self._space,)

    def to_env(self, actions: np.ndarray) -> np.ndarray:
        by_part: list[Any] = []
        for _, each, columns in self.parts:
            own = actions[:, columns]
            values = each.to_env(own if each.continuous else own.astype(np.int64))
            is_scalar_box = each.continuous and not each.shape  # It holds arrays all the same.
            by_part.append(map(np.array, values) if is_scalar_box else values)
        rows = (assembled(self._space, iter(row)) for row in zip(*by_part, strict=True))
        return np.fromiter(rows, object, len(actions))

    def from_env(self, actions: Any, name: str = "actions") -> np.ndarray:
        """Takes a list or an object array of actions, or one dict or tuple of arrays with rows."""
        is_by_part = isinstance(actions, Mapping | tuple)
        if not is_by_part and not (isinstance(actions, list) or np.ndim(actions)):
            raise ValueError(f"{name} must hold one action of {self._space} per row")
        by_part = [*taken_apart(self._space, actions if is_by_part else Rows(actions), name)]
        flats = [
            part.format.from_env(values, name + spelled(part.path))
            for part, values in zip(self.parts, by_part, strict=True)
        ]
        rows = np.empty((len(flats[0]), self.size), np.float32)
        for part, flat in zip(self.parts, flats, strict=True):
            if len(flat) != len(rows):
                raise ValueError(
                    f"{name}{spelled(part.path)} has {len(flat)} rows, but "
                    f"{name}{spelled(self.parts[0].path)} has {len(rows)}"
                )
            rows[:, part.columns] = flat
        return rows

    def uniform(
        self, generator: np.random.Generator, count: int, masks: np.ndarray | None
    ) -> np.ndarray:
        amounts = generator.uniform(-1, 1, (count, self.n_continuous))
        return np.hstack([amounts, self._uniform_choices(generator, count, masks)], dtype="f")

    def allows(self, masks: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return super().allows(masks, actions[:, self.n_continuous :].astype(np.int64))


def stored_space(space: spaces.Space) -> spaces.Space:
    """An action space as a buffer can measure it: for a Dict or Tuple, the Box of flat actions."""
    if isinstance(space, spaces.Box) and space.dtype.kind != "f":  # SB3's would store integers.
        return spaces.Box(-1, 1, space.shape)
    if not isinstance(space, CONTAINERS):
        return space
    actions = MixedFormat(space)
    low = np.concatenate([-np.ones(actions.n_continuous), np.zeros(len(actions.choices))])
    high = np.concatenate([np.ones(actions.n_continuous), actions.choices - 1])
    return spaces.Box(low.astype(np.float32), high.astype(np.float32))
