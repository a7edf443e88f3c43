"""The part of the base class that logs a run's health, and points out what is surely a mistake."""

import contextlib
import logging
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.type_aliases import MaybeCallback
from stable_baselines3.her import HerReplayBuffer
from torch import Tensor

from sb3_extras._base.users_train import UsersTrain
from sb3_extras._checks import is_library_code
from sb3_extras._learning import health_metrics
from sb3_extras._learning.batch import Batch, map_fields
from sb3_extras._networks.layers import modes_kept
from sb3_extras._saving.model_file import global_generators_untouched

# A look at a batch goes through torch, and takes as long as twenty of the quickest steps.
_LEAST_UPDATES_BETWEEN, _MOST_UPDATES_BETWEEN = 250, 2500
_UPDATES_TO_SETTLE = 250  # Until then, Q is mostly what the networks started with.
_FAR_BEYOND = 5
_ENOUGH_REWARDS = 1000
_MANY_ENVS = 4


class Diagnosing(UsersTrain):
    """A subclass gives `_inspect` and `_value_targets`."""

    _noticed: tuple[str, ...] = ()
    _has_checked_rewards = False
    _updates_before_steps = 0  # Of pretraining, or of a run whose step count was reset.

    def _inspect(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The first critic's column of values, and the policy's flat, deterministic actions."""
        raise NotImplementedError

    def _value_targets(self, batch: Batch) -> Tensor:
        raise NotImplementedError

    def _diagnose(self) -> None:
        updates = self._n_updates
        pause = min(max(3 * updates, _LEAST_UPDATES_BETWEEN), _MOST_UPDATES_BETWEEN)
        self._next_diagnosis = updates + pause
        found = self._look_at(self._feed.batch) | self._gradient_norms()
        steps = self.num_timesteps - self.learning_starts
        if steps > 0:
            found["updates_per_step"] = (updates - self._updates_before_steps) / steps
        for name, value in found.items():
            self.logger.record(f"train/{name}", value)
        if updates >= _UPDATES_TO_SETTLE:
            self._check_values(found["q_mean"])
        self._check_rewards()

    @torch.no_grad()
    def _look_at(self, given: Batch) -> dict[str, float]:
        model: Any = self
        dead = health_metrics.DeadUnits()
        batch = Batch(*map_fields(lambda tensor: tensor.to(self.device, copy=True), given))
        with contextlib.ExitStack() as stack:
            if self._backend.has_modes:
                stack.enter_context(modes_kept(self.policy.modules()))
                stack.enter_context(global_generators_untouched())
                self.policy.eval()
            with dead.watching([self.policy]):
                values, greedy = self._inspect(batch)
            found = {"q_mean": values.mean().item(), "dead_units": dead.share}
            if is_library_code(model.td_loss):  # Otherwise the target is the user's own.
                targets = self._value_targets(batch)
                found["target_mean"] = targets.mean().item()
                found["td_error"] = (values - targets).abs().mean().item()
            else:
                found["td_error"] = float(abs(self._latest_errors).mean() * self._value_unit())
        return found | health_metrics.of_actions(greedy, self._actions.n_amounts)

    def _gradient_norms(self) -> dict[str, float]:
        norms = self._backend.steps.gradient_norms
        return {
            f"{name}_grad_norm": norms[optimizer].item()
            for name, optimizer in self._optimizers().items()
            if name in self._clip_parts and optimizer in norms
        }

    def _notice(self, kind: str, message: str) -> None:
        if kind not in self._noticed:
            self._noticed = (*self._noticed, kind)
            logging.getLogger("sb3_extras").warning("%s: %s", type(self).__name__, message)

    def _check_values(self, mean: float) -> None:
        largest = float(self._feed.batch.rewards.abs().max())
        if abs(mean) * (1 - self.gamma) <= _FAR_BEYOND * largest or abs(mean) < self._value_unit():
            return
        for buffer in (self.replay_buffer, self._demonstrations):
            if isinstance(buffer, ReplayBuffer) and buffer.size():
                stored = float(abs(buffer.rewards[: buffer.size()]).max())
                largest = max(largest, stored * self._scale_by_env())
        if 0 < (limit := largest / (1 - self.gamma)) < abs(mean) / _FAR_BEYOND:
            self._notice(
                "values",
                f"the mean Q is {mean:.3g}, but the rewards so far allow no return beyond "
                f"±{limit:.3g}, so the critic is diverging. Lower learning_rate or tau, or "
                'use preset="strong".',
            )

    def _check_rewards(self) -> None:
        """Equal rewards still teach something if an episode's end cuts some of them off."""
        buffer = self.replay_buffer
        is_whole_story = self._demonstrations is None and not isinstance(buffer, HerReplayBuffer)
        if self._has_checked_rewards or not (is_whole_story and isinstance(buffer, ReplayBuffer)):
            return
        if (size := buffer.size()) * buffer.n_envs < _ENOUGH_REWARDS:
            return
        used = ~getattr(buffer, "unusable", np.zeros(buffer.rewards.shape, bool))[:size]
        rewards, ends = buffer.rewards[:size][used], (buffer.dones > buffer.timeouts)[:size][used]
        self._has_checked_rewards = True
        if not (rewards.size and np.ptp(rewards)) and not (rewards.any() and np.ptp(ends * 1)):
            self._notice(
                "rewards",
                f"all {rewards.size:,} rewards so far are {rewards[:1].sum():g}, so no action "
                "looks better than another. Check the env's reward. If it is sparse, explore "
                "further with action_repeat, or random_steps and random_repeat, or call "
                "load_demonstrations.",
            )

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
        if not self.num_timesteps:
            self._updates_before_steps = self._n_updates
        if total_timesteps > 0 and self.gradient_steps and self.learning_starts >= last_step:
            self._notice(
                "budget",
                f"learning_starts is {self.learning_starts:,}, and this run ends at step "
                f"{last_step:,}, so it learns nothing. Lower learning_starts, or learn for longer.",
            )
        if self.n_envs >= _MANY_ENVS and self.gradient_steps == 1:
            self._notice(
                "envs",
                f"with {self.n_envs} envs and gradient_steps=1, it makes 1/{self.n_envs} of the "
                f"updates per transition that one env would. Pass gradient_steps={self.n_envs} to "
                "make as many.",
            )
        return last_step, callback
