"""Errors that the user can fix, shown without a traceback."""

import contextlib
from collections.abc import Iterator


class InputError(ValueError):
    """A file, an option or a result directory cannot be used; the message says why."""


@contextlib.contextmanager
def inside(place: object) -> Iterator[None]:
    """Puts the place before the message of an `InputError`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def one_line(error: Exception) -> str:
    kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
    return kind + " ".join(str(error).split())
