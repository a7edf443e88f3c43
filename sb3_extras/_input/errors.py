"""Errors that the user can fix, shown without a traceback."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """A suite, an option or a result directory cannot be used; the message says why."""


def choose(typed: object, known: Iterable[str], kind: str) -> str:
    """The known name that was typed, whatever its letter case, hyphens and underscores."""
    names = list(known)
    if typed in names:
        return str(typed)
    by_spelling = {spelling(name): name for name in names}
    if spelling(typed) in by_spelling:
        return by_spelling[spelling(typed)]
    if close := difflib.get_close_matches(spelling(typed), by_spelling, n=1):
        raise InputError(f"unknown {kind} {typed!r}; did you mean {by_spelling[close[0]]!r}?")
    choices = f"; choose from {', '.join(names)}" if 0 < len(names) <= 50 else ""
    raise InputError(f"unknown {kind} {typed!r}{choices}")


def spelling(name: object) -> str:
    return str(name).strip().casefold().replace("-", "").replace("_", "")
