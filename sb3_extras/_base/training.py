"""The part of the base class that runs bursts of updates."""

import contextlib
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any, ClassVar

import numpy as np
import torch
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.type_aliases import MaybeCallback, Schedule
from torch import Tensor, nn
from torch.optim import Optimizer

from sb3_extras._base.live_settings import LiveSettings
from sb3_extras._base.statistics import Statistics
from sb3_extras._checks import Clip, schedule_of
from sb3_extras._learning.backend import Backend, Job
from sb3_extras._learning.batch import Batch
from sb3_extras._learning.batch_loader import BatchLoader, Noise
from sb3_extras._learning.inference import Inference
from sb3_extras._learning.losses import weighted_mean
from sb3_extras._learning.randomness import torch_seeded_from
from sb3_extras._learning.steps import NotFinite
from sb3_extras._learning.updater import Logged, Metrics, Outcome, Updater
from sb3_extras._learning.users_code import has_overrides, is_users_callback
from sb3_extras._networks.layers import lock_of
from sb3_extras._networks.norms import batch_norms, fitting_batches, lengths_kept, normed_weights
from sb3_extras._replay.prioritized import PrioritizedReplayBuffer
from sb3_extras._replay.setup import DEFAULT_BETA
from sb3_extras._replay.uniform import UniformReplayBuffer
from sb3_extras._spaces import ActionFormat

_STEPS_BETWEEN_LOOKS = 256  # Env steps and updates, while none of the user's code runs.
_RATES = ("learning_rate", "qf_learning_rate", "log_std_learning_rate")


class Training(Statistics):
    """A subclass gives its optimizers, its losses and `_update`."""

    # For each optimizer of `_optimizers`: is it an actor's ("pi") or a critic's ("qf")?
    _clip_parts: ClassVar[dict[str, str]]
    _losses: ClassVar[tuple[str, ...]]  # The methods that users may override.

    policy: Any
    replay_buffer: Any
    backend: str
    prioritized_replay: bool | str
    priority_beta: float | None
    demonstration_share: float = 0.5
    bc_coef: float = 1.0
    learning_rate_decay: float = 0.0
    replay_recency: float = 0.0
    max_grad_norm: Clip
    max_grad_value: Clip
    _actions: ActionFormat
    _generator: np.random.Generator
    _latest_errors: np.ndarray
    _inference: Inference
    _next_diagnosis = 0

    def _optimizers(self) -> dict[str, Optimizer]:
        """In the order in which the stock peer hands them to `_update_learning_rate`."""
        raise NotImplementedError

    def _settings(self) -> tuple[Any, ...]:
        """All that `_update` reads, besides the layers and what it passes through `live`."""
        raise NotImplementedError

    def _draw_noise(self, batch_size: int) -> tuple[Noise, Noise]:
        """For `Batch.noise` and `Batch.actor_noise`."""
        raise NotImplementedError

    def _skipped(self) -> str:
        """Names the delayed parts that this update leaves out, if any."""
        return ""

    def _update(self, batch: Batch, skipped: str) -> tuple[Tensor, Metrics]:
        """The one definition of an update. Returns each row's TD error, and what to log."""
        raise NotImplementedError

    def _step(self, name: str, loss: Tensor) -> None:
        part = self._clip_parts.get(name, "")

        def limits() -> tuple[float | None, float | None]:
            norm, value = (self.max_grad_norm, self.max_grad_value) if part else (None, None)
            return (
                norm.get(part) if isinstance(norm, dict) else norm,
                value.get(part) if isinstance(value, dict) else value,
            )

        keeps_lengths = part and getattr(self.policy, "unit_weights", False)
        with lengths_kept(normed_weights(getattr(self, name)) if keeps_lengths else []):
            self._backend.steps.optimizer_step(loss, self._optimizers()[name], limits)

    def _critic_step(self, batch: Batch) -> tuple[Tensor, Metrics]:
        """For an actor-critic: the rows' TD errors, and the loss to log."""
        model: Any = self
        has_norms = getattr(self.policy, "batch_norm", False)
        with fitting_batches(batch_norms(model.critic) if has_norms else []):
            losses, td_errors = model.td_loss(batch)
        loss = weighted_mean(losses, batch.weights)
        has_units = getattr(self.policy, "n_atoms", 1) == 1  # A cross-entropy has none.
        self._step("critic", self._without_units(loss, 2 * has_units))
        return self._without_units(td_errors), {"critic_loss": loss}

    def _polyak_update(self, online: nn.Module, target: nn.Module) -> None:
        self._backend.steps.polyak_update(online, target, lambda: self.tau)

    def _setup_training(self) -> None:
        self._backend = Backend(type(self).__name__, announces=True)
        self._updater, self._feed = Updater(self._backend), BatchLoader(self._actions)
        self._live_settings = LiveSettings(vars(self), sorted({*self._clip_parts.values()}))
        if "_logger" not in vars(self):  # For a `train` before `learn`, which replaces it.
            self._logger = Logger(None, [])

    def _excluded_save_params(self) -> list[str]:
        derived = "_updater", "_feed", "_rates_seen", "_latest_errors", "_live_settings"
        return [*super()._excluded_save_params(), *derived]

    @property
    def active_backend(self) -> str:
        """Which update runs at present: "fused" or "torch"."""
        with lock_of(self.policy):
            self._backend.look_again()
            return "fused" if self._fuses() else "torch"

    def _job(self) -> Job:
        aliases = [getattr(self, name) for name in self._aliases]
        networks = [*self.policy.children(), *(a for a in aliases if isinstance(a, nn.Module))]
        methods = {name: getattr(self, name) for name in (*self._losses, "_update")}
        optimizers = [*self._optimizers().values()]
        return Job(self.backend, self.policy, networks, optimizers, methods, (type(self),))

    def _fuses(self) -> bool:
        shared = self.backend, self.policy, self._generator, self._optimizers(), self._update
        return self._backend.fuses((shared, self._settings(), not self.bc_coef), self._job)

    @contextlib.contextmanager
    def _tapes_in_use(self, callback: MaybeCallback) -> Iterator[None]:
        """For a run. Each step looks at what they rest on only if the user's code runs between."""
        buffer = vars(self).get("replay_buffer")
        parts = self.policy, buffer, self.action_noise, *self._optimizers().values()
        backends = self._backend, self._inference.backend
        self._fuses()
        if not (self._backend.users_code or is_users_callback(callback)):
            for backend in () if has_overrides([self, *parts]) else backends:
                backend.period = self._period
        try:
            yield
        finally:
            for backend in backends:
                backend.period = None
                backend.look_again()
        with lock_of(self.policy):
            self._fuses()  # A setting that a callback changed last is no fault of the user's code.
            for backend in backends:
                backend.finish()

    def _period(self) -> int:
        return (self.num_timesteps // self.n_envs + self._n_updates) // _STEPS_BETWEEN_LOOKS

    def _setup_lr_schedule(self) -> None:
        self._own_schedules: dict[str, Schedule] = {}
        self._rates_seen: list[Any] = [None] * len(_RATES)
        self.lr_schedule = schedule_of("learning_rate", self.learning_rate)
        self._follow_rates()

    def _follow_rates(self) -> None:
        """A script may assign a rate to a live model, or else `lr_schedule`."""
        if (rates := [*map(vars(self).get, _RATES)]) == self._rates_seen:
            return
        for name, rate, seen in zip(_RATES, rates, self._rates_seen, strict=True):
            if rate == seen:
                continue
            if name == "learning_rate":
                self.lr_schedule = schedule_of(name, self.learning_rate)
            elif rate is None:
                self._own_schedules.pop(name, None)
            else:
                self._own_schedules[name] = schedule_of(name, rate)
        self._rates_seen = rates

    def _update_learning_rate(self, optimizers: list[Optimizer] | Optimizer | None = None) -> None:
        """The class's own optimizers get their own rates, and any other gets `learning_rate`."""
        self._follow_rates()
        progress, record, own = self._current_progress_remaining, self.logger.record, {}
        slowing = math.sqrt(1 + self.learning_rate_decay * self._n_updates)
        record("train/learning_rate", rate := self.lr_schedule(progress) / slowing)
        for name, schedule in self._own_schedules.items():
            own[name] = schedule(progress) / slowing
            record(f"train/{name}", own[name])
        if optimizers is None:
            optimizers = [*self._optimizers().values()]
        for optimizer in optimizers if isinstance(optimizers, list) else [optimizers]:
            usual = own["qf_learning_rate"] if own and self._has_qf_rate(optimizer) else rate
            for group in optimizer.param_groups:
                group["lr"] = own.get(group.get("rate_argument", ""), usual) if own else rate

    def _has_qf_rate(self, optimizer: Optimizer) -> bool:
        return "qf_learning_rate" in self._own_schedules and any(
            own is optimizer and self._clip_parts.get(name) == "qf"
            for name, own in self._optimizers().items()
        )

    def _prepare_buffer(self) -> Any:
        buffer = self.replay_buffer
        kinds = type(buffer).__mro__  # Quicker than `isinstance` on an abstract base class.
        if UniformReplayBuffer in kinds:
            buffer.n_steps, buffer.gamma = self.n_steps, self.gamma
            buffer._recency = self.replay_recency
        if PrioritizedReplayBuffer in kinds and self.prioritized_replay != "lap":
            start = DEFAULT_BETA if self.priority_beta is None else self.priority_beta
            buffer.beta = 1 - (1 - start) * self._current_progress_remaining
            self.logger.record("train/priority_beta", buffer.beta)
        return buffer

    def train(self, gradient_steps: int, batch_size: int | None = None) -> None:
        """Run a burst of updates on whichever backend is active."""
        if gradient_steps <= 0:
            return
        if torch.is_inference_mode_enabled():  # What is made within it cannot be used outside.
            with torch.inference_mode(False):
                return Training.train(self, gradient_steps, batch_size)
        self._live_settings.follow(vars(self), self.replay_buffer)
        optimizers = [*self._optimizers().values()]
        self._update_learning_rate(optimizers if len(optimizers) > 1 else optimizers[0])
        buffer, size = self._prepare_buffer(), batch_size or self.batch_size
        with (lock := lock_of(self.policy)):
            if not self._fuses() and self._backend.has_modes:
                self.policy.set_training_mode(True)
            metrics = self._train_once(buffer, size)
        if gradient_steps > 1:
            rest = (self._train_again(lock, buffer, size) for _ in range(gradient_steps - 1))
            metrics = _means(chain([metrics], rest))
        record = self.logger.record
        record("train/n_updates", self._n_updates, exclude="tensorboard")
        for name, value in metrics:
            record(name, value)
        if self._n_updates >= self._next_diagnosis:
            with lock:
                self._diagnose()

    def _train_again(self, lock: Any, buffer: Any, batch_size: int) -> Logged:
        """Between two updates, another thread may predict."""
        with lock:
            if self._backend.has_modes and not (self._backend.is_fused or self.policy.training):
                self.policy.set_training_mode(True)
            return self._train_once(buffer, batch_size)

    def _note_masks(self, masks: Tensor) -> None:
        raise NotImplementedError

    def _diagnose(self) -> None:
        raise NotImplementedError

    def _train_once(self, buffer: Any, batch_size: int) -> Logged:
        feed = self._feed
        feed.draw(buffer, batch_size, self._vec_normalize_env, self.gamma, self._generator)
        feed.add_noise(*self._draw_noise(batch_size))
        if (masks := feed.batch.action_masks) is not None:
            self._note_masks(masks)
        undo = self._fit_statistics(feed.batch)
        self._n_updates += 1
        try:
            if self._backend.has_modes:
                with torch_seeded_from(self._generator, self._n_updates):
                    errors, metrics = self._run_update(feed.batch, self._skipped())
            else:
                errors, metrics = self._run_update(feed.batch, self._skipped())
        except Exception as error:
            self._n_updates -= 1
            for take_back in undo:
                take_back()
            if isinstance(error, NotFinite):
                raise self._diverged(str(error)) from None
            raise
        self._latest_errors = errors
        if not feed.report_errors(buffer, errors):
            raise self._diverged("a TD error is not finite")
        return metrics

    def _run_update(self, batch: Batch, skipped: str) -> Outcome:
        if self._backend.is_fused:
            update = self._update_in_training_mode
            if outcome := self._updater.by_tape(update, batch, skipped, self._generator):
                return outcome
            self.policy.set_training_mode(True)
        self._backend.end_any_rehearsal()
        with contextlib.ExitStack() as stack:
            if not torch.is_grad_enabled():
                stack.enter_context(torch.enable_grad())
            for moments in self.policy.normalizer.by_key.values() if self._normalizes() else ():
                stack.enter_context(moments.unchanging(self.device))
            return self._updater.by_torch(
                self._update, batch, skipped, self._generator, self.device
            )

    def _update_in_training_mode(self, batch: Batch, skipped: str) -> tuple[Tensor, Metrics]:
        self.policy.set_training_mode(True)
        with torch.enable_grad():
            return self._update(batch, skipped)

    def _run_recorded(self, name: str, function: Callable[[], None]) -> None:
        """For a step beside the update that reads and writes the networks alone."""
        with lock_of(self.policy):
            if not self._fuses() or self._backend.run(name, function) is None:
                self._backend.end_any_rehearsal()
                function()

    def _update_target(self) -> None:
        """For a class whose target follows outside `_update`, by `_run_recorded`."""

    def _diverged(self, cause: str) -> ValueError:
        return ValueError(
            f"Training diverged at step {self.num_timesteps}: {cause}. Try a lower "
            "learning rate, or max_grad_norm."
        )


def _means(updates: Iterable[Logged]) -> Logged:
    """Not every update logs every name."""
    sums: dict[str, list[float]] = defaultdict(lambda: [0.0, 0])
    for name, value in chain.from_iterable(updates):
        total = sums[name]
        total[0] += value
        total[1] += 1
    return [(name, total / count) for name, (total, count) in sums.items()]
