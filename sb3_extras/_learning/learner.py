"""Draws a batch, fits the scales, runs the update on one of the backends, and sets priorities."""

import contextlib
import copy
import functools
from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import chain
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import torch
from stable_baselines3.common.vec_env import VecNormalize
from torch import Tensor, nn
from torch.optim import Optimizer

from sb3_extras._learning.backend import Backend, Job
from sb3_extras._learning.batch import Batch
from sb3_extras._learning.batch_loader import BatchLoader, Noises
from sb3_extras._learning.losses import categorical_target, relative_rewards
from sb3_extras._learning.mixed_loader import MixedLoader
from sb3_extras._learning.outcomes import Outcomes
from sb3_extras._learning.randomness import torch_seeded_from
from sb3_extras._learning.recall import recalled
from sb3_extras._learning.routine import Routine
from sb3_extras._learning.scales import Replay, Scales, is_trained
from sb3_extras._learning.steps import live
from sb3_extras._learning.updater import PHASES, Logged, Metrics, Outcome, Phase, Update, Updater
from sb3_extras._networks.memory import steps_of
from sb3_extras._networks.normalizer import RunningMoments, Undo
from sb3_extras._networks.norms import lengths_kept, normed_weights
from sb3_extras._networks.policy import ExtrasPolicy
from sb3_extras._networks.policy_setup import check_memory_kept
from sb3_extras._networks.predictor import note_masks
from sb3_extras._networks.reward_scale import value_unit
from sb3_extras._replay import return_range
from sb3_extras._replay.episodes import awaits_episode, can_be_sampled
from sb3_extras._replay.prioritized import PrioritizedReplayBuffer
from sb3_extras._replay.return_range import LONGEST_TAIL
from sb3_extras._replay.setup import DEFAULT_BETA
from sb3_extras._replay.uniform import UniformReplayBuffer
from sb3_extras._spaces import ActionFormat

_UPDATES_LOOKED_AHEAD = 1024  # For the phases that delays give.
_rate_of = itemgetter("lr")


class Rule(NamedTuple):
    """An algorithm's update, and what the learner must know of it."""

    policy: Any
    update: Update
    noise: Callable[[int], Noises]  # For so many rows.
    phase: Callable[[int], Phase]  # Of the update with this number, counted from 1.
    settings: Callable[[], object]  # All that a recording of it would freeze.
    job: Callable[[], Job]
    critics_optimizer: Callable[[], Optimizer]
    device: torch.device
    lock: Any  # The policy's.
    groups: list[dict[str, Any]]  # Each optimizer's first.


class Source(NamedTuple):
    """Of the batches."""

    buffer: Any
    env: VecNormalize | None
    generator: np.random.Generator


class Learner:
    """:param settings: the model's options by name, which may change between two calls.
    :param scales_state: plain values that a model's file keeps, as is `outcomes_state`.
    """

    _may_be_changed = True  # The policy, by the user's code since the last update.
    _routine: Routine | None = None
    _errors: np.ndarray  # The latest update's TD errors, free of the rewards' units.

    def __init__(
        self,
        name: str,
        actions: ActionFormat,
        settings: dict[str, Any],
        scales_state: dict[str, Any],
        outcomes_state: dict[str, Any],
    ) -> None:
        self._actions, self._settings = actions, settings
        self.backend = Backend(name, announces=True)
        self._updater, self.scales = Updater(self.backend), Scales(scales_state)
        self.outcomes = Outcomes(outcomes_state)
        self.tapered_n_steps: int | None = None  # With so many, older rows get shorter returns.
        self.demonstrations: UniformReplayBuffer | None = None
        self.loader = BatchLoader(actions, span=steps_of(settings["memory"]))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_routine": None}  # It holds views and addresses.

    @property
    def batch(self) -> Batch:
        """The latest one."""
        return self.loader.batch

    def use(self, demonstrations: UniformReplayBuffer | None, gives_masks: bool) -> None:
        """A policy that learns among the legal actions alone is lost in an env without masks."""
        if demonstrations is not self.demonstrations or gives_masks != self.loader.gives_masks:
            self.demonstrations, self.loader.gives_masks = demonstrations, gives_masks
            self.loader, self._routine = self.new_loader(), None

    def new_loader(self) -> BatchLoader:
        options = self.loader.gives_masks, steps_of(self._settings["memory"])
        if self.demonstrations is None:
            return BatchLoader(self._actions, *options)
        loader = MixedLoader(self._actions, self.demonstrations, *options)
        loader.share = self._settings["demonstration_share"]
        return loader

    def look_again(self, policy: nn.Module) -> None:
        """For when the user's code may have run."""
        self._may_be_changed = True
        self.scales.look_again(policy)
        self.backend.look_again()
        self.loader.look_again()
        if (span := steps_of(self._settings["memory"])) != self.loader.span:
            check_memory_kept(span, bool(self.loader.span))
            self.loader = self.new_loader()

    def refresh_backend(self, rule: Rule) -> bool:
        """Tells whether it is fused."""
        return self.backend.refresh(rule.settings, rule.job)

    def _draws_demonstrations(self) -> bool:
        return self.demonstrations is not None and bool(self._settings["demonstration_share"])

    def awaits_episode(self, buffer: Any) -> bool:
        """Whether there is nothing to draw until HER has a whole one."""
        return awaits_episode(buffer) and not self._draws_demonstrations()

    def check_data(self, buffer: Any) -> None:
        if self._draws_demonstrations() or can_be_sampled(buffer):
            return
        if self.demonstrations is None:
            raise ValueError("There is nothing to learn from: call load_demonstrations first")
        raise ValueError("demonstration_share is 0, and the replay buffer is empty")

    def prepare(self, buffer: Any) -> float | None:
        """Hands the settings to the buffers. Gives the first β, if that is to be annealed."""
        settings, kinds = self._settings, type(buffer).__mro__  # Quicker than `isinstance` here.
        if (shown := self.demonstrations) is not None:
            shown.n_steps, shown.gamma = settings["n_steps"], settings["gamma"]
            self.loader.share = settings["demonstration_share"]  # type: ignore[attr-defined]
        if UniformReplayBuffer in kinds:
            buffer.n_steps, buffer.gamma = settings["n_steps"], settings["gamma"]
            buffer._recency = settings["replay_recency"]
            buffer._tapers = settings["n_steps"] == self.tapered_n_steps
        if PrioritizedReplayBuffer not in kinds or settings["prioritized_replay"] == "lap":
            return None
        return DEFAULT_BETA if (given := settings["priority_beta"]) is None else given

    def update(self, rule: Rule, source: Source, batch_size: int, number: int) -> Logged:
        """If the update itself fails, the scales are left as they were."""
        phase, routine = rule.phase(number), self._routine
        with rule.lock:  # Between two updates, another thread may predict.
            if (tape := self._updater.settled(phase)) is None:
                self._get_ready(rule)
            has_rate = any(map(_rate_of, rule.groups))
            if tape and has_rate and routine and routine.fits(source.buffer, batch_size):
                undo = routine.draw_and_fit(phase, number)
            else:
                undo = None
                self._draw(self.loader, rule, source, batch_size, phase)
            batch = self.loader.batch
            if undo is None:
                self._routine = None
                undo = self._study(rule, source, batch, number, has_rate)
                if tape:
                    self._routine = self._new_routine(rule, source, batch_size)
            try:
                outcome = self._updater.repeat(tape, batch, phase) if tape else None
                if outcome is None:
                    with self._seeded(source.generator, number):
                        outcome = self._run(rule, batch, phase, source.generator)
            except Exception:
                for take_back in undo:
                    take_back()
                raise
        self._errors, metrics = outcome
        self.loader.report_errors(source.buffer, self._errors)
        return metrics

    def _study(self, rule: Rule, source: Source, batch: Batch, number: int, has_rate: bool) -> Undo:
        """Takes in what a batch shows of the env: masks, outcomes and scales."""
        if batch.action_masks is not None:
            note_masks(rule.policy, batch.action_masks)
        self._see_outcomes(batch, source.buffer)
        is_frozen = not has_rate and is_trained(rule.policy)  # It could not follow a scale.
        return [] if is_frozen else self._fit_scales(rule, source, batch, number)

    def _new_routine(self, rule: Rule, source: Source, batch_size: int) -> Routine | None:
        loader, outcomes = self.loader, self.outcomes
        if (reader := loader.plain_reader) is None or not outcomes.differ:
            return None
        if (fitting := self.scales.usual_fitting(loader.batch.observations)) is None:
            return None
        noises = rule.noise(batch_size)
        fillings = {phase: loader.noise_filling(noises, Phase.ACTOR in phase) for phase in PHASES}
        return Routine(reader, source.generator, fillings, fitting, not outcomes.need_caution)

    def _get_ready(self, rule: Rule) -> None:
        if self._may_be_changed and isinstance(rule.policy, ExtrasPolicy):
            self._restart_average(rule.policy)
        if not self.refresh_backend(rule) and self.backend.has_modes:
            rule.policy.set_training_mode(True)
        self.scales.forget_fitters()

    def _seeded(self, generator: np.random.Generator, number: int) -> Any:
        """The user's layers may draw from torch's generator."""
        has_modes = self.backend.has_modes
        return torch_seeded_from(generator, number) if has_modes else contextlib.nullcontext()

    def _draw(
        self, loader: BatchLoader, rule: Rule, source: Source, size: int, phase: Phase
    ) -> None:
        loader.draw(source.buffer, size, source.env, self._settings["gamma"], source.generator)
        for out, draw in loader.noise_filling(rule.noise(size), Phase.ACTOR in phase):
            out[...] = draw()

    def _restart_average(self, policy: ExtrasPolicy) -> None:
        if policy._restart_average():
            self.backend.look_again()
        self._may_be_changed = False

    def _see_outcomes(self, batch: Batch, buffer: Any) -> None:
        outcomes = self.outcomes
        if not outcomes.need_caution:
            outcomes.see_ends(batch)
        if not outcomes.differ:
            per_step = self.loader.rewards_per_step(buffer)
            outcomes.see_rewards(batch, per_step, self._settings["gamma"])

    def knows_nothing(self) -> bool:
        """Whether neither the rewards nor weights from elsewhere tell one action from another."""
        return self.outcomes.are_alike and not self.scales.has_trained_weights

    def _fit_scales(self, rule: Rule, source: Source, batch: Batch, number: int) -> Undo:
        scales, policy = self.scales, rule.policy
        if (undo := scales.fit_again(batch.observations)) is None:
            undo = self.fit_observations(rule, source, batch.observations)
        if scales.fits_values:
            per_step = self.loader.rewards_per_step(source.buffer)
            if scales.are_values_due(per_step, source.buffer, number - 1):
                undo = self.fit_values(rule, source, batch, has_our_targets=True) + undo
        if undo and scales.has_trained_weights and getattr(policy, "averaged", False):
            policy._note_own_step()  # A fit moves the average's layers too.
        return undo

    def fit_observations(self, rule: Rule, source: Source, observations: Any) -> Undo:
        """Fitted to what the updates are given, the scales hold whoever has filled the buffer."""
        optimizer = rule.critics_optimizer
        return self.scales.fit_observations(rule.policy, observations, source.buffer, optimizer)

    def replay(self, source: Source) -> Replay:
        buffers = [source.buffer, *[self.demonstrations] * self._draws_demonstrations()]
        return Replay(buffers, source.env, self._settings["gamma"])

    def fit_values(self, rule: Rule, source: Source, batch: Batch, has_our_targets: bool) -> Undo:
        replay, is_on = self.replay(source), self._settings["normalize_rewards"]
        options = is_on, has_our_targets, rule.critics_optimizer
        return self.scales.fit_values(rule.policy, batch, replay, *options)

    def _run(
        self, rule: Rule, batch: Batch, phase: Phase, generator: np.random.Generator
    ) -> Outcome:
        policy, update = rule.policy, rule.update
        if batch.history is not None:
            update = functools.partial(_with_memory, rule)
        if self.backend.is_fused:

            def in_training_mode(batch: Batch, phase: Phase) -> tuple[Tensor, Metrics]:
                policy.set_training_mode(True)
                with torch.enable_grad():
                    return update(batch, phase)

            if outcome := self._updater.by_tape(in_training_mode, batch, phase, generator):
                return outcome
            policy.set_training_mode(True)
        self.backend.end_any_rehearsal()
        with contextlib.ExitStack() as stack:
            if not torch.is_grad_enabled():
                stack.enter_context(torch.enable_grad())
            if getattr(policy, "normalize_observations", False):
                for moments in policy.normalizer.by_key.values():
                    stack.enter_context(moments.unchanging(rule.device))
            return self._updater.by_torch(update, batch, phase, generator, rule.device)

    def step(
        self, loss: Tensor, optimizer: Optimizer, part: str | None, normed: nn.Module | None
    ) -> None:
        """:param part: the key of its clipping limits, if any apply.
        :param normed: a network whose units keep the length of their weights.
        """

        def limits() -> tuple[float | None, float | None]:
            if not part:
                return None, None
            norm, value = self._settings["max_grad_norm"], self._settings["max_grad_value"]
            return (
                norm.get(part) if isinstance(norm, dict) else norm,
                value.get(part) if isinstance(value, dict) else value,
            )

        with lengths_kept([] if normed is None else normed_weights(normed)):
            self.backend.steps.optimizer_step(loss, optimizer, limits)

    def polyak_update(
        self, online: nn.Module, target: nn.Module, share: Callable[[], float] | None = None
    ) -> None:
        """:param share: by which the target moves. None is `tau`."""
        self.backend.steps.polyak_update(online, target, share or (lambda: self._settings["tau"]))

    def atoms_target(self, batch: Batch, following: Tensor, atoms: Tensor) -> Tensor:
        """For `td_loss`. Relative values have the mean that a discount of `LONGEST_TAIL` gives."""
        settings, rewards = self._settings, batch.rewards

        def share() -> float:
            gamma, n_steps = settings["gamma"], settings["n_steps"]
            return self.scales.are_values_relative * (gamma**n_steps - LONGEST_TAIL**n_steps)

        if settings["gamma"] > LONGEST_TAIL:
            rewards = relative_rewards(rewards, following @ atoms, live(share))
        return categorical_target(rewards, batch.discounts, following, atoms)

    def bc_weight(self, buffer: Any) -> float:
        """It fades as the model's own experience grows, or it could never outdo a demonstrator."""
        shown = 0 if self.demonstrations is None else self.demonstrations.size()
        return self._settings["bc_coef"] * shown / (shown + buffer.size() * buffer.n_envs)

    def latest_figures(
        self, policy: nn.Module, optimizers: dict[str, Optimizer]
    ) -> dict[str, float]:
        norms = self.backend.steps.gradient_norms
        found = {f"{n}_grad_norm": norms[o].item() for n, o in optimizers.items() if o in norms}
        return found | {"td_error": float(abs(self._errors).mean() * value_unit(policy))}

    def run_recorded(self, rule: Rule, name: str, function: Callable[[], None]) -> None:
        """For a step beside the update that reads and writes the networks alone."""
        with rule.lock:
            if tape := self.backend.settled(name):
                self.backend.repeat(tape)
            elif not self.refresh_backend(rule) or self.backend.run(name, function) is None:
                self.backend.end_any_rehearsal()
                function()

    def is_rehearsed(self) -> bool:
        return bool(self.backend.tapes) if self.backend.is_fused else hasattr(self.loader, "batch")

    def rehearse(self, rule: Rule, scratch: Source, batch_size: int, n_updates: int) -> None:
        """Compiles and records what updates need, on a buffer that is thrown away."""
        buffer, loader = scratch.buffer, copy.copy(self.loader)
        self.prepare(buffer)
        self._draw(loader, rule, scratch, batch_size, Phase.WHOLE)
        loader.report_errors(buffer, np.zeros(batch_size, np.float32))
        RunningMoments(1).update(np.zeros((2, 1), np.float32))
        return_range.sizes(rewards := buffer.rewards[: buffer.size()])
        return_range.of_buffer(buffer, rewards, self._settings["gamma"])
        if isinstance(rule.policy, ExtrasPolicy):
            self._restart_average(rule.policy)
            self.refresh_backend(rule)
        coming = range(n_updates + 1, n_updates + _UPDATES_LOOKED_AHEAD + 1)
        for phase in dict.fromkeys(map(rule.phase, coming)) if self.backend.is_fused else ():
            with self.backend.rehearsal():
                self._run(rule, loader.batch, phase, scratch.generator)


def _with_memory(rule: Rule, batch: Batch, phase: Phase) -> tuple[Tensor, Metrics]:
    return rule.update(recalled(batch, rule.policy, is_fitting=True), phase)


def mean_metrics(updates: Iterable[Logged]) -> Logged:
    """Not every update logs every name."""
    sums: dict[str, list[float]] = defaultdict(lambda: [0.0, 0])
    for name, value in chain.from_iterable(updates):
        total = sums[name]
        total[0] += value
        total[1] += 1
    return [(name, total / count) for name, (total, count) in sums.items()]
