"""Tells at a glance that dicts still hold the same objects, and tensors lie where they lay.

Asking each of them from Python would cost a sixth of a small update. This uses the stable C
interfaces of Python and torch. Where those cannot be found, a glance never says yes.
"""

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numba import types

from sb3_extras._kernels import jit, lanes
from sb3_extras._kernels.program import call
from sb3_extras._kernels.struct import Integers, Struct

_results_room = lanes.on_stack(types.int64, 3)


class _Objects(Struct):
    next_in_dict: int
    data_of_tensor: int
    dicts: Integers
    tensors: Integers
    expected: Integers  # Each dict's values and then 0, and at last each tensor's address.


@jit.kernel
def _are_as_expected(objects: _Objects) -> bool:
    results, expected, at = _results_room(), objects.expected, 0
    key, value = lanes.at(results, 1), lanes.at(results, 2)
    for index in range(len(objects.dicts)):
        results[0] = 0
        while call(objects.next_in_dict, (objects.dicts[index], results, key, value)):
            if value[0] != expected[at]:
                return False
            at += 1
        if expected[at]:
            return False
        at += 1
    for index in range(len(objects.tensors)):
        failed = call(objects.data_of_tensor, (objects.tensors[index], value))
        if failed or value[0] != expected[at + index]:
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


class Glance:
    def __init__(self, dicts: Sequence[dict[Any, Any]], tensors: Sequence[torch.Tensor]) -> None:
        values = [[*each.values()] for each in dicts]
        self._kept_alive = [*dicts], [*tensors], values  # So that no address is used again.
        self.sees_no_change = bool
        if (interfaces := _interfaces()) and all(tensor.is_cpu for tensor in tensors):
            next_in_dict, data_of_tensor, offset = interfaces
            objects = _Objects(next_in_dict=next_in_dict, data_of_tensor=data_of_tensor)
            objects.dicts = np.array([*map(id, dicts)], np.int64)
            objects.tensors = np.array([*map(id, tensors)], np.int64) + offset
            expected = [word for each in values for word in (*map(id, each), 0)]
            objects.expected = np.array([*expected, *(t.data_ptr() for t in tensors)], np.int64)
            self.sees_no_change = jit.bind(_are_as_expected, objects)  # type: ignore[assignment]
