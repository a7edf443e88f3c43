"""Files that are replaced whole or not at all."""

import contextlib
import errno
import glob
import io
import os
import shutil
import tempfile
import uuid
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from sb3_extras._saving.signals import signals_held

Target = str | os.PathLike[str] | io.BufferedIOBase

_DRAFT_SUFFIX = ".partial"
_NOT_SUPPORTED = (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, errno.EPERM)


@contextlib.contextmanager
def replacing(target: Target, suffix: str) -> Iterator[Any]:
    """Yields a file that becomes `target` once it is complete and on the disk.

    It must write wherever SB3's plain `open` can, or a finished run is lost. Hence the fallbacks:
    a file that is mounted into a container takes no rename, and its folder perhaps no new file;
    a read-only container has no temporary folder; a bucket's mount may refuse `chmod` and `fsync`.
    """
    if not isinstance(target, str | os.PathLike):
        yield target
        return
    path = _named_as_sb3_does(Path(target), suffix)
    if path.exists() and not path.is_file():  # A pipe or a device, which must stay what it is.
        with path.open("wb") as device:
            yield device
        return
    path = path.resolve()  # Write through a link, and do not replace it.
    path.parent.mkdir(parents=True, exist_ok=True)
    with signals_held():
        if (draft := _new_draft(path)) is None:
            in_memory = io.BytesIO()
            yield in_memory
            with _synced(path) as file:
                file.write(in_memory.getbuffer())
            return
        try:
            with _synced(draft) as file:
                yield file
        except BaseException:
            discard(draft)
            raise
        _put_in_place(draft, path)


def drafts_beside(path: Path) -> list[Path]:
    """What killed or failed writes of `path` have left in its folder."""
    path = path.resolve()
    return sorted(path.parent.glob(f"{glob.escape(_draft_prefix(path))}*{_DRAFT_SUFFIX}"))


def discard(draft: Path) -> None:
    with contextlib.suppress(OSError):  # A mount that allows no deleting is no reason to stop.
        draft.unlink()


def _named_as_sb3_does(path: Path, suffix: str) -> Path:
    if not path.suffix:
        path = path.with_name(f"{path.name}.{suffix}")
    while path.is_dir():  # A finished run is not thrown away over a name.
        warnings.warn(f"Path '{path}' is a folder. Will save instead to {path}_2", stacklevel=3)
        path = path.with_name(f"{path.name}_2")
    return path


def _draft_prefix(path: Path) -> str:
    return f".{path.name[:50]}."  # A name has 255 bytes at most, and a character up to 4.


def _new_draft(path: Path) -> Path | None:
    """An empty file beside `path`, or else in the temporary folder. None if neither takes one."""
    name = f"{_draft_prefix(path)}{uuid.uuid4().hex[:8]}{_DRAFT_SUFFIX}"
    with contextlib.suppress(OSError):
        # Whoever opened it before it took on the old file's mode could read it ever after.
        mode = 0o600 if path.exists() else 0o666
        (draft := path.with_name(name)).touch(mode, exist_ok=False)
        return draft
    with contextlib.suppress(OSError):
        (draft := Path(tempfile.gettempdir(), name)).touch(0o600, exist_ok=False)
        return draft
    return None


@contextlib.contextmanager
def _synced(path: Path) -> Iterator[BinaryIO]:
    with path.open("wb") as file:
        yield file
        file.flush()
        try:
            os.fsync(file.fileno())
        except OSError as error:
            if error.errno not in _NOT_SUPPORTED:
                raise


def _put_in_place(draft: Path, path: Path) -> None:
    if draft.parent == path.parent:
        with contextlib.suppress(OSError):  # There is no old file, or the mount has no modes.
            _copy_access(path, draft)
        with contextlib.suppress(OSError):
            draft.replace(path)
            return
    try:
        with draft.open("rb") as source, _synced(path) as file:
            shutil.copyfileobj(source, file)
    except OSError as error:
        reason = f"Cannot write {path}: {error.strerror or error}. A complete copy is in {draft}"
        raise type(error)(error.errno or errno.EIO, reason) from error
    discard(draft)


def _copy_access(path: Path, draft: Path) -> None:
    old = path.stat()
    if hasattr(os, "chown"):
        for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
            with contextlib.suppress(OSError):
                os.chown(draft, owner, group)
    if draft.stat().st_gid == old.st_gid:
        shutil.copymode(path, draft)
    else:  # Another group gets no more than everybody had.
        draft.chmod(old.st_mode & 0o707 | (old.st_mode & 0o007) << 3)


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
