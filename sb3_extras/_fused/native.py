"""Calls from kernels into native code that is already loaded: BLAS and torch's thread pool."""

import contextlib
import ctypes
import functools
from typing import Any

import llvmlite.binding
import torch
from llvmlite import ir
from numba import types
from numba.extending import get_cython_function_address, intrinsic
from threadpoolctl import ThreadpoolController

from sb3_extras._fused.struct import Struct


@intrinsic
def _call(typing_context: Any, address: Any, arguments: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        words = [builder.extract_value(values[1], i) for i in range(len(arguments))]
        kind = ir.FunctionType(ir.IntType(32), [word.type for word in words])
        return builder.call(builder.inttoptr(values[0], kind.as_pointer()), words)

    return types.int32(types.int64, arguments), generate


# `call(address, (a, b))` calls the C function at `address` with integers or pointers.
call: Any = _call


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

    @classmethod
    def detect(cls) -> "Machine":
        if sparse_kernel_suits_cpu():
            return cls(sgemm=0, max_threads=1, **_openmp())
        sgemm = get_cython_function_address("scipy.linalg.cython_blas", "sgemm")
        return cls(sgemm=sgemm, max_threads=1)

    def following_torch_threads(self) -> contextlib.AbstractContextManager[Any]:
        threads = torch.get_num_threads()
        if self.sgemm:
            return _blas_pools().limit(limits=threads)
        if threads != self.max_threads and _openmp():
            self.max_threads = threads
        return _NOTHING_TO_RESTORE


_NOTHING_TO_RESTORE = contextlib.nullcontext()
