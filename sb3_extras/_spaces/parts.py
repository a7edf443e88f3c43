"""Takes Dict and Tuple spaces, and their values, apart."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_extras._checks import LIMITS

CONTAINERS = (spaces.Dict, spaces.Tuple)

Path = tuple[Any, ...]  # The keys and positions that lead to a part.


class UnsupportedSpaceError(ValueError, AssertionError):
    """Also an AssertionError, which is what SB3 raises and existing scripts catch."""


def by_key(value: Any) -> dict[Any, Any]:
    """Dict observations and spaces as they are, and any other under the key None."""
    return dict(value) if isinstance(value, dict | spaces.Dict) else {None: value}


def without_key(values: dict[Any, Any]) -> Any:
    """Undoes `by_key`."""
    return values.get(None, values)


def shapes_of(value: Any) -> dict[Any, Any]:
    """Of a space or of observations, by key."""
    return {key: getattr(part, "shape", None) for key, part in by_key(value).items()}


def are_equal(first: Any, second: Any) -> bool:
    """Two values of one space, however it is nested."""
    if isinstance(first, dict):
        return all(are_equal(first[key], second[key]) for key in first)
    if isinstance(first, tuple):
        return len(first) == len(second) and all(map(are_equal, first, second))
    return np.array_equal(first, second)


def inner_spaces(space: spaces.Dict | spaces.Tuple) -> dict[Any, Any]:
    return dict(space.spaces if isinstance(space, spaces.Dict) else enumerate(space))


def leaves(space: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """In the space's order. An empty container counts as one."""
    if not isinstance(space, CONTAINERS) or not len(space):
        yield path, space
        return
    if len(path) == LIMITS["nesting"]:
        raise UnsupportedSpaceError(f"The space is nested more than {len(path)} deep")
    for key, part in inner_spaces(space).items():
        yield from leaves(part, (*path, key))


def paths_of(space: spaces.Space) -> list[Path]:
    """Gymnasium calls two Dicts equal whatever their order, on which flat actions depend."""
    return [path for path, _ in leaves(space)]


def spelled(path: Path) -> str:
    return "".join(f"[{key!r}]" for key in path)


class Rows(list[Any]):
    """One value per row, each of which is still to be taken apart."""


def assembled(space: Any, parts: Iterator[Any]) -> Any:
    inner = getattr(space, "spaces", None)  # Quicker than `isinstance` on an abstract base class.
    if inner is None:
        return next(parts)
    if isinstance(inner, dict):
        return {key: assembled(each, parts) for key, each in inner.items()}
    return tuple(assembled(each, parts) for each in inner)


def _has_parts(value: Any, space: Any, inner: dict[Any, Any]) -> bool:
    if isinstance(space, spaces.Dict):
        return isinstance(value, dict | Mapping) and value.keys() == inner.keys()
    is_sequence = isinstance(value, tuple | list) or (type(value) is np.ndarray and value.ndim > 0)
    return is_sequence and len(value) == len(inner)


def taken_apart(space: Any, values: Any, name: str) -> Iterator[Any]:
    """The values of each part, in the space's order. An array in place of a container has rows."""
    if not hasattr(space, "spaces"):
        yield values
        return
    inner = inner_spaces(space)
    by_row = type(values) is Rows or (
        type(values) is np.ndarray and values.ndim > (values.dtype != object)
    )
    for row, value in enumerate(values if by_row else [values]):
        if not _has_parts(value, space, inner):
            kind = "dict" if isinstance(space, spaces.Dict) else "tuple"
            place = f", which row {row} is not" if by_row else ""
            raise ValueError(f"{name} must be a {kind} with the parts {[*inner]}{place}")
    for key, each in inner.items():
        own = Rows(value[key] for value in values) if by_row else values[key]
        yield from taken_apart(each, own, f"{name}[{key!r}]")
