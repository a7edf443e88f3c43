"""The part of the base class that steps the env: by SB3's loop, if a callback is to see it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import (
    BaseCallback,
    CallbackList,
    ConvertCallback,
    ProgressBarCallback,
)
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.type_aliases import (
    MaybeCallback,
    RolloutReturn,
    TrainFreq,
    TrainFrequencyUnit,
)
from stable_baselines3.common.utils import should_collect_more_steps
from stable_baselines3.common.vec_env import VecEnv

from sb3_extras._acting.env_wrappers import normalizes_inside, turns_images
from sb3_extras._acting.vector_env import adapter_of
from sb3_extras._base.collecting import Collecting
from sb3_extras._checks import is_library_code

_STEP = TrainFrequencyUnit.STEP
_SB3_LOOP = next(filter(is_library_code, [OffPolicyAlgorithm.collect_rollouts]), None)
_OUTCOME = ("buffer_actions", "new_obs", "rewards", "dones", "infos")  # Among SB3's locals.


class Rollouts(Collecting):
    # What an export of the model's file must know of its env. Files of 0.1 do not say.
    _env_normalized_inside: bool | None = None
    _env_turned_images: bool | None = None

    def _setup_collecting(self) -> None:
        super()._setup_collecting()
        if self.env is not None:
            self._env_turned_images = turns_images(self.env)

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        reset_num_timesteps: bool = True,
        tb_log_name: str = "run",
        progress_bar: bool = False,
    ) -> tuple[int, BaseCallback]:
        if self.env is not None:
            self._env_normalized_inside = normalizes_inside(self.env)
        return super()._setup_learn(
            total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar
        )

    def collect_rollouts(
        self,
        env: VecEnv,
        callback: BaseCallback,
        train_freq: TrainFreq,
        replay_buffer: ReplayBuffer,
        action_noise: ActionNoise | None = None,
        learning_starts: int = 0,
        log_interval: int | None = None,
    ) -> RolloutReturn:
        stock_loop, (n_steps, unit) = super().collect_rollouts, train_freq
        is_watched = type(callback) is not ConvertCallback or callback.callback is not None
        is_replaced = getattr(stock_loop, "__func__", stock_loop) is not _SB3_LOOP
        idles = self._collector.idling is not None
        if is_watched or is_replaced or idles or unit is not _STEP or n_steps < 1:
            is_refused = n_steps < 1 or (unit is not _STEP and env.num_envs > 1)  # By SB3's loop.
            options = replay_buffer, action_noise, learning_starts, log_interval
            loop = (
                self._collect_real_steps
                if idles and not (is_replaced or is_refused)
                else stock_loop
            )
            rollout = loop(env, callback, train_freq, *options)
            if not rollout.continue_training:  # SB3 drops the step that the env has already taken.
                outcome = [callback.locals[name] for name in _OUTCOME]
                self._finish_step(replay_buffer, action_noise, None, *outcome)
            return rollout

        self.policy.set_training_mode(False)
        n_envs, n_episodes = env.num_envs, 0
        for _ in range(n_steps):
            actions, stored = self._sample_action(learning_starts, action_noise, n_envs)
            step = env.step(actions)
            self.num_timesteps += n_envs
            n_episodes += self._finish_step(
                replay_buffer, action_noise, log_interval, stored, *step
            )
        return RolloutReturn(n_steps * n_envs, n_episodes, True)

    def _collect_real_steps(
        self,
        env: VecEnv,
        callback: BaseCallback,
        train_freq: TrainFreq,
        replay_buffer: ReplayBuffer,
        action_noise: ActionNoise | None,
        learning_starts: int,
        log_interval: int | None,
    ) -> RolloutReturn:
        """Steps on until it has made up for the steps that only reset an env.

        The locals are named as in SB3's loop, since callbacks read them.
        """
        self.policy.set_training_mode(False)
        start, continue_training = self.num_timesteps, True
        first_round = start - self._steps_into_round()
        num_collected_steps = num_collected_episodes = 0
        callback.on_rollout_start()
        while continue_training and should_collect_more_steps(
            train_freq, num_collected_steps, num_collected_episodes
        ):
            actions, buffer_actions = self._sample_action(
                learning_starts, action_noise, env.num_envs
            )
            new_obs, rewards, dones, infos = env.step(actions)
            self.num_timesteps += env.num_envs
            n_idle = self._uncount_idle_steps()
            num_collected_steps = (self.num_timesteps - first_round) // env.num_envs
            if n_idle < env.num_envs:  # Otherwise nothing has happened that a callback could count.
                for bar in _progress_bars(callback) if n_idle else ():
                    bar.pbar.n -= n_idle
                callback.update_locals(locals())
                continue_training = bool(callback.on_step())
            if continue_training:
                outcome = buffer_actions, new_obs, rewards, dones, infos
                num_collected_episodes += self._finish_step(
                    replay_buffer, action_noise, log_interval, *outcome
                )
        if continue_training:
            callback.on_rollout_end()
        return RolloutReturn(self.num_timesteps - start, num_collected_episodes, continue_training)

    def _steps_into_round(self) -> int:
        """A round is as many real steps as there are envs, and the last one ends the budget."""
        return (self.num_timesteps - self._total_timesteps) % self.n_envs

    def _has_ended_round(self) -> bool:
        """Whether the latest step did. Unless some envs were only reset, each step ends one."""
        idling = self._collector.idling
        return idling is None or self._steps_into_round() < self.n_envs - len(idling.idle)

    def _uncount_idle_steps(self) -> int:
        if (idling := self._collector.idling) is None:
            return 0
        n_idle, idling.n_uncounted = idling.n_uncounted, 0
        self.num_timesteps -= n_idle
        return n_idle

    def _update_info_buffer(self, infos: Any, dones: np.ndarray | None = None) -> None:
        if self._collector.idling is not None:  # The first call after a step in the user's loop.
            self._uncount_idle_steps()
        super()._update_info_buffer(infos, dones)

    def _finish_step(
        self,
        buffer: ReplayBuffer,
        noise: ActionNoise | None,
        log_interval: int | None,
        *outcome: Any,
    ) -> int:
        """What SB3's loop does after its callback, in order. Returns how many episodes ended."""
        dones, infos = outcome[3:]
        self._update_info_buffer(infos, dones)
        self._store_transition(buffer, *outcome)
        self._update_current_progress_remaining(self.num_timesteps, self._total_timesteps)
        self._on_step()
        ended = dones.nonzero()[0].tolist()
        for env in ended:
            self._episode_num += 1
            if noise is not None:
                self._restart_noise(noise, [env])
            if log_interval is not None and self._episode_num % log_interval == 0:
                self.dump_logs()
        return len(ended)

    def _update_current_progress_remaining(self, num_timesteps: int, total_timesteps: int) -> None:
        # The last rollout can overshoot, which would turn a linear schedule's rate negative.
        self._current_progress_remaining = max(0.0, 1.0 - num_timesteps / total_timesteps)

    def dump_logs(self) -> None:
        # Many envs end episodes in every step. A page that nobody reads, or that repeats the step's
        # first, would cost as much as the step.
        if (adapter := adapter_of(self.env)) is not None:
            logger = self.logger
            if type(logger) is Logger and not logger.output_formats:
                logger.dump(self.num_timesteps)
                return
            if adapter.is_step_logged and not logger.name_to_value:
                return
            adapter.is_step_logged = True
        if returns := [episode["r"] for episode in self.ep_info_buffer or () if "r" in episode]:
            self.logger.record("rollout/ep_rew_min", min(returns))
            self.logger.record("rollout/ep_rew_max", max(returns))
        super().dump_logs()


def _progress_bars(callback: BaseCallback) -> Iterator[ProgressBarCallback]:
    """They count every env in every step."""
    if isinstance(callback, ProgressBarCallback):
        yield callback
    for each in callback.callbacks if isinstance(callback, CallbackList) else ():
        yield from _progress_bars(each)
