"""Checks of what users pass, from a script or from a YAML file."""

import contextlib
import itertools
import math
import os
import reprlib
import sys
from collections.abc import Collection
from numbers import Integral, Real
from types import CodeType
from typing import Any

import gymnasium
import numpy as np
import stable_baselines3
import torch
from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.common.utils import ConstantSchedule, FloatSchedule, LinearSchedule
from torch.utils._pytree import tree_map

Rate = float | str | Schedule
Clip = float | dict[str, float | None] | None

# Far above any use, and below what would exhaust memory or overflow. For scripts and files.
LIMITS = {
    "batch_size": 2**20,
    "buffer_size": 10**12,
    "n_steps": 10**6,
    "memory": 10**4,
    "memory_units": 2**12,
    "gradient_steps": 10**9,
    "action_repeat": 10**9,
    "n_action_samples": 2**16,
    "batch_size times n_action_samples": 2**24,
    "stats_window_size": 10**9,
    "n_critics": 1000,
    "n_atoms": 10**4,
    "n_quantiles": 10**4,
    "n_envs": 10**4,
    "frame_stack": 1000,
    "features_dim": 2**16,
    "cnn_output_dim": 2**16,
    "nesting": 16,  # Containers within each other, in a space or an argument.
    "The number of choices in the action space": 2**22,
    "The number of choices in the observation space": 2**24,
    "The number of bytes in a CSV file": 2**31,
    "The number of rows in a table": 5 * 10**7,
    "The number of cells in a table": 3 * 10**8,
    "The number of labels in a column": 1000,
    "A bound of an integer action": 2**52,
    "The number of layers in net_arch": 1000,
    "A width in net_arch": 2**16,
    "The number of weights in net_arch": 2**28,
    "n_critics times the number of weights in net_arch": 2**30,
}
_LIBRARIES = tuple(
    os.path.dirname(file) + os.sep
    for file in (__file__, torch.__file__, stable_baselines3.__file__, gymnasium.__file__)
)


def _is_finite(value: Any) -> bool:
    return abs(value) <= sys.float_info.max if isinstance(value, int) else math.isfinite(value)


def check_number(
    name: str, value: Any, low: float = 0, high: float = math.inf, *, above: bool = False
) -> None:
    """A finite number from `low` (or `above` it) to `high`."""
    is_number = isinstance(value, Real) and not isinstance(value, bool) and _is_finite(value)
    if not is_number or not low <= value <= high or (above and value == low):
        bounds = f" {'above' if above else 'of at least'} {low}" if low > -math.inf else ""
        bounds += f" and at most {high}" if high < math.inf else ""
        raise ValueError(f"{name} must be a finite number{bounds}, not {reprlib.repr(value)}")


def whole_number(name: str, value: Any, low: int) -> int:
    """Takes 1e6 too, as YAML files and scripts often spell a size. `LIMITS` has the highest."""
    whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if not whole or isinstance(value, bool) or value < low:
        shown = reprlib.repr(value)
        raise ValueError(f"{name} must be a whole number of at least {low}, not {shown}")
    if value > LIMITS.get(name, math.inf):
        raise ValueError(f"{name} must be at most {LIMITS[name]:,}, not {value!r}")
    return int(value)


def checked_net_arch(net_arch: Any, n_critics: Any = 1) -> list[int] | dict[str, Any]:
    """With whole widths. Call it before anything is allocated."""
    if isinstance(net_arch, dict):
        return {
            part: _checked_widths(widths, n_critics if part == "qf" else 1)
            for part, widths in net_arch.items()
        }
    return _checked_widths(net_arch, n_critics)


def _checked_widths(net_arch: Any, n_critics: Any) -> list[int]:
    if not isinstance(net_arch, list | tuple | np.ndarray):
        shown = reprlib.repr(net_arch)
        raise ValueError(f"net_arch must list the hidden layers' widths, not be {shown}")
    whole_number("The number of layers in net_arch", len(net_arch), 0)
    sizes = [whole_number("A width in net_arch", width, 1) for width in net_arch]
    weights = sum(a * b for a, b in itertools.pairwise(sizes))
    whole_number("The number of weights in net_arch", weights, 0)
    in_all = whole_number("n_critics", n_critics, 1) * weights
    whole_number("n_critics times the number of weights in net_arch", in_all, 0)
    return sizes


def is_library_code(function: Any) -> bool:
    """Whether it is ours or a library's that we know, and not the user's override or wrapper."""
    code = getattr(function, "__code__", None)
    if not (isinstance(code, CodeType) and code.co_filename.startswith(_LIBRARIES)):
        return False
    # A library's decorator, such as `torch.no_grad()`, may hold the user's function.
    return not hasattr(function, "__wrapped__") or is_library_code(function.__wrapped__)


def is_unchanged(method: Any, owner: object) -> bool:
    """Library code that is not borrowed from another object, as in `a.predict = b.predict`."""
    return is_library_code(method) and getattr(method, "__self__", owner) is owner


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def number_after_auto(name: str, text: str, usual: float) -> float:
    """Reads "auto" as `usual`, and "auto_0.2" as 0.2."""
    kind, _, number = text.partition("_")
    with contextlib.suppress(ValueError):
        if kind == "auto" and 0 < (value := float(number or usual)) < math.inf:
            return value
    raise ValueError(f'As text, {name} must be "auto" or like "auto_{usual}", not {text!r}')


def refuse_unused(reason: str, **given: Any) -> None:
    for name, value in given.items():
        if value is not None:
            raise ValueError(f"{name}={value!r} would have no effect: {reason}")


def schedule_of(name: str, rate: Rate) -> Schedule:
    """A number, a function of the remaining progress, or text such as "1e-3" and "lin_1e-3"."""
    if callable(rate):
        return FloatSchedule(rate)
    if not isinstance(rate, str):
        check_number(name, rate)
        return FloatSchedule(float(rate))
    try:
        start = float(rate.removeprefix("lin_"))
    except ValueError:
        raise ValueError(f"{name} must be like 1e-3 or lin_1e-3, not {rate!r}") from None
    check_number(name, start)
    return FloatSchedule(LinearSchedule(start, 0.0, 1.0) if rate.startswith("lin_") else start)


def is_constant(schedule: Schedule) -> bool:
    return type(schedule) is FloatSchedule and type(schedule.value_schedule) is ConstantSchedule


def check_clip(name: str, clip: Clip, parts: Collection[str]) -> None:
    limits = clip if isinstance(clip, dict) else dict.fromkeys(parts, clip)
    for part, limit in limits.items():
        check_choice(f"A key of {name}", part, parts)
        if limit is not None and limit != math.inf:
            check_number(name, limit, above=True)


def copy_containers(value: Any) -> Any:
    """Copies dicts and lists, so that nothing is ever written into the caller's."""
    check_nesting(value)
    return tree_map(lambda leaf: leaf, value, is_leaf=lambda x: type(x) not in (dict, list))


def check_nesting(value: Any, path: tuple[Any, ...] = ()) -> None:
    """Copying, printing and pickling all recurse. The error gives the first keys on the way."""
    if not isinstance(value, dict | list | tuple):
        return
    if len(path) > LIMITS["nesting"]:
        name = ".".join(key for key in path[:2] if isinstance(key, str)) or "An argument"
        raise ValueError(f"{name} is nested more than {LIMITS['nesting']} deep")
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        check_nesting(item, (*path, key))
