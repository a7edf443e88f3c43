"""Tells at a glance that dicts still hold the same objects, and tensors lie where they lay.

Asking each of them from Python would cost a sixth of a small update. This uses the C
interfaces of Python and torch. Where those cannot be found, a glance never says yes.
"""

import ctypes
import functools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numba import types

from sb3_extras._kernels import jit, lanes
from sb3_extras._kernels.program import call
from sb3_extras._kernels.struct import Integers, Struct

_VERSION_OFFSET = 24

_results_room = lanes.on_stack(types.int64, 3)


class _Objects(Struct):
    next_in_dict: int
    data_of_tensor: int
    dicts: Integers
    versions: Integers  # As last seen, where Python has them. An unchanged dict is not read.
    starts: Integers  # Of each dict in `values`.
    values: Integers  # Each dict's, and then 0.
    tensors: Integers
    addresses: Integers


@lanes.operation(types.int64)
def _word_at(builder: Any, address: Any) -> Any:
    return builder.load(builder.inttoptr(address, address.type.as_pointer()))


@jit.kernel
def _are_as_expected(objects: _Objects) -> bool:
    results = _results_room()
    key, value = lanes.at(results, 1), lanes.at(results, 2)
    for index in range(len(objects.dicts)):
        table, at = objects.dicts[index], objects.starts[index]
        if len(objects.versions) and _word_at(table + _VERSION_OFFSET) == objects.versions[index]:
            continue
        results[0] = 0
        while call(objects.next_in_dict, (table, results, key, value)):
            if value[0] != objects.values[at]:
                return False
            at += 1
        if objects.values[at]:
            return False
        if len(objects.versions):
            objects.versions[index] = _word_at(table + _VERSION_OFFSET)
    for index in range(len(objects.tensors)):
        failed = call(objects.data_of_tensor, (objects.tensors[index], value))
        if failed or value[0] != objects.addresses[index]:
            return False
    return True


@functools.cache
def _interfaces() -> tuple[int, int, int] | None:
    """The two functions, and where in a Python tensor the C++ one lies."""
    try:
        functions = (
            ctypes.pythonapi.PyDict_Next,
            ctypes.CDLL(torch._C.__file__).aoti_torch_get_data_ptr,
        )
        probe = torch.zeros(1)
        offset = 8 * [*(ctypes.c_int64 * 4).from_address(id(probe))].index(probe._cdata)
    except (AttributeError, OSError, ValueError):
        return None
    first, second = (ctypes.cast(each, ctypes.c_void_p).value or 0 for each in functions)
    return None if jit.is_disabled() else (first, second, offset)


def _version_of(table: dict[Any, Any]) -> int:
    return ctypes.c_int64.from_address(id(table) + _VERSION_OFFSET).value


@functools.cache
def _dicts_have_versions() -> bool:
    """Up to Python 3.13 a dict holds a number that any change of it changes (PEP 509)."""
    probe = {"key": 0}
    before, probe["key"] = _version_of(probe), 1
    return sys.version_info < (3, 14) and _version_of(probe) != before


class Glance:
    def __init__(self, dicts: Sequence[dict[Any, Any]], tensors: Sequence[torch.Tensor]) -> None:
        values = [[*each.values()] for each in dicts]
        self._kept_alive = [*dicts], [*tensors], values  # So that no address is used again.
        self.sees_no_change = bool
        if (interfaces := _interfaces()) and all(tensor.is_cpu for tensor in tensors):
            next_in_dict, data_of_tensor, offset = interfaces
            objects = _Objects(next_in_dict=next_in_dict, data_of_tensor=data_of_tensor)
            objects.dicts = np.array([*map(id, dicts)], np.int64)
            objects.starts = np.cumsum([0, *(len(each) + 1 for each in values)], dtype=np.int64)
            objects.values = np.array([n for each in values for n in (*map(id, each), 0)], np.int64)
            if _dicts_have_versions():
                objects.versions = np.array([*map(_version_of, dicts)], np.int64)
            objects.tensors = np.array([*map(id, tensors)], np.int64) + offset
            objects.addresses = np.array([tensor.data_ptr() for tensor in tensors], np.int64)
            self.sees_no_change = jit.bind(_are_as_expected, objects)  # type: ignore[assignment]
