"""The one way in which this package compiles a function: lazily, and cached on disk."""

import contextlib
import functools
import hashlib
import inspect
import logging
import os
import pickle
import re
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba.core.caching import FunctionCache, NullCache
from numba.core.ccallback import CFunc
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

Function = TypeVar("Function", bound=Callable[..., Any])

_NUMBER_TYPES = {int: numba.int64, float: numba.float64, bool: numba.boolean}
_KEPT_SECONDS = 7 * 24 * 3600
_OPTIONS = {
    # Sums may be reordered, so that they vectorise, but NaN and infinity keep their meaning.
    "fastmath": {"contract", "reassoc", "nsz"},
    "error_model": "numpy",
    # Without Numba's runtime a kernel cannot allocate, and counts no references.
    "_nrt": False,
}


def _kernel_modules() -> list[Path]:
    here = Path(__file__).parent
    return [
        path
        for path in sorted(here.parent.rglob("*.py"))
        if path.parent == here or re.search(rb"^@kernel", path.read_bytes(), re.MULTILINE)
    ]


@functools.cache
def _source_digest() -> str:
    """Of each module that holds compiled code, since a kernel embeds its helpers and constants.

    So a kernel takes no constant from any other module.
    """
    sources = map(Path.read_bytes, _kernel_modules())
    return hashlib.sha256(b"".join([numba.__version__.encode(), *sources])).hexdigest()


@functools.cache
def _announce_compiling() -> None:
    logging.getLogger("sb3_extras").warning(
        "sb3_extras: compiling for this machine, which takes some seconds on first use."
    )


@functools.cache
def _prune(folder: Path) -> None:
    """Deletes what other sources left over a week ago. Newer files may be a running process's."""
    for path in (*folder.glob("*.nbc"), *folder.glob("*.partial")):
        with contextlib.suppress(OSError):  # Another process may prune too.
            is_old = path.stat().st_mtime < time.time() - _KEPT_SECONDS
            if is_old and _source_digest()[:16] not in path.name:
                path.unlink()


class _FilePerVersion:
    """Replaces Numba's shared index file, on which processes that start together can race."""

    def __init__(self, folder: str, name: str) -> None:
        self._folder = Path(folder)
        self._name = name

    def _path(self, key: Any) -> Path:
        digest = hashlib.sha256(repr(key).encode()).hexdigest()
        return self._folder / f"{self._name}.{digest[:16]}.{_source_digest()[:16]}.nbc"

    def load(self, key: Any) -> Any:
        try:
            return pickle.loads(self._path(key).read_bytes())
        except (OSError, EOFError, pickle.UnpicklingError):
            _announce_compiling()
            return None

    def save(self, key: Any, data: Any) -> None:
        _prune(self._folder)
        partial = self._folder / f"{uuid.uuid4().hex}.partial"
        with contextlib.suppress(OSError):  # A full disk costs only a later compile.
            partial.write_bytes(dumps(data))
            os.replace(partial, self._path(key))


class _DiskCache(FunctionCache):
    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Numba's own first imports all that it could compile, which takes about a second."""
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)


class _NoCache(NullCache):
    def load_overload(self, sig: Any, target_context: Any) -> None:
        _announce_compiling()


def _disk_cache(function: Callable[..., Any]) -> Any:
    try:
        cache = _DiskCache(function)
    except RuntimeError:  # Neither the install nor the user's cache folder is writable.
        return _NoCache()
    cache._cache_file = _FilePerVersion(cache.cache_path, function.__name__)
    return cache


def is_disabled() -> bool:
    """With NUMBA_DISABLE_JIT set, kernels run as plain Python, and no tape can be replayed."""
    return bool(numba.config.DISABLE_JIT)  # type: ignore[attr-defined]


def _compile(function: Function, **options: Any) -> Function:
    if is_disabled():
        return function
    jit: Any = numba.njit
    compiled = jit(function, no_cfunc_wrapper=True, **_OPTIONS, **options)
    compiled._cache = _disk_cache(function)
    return compiled


def kernel(function: Function) -> Function:
    """Compile a function that Python calls."""
    return _compile(function)


def kernel_part(function: Function) -> Function:
    """Compile a function that only other kernels call, which is quicker to build."""
    return _compile(function, no_cpython_wrapper=True)


def bind(function: Callable[..., Any], *leading: Any) -> Callable[..., Any]:
    """A kernel with its first arguments given, whose others are numbers of the annotated types.

    It skips Numba's look-up by type, which costs more than a small kernel does.
    """
    if is_disabled():
        return functools.partial(function, *leading)
    dispatcher: Any = function
    rest = [*inspect.signature(dispatcher.py_func).parameters.values()][len(leading) :]
    kinds = (*map(numba.typeof, leading), *(_NUMBER_TYPES[each.annotation] for each in rest))
    return functools.partial(dispatcher.compile(kinds), *leading)


@functools.cache
def c_function(function: Callable[..., int], *argument_types: Any) -> Any:
    """Compile `function` now, for callers that hold only its `.address`."""
    compiled: Any = CFunc(function, (argument_types, numba.int32), {}, _OPTIONS)
    compiled._cache = _disk_cache(function)
    compiled.compile()
    return compiled
