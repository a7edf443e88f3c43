"""Finds the fields of a mapping, under our names or another library's."""

import functools
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from sb3_extras._replay.logged_fields import FLAG, Field

FIELDS = ("observations", "actions", "rewards", "next_observations", "terminations", "truncations")
MASKS = ("action_masks", "next_action_masks")
FLAGS = FIELDS[-2:]
_OTHER_NAMES = {
    "observations": "observation obs state states",
    "actions": "action act acts",
    "rewards": "reward rew rews",
    "next_observations": "next_observation next_obs obs_next new_obs next_state next_states",
    "terminations": "termination terminals terminal terminated terminateds",
    "truncations": "truncation timeouts timeout truncated truncateds",
    "dones": "done",  # Either kind of end.
    **dict.fromkeys(MASKS, ""),
}
_FIELD_OF = {name: own for own, names in _OTHER_NAMES.items() for name in (own, *names.split())}
_LIKE_A_FLAG = re.compile("done|terminal|terminat|trunc|time.?(out|limit)|is_last|episode", re.I)


def fields_among(keys: Iterable[Any]) -> dict[Any, str]:
    """The keys to read, each with its field. Our own name goes before any other."""
    stems = {key: str(key).partition("/")[0] for key in keys}
    own, found = {*stems.values()}, {}
    origins: dict[str, str] = {}
    for key, stem in stems.items():
        name = _FIELD_OF.get(stem.strip().lower())
        if name is None or (name in own and stem != name):
            continue
        if origins.setdefault(name, stem) != stem:
            raise ValueError(f"Both {origins[name]!r} and {stem!r} could be the {name}")
        found[key] = name
    unused = "dones" if origins.keys() >= {*FLAGS} else None
    return {key: name for key, name in found.items() if name != unused}


def nested(flat: Mapping[Any, Any]) -> dict[Any, Any]:
    """Under our names. `observations/goal` is a part, since an .npz holds only arrays.

    Fields of other names are kept only for messages, and never read.
    """
    found = fields_among(flat)
    fields: dict[Any, Any] = {key: None for key in flat if key not in found}
    for key, name in found.items():
        parts = str(key).split("/", -1 if name == "actions" else 1)  # Only actions nest deeper.
        *path, last = [name, *parts[1:]]
        holder = functools.reduce(lambda parts, step: parts.setdefault(step, {}), path, fields)
        holder[last] = flat[key]
    return fields


def flags_of(fields: Mapping[Any, Any], count: int, origin: str) -> tuple[Any, Any]:
    """Which rows are terminated, and which truncated. Only an episode may go without both."""

    def read(name: str) -> Any:
        return (
            Field(name + origin, FLAG, fields[name], count).flags()[:, 0]
            if name in fields
            else None
        )

    terminated, truncated = map(read, FLAGS)
    if terminated is not None and truncated is not None:
        return terminated, truncated
    done, missing = read("dones"), " and ".join(name for name in FLAGS if name not in fields)
    if done is not None and terminated is not None:
        return terminated, done & ~terminated
    if done is not None and truncated is not None:
        return done & ~truncated, truncated
    doubts = [key for key in fields if key not in FLAGS and _LIKE_A_FLAG.search(str(key))]
    if origin:
        doubts = [key for key in doubts if "episode" not in str(key).lower()]
    if doubts or not (origin or any(name in fields for name in FLAGS)):
        raise ValueError(
            f"The demonstrations lack {missing}, which tell a terminal state from a time limit. "
            f"They have {[*fields]}"
        )
    first, second = (np.zeros(count, bool) if x is None else x for x in (terminated, truncated))
    return first, second
