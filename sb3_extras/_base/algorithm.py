"""The base of all four algorithms: SB3's loop, with cheap parts and the shared options."""

import contextlib
import functools
import inspect
import logging
from typing import Any, ClassVar, Self

import numpy as np
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import ActionNoise, VectorizedActionNoise
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.type_aliases import MaybeCallback, RolloutReturn, TrainFreq
from stable_baselines3.common.utils import obs_as_tensor
from stable_baselines3.common.vec_env import VecEnv

from sb3_extras import _checks as arguments
from sb3_extras._acting.collector import Collector
from sb3_extras._acting.env_state import prepare_env
from sb3_extras._acting.exploration import CorrelatedNoise
from sb3_extras._acting.lean_vec_env import LeanVecEnv
from sb3_extras._base.persistence import Persistence
from sb3_extras._checks import Clip, limit_for
from sb3_extras._learning import torch_update
from sb3_extras._learning.backend import Backend
from sb3_extras._learning.fused_update import FusedUpdate
from sb3_extras._learning.torch_update import Batch, descend, prefer_fused_adam
from sb3_extras._networks.policy_setup import build_policy
from sb3_extras._replay import setup as replay_setup
from sb3_extras._replay.prioritized import PrioritizedReplayBuffer
from sb3_extras._replay.uniform import UniformReplayBuffer
from sb3_extras._spaces import ActionFormat, check_spaces

_STOCK_ARGUMENTS = frozenset(inspect.signature(OffPolicyAlgorithm.__init__).parameters)

_DEFAULT_N_STEPS = 3  # What `n_steps=None` means, wherever the buffer can do it.

Figures = dict[str, torch.Tensor]


class ExtrasAlgorithm(Persistence, OffPolicyAlgorithm):
    """A subclass gives its policies, its way to act, and its update for each backend."""

    _action_spaces: ClassVar[tuple[type, ...]]
    _fused_class: ClassVar[type[FusedUpdate]]
    # For each optimizer of `_optimizers`: is it an actor's ("pi") or a critic's ("qf")?
    _clip_parts: ClassVar[dict[str, str]]
    _aliases: ClassVar[tuple[str, ...]]  # The policy's networks, also reachable on the model.
    _stock_policies: ClassVar[dict[type, str]] = {}

    policy: Any
    backend: str
    prioritized_replay: bool | str
    priority_alpha: float | None
    priority_beta: float | None
    priority_eps: float | None
    action_repeat: int
    random_steps: int | None
    normalize_observations: bool | str
    max_grad_norm: Clip
    max_grad_value: Clip

    def _configure(self, given: dict[str, Any]) -> None:
        """Takes a constructor's `locals()`. What SB3 does not know becomes an attribute."""
        given = {
            name: arguments.copy_containers(value)
            for name, value in given.items()
            if name not in ("self", "__class__")
        }
        set_up_now = given.pop("_init_setup_model")
        given["env"] = prepare_env(given["env"], given["verbose"])
        if given["env"] is not None:
            self._check_spaces(given["env"])
        stock = {name: given.pop(name) for name in given.keys() & _STOCK_ARGUMENTS}
        OffPolicyAlgorithm.__init__(self, **stock, support_multi_env=True, sde_support=False)
        vars(self).update(given)
        del self.replay_buffer  # Uncovers the property, which allocates on first use.
        self._device_was_auto = stock["device"] == "auto"
        self._mid_step = False
        self._cleanups = contextlib.ExitStack()
        if set_up_now:
            self._setup_model()
            self.replay_buffer  # noqa: B018 - a buffer that cannot fit is reported now

    @staticmethod
    def _wrap_env(env: Any, verbose: int = 0, monitor_wrapper: bool = True) -> VecEnv:
        wrapped = OffPolicyAlgorithm._wrap_env(env, verbose, monitor_wrapper)
        if not isinstance(env, VecEnv):  # Then the DummyVecEnv is ours, and not the user's.
            wrapped.unwrapped.__class__ = LeanVecEnv
        return wrapped

    def _check_spaces(self, holder: Any) -> None:
        name = type(self).__name__
        check_spaces(name, self._action_spaces, holder.observation_space, holder.action_space)

    @functools.cached_property
    def replay_buffer(self) -> Any:  # type: ignore[override]
        return replay_setup.new_buffer(self, self.buffer_size)

    def _buffer_type(self) -> type:
        buffer = vars(self).get("replay_buffer")
        return replay_setup.buffer_type(self) if buffer is None else type(buffer)

    @property
    def active_backend(self) -> str:
        """Which update runs at present: "fused" or "torch"."""
        return "fused" if self._backend.fuses() else "torch"

    def _check_arguments(self) -> None:
        if self.n_steps is None:
            ours = issubclass(self._buffer_type(), UniformReplayBuffer)
            self.n_steps = _DEFAULT_N_STEPS if ours else self.replay_buffer_kwargs.get("n_steps", 1)
        least = {"buffer_size": 1, "batch_size": 1, "learning_starts": 0, "gradient_steps": -1}
        least |= {"n_steps": 1, "action_repeat": 1}
        if self.random_steps is not None:
            least["random_steps"] = 0
        for name, low in least.items():
            setattr(self, name, arguments.whole_number(name, getattr(self, name), low))
        for name in ("gamma", "tau"):
            arguments.check_number(name, getattr(self, name), high=1)
        for name in ("max_grad_norm", "max_grad_value"):
            arguments.check_clip(name, getattr(self, name), sorted({*self._clip_parts.values()}))
        arguments.check_choice(
            "normalize_observations", self.normalize_observations, (True, False, "auto")
        )
        if isinstance(self.train_freq, list):
            self.train_freq = tuple(self.train_freq)
        self._convert_train_freq()
        arguments.whole_number("train_freq", self.train_freq[0], 1)  # type: ignore[index]
        replay_setup.check_arguments(self)

    def _setup_model(self) -> None:
        self._check_spaces(self)
        self._actions = ActionFormat(self.action_space)
        self._check_arguments()
        self._setup_lr_schedule()
        if "_generator" not in vars(self):
            self.set_random_seed(self.seed)
        elif self.env is not None and self.seed is not None:
            self.env.seed(self.seed)
        self._setup_noise()
        self.policy = build_policy(self)
        for alias in self._aliases:
            setattr(self, alias, getattr(self.policy, alias))
        self._backend, self._collector = Backend(self), Collector(self)
        if self._device_was_auto and self.device.type != "cpu" and self._backend.suits_cpu():
            self.device = torch.device("cpu")
            logging.getLogger("sb3_extras").warning(
                '%s keeps this small network on the CPU, where it is fused. Pass device="cuda" '
                "to use the GPU.",
                type(self).__name__,
            )
        self.policy.to(self.device)
        for optimizer in self._optimizers().values():
            prefer_fused_adam(optimizer, self.policy.optimizer_kwargs)
        if not issubclass(self._buffer_type(), UniformReplayBuffer):
            self.replay_buffer  # noqa: B018 - other buffers report their own problems now
        self._backend.fuses()

    def _last_obs_tensor(self) -> Any:
        return obs_as_tensor(self._last_obs, self.device)  # type: ignore[arg-type]

    def _new_noise(self, memory: float, sigma: float) -> CorrelatedNoise:
        generator = np.random.default_rng(self._generator.integers(2**63))
        return CorrelatedNoise(self.n_envs, self._actions.size, memory, sigma, generator)

    def predict(
        self,
        observation: Any,
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
        action_masks: np.ndarray | None = None,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
        """SB3's `predict`, with sb3-contrib's `action_masks` for discrete actions."""
        masks = {} if action_masks is None else {"action_masks": action_masks}
        return self.policy.predict(observation, state, episode_start, deterministic, **masks)

    def _normalizes(self) -> bool:
        return getattr(self.policy, "normalize_observations", False)

    def _setup_lr_schedule(self) -> None:
        self.lr_schedule = arguments.schedule_of("learning_rate", self.learning_rate)
        self._own_schedules = {
            name: arguments.schedule_of(name, rate)
            for name in ("qf_learning_rate", "log_std_learning_rate")
            if (rate := getattr(self, name, None)) is not None
        }

    def _setup_noise(self) -> None:
        noise = self.action_noise
        if isinstance(noise, CorrelatedNoise):
            noise.resize(self.n_envs)
        elif isinstance(noise, VectorizedActionNoise) and noise.n_envs != self.n_envs:
            self.action_noise = noise.base_noise
        elif noise is not None and not isinstance(noise, ActionNoise):
            raise ValueError(f"action_noise must be an ActionNoise or None, not {noise!r}")
        if noise is not None and not self._actions.continuous:
            raise ValueError("action_noise applies to Box actions only")

    def set_random_seed(self, seed: int | None = None) -> None:
        """Training draws from generators of its own, which evaluation cannot disturb."""
        super().set_random_seed(seed)
        if seed is None and "_generator" in vars(self):
            return
        entropy = np.random.randint(2**32, size=4, dtype=np.int64) if seed is None else seed
        self._generator = np.random.default_rng(entropy)
        for noise in vars(self).values():
            if isinstance(noise, CorrelatedNoise):
                noise.generator = np.random.default_rng(self._generator.integers(2**63))

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int = 4,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """SB3's `learn`. The TensorBoard run is named after the class by default."""
        name = tb_log_name or type(self).__name__
        with self._cleanups:
            return super().learn(
                total_timesteps, callback, log_interval, name, reset_num_timesteps, progress_bar
            )

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        reset_num_timesteps: bool = True,
        tb_log_name: str = "run",
        progress_bar: bool = False,
    ) -> tuple[int, BaseCallback]:
        if self.env is None:
            raise AssertionError("You must set the environment before calling learn()")
        if self._mid_step or np.size(self._last_episode_starts) != self.n_envs:  # type: ignore[arg-type]
            self._last_obs = None  # It is not what the envs show now.
        resets = reset_num_timesteps or self._last_obs is None
        self._mid_step = False
        self._setup_noise()
        noise, share_frames = self.action_noise, self.optimize_memory_usage
        buffer = self.replay_buffer
        # Hide two things from SB3: noise that it would reset in mid-episode, and a flag for which
        # it would mark our buffer's last transition as terminal.
        if not resets and (self.n_envs == 1 or isinstance(noise, VectorizedActionNoise)):
            self.action_noise = None
        self.optimize_memory_usage &= not isinstance(buffer, UniformReplayBuffer)
        try:
            result = super()._setup_learn(
                total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar
            )
        finally:
            self.action_noise = self.action_noise or noise
            self.optimize_memory_usage = share_frames
        self._collector.begin(resets)
        self._backend.current(self.batch_size)
        return result

    def collect_rollouts(
        self,
        env: VecEnv,
        callback: BaseCallback,
        train_freq: TrainFreq,
        replay_buffer: Any,
        action_noise: ActionNoise | None = None,
        learning_starts: int = 0,
        log_interval: int | None = None,
    ) -> RolloutReturn:
        rollout = super().collect_rollouts(
            env, callback, train_freq, replay_buffer, action_noise, learning_starts, log_interval
        )
        if not rollout.continue_training:
            self._finish_step(callback.locals)
        return rollout

    def _finish_step(self, step: dict[str, Any]) -> None:
        """When a callback stops training, SB3 drops the step that the env has already taken."""
        outcome = [
            step[name] for name in ("buffer_actions", "new_obs", "rewards", "dones", "infos")
        ]
        self._update_info_buffer(step["infos"], step["dones"])
        self._store_transition(step["replay_buffer"], *outcome)
        self._update_current_progress_remaining(self.num_timesteps, self._total_timesteps)
        self._on_step()
        for env in np.flatnonzero(step["dones"]):
            self._episode_num += 1
            if step["action_noise"] is not None:
                step["action_noise"].reset(**({"indices": [env]} if self.n_envs > 1 else {}))

    def _update_current_progress_remaining(self, num_timesteps: int, total_timesteps: int) -> None:
        # The last rollout can overshoot, which would turn a linear schedule's rate negative.
        self._current_progress_remaining = max(0.0, 1.0 - num_timesteps / total_timesteps)

    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        self._mid_step = True
        return self._collector.choose(learning_starts, action_noise)

    def _store_transition(self, replay_buffer: Any, *outcome: Any) -> None:
        self._collector.store(replay_buffer, *outcome)
        self._mid_step = False

    def _act(self, masks: np.ndarray | None) -> np.ndarray:
        """The actions for `_last_obs`, one flat row per env, as the networks see them."""
        raise NotImplementedError

    def _exploration_noise(self, noise: ActionNoise) -> np.ndarray:
        return noise()

    def _hold_durations(self, at_random: bool) -> np.ndarray | int | None:
        return self.action_repeat if self.action_repeat > 1 else None

    def _reward_scale(self) -> float:
        return 1.0

    def _optimizers(self) -> dict[str, torch.optim.Optimizer]:
        raise NotImplementedError

    def _update_learning_rate(self, optimizers: Any = None) -> None:
        """Sets the class's own optimizers, and any others that a subclass passes."""
        if optimizers is not None:
            super()._update_learning_rate(optimizers)
        progress, record = self._current_progress_remaining, self.logger.record
        rate = self.lr_schedule(progress)
        record("train/learning_rate", rate)
        own = {}
        for name, schedule in self._own_schedules.items():
            own[name] = schedule(progress)
            record(f"train/{name}", own[name])
        for name, optimizer in self._optimizers().items():
            usual = (
                own.get("qf_learning_rate", rate) if self._clip_parts.get(name) == "qf" else rate
            )
            for group in optimizer.param_groups:
                group["lr"] = own.get(group.get("rate_argument", ""), usual)

    def train(self, gradient_steps: int, batch_size: int | None = None) -> None:
        """Run a burst of updates on whichever backend is active."""
        buffer, record = self.replay_buffer, self.logger.record
        self._update_learning_rate()
        kinds = type(buffer).__mro__  # Quicker than `isinstance` on an abstract base class.
        if UniformReplayBuffer in kinds:
            buffer.n_steps, buffer.gamma = self.n_steps, self.gamma
        if PrioritizedReplayBuffer in kinds and self.prioritized_replay != "lap":
            start = replay_setup.DEFAULT_BETA if self.priority_beta is None else self.priority_beta
            buffer.beta = 1 - (1 - start) * self._current_progress_remaining
            record("train/priority_beta", buffer.beta)
        batch_size = batch_size or self.batch_size
        if fused := self._backend.current(batch_size):
            figures = fused.burst(buffer, gradient_steps)
        else:
            with torch_update.ready_to_train(self.policy, self._backend.plain_relus):
                figures = torch_update.burst(self, buffer, gradient_steps, batch_size)
        record("train/n_updates", self._n_updates, exclude="tensorboard")
        for name, value in figures.items():
            record(name, value)

    def _torch_update(self, batch: Batch) -> tuple[torch.Tensor, Figures]:
        """One update. Returns each transition's TD error, and the figures to log."""
        raise NotImplementedError

    def _clip_limits(self, optimizer_name: str) -> tuple[float | None, float | None]:
        if (part := self._clip_parts.get(optimizer_name)) is None:
            return None, None
        return limit_for(part, self.max_grad_norm), limit_for(part, self.max_grad_value)

    def _descend(self, optimizer_name: str, loss: torch.Tensor) -> None:
        descend(loss, self._optimizers()[optimizer_name], *self._clip_limits(optimizer_name))

    def _diverged(self, loss: float) -> ValueError:
        return ValueError(
            f"Training diverged at step {self.num_timesteps}: the loss is {loss}. Try a lower "
            "learning rate, max_grad_norm, or normalised observations and rewards."
        )

    def dump_logs(self) -> None:
        if returns := [episode["r"] for episode in self.ep_info_buffer or () if "r" in episode]:
            self.logger.record("rollout/ep_rew_min", min(returns))
            self.logger.record("rollout/ep_rew_max", max(returns))
        super().dump_logs()
