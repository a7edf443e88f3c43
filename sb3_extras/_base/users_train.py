"""The part of the base class that keeps the scales fitted under a subclass's own `train`."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

from sb3_extras._base.demonstrating import Demonstrating
from sb3_extras._glossary import documented
from sb3_extras._learning.batch import batch_from
from sb3_extras._learning.mixed_loader import can_be_sampled
from sb3_extras._learning.scales import UPDATES_PER_SURVEY
from sb3_extras._networks.normalizer import Undo
from sb3_extras._saving.model_file import global_generators_seeded

_NEED_OUR_TRAIN = ("batch_norm", "unit_weights", "atoms", "averaged")  # Attributes of the policy.


@documented
class UsersTrain(Demonstrating):
    """A `train` written for SB3 samples the buffer itself, and knows nothing of the scales."""

    _fitted_ahead: Undo | None = None  # Set while a subclass's `train` runs.
    _train_reaches_ours = False
    _n_trains = 0

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if cls.train is not UsersTrain.train and not hasattr(cls.train, "fits_ahead"):
            cls.train = _fitting_ahead(cls.train)  # type: ignore[method-assign]

    def _excluded_save_params(self) -> list[str]:
        return [
            *super()._excluded_save_params(),
            "_fitted_ahead",
            "_train_reaches_ours",
            "_n_trains",
        ]

    def _own_samples(self) -> Any:
        with global_generators_seeded(self._generator, self.num_timesteps, self._n_updates):
            return self.replay_buffer.sample(self.batch_size, env=self._vec_normalize_env)

    def _fit_ahead(self) -> Undo:
        if self._train_reaches_ours or not can_be_sampled(self.replay_buffer):
            return []
        observations = self._own_samples().observations if self._normalizes() else None
        return self._fit_observations(observations)

    def _fit_values_behind(self, n_updates_before: int) -> None:
        if not (self._fits_values and can_be_sampled(self.replay_buffer)):
            return
        if (
            not n_updates_before
            or n_updates_before // UPDATES_PER_SURVEY != self._n_updates // UPDATES_PER_SURVEY
        ):
            batch = batch_from(self._own_samples(), self._actions, self.gamma)
            self._fit_values(batch, batch.rewards.cpu().numpy() / self.n_steps, is_due=True)

    def train(self, gradient_steps: int, batch_size: int | None = None) -> None:
        """Run a burst of updates on whichever backend is active.

        :param gradient_steps: how many updates.
        :param batch_size: transitions for each. None is the model's.
        """
        if (
            self._fitted_ahead is not None
        ):  # The override leads here after all, where each batch is fitted.
            for take_back in self._fitted_ahead:
                take_back()
            self._fitted_ahead, self._train_reaches_ours = [], True
        self._n_trains += 1
        super().train(gradient_steps, batch_size)

    @contextlib.contextmanager
    def _options_in_use(self) -> Iterator[None]:
        """Refuses a `train` that updates without coming to ours, where these options work."""
        trains, updates = self._n_trains, self._n_updates
        yield
        if self._n_trains == trains and self._n_updates > updates:
            names = [name for name in _NEED_OUR_TRAIN if getattr(self.policy, name, None)]
            if names := [name.replace("atoms", "fitted atoms") for name in names]:
                raise ValueError(
                    f"{type(self).__name__}.train makes its own updates, so it would ignore "
                    f"{' and '.join(names)}. Call super().train, and override td_loss or "
                    "actor_loss."
                )
            self._fit_values_behind(updates)

    @contextlib.contextmanager
    def _demonstrations_in_use(self) -> Iterator[None]:
        """Refuses a `train` that updates, or fails on an empty buffer, without coming to ours."""
        feed: Any = self._feed
        draws, updates = feed.n_draws, self._n_updates
        refusal = ValueError(
            f"{type(self).__name__}.train samples the replay buffer itself, so it would ignore the "
            "demonstrations. Call super().train, and override td_loss or actor_loss."
        )
        try:
            yield
        except ValueError as error:
            if feed.n_draws == draws and not self.replay_buffer.size():
                raise refusal from error
            raise
        if feed.n_draws == draws and self._n_updates > updates:
            raise refusal


def _fitting_ahead(train: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(train)
    def fit_and_train(self: UsersTrain, *args: Any, **kwargs: Any) -> Any:
        if self._fitted_ahead is not None:  # One override calls another.
            return train(self, *args, **kwargs)
        if self._puts_off_updates():
            return None
        self._fitted_ahead = self._fit_ahead()
        try:
            with contextlib.ExitStack() as checks:
                checks.enter_context(self._options_in_use())
                if self._demonstrations is not None:
                    checks.enter_context(self._demonstrations_in_use())
                return train(self, *args, **kwargs)
        finally:
            del self._fitted_ahead

    vars(fit_and_train)["fits_ahead"] = True
    return fit_and_train
