"""Tells users where a keyword belongs: the model, `policy_kwargs` or `replay_buffer_kwargs`."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.her import HerReplayBuffer

Constructor = TypeVar("Constructor", bound=Callable[..., None])

# The model passes these itself.
_SUPPLIED = {"self", "args", "kwargs", "observation_space", "action_space", "lr_schedule", "n_envs"}


def _keywords_of(kind: type) -> set[str]:
    constructors = (vars(base)["__init__"] for base in kind.__mro__ if "__init__" in vars(base))
    return {
        name for each in constructors for name in inspect.signature(each).parameters
    } - _SUPPLIED


def explaining_keywords(constructor: Constructor) -> Constructor:
    """For an algorithm's `__init__`. Python's own `TypeError` says only that one is unexpected."""
    own = inspect.signature(constructor).parameters

    @functools.wraps(constructor)
    def construct(self: BaseAlgorithm, *args: Any, **kwargs: Any) -> None:
        homes: dict[str, type] = {
            "policy_kwargs": self.policy_aliases["MlpPolicy"],
            "replay_buffer_kwargs": HerReplayBuffer,
        }
        for name in (name for name in kwargs if name not in own):
            for home, kind in homes.items():
                if name in _keywords_of(kind):
                    raise TypeError(
                        f"{name} belongs in {home}: pass {home}="
                        f'{{"{name}": {kwargs[name]!r}}} to {type(self).__name__}'
                    )
        constructor(self, *args, **kwargs)

    return construct  # type: ignore[return-value]


def refuse_models_keywords(model: BaseAlgorithm) -> None:
    """Finds the model's own arguments in `policy_kwargs`."""
    if not model.policy_kwargs or not model.policy_class.__module__.startswith("sb3_extras."):
        return  # A user's policy may take anything.
    for name in model.policy_kwargs.keys() - _keywords_of(model.policy_class):
        if name in _keywords_of(type(model)):
            raise TypeError(f"Pass {name} to {type(model).__name__}, not in policy_kwargs")
