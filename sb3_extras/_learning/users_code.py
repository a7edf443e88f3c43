"""Tells whether any of the user's code can run between two steps, and so change the model."""

import contextlib
from collections.abc import Iterable
from types import FunctionType, MethodType

import typing_extensions
from stable_baselines3.common.callbacks import BaseCallback

from sb3_extras._checks import is_library_code

_LIBRARIES = ("stable_baselines3.", "sb3_contrib.", "sb3_extras.")
_DECORATORS = (contextlib.__file__, typing_extensions.__file__)


def _is_users(value: object) -> bool:
    if not isinstance(value, FunctionType | MethodType):
        return False
    if getattr(getattr(value, "__code__", None), "co_filename", "") in _DECORATORS:
        value = getattr(value, "__wrapped__", value)
    return not is_library_code(value)


def has_overrides(owners: Iterable[object]) -> bool:
    """In a subclass, on a library's class, or on the object itself."""
    classes: set[type] = set()
    for owner in owners:
        kind = type(owner)
        classes.update(kind.__mro__)
        if any(
            _is_users(v) and hasattr(kind, k) for k, v in getattr(owner, "__dict__", {}).items()
        ):
            return True
    members = (member for kind in classes for member in vars(kind).items())
    return any(_is_users(value) and name[:2] != "__" for name, value in members)


def is_users_callback(callback: object) -> bool:
    """A library's own changes no model, unless it holds a callback or a function of the user's."""
    if isinstance(callback, list):
        return any(map(is_users_callback, callback))
    if not isinstance(callback, BaseCallback):
        return callable(callback) and not is_library_code(callback)
    if not type(callback).__module__.startswith(_LIBRARIES) or has_overrides([callback]):
        return True
    return any(is_users_callback(held) for name, held in vars(callback).items() if name != "parent")
