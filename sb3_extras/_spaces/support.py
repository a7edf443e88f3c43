"""Which spaces are supported, and what to do about the others."""

from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_extras._checks import LIMITS
from sb3_extras._spaces.parts import (
    CONTAINERS,
    UnsupportedSpaceError,
    inner_spaces,
    leaves,
    spelled,
)

_CLASSES_THAT_FIT = {
    spaces.Box: "ACOff, DelayedTD3 or OUDDPG",
    spaces.Discrete: "PERDQN or ACOff",
    spaces.MultiDiscrete: "ACOff",
    spaces.MultiBinary: "ACOff",
}
_KINDS = tuple(_CLASSES_THAT_FIT)
_IN_WORDS = "a Box, Discrete, MultiDiscrete or MultiBinary, or a Dict or Tuple of some"


def check_spaces(
    algorithm: str, supported: tuple[type, ...], observations: spaces.Space, actions: spaces.Space
) -> None:
    if not isinstance(actions, supported):
        fitting = [names for kind, names in _CLASSES_THAT_FIT.items() if isinstance(actions, kind)]
        if isinstance(actions, CONTAINERS):
            fitting = ["ACOff"]
        advice = f"Use {fitting[0]}." if fitting else "Flatten it with a wrapper."
        kinds = ", ".join(kind.__name__ for kind in supported)
        raise UnsupportedSpaceError(f"{algorithm} takes {kinds} actions, not {actions}. {advice}")
    _check_actions(actions)
    check_observations(observations)


def _check_actions(space: spaces.Space) -> None:
    parts = [*leaves(space)]
    for path, part in parts:
        name = f"{part}, the action{spelled(path)}," if path else str(part)
        if not isinstance(part, _KINDS):
            raise UnsupportedSpaceError(f"{name} is not {_IN_WORDS}. Convert it with a wrapper.")
        if not isinstance(part, spaces.Box):
            continue
        if not part.is_bounded():
            raise UnsupportedSpaceError(f"{name} must have a finite lower and upper bound")
        if part.dtype.kind != "f":
            largest = np.abs(np.array([part.low, part.high], float)).max(initial=0)
            _check_size("A bound of an integer action", int(largest))
    if all(0 in part.shape for _, part in parts):
        raise UnsupportedSpaceError(f"The action space {space} has no entry")
    _check_size("The number of choices in the action space", _n_choices(space))


def check_observations(space: spaces.Space) -> None:
    for path, part in leaves(space):
        if isinstance(part, _KINDS):
            continue
        advice = "Convert it with gymnasium.wrappers.TransformObservation."
        if path and (others := [k for k, each in inner_spaces(space).items() if _fits(each)]):  # type: ignore[arg-type]
            advice = (
                f"To leave out {path[0]!r}, pass gymnasium.wrappers.FilterObservation(env, "
                f'{others}) with "MultiInputPolicy".'
            )
        raise UnsupportedSpaceError(
            f"The observation{spelled(path)} is a {type(part).__name__}, and not {_IN_WORDS}. "
            + advice
        )
    _check_size("The number of choices in the observation space", _n_choices(space))


def _fits(space: spaces.Space) -> bool:
    return all(isinstance(part, _KINDS) for _, part in leaves(space))


def _n_choices(space: Any) -> int:
    """Each is an input or an output of a network."""
    counts = (
        part.n if isinstance(part, spaces.Discrete) else getattr(part, "nvec", 0)
        for _, part in leaves(space)
    )
    return sum(sum(np.ravel(each).tolist()) for each in counts)


def _check_size(name: str, size: int) -> None:
    if size > LIMITS[name]:
        raise UnsupportedSpaceError(f"{name} must be at most {LIMITS[name]:,}, not {size:,}")
