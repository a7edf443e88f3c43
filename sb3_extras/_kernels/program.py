"""The one loop that replays tapes: a table of kernels, called by address, and of their jobs."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from sb3_extras._kernels.jit import bind, c_function, kernel
from sb3_extras._kernels.struct import Struct

GO_ON, STOP = 0, 1  # What a kernel returns.


class Call(NamedTuple):
    """`function(job, share, shares)` does part `share` of the job, and returns `GO_ON` or `STOP`.

    A result must not depend on the number of shares, and only a job of one share may stop.
    """

    function: Callable[[Any, int, int], int]
    job: Struct
    useful_threads: int = 1


@intrinsic
def _call(_: Any, address: Any, arguments: Any) -> Any:
    """`call(address, (a, b))` passes integers or pointers to a C function."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        words = [builder.extract_value(values[1], i) for i in range(len(signature.args[1]))]
        kind = ir.FunctionType(ir.IntType(32), [word.type for word in words])
        return builder.call(builder.inttoptr(values[0], kind.as_pointer()), words)

    return types.int32(types.int64, arguments), generate


call: Any = _call


class Pool(Struct):
    """Addresses in torch's own OpenMP, so that two pools never spin against each other."""

    run_parallel: int
    thread_index: int
    thread_count: int
    worker: int


class _Entry(Struct):
    function: int  # 0 leaves the step to Python.
    job: int
    useful_threads: int
    pool: Pool


class _Table(Struct):
    entries: list[_Entry]


def _do_own_share(entry: _Entry) -> int:
    share, shares = call(entry.pool.thread_index, ()), call(entry.pool.thread_count, ())
    return call(entry.function, (entry.job, np.int64(share), np.int64(shares)))


@functools.cache
def torch_pool() -> Pool | None:
    names = {
        "run_parallel": "GOMP_parallel",
        "thread_index": "omp_get_thread_num",
        "thread_count": "omp_get_num_threads",
    }
    try:
        library = ctypes.CDLL(torch._C.__file__)
        found = {
            key: ctypes.cast(library[name], ctypes.c_void_p).value for key, name in names.items()
        }
    except (OSError, AttributeError):
        return None
    return Pool(worker=c_function(_do_own_share, _Entry._numba_type_).address, **found)


@kernel
def _run(table: _Table, start: int, stop: int, max_threads: int) -> int:
    for index in range(start, stop):
        entry = table.entries[index]
        threads = min(entry.useful_threads, max_threads)
        if threads > 1:
            call(entry.pool.run_parallel, (entry.pool.worker, entry, threads, 0))
        elif not entry.function or call(entry.function, (entry.job, 0, 1)):
            return index
    return stop


def addresses_of(each: Call) -> dict[str, int]:
    function = c_function(each.function, each.job._numba_type_, types.int64, types.int64)
    return {"function": function.address, "job": vars(each.job)["_address"]}


class Program:
    """`run(start, stop, max_threads)` gives the index at which it stopped.

    That is before a None, or at a kernel that said so, or `stop`.
    """

    def __init__(self, calls: list[Call | None]) -> None:
        entries = [_Entry(useful_threads=1) for _ in calls]
        for entry, each in zip(entries, calls, strict=True):
            if each is not None:
                entry.function, entry.job = addresses_of(each).values()
                vars(entry)["kept_alive"] = each.job
                if each.useful_threads > 1 and (pool := torch_pool()):
                    entry.useful_threads, entry.pool = each.useful_threads, pool
        self.useful_threads = max((entry.useful_threads for entry in entries), default=1)
        self.run = bind(_run, _Table(entries=entries))
