"""A checkpoint's format: an SB3 model file with the run and the buffers as further members."""

import io
import os
import pickle
import zipfile
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

import cloudpickle

from sb3_extras import _migrations
from sb3_extras._saving import model_file
from sb3_extras._saving.files import discard, drafts_beside, replacing

CHECKPOINT_FORMAT = 3
FILE_NAME = "checkpoint.zip"

_RUN, _BUFFER, _VERSION = "run.pkl", "replay_buffer.pkl", "checkpoint_format"
_DEMONSTRATIONS = "demonstrations.pkl"  # If the model has any.


class Run(TypedDict):
    """What a run needs to go on, besides its model and its buffer."""

    save_freq: int
    log_interval: int
    log_folder: str | None
    log_formats: list[str | None]
    global_generators: tuple[Any, ...]
    holds: dict[str, Any]
    env: dict[str, Any]
    callbacks: list[dict[str, Any]]


class RunPosition(NamedTuple):
    run_id: str | None
    n_updates: int

    def covers(self, other: "RunPosition") -> bool:
        """Whether a checkpoint from here may take the place of one from there."""
        return self.run_id == other.run_id and self.n_updates >= other.n_updates


def write(
    file: Path, saved_model: io.BytesIO, run: Run, buffer: object, demonstrations: object
) -> None:
    with replacing(file, "zip") as stream, zipfile.ZipFile(stream, "w") as archive:
        with zipfile.ZipFile(saved_model) as members:
            for name in members.namelist():
                archive.writestr(name, members.read(name))
        archive.writestr(_VERSION, str(CHECKPOINT_FORMAT))
        with archive.open(_RUN, "w", force_zip64=True) as member:
            pickle.dump(run, member, protocol=5)
        with archive.open(_BUFFER, "w", force_zip64=True) as member:
            cloudpickle.dump(buffer, member, protocol=5)  # A function may have defined its class.
        if demonstrations is not None:
            with archive.open(_DEMONSTRATIONS, "w", force_zip64=True) as member:
                pickle.dump(demonstrations, member, protocol=5)


def discard_drafts(file: Path, written: RunPosition | None) -> None:
    """Those that are unfinished, or that the checkpoint just `written` has overtaken."""
    for draft in drafts_beside(file):
        position = _position_if_complete(draft)
        if position is None or (written is not None and written.covers(position)):
            discard(draft)


def _position_if_complete(draft: Path) -> RunPosition | None:
    try:
        return _position(model_file.read_header(draft, draft))
    except ValueError:
        return None


def _position(header: dict[str, Any]) -> RunPosition:
    return RunPosition(header.get("_run_id"), header["_n_updates"])


def find(path: str | os.PathLike[str]) -> Path:
    file = Path(path) if Path(path).is_file() else Path(path) / FILE_NAME
    if not file.is_file():
        raise FileNotFoundError(
            f"There is no checkpoint to resume: {file} does not exist{_complete_copies(file)}"
        )
    return file


def _complete_copies(file: Path) -> str:
    """Where a mount allows no rename, a kill can hit the copying that takes its place."""
    drafts = filter(_position_if_complete, drafts_beside(file))
    return "".join(f". {draft} is complete, and can be resumed" for draft in drafts)


def read_header(file: Path) -> dict[str, Any]:
    try:
        return model_file.read_header(file, file)
    except ValueError as error:
        raise ValueError(f"{error}{_complete_copies(file)}") from error


def may_replace(file: Path, position: RunPosition) -> bool:
    """Only its own run may, from as far on. A damaged one is judged by the copies beside it."""
    try:
        return position.covers(_position(model_file.read_header(file, file)))
    except model_file.DamagedFile as error:
        copies = map(_position_if_complete, [*drafts_beside(file), *file.parent.glob("*.zip")])
        if any(copy and position.covers(copy) for copy in copies):
            return True
        raise ValueError(f"{error}{_complete_copies(file)}") from error


def read_run(file: Path) -> Run:
    return _migrations.checkpoint_run(_read(file, _RUN), read_header(file))


def read_buffer(file: Path) -> object:
    return _read(file, _BUFFER)


def read_demonstrations(file: Path) -> Any:
    with zipfile.ZipFile(file) as archive:
        has_any = _DEMONSTRATIONS in archive.namelist()
    return _read(file, _DEMONSTRATIONS) if has_any else None


def _read(file: Path, member: str) -> Any:
    try:
        with zipfile.ZipFile(file) as archive:
            if (version := int(archive.read(_VERSION))) > CHECKPOINT_FORMAT:
                raise ValueError(
                    f"{file} has checkpoint format {version}, newer than the "
                    f"{CHECKPOINT_FORMAT} that this release reads. Upgrade sb3_extras."
                )
            with archive.open(member) as stream:
                value = pickle.load(stream)
                stream.read()  # The checksum is verified at the end.
                return value
    except KeyError as error:
        raise ValueError(f"{file} is a plain model and no checkpoint: use `load`") from error
    except (zipfile.BadZipFile, pickle.UnpicklingError, EOFError) as error:
        raise ValueError(
            f"{file} is truncated or damaged: {error}{_complete_copies(file)}"
        ) from error
