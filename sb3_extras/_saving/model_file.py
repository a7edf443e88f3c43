"""Checks a model file before SB3 loads it."""

import base64
import difflib
import inspect
import json
import zipfile
from pathlib import Path
from typing import Any, BinaryIO

import torch

MODEL_FORMAT = 3


class DamagedFile(ValueError):
    pass


class ReadOnCpu(str):
    """SB3 reads a file onto the device that it then gives the constructor, and MPS has no float64.

    To SB3 this is "cpu". Our constructor takes the `destination`.
    """

    destination: torch.device | str

    def __new__(cls, destination: torch.device | str) -> "ReadOnCpu":
        device = super().__new__(cls, "cpu")
        device.destination = destination
        return device


def read_header(file: Path | BinaryIO, name: object, may_lack_data: bool = False) -> dict[str, Any]:
    """The file's attributes as JSON, with nothing unpickled."""
    try:
        with zipfile.ZipFile(file) as archive:
            if may_lack_data and "data" not in archive.namelist():
                return {}
            header = json.loads(archive.read("data"))
    except (zipfile.BadZipFile, KeyError, json.JSONDecodeError) as error:
        raise DamagedFile(f"{name} is truncated, damaged or not an SB3 model: {error}") from error
    if header.get("_format", 0) > MODEL_FORMAT:
        raise ValueError(
            f"{name} has model format {header['_format']}, newer than the {MODEL_FORMAT} that "
            "this release reads. Upgrade sb3_extras."
        )
    return header


def algorithm_of(header: dict[str, Any]) -> str:
    """Ours write their name. Stock files are told apart by their attributes."""
    if "_saved_by" in header:
        return header["_saved_by"]
    if "policy_delay" in header and "target_noise_clip" in header:
        plain = header["policy_delay"] == 1 and header["target_noise_clip"] == 0
        return "DDPG" if plain else "TD3"
    module = header.get("policy_class", {}).get("__module__", "")
    if "exploration_rate" in header and "n_quantiles" not in header:
        return "DQN"
    return f"another algorithm ({module})"


def is_pickled(entry: Any) -> bool:
    return isinstance(entry, dict) and ":serialized:" in entry


def pickle_in(entry: dict[str, Any]) -> bytes:
    return base64.b64decode(entry[":serialized:"])


def check_keywords(cls: type, header: dict[str, Any], keywords: dict[str, Any]) -> None:
    """SB3 would store a misspelt one as a new attribute, and train on without it."""
    if keywords.get("preset") is not None:
        raise TypeError(
            "A preset is for a new model: a file holds the values that it was built with"
        )
    known = set(header).union(
        *(inspect.signature(base.__init__).parameters for base in cls.__mro__[:-1])  # type: ignore[misc]
    ) - {"self", "policy", "args", "kwargs"}
    for keyword in keywords.keys() - known:
        close = difflib.get_close_matches(keyword, known, n=1)
        hint = f" Did you mean {close[0]!r}?" if close else ""
        raise TypeError(f"{cls.__name__}.load() got an unknown keyword {keyword!r}.{hint}")
