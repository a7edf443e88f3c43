"""Keeps the scales fitted under a subclass's own `train`, and refuses what that would ignore."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

from sb3_extras._generators import global_generators_seeded
from sb3_extras._learning.batch import batch_from
from sb3_extras._learning.learner import Learner, Rule, Source
from sb3_extras._learning.scales import UPDATES_PER_SURVEY
from sb3_extras._networks.normalizer import Undo
from sb3_extras._replay.episodes import can_be_sampled
from sb3_extras._spaces import ActionFormat

# By the policy's attribute: what works only in our own update, and the option that asks for it.
# Where nobody has, it does no harm.
_NEEDS_OUR_TRAIN = {name: (name, name) for name in ("batch_norm", "unit_weights", "averaged")}
_NEEDS_OUR_TRAIN |= {"memory": ("memory", "memory"), "atoms": ("fitted atoms", "n_atoms")}


def wrap_train(train: Callable[..., Any], run: Callable[..., Any]) -> Callable[..., Any]:
    """The method hands its call to the method `run`."""

    @functools.wraps(train)
    def wrapped(self: Any, *args: Any, **kwargs: Any) -> Any:
        return run(self, functools.partial(train, self, *args, **kwargs))

    return wrapped


class UsersTrain:
    """A `train` written for SB3 samples the buffer itself. One that calls ours needs nothing."""

    def __init__(
        self, name: str, learner: Learner, actions: ActionFormat, settings: dict[str, Any]
    ) -> None:
        self._name, self._learner, self._actions, self._settings = name, learner, actions, settings
        self.is_running = self._has_reached_ours = self._usually_reaches_ours = False
        self._fitted_ahead: Undo = []

    def reach_ours(self) -> None:
        """There each batch is fitted."""
        while self._fitted_ahead:
            self._fitted_ahead.pop(0)()
        self._has_reached_ours = self._usually_reaches_ours = True

    @contextlib.contextmanager
    def running(
        self, rule: Rule, source: Source, step: int, n_updates: Callable[[], int]
    ) -> Iterator[None]:
        learner, before = self._learner, n_updates()

        def sample() -> Any:
            with global_generators_seeded(source.generator, step, n_updates()):
                return source.buffer.sample(self._settings["batch_size"], env=source.env)

        if not self._usually_reaches_ours and can_be_sampled(source.buffer):
            normalizes = getattr(rule.policy, "normalize_observations", False)
            observations = sample().observations if normalizes else None
            self._fitted_ahead = learner.fit_observations(rule, source, observations)
        self.is_running, self._has_reached_ours = True, False
        has_demonstrations = learner.demonstrations is not None
        try:
            yield
        except ValueError as error:  # As from an empty buffer.
            if has_demonstrations and not (self._has_reached_ours or source.buffer.size()):
                raise self._refusal(["the demonstrations"]) from error
            raise
        finally:
            self.is_running, self._fitted_ahead = False, []
        if self._has_reached_ours or n_updates() == before:
            return
        defaulted = getattr(rule.policy, "defaulted", ())
        ignored = [
            text
            for name, (text, option) in _NEEDS_OUR_TRAIN.items()
            if getattr(rule.policy, name, 0) and option not in defaulted
        ]
        if ignored := ["the demonstrations"] * has_demonstrations + ignored:
            raise self._refusal(ignored)
        is_due = not before or before // UPDATES_PER_SURVEY != n_updates() // UPDATES_PER_SURVEY
        if is_due and learner.scales.fits_values and can_be_sampled(source.buffer):
            batch = batch_from(sample(), self._actions, self._settings["gamma"])
            per_step = batch.rewards.cpu().numpy() / self._settings["n_steps"]
            learner.scales.are_values_due(per_step, source.buffer, before)
            learner.fit_values(rule, source, batch, has_our_targets=False)

    def _refusal(self, ignored: list[str]) -> ValueError:
        return ValueError(
            f"{self._name}.train makes its own updates, so it would ignore "
            f"{' and '.join(ignored)}. Call super().train, and override td_loss or actor_loss."
        )
