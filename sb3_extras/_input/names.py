"""Names as they are typed: in any letter case, and with or without hyphens and underscores."""

import difflib
from collections import Counter
from collections.abc import Hashable, Iterable
from typing import Any, TypeVar

from sb3_extras._input.errors import InputError

_Item = TypeVar("_Item", bound=Hashable)


def spelling(name: object) -> str:
    return str(name).strip().casefold().replace("-", "").replace("_", "")


def choose(typed: object, known: Iterable[str], kind: str) -> str:
    """The known name that was typed."""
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


def mapping(typed: object, known: Iterable[str] | None = None, kind: str = "") -> dict[str, Any]:
    """The mapping with each key in its proper spelling."""
    if typed is None:
        return {}
    if not isinstance(typed, dict):
        raise InputError(f"expected `name: value` lines, found {typed!r:.80}")
    keys = [str(key) if known is None else choose(key, known, kind) for key in typed]
    return dict(zip(unique(keys, "one mapping"), typed.values(), strict=True))


def unique(items: list[_Item], where: str) -> list[_Item]:
    for item, count in Counter(items).items():
        if count > 1:
            raise InputError(f"{item!r} appears twice in {where}")
    return items
