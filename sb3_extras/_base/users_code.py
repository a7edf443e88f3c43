"""The one place that decides what is the user's, and when their code may have changed the model."""

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass
from operator import attrgetter
from types import FunctionType, MethodType
from typing import Any, NamedTuple

import typing_extensions
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from sb3_extras._acting.exploration import has_own_sample
from sb3_extras._base.burst import Burst
from sb3_extras._checks import is_library_code, is_unchanged
from sb3_extras._networks.policy import ExtrasPolicy

_LIBRARIES = ("stable_baselines3.", "sb3_contrib.", "sb3_extras.")
_DECORATORS = (contextlib.__file__, typing_extensions.__file__)
_STEPS_BETWEEN_LOOKS = 256
_SB3_LOOP = next(filter(is_library_code, [OffPolicyAlgorithm.collect_rollouts]), None)
# Through these SB3 chooses an action, and a tape stands in for the others too.
_choosers_of = attrgetter("predict", "_predict", "obs_to_tensor", "scale_action", "unscale_action")
_deployers_of = attrgetter("_predict_masked", "_deployed")


class Overrides(NamedTuple):
    """What is the user's. For everything else we may take a quicker way."""

    predict: bool  # The model's.
    policy_predict: bool
    choosing: bool  # Any method by which the policy chooses an action.
    deploying: bool  # Or by which it picks its network and masks, or the whole policy.
    sample: bool  # The action space's.
    loop: bool  # SB3's `collect_rollouts`.


@dataclass
class Findings:
    """What holds until the next look, and so need not be worked out at each step."""

    is_warmed_up: bool = False
    acts_plainly: bool = False  # By the fused networks, with no mask, memory, hold or wrapper.
    burst: Burst | None = None


class Lookout:
    """Tells when to look for changes, and what was found."""

    overrides: Overrides

    def __init__(self) -> None:
        self.is_quiet = False  # Whether none of the user's code runs between two steps.
        self._steps_to_look, self.findings = 0, Findings()
        self._seen: object = None

    def __reduce__(self) -> tuple[object, ...]:
        return Lookout, ()

    def is_due(self) -> bool:
        """In a quiet run only now and then, for what an env or another thread has changed."""
        if self.is_quiet and self._steps_to_look > 0:
            return False
        self._steps_to_look, self.findings = _STEPS_BETWEEN_LOOKS * self.is_quiet, Findings()
        return True

    def count_step(self) -> None:
        self._steps_to_look -= 1
        if not self._steps_to_look:
            self.look_next_time()

    def look_next_time(self) -> None:
        self._steps_to_look, self.findings = 0, Findings()

    def find(
        self, has_own_predict: bool, loop: Any, policy: Any, space: Any, others: list[Any]
    ) -> Overrides:
        """:param loop: SB3's `collect_rollouts`, as the model finds it.
        :param others: further methods by which the policy chooses.
        """
        is_ours = ExtrasPolicy in type(policy).__mro__
        choosers, deployers = _choosers_of(policy), _deployers_of(policy) if is_ours else ()
        loop = getattr(loop, "__func__", loop)
        now = has_own_predict, loop, choosers, deployers, space.sample, others
        if now == self._seen:
            return self.overrides
        own = [not is_unchanged(method, policy) for method in (*choosers, *deployers)]
        choosing = any(own[: len(choosers)]) or not all(map(is_library_code, others))
        deploying, own_loop = choosing or any(own) or not is_ours, loop is not _SB3_LOOP
        found = has_own_predict, own[0], choosing, deploying, has_own_sample(space), own_loop
        self._seen, self.overrides = now, Overrides(*found)
        return self.overrides


def _is_users(value: object) -> bool:
    if not isinstance(value, FunctionType | MethodType):
        return False
    if getattr(getattr(value, "__code__", None), "co_filename", "") in _DECORATORS:
        value = getattr(value, "__wrapped__", value)
    return not is_library_code(value)


def has_overrides(owners: Iterable[object]) -> bool:
    """In a subclass, on a library's class, or on the object itself."""
    classes: set[type] = set()
    for owner in owners:
        kind = type(owner)
        classes.update(kind.__mro__)
        if any(
            _is_users(v) and hasattr(kind, k) for k, v in getattr(owner, "__dict__", {}).items()
        ):
            return True
    members = (member for kind in classes for member in vars(kind).items())
    return any(_is_users(value) and name[:2] != "__" for name, value in members)


def is_users_callback(callback: object) -> bool:
    """A library's own changes no model, unless it holds a callback or a function of the user's."""
    if isinstance(callback, list):
        return any(map(is_users_callback, callback))
    if not isinstance(callback, BaseCallback):
        return callable(callback) and not is_library_code(callback)
    if not type(callback).__module__.startswith(_LIBRARIES) or has_overrides([callback]):
        return True
    return any(is_users_callback(held) for name, held in vars(callback).items() if name != "parent")
