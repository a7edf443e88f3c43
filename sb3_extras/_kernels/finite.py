"""Finds NaNs and infinities. The networks see float32, in which a larger number is infinite too."""

import functools
import math
from typing import Any

import numpy as np

from sb3_extras._kernels.jit import kernel

_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)
_FEW = 32  # Python checks this many values sooner than it calls a kernel.


@kernel
def _first_unfit(values: np.ndarray) -> int:
    for i in range(len(values)):
        if not abs(values[i]) <= _LARGEST_FLOAT32:
            return i
    return -1


@functools.cache
def compile_unfit_row() -> None:
    for dtype in (np.float32, np.float64):
        _first_unfit(np.zeros(1, dtype))


def unfit_row(values: Any) -> int:
    """Of an array or a dict of them: a row whose values are not all finite, or -1."""
    if isinstance(values, dict):
        return max(map(unfit_row, values.values()))
    if values.dtype.kind != "f":
        return -1
    flat = values.ravel()
    if len(flat) <= _FEW and math.hypot(*flat.tolist()) <= _LARGEST_FLOAT32:
        return -1
    suits_numba = flat.itemsize in (4, 8) and flat.dtype.isnative
    position = _first_unfit(flat if suits_numba else flat.astype(np.float64))
    return position if position < 0 else position * len(values) // len(flat)
