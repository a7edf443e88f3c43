"""Files that are replaced whole or not at all, and errors that say what is wrong with one."""

import contextlib
import io
import os
import pickle
import shutil
import uuid
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Target = str | os.PathLike[str] | io.BufferedIOBase
PARTIAL_SUFFIX = ".partial"


@contextlib.contextmanager
def replacing(target: Target, suffix: str) -> Iterator[Any]:
    """Yields a file that becomes `target` once it is complete and on the disk."""
    if not isinstance(target, str | os.PathLike):
        yield target
        return
    path = Path(target)
    if not path.suffix:
        path = path.with_name(f"{path.name}.{suffix}")
    while path.is_dir():  # As SB3 does: a finished run is not thrown away over a name.
        warnings.warn(f"Path '{path}' is a folder. Will save instead to {path}_2", stacklevel=2)
        path = path.with_name(f"{path.name}_2")
    path = path.resolve()  # Write through a link, and do not replace it.
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name[:100]}.{uuid.uuid4().hex[:8]}{PARTIAL_SUFFIX}")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def reading(source: Target, suffix: str) -> Iterator[Any]:
    """Opens a path, with or without its suffix. A file object is left open."""
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        with_suffix = path.with_name(f"{path.name}.{suffix}")
        if not path.is_file() and with_suffix.is_file():
            path = with_suffix
        with path.open("rb") as file:
            yield file
    else:
        yield source


def unpickle(file: Any, name: object) -> Any:
    try:
        return pickle.load(file)
    except (EOFError, pickle.UnpicklingError) as error:
        raise ValueError(f"{name} is truncated, or is not a replay buffer: {error}") from error
