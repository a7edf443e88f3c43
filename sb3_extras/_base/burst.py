"""What a call of `train` does around its updates: it sets the rates and β, and logs."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

from stable_baselines3.common.logger import Logger
from stable_baselines3.common.type_aliases import Schedule
from torch.optim import Optimizer

from sb3_extras._base.rate_shares import RateShares
from sb3_extras._checks import is_constant, is_library_code
from sb3_extras._learning.learner import Rule, Source

_SB3_RECORD = next(filter(is_library_code, [Logger.record]), None)
_EVERYWHERE, _NOT_IN_TENSORBOARD = Logger.to_tuple(None), Logger.to_tuple("tensorboard")


class Rates:
    """:param schedules: by the option that sets each.
    :param optimizers: each with the option that sets its rate, unless a group names another.
    :param actors: those of them that train an actor.
    """

    def __init__(
        self,
        schedules: dict[str, Schedule],
        decay: float,
        shares: RateShares,
        optimizers: Iterable[tuple[Optimizer, str]],
        actors: list[Optimizer],
    ) -> None:
        self._decay, self._shares, self._entries = decay, shares, []
        groups: dict[str, list[tuple[dict[str, Any], bool]]] = {name: [] for name in schedules}
        for optimizer, usual in optimizers:
            for group in optimizer.param_groups:
                own = groups.get(group.get("rate_argument", ""), groups[usual])
                own.append((group, optimizer in actors))
        for name, schedule in schedules.items():
            rate = schedule(1) if is_constant(schedule) else None
            self._entries.append((f"train/{name}", rate, schedule, groups[name]))

    def set(self, progress_remaining: float, n_updates: int) -> dict[str, float]:
        """Gives them by their names in the logs."""
        slowing, rates = math.sqrt(1 + self._decay * n_updates), {}
        of_all, of_actor = self._shares.after(n_updates)
        for name, constant, schedule, groups in self._entries:
            rate = schedule(progress_remaining) if constant is None else constant * of_all
            rate = rates[name] = rate / slowing
            for group, is_actors in groups:
                group["lr"] = rate * of_actor if is_actors and constant is not None else rate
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
