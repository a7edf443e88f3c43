"""Observations that SB3's buffers and networks cannot take as they are, and their flat form.

A Tuple, a nested Dict, a Box without an axis or a MultiDiscrete of several becomes a flat Dict.
Only the form changes, never a value, so `predict` can take either.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_extras._spaces.parts import (
    Path,
    Rows,
    UnsupportedSpaceError,
    by_key,
    leaves,
    taken_apart,
)


def is_byte_frame(space: spaces.Space) -> bool:
    """SB3's images, and their like with no axis for channels or with one for a stack."""
    return (
        isinstance(space, spaces.Box)
        and space.dtype == np.uint8
        and len(space.shape) >= 2
        and bool((space.low == 0).all() and (space.high == 255).all())
    )


def has_start(space: spaces.Space) -> bool:
    """Whether it has discrete values that are not counted from 0."""
    return any(np.any(getattr(part, "start", 0)) for part in by_key(space).values())


def _key_of(path: Path) -> str:
    return "/".join(map(str, path)).replace(".", "_") or "observation"  # Torch forbids dots.


def _with_usual_axes(part: Any) -> spaces.Space:
    if isinstance(part, spaces.Box) and not part.shape:
        return spaces.Box(part.low[None], part.high[None], dtype=part.dtype)
    if isinstance(part, spaces.MultiDiscrete) and len(part.shape) != 1:
        return spaces.MultiDiscrete(part.nvec.ravel(), part.dtype, start=part.start.ravel())
    return part


def flat_space(space: spaces.Space) -> spaces.Space:
    """The space itself if SB3 takes it. Otherwise a Dict, which holds the env's for `flattened`."""
    own = [*leaves(space)]
    parts = {_key_of(path): _with_usual_axes(part) for path, part in own}
    is_flat = not isinstance(space, spaces.Tuple) and all(len(path) <= 1 for path, _ in own)
    if is_flat and all(_with_usual_axes(part) is part for _, part in own):
        return space
    if len(parts) < len(own):
        raise UnsupportedSpaceError(f"Two parts of the observation get one name among {[*parts]}")
    flat = spaces.Dict([*parts.items()])  # A plain dict would be sorted.
    vars(flat)["env_space"] = space
    return flat


def env_space_of(space: spaces.Space) -> spaces.Space:
    """Undoes `flat_space`."""
    return getattr(space, "env_space", space)


def env_parts(space: spaces.Space) -> dict[Any, Any]:
    """Like `by_key`, with each part as the env has it."""
    if (env_space := env_space_of(space)) is space:
        return by_key(space)
    return {_key_of(path): part for path, part in leaves(env_space)}


class _One(dict[str, Any]):
    """One flat observation, whose part of shape (1,) would pass for a batch of the env's."""


def flattened(observation: Any, space: Any, name: str = "The observation") -> Any:
    """One observation or a batch, in the env's form or the flat one, for a model's `space`."""
    if (env_space := getattr(space, "env_space", None)) is None or type(observation) is _One:
        return observation
    parts = space.spaces
    if isinstance(observation, dict | Mapping) and observation.keys() == parts.keys():
        columns = [observation[key] for key in parts]
    else:
        columns = [*taken_apart(env_space, observation, name)]
    flat, is_one = {}, False
    for key, column, (_, own) in zip(parts, columns, leaves(env_space), strict=True):
        values = np.asarray(column)
        if len(own.shape) != len(shape := parts[key].shape):
            if values.shape == own.shape:
                values, is_one = values.reshape(shape), True
            elif values.shape[1:] == own.shape:
                values = values.reshape(len(values), *shape)
        flat[key] = values
    return _One(flat) if is_one else flat


def flattened_rows(observations: Any, space: Any, name: str) -> Any:
    """As `flattened`, but a list holds an observation per row."""
    if env_space_of(space) is space or not isinstance(observations, list):
        return flattened(observations, space, name)
    keys = space.spaces.keys()
    if all(isinstance(row, Mapping) and row.keys() == keys for row in observations):
        return flattened({key: [row[key] for row in observations] for key in keys}, space, name)
    return flattened(Rows(observations), space, name)
