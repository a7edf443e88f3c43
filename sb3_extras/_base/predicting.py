"""The part of the base class that readies the tapes for a run, and answers `predict` by one."""

from operator import attrgetter
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.type_aliases import MaybeCallback
from torch import Tensor, nn

from sb3_extras._base.diagnosing import Diagnosing
from sb3_extras._base.rehearsal import rehearse
from sb3_extras._checks import is_unchanged
from sb3_extras._learning.single import SinglePredictor
from sb3_extras._networks.layers import lock_of
from sb3_extras._networks.policy import ExtrasPolicy
from sb3_extras._networks.predictor import Predictor, refuse_unfit

# A tape stands in for these, so none may be the user's.
_skipped_methods_of = attrgetter(
    "predict", "_predict", "_predict_masked", "_deployed", "obs_to_tensor", "unscale_action"
)


class Predicting(Diagnosing):
    """A subclass gives `_choose`."""

    _single: SinglePredictor
    _methods_seen: tuple[Any, bool] = (None, False)

    @staticmethod
    def _choose(network: Any, observations: Any, noise: Tensor | None, masks: Any) -> Tensor:
        """Flat actions, from the policy's acting network. Without noise, deterministic ones."""
        raise NotImplementedError

    def _prediction_noise(self) -> np.ndarray | None:
        """For one action that is not deterministic."""
        return None

    def _setup_collecting(self) -> None:
        super()._setup_collecting()
        self._single = SinglePredictor(self.observation_space)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_single", "_methods_seen"]

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        reset_num_timesteps: bool = True,
        tb_log_name: str = "run",
        progress_bar: bool = False,
    ) -> tuple[int, BaseCallback]:
        last_step, callback = super()._setup_learn(
            total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar
        )
        with lock_of(self.policy), torch.inference_mode(False):
            rehearse(self, last_step)
        for backend in (self._backend, self._inference.backend):
            backend.look_again()  # A callback is about to start, and may restore a checkpoint.
        return last_step, callback

    def _predict(
        self, observation: Any, state: Any, episode_start: Any, deterministic: bool, masks: Any
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
        network, actions = self._network_for_a_tape(), self._actions
        if network is None or (masks is not None and not actions.n_choices):
            one = None
        else:
            one = self._single.read(observation)
        if network is None or one is None:
            if Predictor not in type(self.policy).__mro__:  # Ours check it themselves.
                refuse_unfit(observation)
            return super()._predict(observation, state, episode_start, deterministic, masks)
        self.policy.set_training_mode(False)
        if masks is not None:
            masks = actions.check_playable(actions.read_masks(masks, 1))
        noise = None if deterministic else self._prediction_noise()
        batch, was_batched = one
        chosen = actions.to_env(self._single.run(network, self._choose, batch, noise, masks))
        if was_batched:
            return chosen, state
        return (chosen[0] if actions.mixed else chosen.squeeze(axis=0)), state

    def _network_for_a_tape(self) -> nn.Module | None:
        policy = self.policy
        if not self._backend.is_fused or self.backend == "torch" or self._backend.users_code:
            return None
        if ExtrasPolicy not in type(policy).__mro__:
            return None
        if (methods := _skipped_methods_of(policy)) != self._methods_seen[0]:
            self._methods_seen = methods, all(is_unchanged(each, policy) for each in methods)
        return policy._deployed() if self._methods_seen[1] else None
