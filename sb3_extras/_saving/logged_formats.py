"""Opens whatever a log is kept in, and runs no code from it."""

import contextlib
import importlib
import io
import os
import pickle
import sys
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from sb3_extras._checks import LIMITS, whole_number
from sb3_extras._replay.logged_cells import ADVICE, Table
from sb3_extras._replay.logged_names import fields_among
from sb3_extras._replay.memory import physical_memory
from sb3_extras._saving import untrusted

_ADDED = (".npz", ".pkl")  # NumPy and SB3 both add their suffix to a name that has none.


def opened(source: Any) -> Any:
    """What a file or a Minari id holds. A data frame becomes a `Table`, and all else stays."""
    if isinstance(source, str | os.PathLike):
        return _by_name(source)
    if (pandas := sys.modules.get("pandas")) and isinstance(source, pandas.DataFrame):
        _check_table(*source.shape)
        return Table(source)
    if isinstance(source, np.lib.npyio.NpzFile):
        return _arrays_in(source)
    return _read(source, getattr(source, "name", "The file")) if hasattr(source, "read") else source


def as_table(content: Any) -> Table:
    if isinstance(content, dict) and not isinstance(content, _Fields):
        return opened(_optional("pandas").DataFrame(content))
    if not isinstance(content, Table):
        raise ValueError(
            "The keywords name the columns of a table: a CSV or Parquet file, a data frame, or a "
            "dict of columns. Any other source needs none of them but action_space."
        )
    return content


class _Fields(dict[str, Any]):
    """A file's arrays. Those that are no field are not read."""


def _optional(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ModuleNotFoundError(f"{error}. Run: pip install 'sb3-extras[logs]'") from error


def _by_name(name: str | os.PathLike[str]) -> object:
    for path in (Path(f"{os.fspath(name)}{suffix}") for suffix in ("", *_ADDED)):
        if path.is_file():
            with path.open("rb") as file:
                return _read(file, path)
    if not isinstance(name, str) or name.lower().endswith((*_ADDED, *_READERS)):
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


def _read(file: Any, name: object) -> object:
    suffix = ".csv" if isinstance(file, io.TextIOBase) else Path(str(name)).suffix.lower()
    if suffix in _READERS:
        return _READERS[suffix](file, name)
    start, magic = file.tell(), file.read(2)
    file.seek(start)
    if magic.startswith(pickle.PROTO):
        if suffix == ".npz":
            raise ValueError(f"{name} is named as an .npz file, but it is a pickle")
        return untrusted.read_buffer(file, name, "unpickle it yourself and pass what it holds")
    if magic != b"PK" or suffix in (".xlsx", ".ods"):
        raise ValueError(
            f"{name} is neither an .npz file nor a replay buffer, and its name ends in none of "
            f"{', '.join(_READERS)}. Read any other table with pandas, and pass the data frame."
        )
    with _reporting(name, zipfile.BadZipFile, EOFError), np.load(file) as archive:
        return _arrays_in(archive)


@contextlib.contextmanager
def _reporting(name: object, *kinds: type[Exception]) -> Iterator[None]:
    try:
        yield
    except kinds as error:
        raise ValueError(f"{name} is truncated or damaged: {error}") from error


def _check_table(rows: int, columns: int) -> None:
    whole_number("The number of rows in a table", rows, 0)
    whole_number("The number of cells in a table", rows * columns, 0)


def _check_unpacked(size: int) -> None:
    if size > physical_memory():
        raise ValueError(
            f"The log unpacks to {size / 1e9:,.1f} GB, more than this machine's memory"
        )


def _arrays_in(archive: Any) -> Mapping[str, Any]:
    sizes = {x.filename.removesuffix(".npy"): x.file_size for x in archive.zip.infolist()}
    _check_unpacked(sum(sizes[key] for key in fields_among(sizes)))
    fields = _Fields.fromkeys(archive)
    for key in fields_among(archive):
        try:
            fields[key] = archive[key]
        except ValueError as error:  # NumPy will not unpickle.
            raise ValueError(
                f'{key} holds Python objects. Save each part as an array, like "{key}/PART".'
            ) from error
    return fields


def _csv(file: Any, name: object) -> Table:
    pandas = _optional("pandas")
    if file.seekable():
        start, end = file.tell(), file.seek(0, os.SEEK_END)
        file.seek(start)
        whole_number("The number of bytes in a CSV file", end - start, 0)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", pandas.errors.ParserWarning)  # It would drop cells.
            frame = pandas.read_csv(
                file,
                index_col=False,
                nrows=LIMITS["The number of rows in a table"] + 1,
                skip_blank_lines=False,  # They count among the lines.
                skipinitialspace=True,
                keep_default_na=False,  # "None" is a label.
                na_values=[""],
                low_memory=False,  # A column has one type throughout.
            )
    except (ValueError, pandas.errors.ParserWarning) as error:
        is_warning = isinstance(error, Warning)
        cause = "a row has more cells than the header" if is_warning else str(error).strip()
        raise ValueError(f"{name} cannot be read: {cause}. {ADVICE}") from error
    _check_table(*frame.shape)
    frame.index += 2
    return Table(frame, is_csv=True)


def _parquet(file: Any, name: object) -> Table:
    pandas, parquet = _optional("pandas"), _optional("pyarrow.parquet")
    with _reporting(name, ValueError, OSError):
        about = parquet.read_metadata(file)
    _check_table(about.num_rows, about.num_columns)
    with _reporting(name, ValueError, OSError):
        return Table(pandas.read_parquet(file))


def _hdf5(file: Any, name: object) -> Mapping[str, Any]:
    h5py = _optional("h5py")
    with _reporting(name, OSError), h5py.File(file, "r") as root:
        items: dict[str, Any] = {}
        root.visititems(items.__setitem__)
        arrays = {key: each for key, each in items.items() if isinstance(each, h5py.Dataset)}
        wanted = {key: arrays[key] for key in fields_among(arrays)}
        if elsewhere := [key for key, each in wanted.items() if each.external or each.is_virtual]:
            raise ValueError(f"{name} keeps {elsewhere} in other files, which are not opened")
        _check_unpacked(sum(each.nbytes for each in wanted.values()))
        return _Fields({key: wanted[key][()] if key in wanted else None for key in arrays})


_READERS = {".csv": _csv, ".parquet": _parquet, ".pq": _parquet, ".h5": _hdf5, ".hdf5": _hdf5}
