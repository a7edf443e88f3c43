"""Which spaces are supported, and how actions pass between an env and the networks."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

_CLASSES_THAT_FIT = {
    spaces.Box: "ACOff, DelayedTD3 or OUDDPG",
    spaces.Discrete: "PERDQN or ACOff",
    spaces.MultiDiscrete: "ACOff",
    spaces.MultiBinary: "ACOff",
}


def by_key(value: Any) -> dict[Any, Any]:
    """Dict observations and spaces as they are, and any other under the key None."""
    return dict(value) if isinstance(value, dict | spaces.Dict) else {None: value}


def without_key(values: dict[Any, Any]) -> Any:
    """Undoes `by_key`."""
    return values.get(None, values)


def shapes_of(value: Any) -> dict[Any, Any]:
    """Of a space or of observations, by key."""
    return {key: getattr(part, "shape", None) for key, part in by_key(value).items()}


class UnsupportedSpaceError(ValueError, AssertionError):
    """Also an AssertionError, which is what SB3 raises and existing scripts catch."""


def check_spaces(
    algorithm: str, supported: tuple[type, ...], observations: spaces.Space, actions: spaces.Space
) -> None:
    if not isinstance(actions, supported):
        fitting = [names for kind, names in _CLASSES_THAT_FIT.items() if isinstance(actions, kind)]
        advice = f"Use {fitting[0]}." if fitting else "Flatten it with a wrapper."
        kinds = ", ".join(kind.__name__ for kind in supported)
        raise UnsupportedSpaceError(f"{algorithm} takes {kinds} actions, not {actions}. {advice}")
    if isinstance(actions, spaces.Box) and not np.issubdtype(actions.dtype, np.floating):
        raise UnsupportedSpaceError(f"{actions} holds integers. Use MultiDiscrete, with ACOff.")
    for part in by_key(observations).values():
        if not isinstance(part, tuple(_CLASSES_THAT_FIT)):
            raise UnsupportedSpaceError(
                f"{part} observations are not supported. Use a flat Dict, or FlattenObservation."
            )
        if isinstance(part, spaces.Box) and not part.shape:
            raise UnsupportedSpaceError(f"{part} has no axis. Wrap the env in FlattenObservation.")
        if np.any(getattr(part, "start", 0)) or np.ndim(getattr(part, "nvec", 0)) > 1:
            raise UnsupportedSpaceError(
                f"SB3's networks need discrete observations of one axis that start at 0, not "
                f"{part}. Wrap the env in FlattenObservation."
            )


class ActionFormat:
    """Networks see flat actions: in [-1, 1] for a Box, and otherwise as choices counted from 0."""

    __module__ = "sb3_extras._common.spaces"  # As saved files name it.

    def __init__(self, space: Any) -> None:
        self.shape, self.dtype = space.shape, space.dtype
        self.size = math.prod(space.shape)
        self.continuous = isinstance(space, spaces.Box)
        self.start = np.zeros(self.size, np.int64)
        self.choices = np.zeros(0, np.int64)
        if self.continuous:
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

    def to_env(self, actions: np.ndarray) -> np.ndarray:
        if self.continuous:
            # Rounding can step just outside the bounds.
            actions = np.minimum(self._low + 0.5 * (actions + 1.0) * self._width, self._high)
        elif self.has_start:
            actions = actions + self.start
        return actions.astype(self.dtype, copy=False).reshape(-1, *self.shape)

    def scale(self, actions: np.ndarray) -> np.ndarray:
        """From a Box's own units to [-1, 1], and to 0 where it has no width."""
        offsets = actions.reshape(-1, self.size).astype(self._width.dtype) - self._low
        shares = np.full(offsets.shape, 0.5, self._width.dtype)
        return 2.0 * np.divide(offsets, self._width, out=shares, where=self._width > 0) - 1.0

    def split(self, per_choice: np.ndarray) -> list[np.ndarray]:
        return np.split(per_choice, self._firsts[1:], axis=1)

    def uniform(
        self, generator: np.random.Generator, count: int, masks: np.ndarray | None
    ) -> np.ndarray:
        if self.continuous:
            return generator.uniform(-1, 1, (count, self.size)).astype(np.float32)
        if masks is None:
            return (generator.random((count, self.size)) * self.choices).astype(np.int64)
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
