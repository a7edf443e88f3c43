"""Logs a run's health now and then, and points out what is surely a mistake."""

import logging
from typing import Any

import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.logger import Logger
from stable_baselines3.her import HerReplayBuffer
from torch import nn

from sb3_extras._learning.batch import Batch
from sb3_extras._learning.scales import Replay
from sb3_extras._networks.reward_scale import value_unit

# A look at a batch goes through torch, and takes as long as twenty of the quickest steps.
LEAST_UPDATES_BETWEEN, MOST_UPDATES_BETWEEN = 250, 2500
_UPDATES_TO_SETTLE = 250  # Until then, Q is mostly what the networks started with.
_FAR_BEYOND = 5
_ENOUGH_REWARDS = 1000
_MANY_ENVS = 4
_BURSTS_BEFORE_NOTICE = 2000


class Diagnostics:
    """:param state: plain values that a model's file keeps. They are changed in place."""

    def __init__(self, name: str, state: dict[str, Any]) -> None:
        new = {"noticed": [], "next_update": 0, "updates_before_steps": 0, "saw_rewards": False}
        state.update(new | state)
        self._name, self.state = name, state
        self._bursts_put_off = 0

    def notice(self, kind: str, message: str) -> None:
        if kind not in self.state["noticed"]:
            self.state["noticed"] = [*self.state["noticed"], kind]
            logging.getLogger("sb3_extras").warning("%s: %s", self._name, message)

    def begin(self, settings: dict[str, Any], steps: range, n_updates: int, n_envs: int) -> None:
        """For a `learn` that takes these steps."""
        if not steps.start:  # Earlier updates were of pretraining, or of another run.
            self.state["updates_before_steps"] = n_updates
        start, gradient_steps = settings["learning_starts"], settings["gradient_steps"]
        if steps and gradient_steps and start >= steps.stop:
            self.notice(
                "budget",
                f"learning_starts is {start:,}, and this run ends at step {steps.stop:,}, so it "
                "learns nothing. Lower learning_starts, or learn for longer.",
            )
        if n_envs >= _MANY_ENVS and gradient_steps == 1:
            self.notice(
                "envs",
                f"with {n_envs} envs and gradient_steps=1, it makes 1/{n_envs} of the updates per "
                f"transition that one env would. Pass gradient_steps={n_envs} to make as many.",
            )

    def count_wait(self, step: int) -> None:
        """For a burst that is put off."""
        self._bursts_put_off += 1
        if self._bursts_put_off == _BURSTS_BEFORE_NOTICE:
            self.notice(
                "episodes",
                f"at step {step} the updates still wait, because HER's buffer holds no whole "
                "episode. Give the env a time limit, and make buffer_size hold several episodes.",
            )

    def is_due(self, n_updates: int) -> bool:
        return n_updates >= self.state["next_update"]

    def record(
        self,
        logger: Logger,
        figures: dict[str, float],
        policy: nn.Module,
        batch: Batch,
        replay: Replay,
        n_updates: int,
        n_steps: int,
    ) -> None:
        """:param n_steps: since the updates began."""
        pause = min(max(3 * n_updates, LEAST_UPDATES_BETWEEN), MOST_UPDATES_BETWEEN)
        self.state["next_update"] = n_updates + pause
        if n_steps > 0:
            figures["updates_per_step"] = (n_updates - self.state["updates_before_steps"]) / n_steps
        for name, value in figures.items():
            logger.record(f"train/{name}", value)
        if n_updates >= _UPDATES_TO_SETTLE and abs(figures["q_mean"]) >= value_unit(policy):
            self._check_values(figures["q_mean"], batch, replay)
        self.check_rewards(replay.buffers)

    def _check_values(self, mean: float, batch: Batch, replay: Replay) -> None:
        largest, gamma = float(batch.rewards.abs().max()), replay.gamma
        if abs(mean) * (1 - gamma) <= _FAR_BEYOND * largest:
            return
        for buffer in replay.buffers:
            if isinstance(buffer, ReplayBuffer) and buffer.size():
                stored = abs(buffer.rewards[: buffer.size()]).max(keepdims=True)
                stored = stored if replay.env is None else replay.env.normalize_reward(stored)
                largest = max(largest, stored.item())
        if 0 < (limit := largest / (1 - gamma)) < abs(mean) / _FAR_BEYOND:
            self.notice(
                "values",
                f"the mean Q is {mean:.3g}, but the rewards so far allow no return beyond "
                f"±{limit:.3g}, so the critic is diverging. Lower learning_rate or tau.",
            )

    def check_rewards(self, buffers: list[Any]) -> None:
        """Equal rewards still teach something if an episode's end cuts some of them off."""
        buffer, *others = buffers
        is_whole_story = not (others or isinstance(buffer, HerReplayBuffer))
        if self.state["saw_rewards"] or not (is_whole_story and isinstance(buffer, ReplayBuffer)):
            return
        if (size := buffer.size()) * buffer.n_envs < _ENOUGH_REWARDS:
            return
        used = ~getattr(buffer, "unusable", np.zeros(buffer.rewards.shape, bool))[:size]
        rewards, ends = buffer.rewards[:size][used], (buffer.dones > buffer.timeouts)[:size][used]
        self.state["saw_rewards"] = True
        if not (rewards.size and np.ptp(rewards)) and not (rewards.any() and np.ptp(ends * 1)):
            self.notice(
                "rewards",
                f"all {rewards.size:,} rewards so far are {rewards[:1].sum():g}, so no action "
                "looks better than another. Check the env's reward. If it is sparse, explore "
                "further with action_repeat, or call load_demonstrations.",
            )
