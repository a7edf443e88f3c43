"""The zoo's scripts take their arguments from `sys.argv` only."""

import contextlib
import sys
from collections.abc import Iterator


@contextlib.contextmanager
def command_line(program: str, arguments: list[str]) -> Iterator[None]:
    previous, sys.argv = sys.argv, [program, *arguments]
    try:
        yield
    finally:
        sys.argv = previous
