"""Checks logged actions against their space, and undoes the rounding of its bounds."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_extras._replay.logged_fields import as_rows_or_parts
from sb3_extras._replay.logged_units import bounds_of
from sb3_extras._spaces.parts import CONTAINERS, Rows, assembled, leaves, spelled, taken_apart

# Shares of a Box's width.
_FLOAT_ERROR, _COARSEST_ROUNDING = 1e-5, 0.01


def within_space(
    name: str, space: spaces.Space, actions: Any, place: Callable[[int], str] = "row {}".format
) -> Any:
    """The actions part by part. A wrong shape or type is left for `from_env` to report.

    :param place: says where a row is.
    """
    if isinstance(space, CONTAINERS):
        actions = as_rows_or_parts(actions, space)
        if not isinstance(actions, Mapping | tuple | list | np.ndarray):
            return actions
        actions = Rows(actions) if isinstance(actions, list) else actions
    parts = zip(leaves(space), taken_apart(space, actions, name), strict=True)
    checked = (_within(name + spelled(path), part, each, place) for (path, part), each in parts)
    return assembled(space, checked)


def _within(name: str, space: Any, actions: Any, place: Callable[[int], str]) -> Any:
    try:
        values = np.asarray(actions)
    except ValueError:
        return actions
    if values.dtype.kind not in "biuf" or not values.ndim:
        return actions
    if math.prod(values.shape[1:]) != (size := math.prod(space.shape)):
        return actions
    rows = values.reshape(len(values), size)
    low, high = np.reshape(bounds_of(space), (2, size))  # type: ignore[arg-type]
    nearest = rows.clip(low, high)
    if is_amount := space.dtype.kind == "f":
        fits = rows == nearest
        outside = np.nonzero(~fits)
        fits[outside] = _is_rounded(rows[outside], nearest[outside], (high - low)[outside[1]])
    else:
        fits = rows == np.floor(nearest)
    if not fits.all():
        wrong = np.flatnonzero(~fits.all(axis=1))
        advice = " If the env clipped them, do so too: np.clip(actions, space.low, space.high)."
        raise ValueError(
            f"{name} is outside the action space, {space}, in {len(wrong):,} of {len(rows):,} "
            f"rows. The first is {place(wrong[0])}: {rows[wrong[0]]}."
            + (advice if is_amount and np.isfinite(rows[wrong]).all() else "")
        )
    return nearest.reshape(values.shape) if is_amount else values


def _is_rounded(values: np.ndarray, bounds: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """Whether each is its bound with fewer digits, as 3.142 is π."""
    excess, error = abs(values - bounds), _FLOAT_ERROR * widths + 1e-7 * abs(bounds)
    with np.errstate(invalid="ignore", over="ignore"):
        is_shorter = values == bounds.astype(values.dtype)
        for digits in range(-3, 8):
            has_no_more = np.isclose(values, values.astype(float).round(digits), 2e-7, 0)
            is_shorter |= has_no_more & (excess <= 0.5 * 10.0**-digits + error)
    return (excess <= error) | (is_shorter & (excess <= _COARSEST_ROUNDING * widths))


def check_env_admits(own: spaces.Space, env_s: spaces.Space) -> None:
    """Whether it takes every action of a space that follows from a log."""
    parts, others = dict(leaves(own)), dict(leaves(env_s))
    if parts.keys() != others.keys() or not all(
        _admits(others[path], part, is_clipped=not path) for path, part in parts.items()
    ):
        raise ValueError(
            f"The env's actions are {env_s}, but those that follow from the log are {own}. "
            "Give read_log the env's action_space."
        )


def _admits(outer: Any, inner: Any, is_clipped: bool) -> bool:
    are_amounts = all(isinstance(x, spaces.Box) and x.dtype.kind == "f" for x in (outer, inner))
    if not are_amounts or outer.shape != inner.shape:
        return outer == inner
    bounds = np.array([inner.low, inner.high])
    nearest = bounds.clip(outer.low, outer.high)
    width = outer.high - outer.low if is_clipped else np.zeros(())
    return bool(_is_rounded(bounds, nearest, width).all())
