"""The part of the base class that fits the policy's scales to what its updates are given."""

from typing import Any

from torch import Tensor

from sb3_extras._base.persistence import Persistence
from sb3_extras._learning.batch import Batch
from sb3_extras._learning.scales import Replay, Scales
from sb3_extras._networks.layers import submodule
from sb3_extras._networks.normalizer import Undo
from sb3_extras._saving.model_file import global_generators_untouched


class Statistics(Persistence):
    policy: Any
    normalize_rewards: bool | str
    demonstration_share: float
    _scales: Scales
    _fits_values = False

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_scales", "_fits_values"]

    def _fit_statistics(self, batch: Batch) -> Undo:
        """Fitted to what the updates are given, they hold whoever has filled the buffer."""
        undo = self._fit_observations(batch.observations)
        if self._fits_values:
            model: Any = self
            undo = self._fit_values(batch, model._feed.rewards_per_step(self.replay_buffer)) + undo
        return undo

    def _fit_observations(self, observations: Any) -> Undo:
        buffer = self.replay_buffer
        return self._scales.fit_observations(self.policy, observations, buffer, self._critics_rate)

    def _fit_values(self, batch: Batch, per_step: Any, is_due: bool = False) -> Undo:
        buffer, scales = self.replay_buffer, self._scales
        if not (scales.are_values_due(per_step, buffer, self._n_updates) or is_due):
            return []
        if (scale := getattr(self.policy, "reward_scale", None)) is None:  # It was replaced.
            return []
        shown = self._demonstrations if self.demonstration_share else None
        buffers = [each for each in (buffer, shown) if each is not None]
        replay = Replay(buffers, self._vec_normalize_env, self.gamma)
        fits_unit = bool(self.normalize_rewards) and scale.is_in_use
        with global_generators_untouched():  # The user's layers may draw.
            return scales.fit_values(self.policy, batch, replay, fits_unit, self._critics_rate())

    def _critics_rate(self) -> float:
        policy = self.policy
        optimizer = getattr(policy, "critic", policy).optimizer
        return float(optimizer.param_groups[0]["lr"])

    def _value_unit(self) -> Tensor | float:
        """A loss is divided by it before a step, so that clips and Adam's eps mean the same."""
        try:
            scale = submodule(self.policy, "reward_scale")
        except AttributeError:  # One of the user's own policies.
            return 1.0
        return scale.unit if scale.is_in_use else 1.0

    def _without_units(self, value: Tensor, power: int = 1) -> Tensor:
        """:param power: of the rewards' unit, in which `value` is."""
        unit = self._value_unit()
        for _ in range(power if isinstance(unit, Tensor) else 0):
            value = value / unit  # Its square need not be within float32's range.
        return value

    def _scale_by_env(self) -> float:
        """What a `VecNormalize` multiplies the stored rewards by."""
        wrapper = self._vec_normalize_env
        if wrapper is None or not wrapper.norm_reward:
            return 1.0
        return float(wrapper.ret_rms.var + wrapper.epsilon) ** -0.5

    def _normalizes(self) -> bool:
        return getattr(self.policy, "normalize_observations", False)
