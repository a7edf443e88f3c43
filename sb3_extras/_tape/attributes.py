"""The attributes that the user's code reads while it is recorded, and whether they still hold."""

import argparse
import contextlib
import dataclasses
import inspect
import threading
from collections.abc import Iterator, Sequence
from types import FunctionType, SimpleNamespace
from typing import Any

import numpy as np
from torch import Tensor, nn

from sb3_extras._checks import is_library_code
from sb3_extras._tape import support

_PLAIN = frozenset((bool, int, float, str, type(None)))
_MOST_ITEMS, _DEEPEST = 256, 4  # Beyond these a value is data, and no setting.
_OF_EVERY_MODULE = frozenset(dir(nn.Module()))
_MISSING = object()


class _Same:
    """Equal only for the very same object."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.value is self.value


def as_frozen(value: Any, depth: int = 0) -> object:
    """What a recording takes from `value`, in a form that can be kept and compared."""
    if type(value) in _PLAIN or isinstance(value, np.generic | int | float | str):
        return value if value == value else "NaN"
    if isinstance(value, Tensor | nn.Module | FunctionType):
        return _Same(value)
    if isinstance(value, np.ndarray) and value.size <= _MOST_ITEMS:
        return value.shape, value.tobytes()
    if isinstance(value, SimpleNamespace | argparse.Namespace):
        value = vars(value)
    elif dataclasses.is_dataclass(value):
        value = [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    if isinstance(value, list | tuple | dict) and len(value) <= _MOST_ITEMS and depth < _DEEPEST:
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return [(key, as_frozen(item, depth + 1)) for key, item in items]
    return type(value)


def _current(owner: object, name: str) -> object:
    """Runs no property: what that reads is noted by itself."""
    value = object.__getattribute__(owner, "__dict__").get(name, _MISSING)
    return as_frozen(getattr(type(owner), name, _MISSING) if value is _MISSING else value)


class Reads:
    def __init__(self) -> None:
        self._seen: dict[tuple[int, str], tuple[object, str, object]] = {}

    def _note(self, owner: object, name: str, reader: Any) -> None:
        if name[:2] == "__" or (id(owner), name) in self._seen:
            return
        is_users = not is_library_code(SimpleNamespace(__code__=reader.f_code))
        if issubclass(type(owner), nn.Module):
            is_users = name not in _OF_EVERY_MODULE and (is_users or not support.is_known(owner))  # type: ignore[arg-type]
        if is_users:
            self._seen[id(owner), name] = owner, name, _current(owner, name)

    @contextlib.contextmanager
    def noting(self, classes: Sequence[type]) -> Iterator[None]:
        """Of this thread's reads, from any module and from the instances of `classes`."""
        with contextlib.ExitStack() as stack:
            for kind in (nn.Module, *classes):
                stack.enter_context(self._listening_to(kind))
            yield
        # What the code itself changes, such as a count of its calls, changes only in a recording.
        self._seen = {key: e for key, e in self._seen.items() if _current(*e[:2]) == e[2]}

    @contextlib.contextmanager
    def _listening_to(self, kind: Any) -> Iterator[None]:
        own, plain = vars(kind).get("__getattribute__"), kind.__getattribute__
        thread = threading.get_ident()

        def listen(owner: object, name: str) -> Any:
            if threading.get_ident() == thread and (frame := inspect.currentframe()):
                self._note(owner, name, frame.f_back)
            return plain(owner, name)

        kind.__getattribute__ = listen
        try:
            yield
        finally:
            if own is None:
                del kind.__getattribute__
            else:
                kind.__getattribute__ = own

    def changed(self) -> str | None:
        """Names one that has."""
        for owner, name, before in self._seen.values():
            if _current(owner, name) != before:
                return f"{type(owner).__name__}.{name}"
        return None
