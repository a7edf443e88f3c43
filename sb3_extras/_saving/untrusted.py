"""Opens models and buffers without running code from them."""

import inspect
import io
import pickle
import zipfile
from collections.abc import Collection
from typing import Any, BinaryIO

import torch
from stable_baselines3.common.buffers import BaseBuffer

from sb3_extras._saving import model_file, plain_pickle
from sb3_extras._saving.files import Target, reading
from sb3_extras._saving.plain_pickle import UnknownPart, is_library_part

# The schedules are made anew from the settings. The folder is one on the sender's machine.
_LEFT_OUT = ("lr_schedule", "exploration_schedule", "tensorboard_log")


def attributes_of(
    cls: type, header: dict[str, Any], name: object, replaced: Collection[str]
) -> dict[str, Any]:
    """As `custom_objects`, they leave SB3 nothing to unpickle."""
    attributes: dict[str, Any] = {}
    for key, entry in header.items():
        try:
            if key in replaced or key in _LEFT_OUT:
                attributes[key] = None
            else:
                attributes[key] = _attribute(cls, key, entry)
        except UnknownPart as error:
            raise ValueError(
                f"{name} cannot be opened with weights_only=True: its {key} holds {error}, which "
                "is not a part of sb3_extras or SB3. Give your own in its place with "
                f"custom_objects={{{key!r}: ...}}, or leave weights_only off if you trust the file."
            ) from None
        except pickle.UnpicklingError as error:
            raise ValueError(f"The {key} of {name} is damaged: {error}") from error
    return attributes


def _attribute(cls: type, key: str, entry: Any) -> Any:
    plain_pickle.refuse_shadowing(cls, [key])
    if any("ClassVar" in str(inspect.get_annotations(base).get(key)) for base in cls.__mro__):
        raise UnknownPart(f"a replacement of {cls.__name__}.{key}")
    if model_file.is_pickled(entry):
        entry = plain_pickle.loads(model_file.pickle_in(entry), is_library_part)
    if key == "env" and entry is not None:
        raise UnknownPart(f"the env {entry!r}")  # Gymnasium imports any module that an id names.
    return entry


def check_tensors(file: BinaryIO, name: object) -> None:
    """Torch's own restricted reader decides, whichever one this version of SB3 would use."""
    with zipfile.ZipFile(file) as archive:
        for member in (each for each in archive.namelist() if each.endswith(".pth")):
            try:
                torch.load(io.BytesIO(archive.read(member)), "cpu", weights_only=True)
            except (pickle.UnpicklingError, RuntimeError) as error:
                raise ValueError(
                    f"{name} cannot be opened with weights_only=True: its {member} is damaged, "
                    "or holds more than tensors and plain values."
                ) from error


def open_buffer(path: Target, is_trusted: bool) -> object:
    with reading(path, "pkl") as file:
        return pickle.load(file) if is_trusted else read_buffer(file, path, "pass trusted=True")


def read_buffer(file: BinaryIO, name: object, remedy: str) -> object:
    """A buffer of a class that the program has imported, or plain containers of arrays."""
    try:
        return plain_pickle.load(
            file, lambda kind: issubclass(kind, BaseBuffer) or is_library_part(kind)
        )
    except UnknownPart as error:
        raise ValueError(
            f"{name} holds {error}, which is not plain data, and opening it could run code. "
            f"If you trust the file, {remedy}."
        ) from None
    except pickle.UnpicklingError as error:
        raise ValueError(f"{name} is truncated, or is not a replay buffer: {error}") from error
