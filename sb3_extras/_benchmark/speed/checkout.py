"""Another checkout of the package, to be timed beside this one."""

import argparse
import subprocess
from pathlib import Path
from typing import NamedTuple


class Checkout(NamedTuple):
    folder: Path
    label: str  # For tables and stored results, which must not hold a path.


def _git(folder: Path, *arguments: str) -> str:
    try:
        done = subprocess.run(["git", "-C", folder, *arguments], capture_output=True, text=True)
    except OSError:
        return ""
    return "" if done.returncode else done.stdout.strip()


def read_checkout(text: str) -> Checkout:
    """An `argparse` type."""
    folder = Path(text).resolve()
    if not (folder / "sb3_extras" / "__init__.py").is_file():
        raise argparse.ArgumentTypeError(f"{text!r} holds no sb3_extras package")
    # Without a .git of its own, git would answer for a repository further up.
    commit = _git(folder, "rev-parse", "--short", "HEAD") if (folder / ".git").exists() else ""
    if not commit:
        return Checkout(folder, "other checkout")
    is_edited = _git(folder, "status", "--porcelain", "--", "sb3_extras")
    return Checkout(folder, f"checkout {commit}{', edited' if is_edited else ''}")
