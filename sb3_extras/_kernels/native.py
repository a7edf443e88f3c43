"""Calls from kernels into native code that is already loaded: NumPy, BLAS and OpenMP."""

import contextlib
import ctypes
import functools
from typing import Any

import llvmlite.binding
import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.extending import get_cython_function_address, intrinsic
from threadpoolctl import ThreadpoolController

from sb3_extras._kernels.jit import kernel_part
from sb3_extras._kernels.struct import Struct


def _caller(result: Any) -> Any:
    """Gives `call(address, (a, b))`, which passes integers or pointers to a C function."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        words = [builder.extract_value(values[1], i) for i in range(len(signature.args[1]))]
        kind = ir.FunctionType(context.get_value_type(result), [word.type for word in words])
        return builder.call(builder.inttoptr(values[0], kind.as_pointer()), words)

    return intrinsic(lambda _, address, arguments: (result(types.int64, arguments), generate))


call, _call_for_double = _caller(types.int32), _caller(types.float64)


class Random(Struct):
    """A NumPy generator's own stream, so that Python and kernels take turns on one state."""

    next_double: int
    state: int

    @classmethod
    def of(cls, generator: np.random.Generator) -> "Random":
        interface = generator.bit_generator.ctypes
        next_double = ctypes.cast(interface.next_double, ctypes.c_void_p).value
        random = cls(next_double=next_double, state=interface.state_address)
        vars(random)["generator"] = generator  # Keeps the state alive.
        return random


@kernel_part
def uniform(random: Random) -> float:
    return _call_for_double(random.next_double, (random.state,))


def sparse_kernel_suits_cpu() -> bool:
    """Without eight-wide fused multiply-adds the kernel would lose to BLAS."""
    features = llvmlite.binding.get_host_cpu_features()
    return bool(features.get("avx2") and features.get("fma"))


@functools.cache
def _openmp() -> dict[str, int]:
    """Sharing torch's own OpenMP pool means that the two never spin against each other."""
    names = {
        "run_parallel": "GOMP_parallel",
        "thread_index": "omp_get_thread_num",
        "thread_count": "omp_get_num_threads",
    }
    try:
        library = ctypes.CDLL(torch._C.__file__)
        return {
            field: ctypes.cast(library[name], ctypes.c_void_p).value or 0
            for field, name in names.items()
        }
    except (OSError, AttributeError):
        return {}


@functools.cache
def _blas_pools() -> Any:
    return ThreadpoolController().select(user_api="blas")


class Machine(Struct):
    """The addresses of native functions, 0 for those that are absent or not to be used."""

    sgemm: int
    run_parallel: int
    thread_index: int
    thread_count: int
    max_threads: int
    useful_threads: int  # The most that any job planned for this machine can keep busy.

    @classmethod
    def detect(cls) -> "Machine":
        if sparse_kernel_suits_cpu():
            return cls(sgemm=0, max_threads=1, useful_threads=1, **_openmp())
        sgemm = get_cython_function_address("scipy.linalg.cython_blas", "sgemm")
        return cls(sgemm=sgemm, max_threads=1, useful_threads=1)

    def use_threads(self, count: int) -> None:
        if count != self.max_threads and vars(self).get("run_parallel"):
            self.max_threads = count

    def blas_limited_to(self, threads: int) -> contextlib.AbstractContextManager[Any]:
        return _blas_pools().limit(limits=threads) if self.sgemm else _NOTHING_TO_RESTORE


_NOTHING_TO_RESTORE = contextlib.nullcontext()


class Team(Struct):
    """Runs one compiled function on as many threads as are allowed and worth waking."""

    machine: Machine
    worker: int
    useful_threads: int

    @classmethod
    def of(cls, machine: Machine, worker: Any, job_type: Any, useful_threads: int) -> "Team":
        machine.useful_threads = max(machine.useful_threads, useful_threads)
        address = job_type.address_of(worker)
        return cls(machine=machine, worker=address, useful_threads=useful_threads)


@kernel_part
def run(team: Team, job: Struct) -> None:
    threads = min(team.useful_threads, team.machine.max_threads)
    if threads > 1:
        call(team.machine.run_parallel, (team.worker, job, threads, 0))
    else:
        call(team.worker, (job,))


@kernel_part
def own_share(team: Team, length: int) -> tuple[int, int]:
    """The calling thread's part of `range(length)`."""
    if min(team.useful_threads, team.machine.max_threads) <= 1:
        return 0, length
    index, count = call(team.machine.thread_index, ()), call(team.machine.thread_count, ())
    return length * index // count, length * (index + 1) // count
