"""What a call of `train` does around its updates: it sets the rates and β, and logs."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

from stable_baselines3.common.logger import Logger
from stable_baselines3.common.type_aliases import Schedule
from torch.optim import Optimizer

from sb3_extras._checks import is_constant, is_library_code
from sb3_extras._learning.learner import Rule, Source

_SB3_RECORD = next(filter(is_library_code, [Logger.record]), None)
_EVERYWHERE, _NOT_IN_TENSORBOARD = Logger.to_tuple(None), Logger.to_tuple("tensorboard")


class Rates:
    """:param schedules: by the option that sets each.
    :param optimizers: each with the option that sets its rate, unless a group names another.
    """

    def __init__(
        self,
        schedules: dict[str, Schedule],
        decay: float,
        optimizers: Iterable[tuple[Optimizer, str]],
    ) -> None:
        self._decay, self._entries = decay, []
        groups: dict[str, list[dict[str, Any]]] = {name: [] for name in schedules}
        for optimizer, usual in optimizers:
            for group in optimizer.param_groups:
                groups.get(group.get("rate_argument", ""), groups[usual]).append(group)
        for name, schedule in schedules.items():
            rate = schedule(1) if is_constant(schedule) else None
            self._entries.append((f"train/{name}", rate, schedule, groups[name]))

    def set(self, progress_remaining: float, n_updates: int, share: float) -> dict[str, float]:
        """Gives them by their names in the logs.

        :param share: of each constant rate that is used.
        """
        slowing, rates = math.sqrt(1 + self._decay * n_updates), {}
        for name, rate, schedule, groups in self._entries:
            rate = schedule(progress_remaining) if rate is None else rate * share
            rate = rates[name] = rate / slowing
            for group in groups:
                group["lr"] = rate
        return rates


class Burst(NamedTuple):
    """In a quiet run it serves until the next look."""

    rule: Rule
    source: Source
    rates: Rates | None  # Of the bursts after the first.
    first_beta: float | None  # If it is annealed.
    may_wait: bool  # For an episode that the buffer can sample.


def record_burst(logger: Logger, values: dict[str, float], n_updates: int) -> None:
    if getattr(logger.record, "__func__", None) is _SB3_RECORD:  # Each call would cost 1%.
        logger.name_to_value.update(values)
        logger.name_to_excluded.update(dict.fromkeys(values, _EVERYWHERE))
        logger.name_to_value["train/n_updates"] = n_updates
        logger.name_to_excluded["train/n_updates"] = _NOT_IN_TENSORBOARD
        return
    logger.record("train/n_updates", n_updates, exclude="tensorboard")
    for name, value in values.items():
        logger.record(name, value)
