"""From whatever `load_demonstrations` is given to the transitions in it."""

import functools
import os
import pickle
import sys
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer

from sb3_extras._replay import logged_sources
from sb3_extras._replay.logged_sources import FIELDS, MASKS, Source
from sb3_extras._saving import untrusted

_SUFFIXES = (".npz", ".pkl")


def open_source(source: Any, action_space: spaces.Space) -> Source:
    if isinstance(source, str | os.PathLike):
        source = _by_name(source)
    elif hasattr(source, "read"):
        source = _read(source, "The file")
    if isinstance(source, ReplayBuffer):
        return logged_sources.from_buffer(source, action_space)
    if isinstance(source, Mapping):
        fields = _nested(source)
        if "actions" in fields:
            fields["actions"] = _with_tuples(fields["actions"], action_space)
        return logged_sources.from_mapping(fields)
    if isinstance(source, getattr(sys.modules.get("minari"), "MinariDataset", ())):
        return logged_sources.from_minari(source)
    raise TypeError(
        "Demonstrations are a Minari dataset or its id, a replay buffer or its file, or a "
        f"mapping or .npz file of {', '.join(FIELDS)}; not a {type(source).__name__}"
    )


def _by_name(name: str | os.PathLike[str]) -> object:
    """NumPy and SB3 both add their suffix to a name that has none."""
    for path in (Path(f"{os.fspath(name)}{suffix}") for suffix in ("", *_SUFFIXES)):
        if path.is_file():
            with path.open("rb") as file:
                return _read(file, path)
    if not isinstance(name, str) or name.endswith(_SUFFIXES):
        raise FileNotFoundError(f"There is no file {name}")
    try:
        import minari
    except ImportError:
        raise FileNotFoundError(
            f"There is no file {name}. If it is a Minari id: pip install 'sb3-extras[minari]'"
        ) from None
    try:
        return minari.load_dataset(name, download=False)
    except FileNotFoundError:
        raise FileNotFoundError(
            f"{name} is neither a file nor a local Minari dataset. Nothing is downloaded for you: "
            "use minari.download_dataset first."
        ) from None


def _read(file: BinaryIO, name: object) -> object:
    start, magic = file.tell(), file.read(2)
    file.seek(start)
    if magic.startswith(pickle.PROTO):
        if str(getattr(file, "name", "")).lower().endswith(".npz"):
            raise ValueError(f"{name} is named as an .npz file, but it is a pickle")
        return untrusted.read_buffer(file, name, "unpickle it yourself and pass the buffer")
    if magic != b"PK":
        raise ValueError(f"{name} is neither an .npz file nor a replay buffer")
    try:
        with np.load(file) as archive:
            return _nested(archive)
    except (zipfile.BadZipFile, EOFError) as error:
        raise ValueError(f"{name} is truncated or damaged: {error}") from error


def _nested(flat: Mapping[Any, Any]) -> dict[Any, Any]:
    """`observations/goal` is the part `goal` of `observations`, since an .npz holds only arrays.

    Fields of other names are kept only for messages, and never read.
    """
    fields: dict[Any, Any] = {}
    for key in flat:
        name = str(key).partition("/")[0]
        if name not in (*FIELDS, *MASKS):
            fields[key] = None
            continue
        *path, last = key.split("/", -1 if name == "actions" else 1)  # Only actions nest deeper.
        holder = functools.reduce(lambda parts, step: parts.setdefault(step, {}), path, fields)
        try:
            holder[last] = flat[key]
        except ValueError as error:  # NumPy will not unpickle.
            raise ValueError(
                f'{key} holds Python objects. Save each part as an array, like "{name}/PART".'
            ) from error
    return fields


def _with_tuples(actions: Any, space: Any) -> Any:
    """In a file, the parts of a Tuple are named by their positions."""
    if not (isinstance(actions, dict) and isinstance(space, spaces.Dict | spaces.Tuple)):
        return actions
    if isinstance(space, spaces.Dict):
        return {key: _with_tuples(part, space.spaces.get(key)) for key, part in actions.items()}
    if actions.keys() != {*map(str, range(len(space)))}:
        return actions
    return tuple(_with_tuples(actions[str(index)], part) for index, part in enumerate(space))
