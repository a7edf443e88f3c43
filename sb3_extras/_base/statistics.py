"""The part of the base class that fits the policy's scales to what its updates are given."""

from typing import Any

from sb3_extras._base.persistence import Persistence
from sb3_extras._learning.batch import Batch
from sb3_extras._networks.normalizer import Undo
from sb3_extras._replay import return_range

_UPDATES_BETWEEN_ATOM_FITS = 200  # Each reads all the stored rewards.


class Statistics(Persistence):
    policy: Any

    def _fit_statistics(self, batch: Batch) -> Undo:
        """Fitted to what the updates are given, they hold whoever has filled the buffer."""
        return self.policy.normalizer.update(batch.observations) if self._normalizes() else []

    def _reward_scale(self) -> float:
        """What `_update` multiplies a batch's rewards by."""
        return 1.0

    def _scale_by_env(self) -> float:
        """What a `VecNormalize` multiplies the stored rewards by."""
        wrapper = self._vec_normalize_env
        if wrapper is None or not wrapper.norm_reward:
            return 1.0
        return float(wrapper.ret_rms.var + wrapper.epsilon) ** -0.5

    def _fit_atoms(self, batch: Batch) -> None:
        if self._n_updates % _UPDATES_BETWEEN_ATOM_FITS or not hasattr(self.policy, "atoms"):
            return
        by_env = self._scale_by_env()
        rewards, discounts = (each.cpu().numpy() for each in (batch.rewards, batch.discounts))
        ends = [*return_range.of_batch(rewards / by_env, discounts)]
        for buffer in (self.replay_buffer, self._demonstrations):
            ends += return_range.of_buffer(buffer, self.gamma)
        self.policy.atoms.cover(min(ends), max(ends), by_env * self._reward_scale())

    def _normalizes(self) -> bool:
        return getattr(self.policy, "normalize_observations", False)
