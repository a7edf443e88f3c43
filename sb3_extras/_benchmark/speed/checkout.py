"""Another checkout of the package, to be timed beside this one."""

import argparse
from pathlib import Path
from typing import NamedTuple

from sb3_extras._benchmark.machine import commit_of


class Checkout(NamedTuple):
    folder: Path
    label: str  # For tables and stored results, which must not hold a path.


def read_checkout(text: str) -> Checkout:
    """An `argparse` type."""
    folder = Path(text).resolve()
    if not (folder / "sb3_extras" / "__init__.py").is_file():
        raise argparse.ArgumentTypeError(f"{text!r} holds no sb3_extras package")
    commit = commit_of(folder)
    return Checkout(folder, f"checkout {commit}" if commit else "other checkout")
