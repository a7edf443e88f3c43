"""The checked values of a model's options, which a script may assign at any time."""

import math
from operator import itemgetter
from typing import Any

import numpy as np
from stable_baselines3.common.type_aliases import Schedule
from torch import Tensor

from sb3_extras._base.options import Option
from sb3_extras._checks import copy_containers, schedule_of


class Settings:
    """Each is checked by itself: one that is annealed may well leave another without effect.

    The parts read `values`, which stays the same dict.
    """

    def __init__(self, options: dict[str, Option]) -> None:
        self._checks = {name: each.check for name, each in options.items() if each.check}
        self._read = itemgetter(*self._checks)
        self._seen: tuple[Any, ...] = ()
        self.values: dict[str, Any] = {}
        self.schedules: dict[str, Schedule] = {}  # Of each further rate that is not None.

    def follow(self, attributes: dict[str, Any]) -> dict[str, Any]:
        """Gives those that have changed, in the form to keep."""
        if (now := self._read(attributes)) == self._seen:
            return {}
        changed = {
            name: self._checked(name, value)
            for name, value in zip(self._checks, now, strict=True)
            if name not in self.values or (value,) != (self.values[name],)
        }
        self.values.update(copy_containers(changed))
        self._seen = tuple(map(self.values.get, self._checks))
        for name in (name for name in changed if name.endswith("_learning_rate")):
            self.schedules.pop(name, None)
            if changed[name] is not None:
                self.schedules[name] = schedule_of(name, changed[name])
        return changed

    def _checked(self, name: str, value: Any) -> Any:
        is_wrapped = isinstance(value, Tensor | np.ndarray) and math.prod(value.shape) == 1
        kept = self._checks[name](name, value.item() if is_wrapped and self.values else value)
        return value if kept is None else kept
