"""The spaces that follow from logged values."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from torch.utils._pytree import tree_map


def amounts(values: np.ndarray, is_action: bool) -> spaces.Box:
    """Actions stay within the range that was logged. Observations may be anything."""
    if not is_action:
        return spaces.Box(-np.inf, np.inf, values.shape[1:])
    # What is not finite is reported with its row, when the rows are checked.
    largest = np.finfo(np.float32).max
    finite = np.where(abs(values) <= largest, values, 0) if values.dtype.kind == "f" else values
    low, high = (np.array(each, np.float32) for each in (finite.min(axis=0), finite.max(axis=0)))
    return spaces.Box(low, high, values.shape[1:])


def space_of(name: str, episodes: list[dict[str, Any]]) -> spaces.Space:
    """Of the field `name`. Observations show all that matters in one episode."""
    filled = [each for each in episodes if len(each["rewards"])]
    if not filled:
        raise ValueError("The demonstrations hold no transition")
    is_action = name == "actions"
    try:
        trees = [_arrays(x[name], len(x["rewards"])) for x in (filled if is_action else filled[:1])]
        return _space(tree_map(lambda *parts: np.concatenate(parts), *trees), is_action, True)
    except (ValueError, TypeError, LookupError) as error:
        raise ValueError(f"{name} must be numbers in rows of one shape: {error}") from None


def _arrays(values: Any, count: int) -> Any:
    """An array for each part, whether the values come part by part or row by row."""
    if isinstance(values, Mapping):
        return {key: _arrays(part, count) for key, part in values.items()}
    if isinstance(values, tuple) and len(values) not in (count, count + 1):
        return tuple(_arrays(part, count) for part in values)
    first = next(iter(values))
    if isinstance(first, Mapping):
        return {key: _arrays([row[key] for row in values], count) for key in first}
    if isinstance(first, tuple) and not all(map(np.isscalar, first)):
        return tuple(_arrays([*part], count) for part in zip(*values, strict=True))
    array = np.asarray(values)
    array = np.array(array.tolist()) if array.dtype == object else array
    if array.dtype.kind not in "biuf":
        raise ValueError(f"the first is {first!r:.80}")
    return array


def _space(values: Any, is_action: bool, is_whole: bool = False) -> spaces.Space:
    if isinstance(values, dict):
        return spaces.Dict([(key, _space(part, is_action)) for key, part in values.items()])
    if isinstance(values, tuple):
        return spaces.Tuple([_space(part, is_action) for part in values])
    if is_action and values.dtype == bool:
        return spaces.Discrete(2) if values.ndim == 1 else spaces.MultiBinary(values.shape[1:])
    if not is_action and values.dtype == np.uint8 and values.ndim > 2:
        return spaces.Box(0, 255, values.shape[1:], np.uint8)
    needs_axis = values.ndim == 1 and (is_whole or not is_action)
    return amounts(values[:, None] if needs_axis else values, is_action)
