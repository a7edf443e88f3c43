"""The base of all four algorithms: SB3's methods, each of which hands the work to a part.

docs/architecture.md follows one step and one update through it.
"""

import contextlib
import functools
import inspect
import io
import logging
import os
import pickle
import uuid
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import torch
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback, ConvertCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.noise import ActionNoise, VectorizedActionNoise
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.save_util import recursive_getattr
from stable_baselines3.common.type_aliases import (
    GymEnv,
    MaybeCallback,
    RolloutReturn,
    TrainFreq,
    TrainFrequencyUnit,
)
from stable_baselines3.common.utils import configure_logger
from stable_baselines3.common.vec_env import VecEnv
from torch import Tensor, nn
from torch.optim import Optimizer
from tqdm.auto import tqdm
from typing_extensions import Self

from sb3_extras import _checks as checks
from sb3_extras import _migrations
from sb3_extras._acting import env_state, exploration, flat_observations, simulators
from sb3_extras._acting.collector import Collector, Infos, Step, has_masks
from sb3_extras._acting.env_wrappers import normalizes_inside, turns_images
from sb3_extras._acting.given_actions import flat_actions, sampled_actions
from sb3_extras._acting.last_masks import telling_last_masks
from sb3_extras._acting.vector_env import adapter_of
from sb3_extras._acting.warm_up import Progress, WarmUp
from sb3_extras._base import users_code
from sb3_extras._base.burst import Burst, Rates, record_burst
from sb3_extras._base.constructor import refuse_models_keywords
from sb3_extras._base.defaults import fill_in
from sb3_extras._base.memories import Memories, check_trained, refuse_lstm_policy
from sb3_extras._base.options import Option
from sb3_extras._base.predictions import Predictions
from sb3_extras._base.presets import Preset, arguments_under
from sb3_extras._base.rate_shares import RateShares
from sb3_extras._base.rehearsal import leaving_no_trace
from sb3_extras._base.settings import Settings
from sb3_extras._base.users_train import UsersTrain, wrap_train
from sb3_extras._generators import global_generators_untouched
from sb3_extras._glossary import documented
from sb3_extras._kernels.finite import compile_unfit_row, unfit_row
from sb3_extras._learning import health_metrics
from sb3_extras._learning.backend import Job
from sb3_extras._learning.batch import Batch
from sb3_extras._learning.batch_loader import Noises
from sb3_extras._learning.diagnostics import Diagnostics
from sb3_extras._learning.learner import Learner, Rule, Source, mean_metrics
from sb3_extras._learning.randomness import torch_seeded_from
from sb3_extras._learning.steps import NotFinite, prefer_fused_adam
from sb3_extras._learning.updater import Logged, Metrics, Phase
from sb3_extras._networks import policy_setup
from sb3_extras._networks.layers import lock_of, locked, submodule
from sb3_extras._networks.memory import memory_of
from sb3_extras._networks.policy_defaults import PolicyDefaults, with_defaults
from sb3_extras._networks.predictor import Predictor, missing_masks, note_masks, refuse_unfit
from sb3_extras._replay import demonstrations
from sb3_extras._replay import setup as replay_setup
from sb3_extras._replay.episodes import samples_episodes
from sb3_extras._replay.log import Columns, Log, columns_after
from sb3_extras._replay.prioritized import PrioritizedReplayBuffer
from sb3_extras._replay.return_range import LONGEST_TAIL
from sb3_extras._replay.uniform import UniformReplayBuffer
from sb3_extras._saving import (
    callbacks,
    checkpoint,
    loading,
    log_envs,
    parameters,
    resuming,
    untrusted,
)
from sb3_extras._saving.checkpoint_file import RunPosition
from sb3_extras._saving.files import Target, reading, replacing
from sb3_extras._saving.logged_files import open_source
from sb3_extras._saving.model_file import MODEL_FORMAT, ReadOnCpu
from sb3_extras._saving.signals import signals_held
from sb3_extras._spaces import ActionFormat, check_spaces, flattened, shapes_of

Prediction = tuple[np.ndarray, tuple[np.ndarray, ...] | None]

_log = logging.getLogger("sb3_extras")
_OF_SB3 = [*inspect.signature(OffPolicyAlgorithm).parameters]
_OUTCOME = ("buffer_actions", "new_obs", "rewards", "dones", "infos")  # Among SB3's locals.
_UPDATES_BETWEEN_LOGS = 1000  # In `pretrain`.
_NOT_SAVED = (
    *("_settings", "_lookout", "_learner", "_collector", "_diagnostics", "_users_train"),
    *("_predictions", "_actions", "_cleanups", "_device_was_auto", "_last_scores"),
    *("_is_learning", "_acts_in_predict", "_memories", "_rate_shares", "_warm_up"),
)


@documented
class ExtrasAlgorithm(OffPolicyAlgorithm):
    """A subclass gives its `@constructor`, these values, and the methods of the last section."""

    _file_name: ClassVar[str]  # Written into files, and shared by subclasses.
    _action_spaces: ClassVar[tuple[type, ...]]
    _presets: ClassVar[dict[str, Preset]]
    _usual_learning_starts: ClassVar[int] = 0  # Of a class whose defaults have the "auto" warm-up.
    _usual_rate: ClassVar[float]  # Of a class whose defaults let it decay.
    _usual_n_steps: ClassVar[int] = 3
    _tapers_returns: ClassVar[bool] = False  # Under `n_steps=None`.
    _stock_policies: ClassVar[dict[type, str]] = {}
    _aliases: ClassVar[tuple[str, ...]]  # The policy's networks that the model shows too.
    _losses: ClassVar[tuple[str, ...]]  # The methods that users may override, the critics' first.
    _clip_parts: ClassVar[dict[str, str]]  # Is an optimizer an actor's ("pi") or a critic's ("qf")?
    _options: ClassVar[dict[str, Option]] = {}

    policy: Any
    _memories: Memories | None
    random_steps: Any
    random_episodes: int
    _is_learning = _acts_in_predict = False
    # What files keep of the env and the run. None is unknown.
    _mid_step = _had_demonstrations = _began_as_stock = False
    _trained_with_masks: bool | None = False
    _env_has_masks: bool | None = None
    _env_normalized_inside: bool | None = None
    _env_turned_images: bool | None = None
    _had_vec_normalize: bool | None = None
    _has_usual_n_steps = False
    _filled_in: dict[str, Any]  # The arguments that were left open, and the values that they got.
    _inferred_spaces: Collection[str] = ()  # Those that follow from a log's values.
    log_columns: Columns | None = None

    if TYPE_CHECKING:  # Each option is an attribute.

        def __getattr__(self, name: str) -> Any: ...

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls._options = cls._options | getattr(vars(cls).get("__init__"), "options", {})
        if cls.train is not ExtrasAlgorithm.train:  # Its own, or a mixin's.
            cls.train = wrap_train(cls.train, ExtrasAlgorithm._run_users_train)  # type: ignore[method-assign]

    # Setting up

    def _construct(self, defaults: dict[str, Any], given: dict[str, Any]) -> None:
        given = {name: checks.copy_containers({name: each})[name] for name, each in given.items()}
        values = checks.copy_containers(defaults) | given
        preset, sets_up = values.pop("preset"), values.pop("_init_setup_model")
        checks.check_choice("preset", preset, (*self._presets, None))
        if isinstance(log := values["env"], Log):
            values |= log_envs.arguments_for(log, values["policy"], self._action_spaces)
        if (env := env_state.prepare_env(values["env"], values["verbose"])) is not None:
            self._check_spaces(env.observation_space, env.action_space)
            values["policy"] = flat_observations.policy_for(env.observation_space, values["policy"])
        if isinstance(values["device"], ReadOnCpu):
            values["device"] = values["device"].destination
        stock = {name: values.pop(name) for name in _OF_SB3 if name in values} | {"env": env}
        super().__init__(**stock, support_multi_env=True, sde_support=False)
        vars(self).update(values, _cleanups=contextlib.ExitStack())
        self._device_was_auto, self._given_n_steps = stock["device"] == "auto", self.n_steps
        del self.replay_buffer  # Uncovers the property, which allocates on first use.
        if preset is not None:
            self._take_preset(self._presets[preset], defaults, given)
        if sets_up:
            self._setup_model()
            self.replay_buffer  # noqa: B018 - a buffer that cannot fit is reported now
        if isinstance(log, Log):
            self.env, self._env_has_masks = None, log.has_masks
            self._inferred_spaces = [*log.inferred]
            if sets_up:
                self.load_demonstrations(log)

    def _take_preset(self, preset: Preset, defaults: dict[str, Any], given: dict[str, Any]) -> None:
        if self.env is None:
            raise ValueError("A preset needs an env, since it depends on the spaces")
        if not (
            issubclass(self.policy_class, Predictor) or self.policy_class in self._stock_policies
        ):
            raise ValueError("A preset needs one of sb3_extras' policies, or a subclass")
        values = preset(self.observation_space, self.action_space)
        arguments = arguments_under(values, defaults, given | {"policy": self.policy_class})
        vars(self).update({name: checks.copy_containers(arguments[name]) for name in values})

    @staticmethod
    def _wrap_env(env: GymEnv, verbose: int = 0, monitor_wrapper: bool = True) -> VecEnv:
        env = flat_observations.wrapped(env, verbose, monitor_wrapper)
        return OffPolicyAlgorithm._wrap_env(env, verbose, monitor_wrapper)

    def _get_policy_from_name(self, policy_name: str) -> Any:
        refuse_lstm_policy(policy_name)
        return super()._get_policy_from_name(policy_name)

    def _check_spaces(self, observations: Any, actions: Any) -> None:
        check_spaces(type(self).__name__, self._action_spaces, observations, actions)

    @functools.cached_property
    def replay_buffer(self) -> Any:  # type: ignore[override]
        return replay_setup.new_buffer(self._replay_settings(), self.buffer_size)

    def _replay_settings(self) -> replay_setup.ReplaySettings:
        kind = replay_setup.ReplaySettings
        defaulted = [name for name in kind._fields if self._is_default(name)]
        return kind(defaulted, *(getattr(self, name) for name in kind._fields[1:]))

    def _is_default(self, name: str) -> bool:
        """Whether the argument was left open, and no script has changed it since."""
        filled_in = vars(self).get("_filled_in", {})
        return name in filled_in and getattr(self, name) == filled_in[name]

    def _setup_model(self) -> None:
        if vars(self).get("replay_buffer", self) is None:  # SB3's way to ask for a new one.
            del self.replay_buffer
        self._check_spaces(self.observation_space, self.action_space)
        self._actions = ActionFormat(self.action_space)
        table = self._defaults(self.observation_space, self.action_space)
        policy_defaults = fill_in(table, vars(self), [*self._options])
        kind = replay_setup.buffer_type(self._replay_settings(), vars(self).get("replay_buffer"))
        has_own_buffer = issubclass(kind, UniformReplayBuffer)
        if self.n_steps is None:
            given = self.replay_buffer_kwargs.get("n_steps", 1)
            self.n_steps = self._usual_n_steps if has_own_buffer else given
            self._has_usual_n_steps = has_own_buffer
        self._settings = Settings(self._options)
        self._follow_settings()
        self._check_arguments()
        self._setup_lr_schedule()
        if "_generator" not in vars(self):
            self.set_random_seed(self.seed)
        elif self.env is not None and self.seed is not None:
            self.env.seed(self.seed)
        self._setup_noise()
        self._setup_parts(self._build_policy(policy_defaults))
        self._choose_device()
        vars(self).update(policy_setup.batch_norm_statistics(self.policy, self._aliases))
        for optimizer in self._optimizers().values():
            prefer_fused_adam(optimizer, self.policy.optimizer_kwargs)
        if not has_own_buffer:
            self.replay_buffer  # noqa: B018 - other buffers report their own problems now
        self._refresh_backend()

    def _check_arguments(self) -> None:
        """Of those that bear on each other. Each has passed its own check."""
        if self.random_steps is not None:
            episodes = self.random_episodes or None
            checks.refuse_unused("random_steps sets the warm-up", random_episodes=episodes)
        if (window := self._stats_window_size) is not None:
            self._stats_window_size = checks.whole_number("stats_window_size", window, 0)
        if isinstance(self.train_freq, list):
            self.train_freq = tuple(self.train_freq)
        self._convert_train_freq()
        checks.whole_number("train_freq", self.train_freq[0], 1)  # type: ignore[index]
        replay_setup.check_arguments(self._replay_settings())

    def _setup_lr_schedule(self) -> None:
        self._follow_settings()
        self.lr_schedule = checks.schedule_of("learning_rate", self.learning_rate)

    def _setup_noise(self) -> None:
        self.action_noise = exploration.fitted_noise(self.action_noise, self.n_envs, self._actions)

    def _new_noise(self, memory: float, sigma: float) -> exploration.CorrelatedNoise:
        generator = np.random.default_rng(self._generator.integers(2**63))
        size = self._actions.size
        return exploration.CorrelatedNoise(self.n_envs, size, memory, sigma, generator)

    def _build_policy(self, policy_defaults: PolicyDefaults) -> policy_setup.Built:
        arguments = self.observation_space, self.action_space, self.lr_schedule
        is_from_stock_file = vars(self).pop("_from_stock", False)
        if name := self._stock_policies.get(self.policy_class):
            if is_from_stock_file:  # Its default sizes need not be ours.
                stock = self.policy_class(*arguments, **self.policy_kwargs)
                self._architecture = {"net_arch": stock.net_arch}
            self.policy_class = self.policy_aliases[name]
        refuse_models_keywords(type(self), self.policy_class, self.policy_kwargs)
        as_built, settings = vars(self).get("_architecture", {}), self._settings.values
        given = with_defaults(self.policy_class, self.policy_kwargs, as_built, policy_defaults)
        built = policy_setup.build_policy(
            self.policy_class, arguments, given, as_built, settings, self._normalizes()
        )
        self.policy, self._architecture = built.policy, built.architecture
        self._create_aliases()
        return built

    def _create_aliases(self) -> None:
        for alias in self._aliases:
            setattr(self, alias, getattr(self.policy, alias))
        scale = getattr(self.policy, "reward_scale", None)
        if scale is not None and scale.is_in_use is None:  # A script has replaced the policy.
            scale.is_in_use = bool(self.normalize_rewards)

    def _setup_parts(self, built: policy_setup.Built) -> None:
        name, actions, settings = type(self).__name__, self._actions, self._settings.values
        shown, state = self.stored_demonstrations(), vars(self).setdefault
        self._lookout = users_code.Lookout()
        states = state("_scales_state", {}), state("_outcomes_state", {})
        self._learner = Learner(name, actions, settings, *states)
        if self._tapers_returns and self._has_usual_n_steps and self._given_n_steps is None:
            self._learner.tapered_n_steps = self._usual_n_steps
        self._learner.scales.fits_values = built.fits_values
        self._users_train = UsersTrain(name, self._learner, actions, settings)
        self._diagnostics = Diagnostics(name, state("_diagnostics_state", {}))
        self._collector = Collector(actions, self.n_envs)
        self._warm_up = WarmUp(actions, settings, self._filled_in, self._usual_learning_starts)
        self._rate_shares = RateShares(state("_rate_shares_state", {}))
        updates = self._learner.backend
        self._predictions = Predictions(name, self.observation_space, actions, settings, updates)
        self._memories = None
        if (memory := memory_of(self.policy)) is not None:
            self._memories = Memories(name, actions, memory.state_size, state("_memory_state", {}))
            self._memories.begin(self.n_envs, resets=False)
        state("_logger", Logger(None, []))  # For a `train` before `learn`, which replaces it.
        if self._trained_with_masks:
            self.trained_with_masks = True
        if self.env is not None:
            self._env_turned_images = turns_images(self.env)
        self._follow_env(shown)

    def _choose_device(self) -> None:
        if self._device_was_auto and self.device.type != "cpu":
            if self.backend == "fused":
                self.device = torch.device("cpu")
            elif policy_setup.suits_cpu(self.policy) and self._refresh_backend():
                self.device = torch.device("cpu")
                _log.warning(
                    "%s keeps this small network on the CPU, where it is fused. Pass "
                    'device="cuda" to use the GPU.',
                    type(self).__name__,
                )
        self.policy.to(self.device)

    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        env = env_state.prepare_env(env, self.verbose)
        super().set_env(log_envs.fitted(env, vars(self), self._wrap_env), force_reset)
        replay_setup.follow_env(self._replay_settings(), vars(self).get("replay_buffer"))
        if "_learner" in vars(self):
            self._follow_env(self.stored_demonstrations())

    def _follow_env(self, shown: UniformReplayBuffer | None) -> None:
        """Whether it has masks decides whether updates use any. Also sets the demonstrations."""
        if self.env is not None:
            self._env_has_masks = bool(self._actions.n_choices) and has_masks(self.env)
            if self._trained_with_masks is None:
                self.trained_with_masks = self._env_has_masks
        self._learner.use(shown, gives_masks=self._env_has_masks is not False)
        self._had_demonstrations |= shown is not None

    def set_random_seed(self, seed: int | None = None) -> None:
        """Training draws from generators of its own, which evaluation cannot disturb."""
        super().set_random_seed(seed)
        if seed is None and "_generator" in vars(self):
            return
        entropy = np.random.randint(2**32, size=4, dtype=np.int64) if seed is None else seed
        self._generator = np.random.default_rng(entropy)
        for noise in vars(self).values():
            if isinstance(noise, exploration.CorrelatedNoise):
                noise.generator = np.random.default_rng(self._generator.integers(2**63))

    @property
    def trained_with_masks(self) -> bool:
        """Whether a mask has forbidden an action in training, so that `predict` needs masks.

        Files keep it. A `learn` in an env without masks clears it, and so may you.
        """
        return getattr(self.policy, "trained_with_masks", False)

    @trained_with_masks.setter
    def trained_with_masks(self, value: bool) -> None:
        self._trained_with_masks = self.policy.trained_with_masks = value

    @property
    def trained_under_vec_normalize(self) -> bool:
        """Whether a `VecNormalize` changed the observations in the last `learn`. Files keep it."""
        return self._normalizes() if self._had_vec_normalize is None else self._had_vec_normalize

    def _normalizes(self) -> bool:
        """Whether the present env's `VecNormalize` changes the observations."""
        return self._vec_normalize_env is not None and self._vec_normalize_env.norm_obs

    # Following what the user changes

    def _look_for_changes(self) -> users_code.Overrides:
        """Call it wherever the user's code may have run. In a quiet run it seldom looks."""
        if self._lookout.is_due():
            self._follow_settings()
            self._find_overrides()
            self._learner.look_again(self.policy)
            self._predictions.look_again()
        return self._lookout.overrides

    def _follow_settings(self) -> None:
        is_live = bool(self._settings.values)
        if changed := self._settings.follow(vars(self)):
            vars(self).update(changed)
            if "learning_rate" in changed:
                self.lr_schedule = checks.schedule_of("learning_rate", self.learning_rate)
            replay_setup.follow_settings(
                changed if is_live else {}, vars(self).get("replay_buffer")
            )

    def _find_overrides(self) -> users_code.Overrides:
        has_own_predict = not checks.is_unchanged(self.predict, self)
        loop, choosers = super().collect_rollouts, self._further_choosers()
        return self._lookout.find(has_own_predict, loop, self.policy, self.action_space, choosers)

    @property
    def active_backend(self) -> str:
        """Which update runs at present: "fused" or "torch"."""
        return "fused" if self._refresh_backend() else "torch"

    @locked
    def _refresh_backend(self) -> bool:
        """Looks now, and tells whether the update is fused."""
        self._lookout.look_next_time()
        self._look_for_changes()
        return self._learner.refresh_backend(self._rule())

    @contextlib.contextmanager
    def _running(self, callback: MaybeCallback, data: Callable[[], Any]) -> Iterator[None]:
        """For a `learn` or a `pretrain`, whose updates draw from `data`."""
        self._refresh_backend()
        if self._memories is not None:
            check_trained(self.policy.memory, self._critics_optimizer())
        parts = self.policy, vars(self).get("replay_buffer"), self.action_noise
        self._lookout.is_quiet = not (
            self._learner.backend.users_code
            or users_code.is_users_callback(callback)
            or users_code.has_overrides([self, *parts, *self._optimizers().values()])
        )
        try:
            with self._learner.scales.training(lambda: self.policy, data):
                yield
        finally:
            self._lookout.is_quiet = False
            self._lookout.look_next_time()
        with lock_of(self.policy):
            self._refresh_backend()  # What a callback changed last is no fault of recorded code.
            self._learner.backend.finish()
            self._predictions.finish()

    # Collecting

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int = 4,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """SB3's `learn`. The TensorBoard run is named after the class by default.

        :param total_timesteps: env steps to take, summed over the envs.
        :param log_interval: episodes between logs.
        :param tb_log_name: the run's name in TensorBoard.
        :param reset_num_timesteps: whether the step count and the schedules start again.
        """
        assert self.env is not None, (
            "You must set the environment before calling learn(): use set_env"
        )
        name = tb_log_name or type(self).__name__
        with self._cleanups, self._running(callback, lambda: self.replay_buffer):
            self._is_learning = True
            self.when_learn_ends(lambda: vars(self).pop("_is_learning", None))
            super().learn(
                total_timesteps, callback, log_interval, name, reset_num_timesteps, progress_bar
            )
        if self._n_updates:
            self._diagnostics.check_rewards(self._learner.replay(self._source()).buffers)
        return self

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        reset_num_timesteps: bool = True,
        tb_log_name: str = "run",
        progress_bar: bool = False,
    ) -> tuple[int, BaseCallback]:
        env, buffer = self.env, self.replay_buffer
        assert env is not None
        resets = self._must_reset(env, reset_num_timesteps)
        self._note_env(env, callback)
        self._setup_noise()
        noise, shares_frames = self.action_noise, self.optimize_memory_usage
        # Hide two things from SB3: noise that it would reset in mid-episode, and a flag for which
        # it would mark our buffer's last transition as terminal.
        if not resets and (self.n_envs == 1 or isinstance(noise, VectorizedActionNoise)):
            self.action_noise = None
        self.optimize_memory_usage &= not isinstance(buffer, UniformReplayBuffer)
        try:
            last_step, callback = super()._setup_learn(
                total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar
            )
        finally:
            self.action_noise = self.action_noise or noise
            self.optimize_memory_usage = shares_frames
        self._begin_collecting(env, resets)
        if self._is_default("learning_starts"):
            start = self._warm_up.start_within(last_step)
            self.learning_starts = self._filled_in["learning_starts"] = start
            self._follow_settings()
        steps = range(self.num_timesteps, last_step)
        self._diagnostics.begin(self._settings.values, steps, self._n_updates, self.n_envs)
        self._rehearse(last_step)
        self._lookout.look_next_time()  # A callback is about to start, and may restore weights.
        return last_step, callback

    def _must_reset(self, env: VecEnv, is_asked: bool) -> bool:
        """Forgets the last observation, unless it is what the envs show now."""
        if self._mid_step or np.size(self._last_episode_starts) != self.n_envs:  # type: ignore[arg-type]
            self._last_obs, self._mid_step = None, False
        if is_asked or self._last_obs is None:
            return True
        if (adapter := adapter_of(env)) and not adapter.was_reset:
            warnings.warn(
                "The vector env is reset despite force_reset=False, since it does not tell which "
                "of its episodes have ended. To go on with them, pass the earlier model.get_env().",
                stacklevel=3,
            )
            self._last_obs = None
        return self._last_obs is None

    def _note_env(self, env: VecEnv, callback: MaybeCallback) -> None:
        self._had_vec_normalize = self._normalizes()
        self._env_normalized_inside = normalizes_inside(env)
        simulators.record(env, for_checkpoints=checkpoint.has_checkpoints(callback))
        if checkpoint.has_checkpoints(callback):  # A best model then tells `resume` what it scored.
            self._last_scores = lambda: callbacks.last_scores(callback)
            self.when_learn_ends(lambda: vars(self).pop("_last_scores", None))
        if getattr(self.replay_buffer, "env", env) is None:  # A copy of HER's has lost it.
            replay_setup.follow_env(self._replay_settings(), self.replay_buffer)

    def _begin_collecting(self, env: VecEnv, resets: bool) -> None:
        self._mid_step, first = True, (self._last_obs if resets else None, self.num_timesteps)
        self._collector.begin(env, self._vec_normalize_env, self.replay_buffer, *first)
        self._mid_step = False
        if self._memories is not None:
            self._memories.begin(self.n_envs, resets)
        if self._collector.masks is None:
            self.trained_with_masks = False
        elif not isinstance(self.policy, Predictor):
            raise ValueError("Action masks need one of sb3_extras' policies, or a subclass")
        else:
            self._cleanups.enter_context(telling_last_masks(env))
        self._follow_env(shown := self.stored_demonstrations())
        demonstrations.require_masks(shown if self._env_has_masks else None)
        if shown is None and self._had_demonstrations:
            self._had_demonstrations = False
            _log.warning(
                "This model had demonstrations, which a model file does not hold. It now learns "
                "without them, unless you call load_demonstrations first."
            )

    def _rehearse(self, last_step: int) -> None:
        """Whatever has already run is left out, and so is what this run ends too soon for."""
        compile_unfit_row()
        self._refresh_backend()
        learner, acting, masks = self._learner, self._predictions.backend, self._collector.masks
        first_choice = min(self.learning_starts, self._warm_up_end(self.learning_starts))
        acts = last_step > first_choice and self.backend != "torch" and not acting.tapes
        updates = self.gradient_steps and last_step > self.learning_starts
        updates = updates and not learner.is_rehearsed()
        if not (acts or updates):
            return
        with leaving_no_trace(vars(self), [learner.backend, acting]):
            if acts:
                with acting.rehearsal():
                    self._act(self._recalled(self._last_obs), masks)
            if updates:
                is_prioritized = isinstance(self.replay_buffer, PrioritizedReplayBuffer)
                settings = self._replay_settings()._replace(prioritized_replay=is_prioritized)
                idles = self._collector.idling is not None
                scratch = replay_setup.scratch_buffer(settings, self._last_obs, masks, idles)
                self.replay_buffer = scratch
                self._rehearse_updates()

    def _rehearse_updates(self) -> None:
        self._learner.rehearse(self._rule(), self._source(), self.batch_size, self._n_updates)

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
        # SB3's loop if a callback is to see it. Ours is shorter, and counts only real steps.
        collector, (frequency, unit) = self._collector, train_freq
        is_watched = type(callback) is not ConvertCallback or callback.callback is not None
        counts_steps = unit is TrainFrequencyUnit.STEP
        is_refused = frequency < 1 or not (counts_steps or env.num_envs == 1)
        is_plain, idles = self._lookout.findings.acts_plainly, collector.idling is not None
        overrides = self._lookout.overrides if is_plain else self._look_for_changes()
        if overrides.loop or is_refused or (is_watched and not idles):
            options = replay_buffer, action_noise, learning_starts, log_interval
            rollout = super().collect_rollouts(env, callback, train_freq, *options)
            if not rollout.continue_training:  # SB3 drops the step that the env has already taken.
                outcome = (callback.locals[name] for name in _OUTCOME)
                self._finish_step(replay_buffer, action_noise, None, *outcome)
            return rollout

        # The locals are named as in SB3's loop, since callbacks read them.
        if not is_plain:
            self.policy.set_training_mode(False)
        start, n_envs, continue_training = self.num_timesteps, env.num_envs, True
        first = start - (n_envs > 1 and collector.steps_into_round(self._total_timesteps - start))
        num_collected_steps = num_collected_episodes = 0
        if is_watched:
            callback.on_rollout_start()
        while continue_training and frequency > (
            num_collected_steps if counts_steps else num_collected_episodes
        ):
            actions, buffer_actions = self._sample_action(learning_starts, action_noise, n_envs)
            new_obs, rewards, dones, infos = env.step(actions)
            n_real = n_envs - collector.take_idle_steps() if idles else n_envs
            self.num_timesteps += n_real
            num_collected_steps = (self.num_timesteps - first) // n_envs
            if is_watched and n_real:
                callbacks.uncount_steps(callback, n_envs - n_real)
                callback.update_locals(locals())
                continue_training = bool(callback.on_step())
            outcome = buffer_actions, new_obs, rewards, dones, infos  # type: ignore[assignment]
            interval = log_interval if continue_training else None
            num_collected_episodes += self._finish_step(
                replay_buffer, action_noise, interval, *outcome
            )
        if is_watched and continue_training:
            callback.on_rollout_end()
        return RolloutReturn(self.num_timesteps - start, num_collected_episodes, continue_training)

    def _finish_step(
        self, buffer: ReplayBuffer, noise: ActionNoise | None, interval: int | None, *outcome: Any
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
            exploration.restart_noise(noise, [env], self.n_envs)
            if interval is not None and self._episode_num % interval == 0:
                self.dump_logs()
        return len(ended)

    def _warm_up_end(self, learning_starts: int) -> float:
        """The step at which random actions end, as far as is known now."""
        progress = Progress(self.num_timesteps, self._episode_num, self._n_updates)
        is_needless = self._explores_by_itself() or self._learner.scales.has_trained_weights
        return self._warm_up.end(learning_starts, progress, self._is_blind(), is_needless)

    def _is_blind(self) -> bool:
        """A loss of the user's may have rewards of its own."""
        return self._learner.knows_nothing() and checks.is_library_code(self.td_loss)

    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        self._mid_step, actions, lookout = True, self._actions, self._lookout
        lookout.count_step()
        if lookout.findings.acts_plainly:
            chosen = self._with_noise(self._act(self._last_obs, None), action_noise)
        else:
            chosen = self._chosen_after_a_look(learning_starts, action_noise)
            if lookout.overrides.choosing and not actions.discrete:
                shaped = chosen if actions.mixed else chosen.reshape(-1, *actions.shape)
                return self.policy.unscale_action(shaped), chosen
        for_env = actions.to_env(chosen)
        return for_env, for_env if actions.discrete else chosen

    def _chosen_after_a_look(self, learning_starts: int, noise: ActionNoise | None) -> np.ndarray:
        overrides, actions, collector = self._look_for_changes(), self._actions, self._collector
        findings, is_users = self._lookout.findings, overrides.predict or overrides.choosing
        if (masks := collector.masks) is not None:
            note_masks(self.policy, actions.check_playable(masks))
        if overrides.choosing and (option := self._needs_own_acting()):
            raise ValueError(f"{option} has no effect if the policy overrides how it chooses")
        at_random = False
        if not findings.is_warmed_up:
            at_random = self.num_timesteps < self._warm_up_end(learning_starts)
            findings.is_warmed_up = not at_random and self._learner.outcomes.differ  # For good.
        if at_random:
            chosen = self._random_actions(learning_starts, masks)
        elif is_users:
            chosen = self._with_noise(self._predicted(masks, not overrides.choosing), noise)
        else:
            chosen = self._with_noise(self._act(self._recalled(self._last_obs), masks), noise)
        if (durations := self._hold_durations(at_random)) is not None:
            chosen = collector.hold(chosen, durations)
        if (wrapper := self._vec_normalize_env) is not None:
            collector.note_statistics(wrapper)
        if self._lookout.is_quiet and findings.is_warmed_up and not is_users:
            is_bare = masks is durations is wrapper is self._memories is None
            updates = self._learner.backend
            findings.acts_plainly = is_bare and updates.is_fused and not updates.has_modes
        return chosen

    def _random_actions(self, learning_starts: int, masks: np.ndarray | None) -> np.ndarray:
        if self._lookout.overrides.sample:
            return self._sampled_by_space(self.n_envs, masks)
        chosen = self._actions.uniform(self._generator, self.n_envs, masks)
        return self._warm_up.softened(chosen, learning_starts, self._is_blind())

    def _with_noise(self, chosen: np.ndarray, noise: ActionNoise | None) -> np.ndarray:
        if not self._actions.discrete and unfit_row(chosen) >= 0:
            raise self._diverged("the actor's output is not finite")
        if noise is None:
            return chosen
        return exploration.with_noise(chosen, self._exploration_noise(noise))

    def _sampled_by_space(self, count: int, masks: np.ndarray | None) -> np.ndarray:
        return sampled_actions(self.action_space, count, masks, self._actions, self.policy)

    @locked
    def _predicted(self, masks: np.ndarray | None, keeps_exploration: bool) -> np.ndarray:
        """Flat actions from the user's `predict`, which may call ours."""
        self._acts_in_predict = keeps_exploration
        given: Any = {} if masks is None or keeps_exploration else {"action_masks": masks}
        if self._memories is not None:
            given |= {"state": self._memories.state, "episode_start": self._memories.starts}
        try:
            with torch_seeded_from(self._generator, self.num_timesteps):
                chosen, _ = self.predict(self._last_obs, deterministic=False, **given)
        finally:
            del self._acts_in_predict
        flat = flat_actions(chosen, self.n_envs, "`predict`", self._actions, self.policy)
        if masks is not None and not self._actions.allows(masks, flat).all():
            raise ValueError("`predict` chose an action that the mask forbids")
        return flat

    def _infer(
        self, network: nn.Module, function: Callable[..., Tensor], *inputs: Any
    ) -> np.ndarray:
        """`function(network, *inputs)` on arrays, in evaluation mode."""
        if (result := self._predictions.acting.repeat(inputs)) is not None:
            return result
        with lock_of(self.policy):
            seed = self._generator, self.num_timesteps
            return self._predictions.infer(network, function, inputs, self.device, seed)

    def _recalled(self, observations: Any) -> Any:
        """The envs' observations as the networks take them."""
        memories = self._memories
        return observations if memories is None else memories.recalled(self._recall, observations)

    @locked
    def _recall(self, *inputs: Any) -> tuple[Any, np.ndarray]:
        memory, seed = submodule(self.policy, "memory"), (self._generator, self.num_timesteps)
        return self._predictions.recall(memory, inputs, self.device, seed)

    def _store_transition(
        self,
        replay_buffer: ReplayBuffer,
        buffer_action: np.ndarray,
        new_obs: np.ndarray | dict[str, np.ndarray],
        reward: np.ndarray,
        dones: np.ndarray,
        infos: Infos,
    ) -> None:
        self._mid_step, last = True, (self._last_obs, self._last_original_obs)
        step = Step(self.num_timesteps, buffer_action, new_obs, reward, dones, infos)
        raw = self._collector.store(self.env, self._vec_normalize_env, replay_buffer, last, step)  # type: ignore[arg-type]
        if (idling := self._collector.idling) is not None:
            exploration.restart_noise(self.action_noise, idling.idle.tolist(), self.n_envs)
        if self._memories is not None:
            self._memories.advance(self._recall, last[0], step, idling)
        self._last_obs, self._last_original_obs, self._mid_step = new_obs, raw, False

    def _update_info_buffer(self, infos: Any, dones: np.ndarray | None = None) -> None:
        if self._collector.idling is not None:  # After a step of the user's loop.
            self.num_timesteps -= self._collector.take_idle_steps()
        super()._update_info_buffer(infos, dones)

    def _update_current_progress_remaining(self, num_timesteps: int, total_timesteps: int) -> None:
        # The last rollout can overshoot, which would turn a linear schedule's rate negative.
        self._current_progress_remaining = max(0.0, 1.0 - num_timesteps / total_timesteps)

    def dump_logs(self) -> None:
        if self._collector.is_page_wanted(self.env, self.logger, self.num_timesteps):
            health_metrics.record_extreme_returns(self.logger, self.ep_info_buffer or ())
            super().dump_logs()

    # Predicting

    @locked
    def predict(
        self,
        observation: Any,
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
        action_masks: np.ndarray | None = None,
    ) -> Prediction:
        """SB3's `predict`, with sb3-contrib's `action_masks` for discrete actions."""
        observation = flattened(observation, self.observation_space)
        if self._acts_in_predict and shapes_of(observation) == shapes_of(self._last_obs):
            # An override has called us while collecting, and keeps the masks and the exploration.
            masks = self._collector.masks
            if action_masks is not None:
                masks = self._actions.read_masks(action_masks, self.n_envs)
            if not deterministic:
                return self._actions.to_env(self._act(self._recalled(observation), masks)), state
            action_masks = masks
        if self._memories is not None:
            self._memories.watch_predict(state, episode_start)
        return self._predict(observation, state, episode_start, deterministic, action_masks)

    def _predict(
        self, observation: Any, state: Any, episode_start: Any, deterministic: bool, masks: Any
    ) -> Prediction:
        """One observation goes by a tape, unless some of the user's code would be left out."""
        overrides = self._find_overrides()
        if masks is None and self.trained_with_masks and not overrides.policy_predict:
            raise missing_masks()
        if not overrides.deploying and self.backend != "torch":
            noise = None if deterministic else self._prediction_noise
            inputs = observation, noise, masks, state, episode_start
            if found := self._predictions.by_tape(self.policy, self._choose, *inputs):
                return found
        if Predictor not in type(self.policy).__mro__:  # Ours check it themselves.
            refuse_unfit(observation)
        given = {} if masks is None else {"action_masks": masks}
        return self.policy.predict(observation, state, episode_start, deterministic, **given)

    # Updating

    def train(self, gradient_steps: int, batch_size: int | None = None) -> None:
        """Run a burst of updates on whichever backend is active.

        :param gradient_steps: how many updates.
        :param batch_size: transitions for each. None is the model's.
        """
        if torch.is_inference_mode_enabled():  # What is made within it cannot be used outside.
            with torch.inference_mode(False):
                return ExtrasAlgorithm.train(self, gradient_steps, batch_size)
        if self._users_train.is_running:
            self._users_train.reach_ours()
        burst, progress = self._lookout.findings.burst, self._current_progress_remaining
        if gradient_steps <= 0 or ((burst is None or burst.may_wait) and self._awaits_episode()):
            return None
        if burst is None or burst.rates is None:
            burst, logged = self._begin_burst(), {}
        else:
            logged = burst.rates.set(progress, self._n_updates)
        rule, source, _, first_beta, _ = burst
        if first_beta is not None:
            logged["train/priority_beta"] = source.buffer.beta = 1 - (1 - first_beta) * progress
        size = batch_size or self.batch_size
        if gradient_steps == 1:
            logged.update(self._train_once(rule, source, size))
        else:
            updates = (self._train_once(rule, source, size) for _ in range(gradient_steps))
            logged.update(mean_metrics(updates))
        record_burst(self.logger, logged, self._n_updates)
        return self._diagnose() if self._diagnostics.is_due(self._n_updates) else None

    def _begin_burst(self) -> Burst:
        optimizers = [*self._optimizers().values()]
        self._update_learning_rate(optimizers if len(optimizers) > 1 else optimizers[0])
        self._look_for_changes()
        buffer, lookout = self.replay_buffer, self._lookout
        rates = self._rates(optimizers) if lookout.is_quiet else None
        first_beta, may_wait = self._learner.prepare(buffer), samples_episodes(buffer)
        burst = Burst(self._rule(), self._source(), rates, first_beta, may_wait)
        lookout.findings.burst = burst if lookout.is_quiet else None
        return burst

    def _train_once(self, rule: Rule, source: Source, batch_size: int) -> Logged:
        self._n_updates += 1
        try:
            return self._learner.update(rule, source, batch_size, self._n_updates)
        except Exception as error:
            self._n_updates -= 1
            if isinstance(error, NotFinite):
                raise self._diverged(str(error)) from None
            raise

    def _rule(self) -> Rule:
        groups = [each.param_groups[0] for each in self._optimizers().values()]
        functions = self._update, self._noises, self._phase, self._frozen, self._job
        rest = self._critics_optimizer, self.device, lock_of(self.policy), groups
        return Rule(self.policy, *functions, *rest)

    def _source(self) -> Source:
        return Source(self.replay_buffer, self._vec_normalize_env, self._generator)

    def _frozen(self) -> tuple[Any, ...]:
        shared = self.backend, self.policy, self._generator, self._optimizers()
        switches = not self.bc_coef, self.gamma > LONGEST_TAIL
        parts = [getattr(self, name) for name in (*self._losses, "_update", *self._aliases)]
        parts = [id(x) if isinstance(x, Tensor) else x for x in parts]
        return (*shared, *switches), parts, self._branches()

    def _job(self) -> Job:
        aliases = [getattr(self, name) for name in self._aliases]
        networks = [*self.policy.children(), *(a for a in aliases if isinstance(a, nn.Module))]
        methods = {name: getattr(self, name) for name in (*self._losses, "_update")}
        optimizers = [*self._optimizers().values()]
        return Job(self.backend, self.policy, networks, optimizers, methods, (type(self),))

    def _critics_optimizer(self) -> Optimizer:
        return next(o for n, o in self._optimizers().items() if self._clip_parts.get(n) == "qf")

    def _awaits_episode(self) -> bool:
        """`learn` waits for one that HER can sample. A call of the user's gets the error."""
        if waits := self._is_learning and self._learner.awaits_episode(self.replay_buffer):
            self._diagnostics.count_wait(self.num_timesteps)
        return waits

    @locked
    def _run_users_train(self, train: Callable[[], Any]) -> Any:
        if self._users_train.is_running:  # One override calls another.
            return train()
        if self._awaits_episode():
            return None
        self._look_for_changes()
        counts = self.num_timesteps, lambda: self._n_updates
        with self._users_train.running(self._rule(), self._source(), *counts):
            return train()

    def _update_learning_rate(self, optimizers: list[Optimizer] | Optimizer | None = None) -> None:
        """The class's own optimizers get their own rates, and any other gets `learning_rate`."""
        self._look_for_changes()
        if optimizers is None:
            optimizers = [*self._optimizers().values()]
        rates = self._rates(optimizers if isinstance(optimizers, list) else [optimizers])
        for name, rate in rates.set(self._current_progress_remaining, self._n_updates).items():
            self.logger.record(name, rate)

    def _rates(self, optimizers: list[Optimizer]) -> Rates:
        usual, further = self.lr_schedule, self._settings.schedules
        decay = self.learning_rate_decay
        if decay and self._is_default("learning_rate_decay"):  # It gives way to a script's rates.
            decay *= not further and checks.is_constant(usual) and usual(1) == self._usual_rate
        named = ((each, self._rate_of(each) if further else "learning_rate") for each in optimizers)
        actors = [o for n, o in self._optimizers().items() if self._clip_parts.get(n) == "pi"]
        return Rates({"learning_rate": usual, **further}, decay, self._rate_shares, named, actors)

    def _step(self, name: str, loss: Tensor) -> None:
        """For `_update`: one step of the optimizer of this name."""
        part, optimizer = self._clip_parts.get(name), self._optimizers()[name]
        keeps_lengths = part and getattr(self.policy, "unit_weights", False)
        self._learner.step(loss, optimizer, part, getattr(self, name) if keeps_lengths else None)
        if part and getattr(self.policy, "averaged", False):  # A critic may share its layers.
            self.policy._note_own_step()

    def _diverged(self, cause: str) -> ValueError:
        return ValueError(
            f"Training diverged at step {self.num_timesteps}: {cause}. Try a lower learning rate, "
            "or max_grad_norm."
        )

    @locked
    def _diagnose(self) -> None:
        learner, parts = self._learner, self._clip_parts
        is_ours = checks.is_library_code(getattr(self, self._losses[0]))  # And so is the target.
        inspectors = self._inspect, self._value_targets if is_ours else None
        found = health_metrics.of_batch(self.policy, learner.batch, *inspectors, self._actions)
        optimizers = {name: each for name, each in self._optimizers().items() if name in parts}
        found = learner.latest_figures(self.policy, optimizers) | found
        counts = self._n_updates, self.num_timesteps - self.learning_starts
        evidence = self.policy, learner.batch, learner.replay(self._source())
        self._diagnostics.record(self.logger, found, *evidence, *counts)

    # Demonstrations

    def load_demonstrations(self, source: Any) -> Self:
        """Keep logged transitions beside the replay buffer, after any that are there already.

        :param source: a `Log`; a Minari dataset or its local id; a replay buffer or its file; a
            mapping, table or file of observations, actions, rewards, next_observations,
            terminations and truncations, in the env's units; or a list with a mapping for each
            episode. If anything in it is wrong, nothing is loaded.
        """
        columns = columns_after(self.log_columns, source)
        new = open_source(source, self.action_space)
        spaces = self.observation_space, self.action_space
        self._follow_env(old := self.stored_demonstrations())
        is_scaled = self.trained_under_vec_normalize or self._normalizes()
        stored = demonstrations.extended(old, new, *spaces, self._env_has_masks, is_scaled)
        wrapper = self._vec_normalize_env  # Trained networks rely on its statistics as they are.
        if wrapper is not None and wrapper.training and not self._n_updates:
            demonstrations.fit_wrapper(wrapper, stored, start=stored.size() - new.size)
        self._follow_env(stored)
        self.log_columns = columns
        return self

    @property
    def n_demonstrations(self) -> int:
        """How many logged transitions the model holds."""
        return 0 if (shown := self.stored_demonstrations()) is None else shown.size()

    def _imitates(self, batch: Batch) -> bool:
        """Whether `_update` is to add its imitation term."""
        return batch.is_demonstration is not None and self.bc_coef > 0

    def _bc_weight(self) -> float:
        return self._learner.bc_weight(self.replay_buffer)

    def pretrain(
        self, gradient_steps: int, *, callback: MaybeCallback = None, progress_bar: bool = False
    ) -> Self:
        """Learn from the demonstrations and the replay buffer, without an env step.

        Schedules run their whole course within the call, and a constant rate fades as the same data
        is passed over again and again. A later `learn` has no random warm-up, and its actor
        starts slowly.

        :param callback: its `on_step` follows each update, and stops the rest by returning False.
        :param gradient_steps: how many updates.
        """
        gradient_steps = checks.whole_number("gradient_steps", gradient_steps, 0)
        self._check_pretraining(shown := self.stored_demonstrations())
        if not self._custom_logger:
            name = f"{type(self).__name__}_pretrain"
            self._logger = configure_logger(self.verbose, self.tensorboard_log, name)
        callback, progress = self._init_callback(callback), self._current_progress_remaining
        callback.on_training_start({"self": self, "gradient_steps": gradient_steps}, globals())
        buffers = self._learner.replay(self._source()).buffers
        with contextlib.ExitStack() as stack:
            stack.callback(lambda: self.policy.set_training_mode(False))
            stack.callback(setattr, self, "_current_progress_remaining", progress)
            stack.enter_context(self._rate_shares.pretraining(buffers))
            stack.enter_context(self._running(callback, lambda: shown or self.replay_buffer))
            for step in stack.enter_context(tqdm(range(gradient_steps), disable=not progress_bar)):
                self._current_progress_remaining = 1 - step / gradient_steps
                self._rate_shares.fade(self.batch_size, self._n_updates, shown in buffers)
                self.train(gradient_steps=1, batch_size=self.batch_size)
                self._on_pretraining_step()
                if (step + 1) % _UPDATES_BETWEEN_LOGS == 0 or step + 1 == gradient_steps:
                    self.logger.dump(self._n_updates)
                callback.update_locals({"gradient_step": step})
                if not callback.on_step():
                    break
        callback.on_training_end()
        return self

    def _check_pretraining(self, shown: UniformReplayBuffer | None) -> None:
        self._learner.check_data(self.replay_buffer)
        self._follow_env(shown)
        demonstrations.require_masks(shown if self._env_has_masks else None)
        if self.trained_under_vec_normalize and not self._normalizes():
            raise ValueError(
                "This model's observations came through a VecNormalize. Give it that env, so that "
                "the stored ones are scaled alike."
            )

    def _on_pretraining_step(self) -> None:
        """What `_on_step` is to an env step."""
        self._lookout.count_step()
        self._had_vec_normalize = self._normalizes()
        self._learner.outcomes.call_for_caution()
        if self.random_steps in (None, "auto"):
            self.random_steps = self.random_episodes = 0

    # Files

    def _excluded_save_params(self) -> list[str]:
        statistics = policy_setup.batch_norm_statistics(self.policy, self._aliases)
        return [*super()._excluded_save_params(), *self._aliases, *statistics, *_NOT_SAVED]

    def save(
        self,
        path: Target,
        exclude: Iterable[str] | None = None,
        include: Iterable[str] | None = None,
    ) -> None:
        """SB3's `save`. A failure leaves the previous file as it was.

        :param exclude: names of attributes to leave out.
        :param include: names of attributes to keep, although they are usually left out.
        """
        self._format, self._saved_by = MODEL_FORMAT, self._file_name
        if self._had_vec_normalize is None and self._normalizes():
            self._had_vec_normalize = True
        if self.trained_with_masks or self._trained_with_masks is not None:
            self._trained_with_masks = self.trained_with_masks
        vars(self)[callbacks.SCORES] = vars(self).get("_last_scores", dict)()
        archive = io.BytesIO()  # SB3 seeks, which not every file can.
        with replacing(path, "zip") as file, signals_held():
            super().save(archive, exclude, include)
            file.write(archive.getbuffer())

    @classmethod
    def load(
        cls,
        path: Target,
        env: GymEnv | str | None = None,
        device: torch.device | str = "auto",
        custom_objects: dict[str, Any] | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        *,
        weights_only: bool = False,
        **kwargs: Any,
    ) -> Self:
        """SB3's `load`, also for the stock peer's files. It reseeds only if given a `seed`.

        :param env: one to go on training in. None suffices for `predict`.
        :param custom_objects: values by name, to use in place of those in the file.
        :param print_system_info: whether to print the versions that wrote the file.
        :param weights_only: whether to run no code from the file. A part that is neither ours nor
            SB3's is then refused, unless `custom_objects` replaces it.
        :param kwargs: arguments of the model to change.
        """
        with reading(path, "zip") as file, global_generators_untouched():
            given = custom_objects or {}
            header, objects, kwargs = loading.prepare(cls, file, path, given, weights_only, kwargs)
            env, options = env_state.prepare_env(env, 0), (objects, print_system_info, force_reset)
            env = log_envs.fitted(env, header, cls._wrap_env)
            model = super().load(file, env, ReadOnCpu(device), *options, **kwargs)
        for name in model._get_torch_save_params()[1]:  # A subclass's own tensors.
            if (variable := recursive_getattr(model, name)) is not None:
                variable.data = variable.data.to(model.device)
        _migrations.after_load(vars(model), header)
        vars(model).pop("_run_id", None)  # Without the buffer, this is not the file's run.
        model.set_random_seed(kwargs.get("seed"))
        return model

    def set_parameters(
        self, load_path_or_dict: Any, exact_match: bool = True, device: torch.device | str = "auto"
    ) -> None:
        """SB3's, but it shares no tensor, and parameters that do not fit change nothing.

        :param load_path_or_dict: a model's file, or what `get_parameters` gives.
        :param exact_match: whether a missing or an extra entry is an error.
        :param device: unused: the values are copied to where the model is.
        """
        values, header = parameters.read(load_path_or_dict)
        parts = {name: recursive_getattr(self, str(name), None) for name in values}
        parameters.check_names(parts, self._get_torch_save_params()[0] if exact_match else None)
        parameters.keep_own_flags(values, parts)
        if not isinstance(device, ReadOnCpu):  # `load` has no model to lose.
            parameters.try_on_copies(values, parts, exact_match, type(self).__name__)
        super().set_parameters(values, exact_match, device)
        if header.get("_trained_with_masks"):
            self.trained_with_masks = True

    def save_replay_buffer(self, path: Target) -> None:
        """Writes the filled part only. A failure leaves the previous file as it was."""
        with replacing(path, "pkl") as file:
            pickle.dump(self.replay_buffer, file, protocol=5)

    def load_replay_buffer(
        self, path: Target, truncate_last_traj: bool = True, *, trusted: bool = False
    ) -> None:
        """Takes stock buffers too, and buffers filled by another number of envs.

        :param truncate_last_traj: whether its last episode counts as cut off, as in a new env.
        :param trusted: whether the file may run code, as it must if it holds more than plain data.
        """
        loaded = untrusted.open_buffer(path, trusted)
        self.replay_buffer = replay_setup.adopt(self._replay_settings(), loaded, truncate_last_traj)

    @classmethod
    def resume(
        cls,
        path: str | os.PathLike[str],
        env: GymEnv | str,
        callback: MaybeCallback = None,
        *,
        progress_bar: bool = False,
        **kwargs: Any,
    ) -> Self:
        """Train on from a `ResumableCheckpoint` to the step that its run was heading for.

        :param path: the checkpoint's folder, where checkpoints go on being written.
        :param env: an id, or an env built like the run's own.
        :param callback: new callbacks. SB3's own go on where those of the run were.
        :param kwargs: passed to `load`.
        """
        return resuming.resume(cls, path, env, callback, progress_bar, kwargs)

    def _restore_run(
        self, run_id: str | None, buffer: object, shown: Any, holds: dict[str, Any] | None
    ) -> None:
        """:param holds: None if the envs' episodes cannot go on."""
        self._run_id = run_id
        self.replay_buffer = replay_setup.adopt(self._replay_settings(), buffer, False)
        self._follow_env(shown)
        self.held_actions().update(holds or {})
        if holds is None:
            self._last_obs = None
            if self.env is not None and self.seed is not None:  # Not the first episodes again.
                self.env.seed(self.seed + self.num_timesteps)
            if truncate := getattr(self.replay_buffer, "truncate_last_trajectory", None):
                truncate()

    # What `checkpoint.Checkpointable` asks for

    def run_position(self) -> RunPosition:
        """Which run this is, and how far it has got."""
        return RunPosition(vars(self).setdefault("_run_id", uuid.uuid4().hex), self._n_updates)

    def when_learn_ends(self, cleanup: Callable[[], object]) -> None:
        """Calls `cleanup` when the current `learn` returns or raises.

        :param cleanup: a function without arguments.
        """
        self._cleanups.callback(cleanup)

    def held_actions(self) -> dict[str, Any]:
        """The actions that are being repeated, and for how much longer."""
        return vars(self._collector.holds)

    def stored_demonstrations(self) -> UniformReplayBuffer | None:
        """What `load_demonstrations` has kept."""
        return self._learner.demonstrations if "_learner" in vars(self) else None

    def check_weights(self) -> None:
        """Raises a `ValueError` if training has diverged."""
        if not all(parameter.isfinite().all() for parameter in self.policy.parameters()):
            raise self._diverged("a weight is not finite")

    # What an algorithm gives

    def _optimizers(self) -> dict[str, Optimizer]:
        """In the order in which the stock peer hands them to `_update_learning_rate`."""
        raise NotImplementedError

    def _update(self, batch: Batch, phase: Phase) -> tuple[Tensor, Metrics]:
        """The one definition of an update. Returns each row's TD error, and what to log."""
        raise NotImplementedError

    def _branches(self) -> tuple[Any, ...]:
        """The options by which `_update` branches. Numbers that it reads go through `live`."""
        raise NotImplementedError

    def _noises(self, batch_size: int) -> Noises:
        raise NotImplementedError

    def _act(self, observations: Any, masks: np.ndarray | None) -> np.ndarray:
        """For collecting: one flat row of actions per env, as the networks see them."""
        raise NotImplementedError

    @staticmethod
    def _choose(network: Any, observations: Any, noise: Tensor | None, masks: Any) -> Tensor:
        """For `predict`: flat actions from the acting network. Without noise, the likeliest."""
        raise NotImplementedError

    def _inspect(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """For the logs: the first critic's column of values, and the policy's greedy actions."""
        raise NotImplementedError

    def _value_targets(self, batch: Batch) -> Tensor:
        raise NotImplementedError

    # What it may change

    @staticmethod
    def _defaults(observations: Any, actions: Any) -> dict[str, Any]:
        """Of the arguments that are None, and under "policy_kwargs" of the policy's."""
        return {"policy_kwargs": {}}

    def _phase(self, number: int) -> Phase:
        return Phase.WHOLE

    def _rate_of(self, optimizer: Optimizer) -> str:
        """The option that sets it."""
        return "learning_rate"

    def _prediction_noise(self) -> np.ndarray | None:
        """For one action of `predict` that is not deterministic."""
        return None

    def _exploration_noise(self, noise: ActionNoise) -> np.ndarray:
        return exploration.drawn(noise)

    def _hold_durations(self, at_random: bool) -> np.ndarray | int | None:
        if at_random and self._warm_up.is_auto(self.learning_starts) and self.action_repeat == 1:
            steps = self._warm_up.hold_steps(self.num_timesteps, self.n_envs)
            return self._collector.durations_for_momentum(steps)
        return self.action_repeat if self.action_repeat > 1 else None

    def _explores_by_itself(self) -> bool:
        """Whether the user's code chooses, so that random actions are not to stand in for it."""
        overrides = self._lookout.overrides
        return overrides.predict or overrides.choosing

    def _needs_own_acting(self) -> str | None:
        """An option in use that a policy's `predict` knows nothing of."""
        return None

    def _further_choosers(self) -> list[Any]:
        """Methods besides the policy's own through which its `predict` chooses."""
        return []
