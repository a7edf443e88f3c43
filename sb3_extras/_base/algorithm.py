"""The base of all four algorithms: their shared arguments, and how a model is set up."""

import contextlib
import functools
import logging
from typing import Any, ClassVar

import numpy as np
import torch
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback
from stable_baselines3.common.utils import get_parameters_by_name
from stable_baselines3.common.vec_env import VecEnv, VecTransposeImage, is_vecenv_wrapped
from typing_extensions import Self

from sb3_extras import _checks as checks
from sb3_extras._acting.env_state import prepare_env
from sb3_extras._acting.exploration import CorrelatedNoise, check_noise_size
from sb3_extras._acting.flat_observations import policy_for, with_flat_observations
from sb3_extras._base.keywords import explaining_keywords, refuse_models_keywords
from sb3_extras._base.predicting import Predicting
from sb3_extras._base.presets import Preset
from sb3_extras._checks import Clip
from sb3_extras._glossary import documented
from sb3_extras._learning.scales import Scales
from sb3_extras._learning.steps import prefer_fused_adam
from sb3_extras._networks.images import mixes_channel_orders
from sb3_extras._networks.policy import ExtrasPolicy
from sb3_extras._networks.policy_setup import (
    mark_random_networks,
    policy_options,
    should_normalize,
    use_reward_scale,
)
from sb3_extras._replay import setup as replay_setup
from sb3_extras._replay.uniform import UniformReplayBuffer
from sb3_extras._saving.model_file import ReadOnCpu
from sb3_extras._spaces import ActionFormat, by_key, check_spaces

# Above this many parameters, targets included, a GPU is likely to beat one core.
_LARGEST_FOR_CPU = 2_000_000

__all__ = ["ExtrasAlgorithm", "explaining_keywords"]


@documented
class ExtrasAlgorithm(Predicting):
    """A subclass gives its policies, its way to act, and its one update."""

    _action_spaces: ClassVar[tuple[type, ...]]
    _presets: ClassVar[dict[str, Preset]]
    _stock_policies: ClassVar[dict[type, str]] = {}

    def __init__(
        self,
        policy: str | type[BasePolicy],
        env: GymEnv | str | None,
        *,
        backend: str,
        prioritized_replay: bool | str,
        priority_alpha: float | None,
        priority_beta: float | None,
        priority_eps: float | None,
        action_repeat: int,
        random_steps: int | None,
        random_repeat: int | None,
        normalize_observations: bool | str,
        normalize_rewards: bool | str,
        max_grad_norm: Clip,
        max_grad_value: Clip,
        demonstration_share: float,
        bc_coef: float,
        learning_rate_decay: float,
        replay_recency: float,
        random_episodes: int,
        **stock: Any,
    ) -> None:
        """:param stock: the arguments of SB3's `OffPolicyAlgorithm`."""
        if (env := prepare_env(env, stock["verbose"])) is not None:
            self._check_spaces(env)
            policy = policy_for(env.observation_space, policy)
        stock = checks.copy_containers(stock)
        if isinstance(stock["device"], ReadOnCpu):
            stock["device"] = stock["device"].destination
        super().__init__(policy, env, **stock, support_multi_env=True, sde_support=False)  # type: ignore[arg-type]
        self.backend, self.prioritized_replay = backend, prioritized_replay
        self.priority_alpha, self.priority_beta = priority_alpha, priority_beta
        self.priority_eps = priority_eps
        self.action_repeat, self.random_steps = action_repeat, random_steps
        self.random_repeat, self.random_episodes = random_repeat, random_episodes
        if not (random_episodes or self._warm_up(self.learning_starts)):
            checks.refuse_unused("there is no random warm-up", random_repeat=random_repeat)
        self.normalize_observations = normalize_observations
        self.normalize_rewards = normalize_rewards
        self.max_grad_norm = checks.copy_containers(max_grad_norm)
        self.max_grad_value = checks.copy_containers(max_grad_value)
        self.demonstration_share, self.bc_coef = demonstration_share, bc_coef
        self.learning_rate_decay, self.replay_recency = learning_rate_decay, replay_recency
        del self.replay_buffer  # Uncovers the property, which allocates on first use.
        self._device_was_auto = stock["device"] == "auto"
        self._mid_step = False
        self._cleanups = contextlib.ExitStack()

    def _setup_new_model(self) -> None:
        self._setup_model()
        self.replay_buffer  # noqa: B018 - a buffer that cannot fit is reported now

    @staticmethod
    def _wrap_env(env: GymEnv, verbose: int = 0, monitor_wrapper: bool = True) -> VecEnv:
        env = with_flat_observations(env, verbose, monitor_wrapper)
        if mixes_channel_orders(env.observation_space) and not is_vecenv_wrapped(
            env, VecTransposeImage
        ):
            env = VecTransposeImage(env, skip=True)  # Our networks take either order.
        return Predicting._wrap_env(env, verbose, monitor_wrapper)

    def _check_spaces(self, holder: Any) -> None:
        name = type(self).__name__
        check_spaces(name, self._action_spaces, holder.observation_space, holder.action_space)

    @functools.cached_property
    def replay_buffer(self) -> Any:  # type: ignore[override]
        return replay_setup.new_buffer(self._replay_settings(), self.buffer_size)

    def _has_own_buffer(self) -> bool:
        buffer = vars(self).get("replay_buffer")
        kind = replay_setup.buffer_type(self._replay_settings()) if buffer is None else type(buffer)
        return issubclass(kind, UniformReplayBuffer)

    def _usual_n_steps(self) -> int:
        """What `n_steps=None` means, wherever the buffer can do it."""
        return 3

    def _check_arguments(self) -> None:
        if self.n_steps is None:
            given = self.replay_buffer_kwargs.get("n_steps", 1)
            self.n_steps = self._usual_n_steps() if self._has_own_buffer() else given
        least = {"buffer_size": 1, "batch_size": 1, "learning_starts": 0, "gradient_steps": -1}
        least |= {"n_steps": 1, "action_repeat": 1, "random_episodes": 0}
        optional = {"random_steps": 0, "random_repeat": 1}
        least |= {name: low for name, low in optional.items() if getattr(self, name) is not None}
        for name, low in least.items():
            setattr(self, name, checks.whole_number(name, getattr(self, name), low))
        if self.random_steps is not None:
            episodes = self.random_episodes or None
            checks.refuse_unused("random_steps sets the warm-up", random_episodes=episodes)
        if (window := self._stats_window_size) is not None:
            self._stats_window_size = checks.whole_number("stats_window_size", window, 0)
        for name in ("gamma", "tau"):
            checks.check_number(name, getattr(self, name), high=1)
        checks.check_number("learning_rate_decay", self.learning_rate_decay)
        for name in ("max_grad_norm", "max_grad_value"):
            checks.check_clip(name, getattr(self, name), sorted({*self._clip_parts.values()}))
        for name in ("normalize_observations", "normalize_rewards"):
            checks.check_choice(name, getattr(self, name), (True, False, "auto"))
        self._check_imitation()
        if isinstance(self.train_freq, list):
            self.train_freq = tuple(self.train_freq)
        self._convert_train_freq()
        checks.whole_number("train_freq", self.train_freq[0], 1)  # type: ignore[index]
        replay_setup.check_arguments(self._replay_settings())

    def _setup_model(self) -> None:
        if vars(self).get("replay_buffer", self) is None:  # SB3's way to ask for a new one.
            del self.replay_buffer
        self._check_spaces(self)
        self._actions = ActionFormat(self.action_space)
        self._check_arguments()
        Predicting._setup_lr_schedule(self)  # An override knows only of `lr_schedule`.
        if not checks.is_library_code(self._setup_lr_schedule):
            self._setup_lr_schedule()
        if "_generator" not in vars(self):
            self.set_random_seed(self.seed)
        elif self.env is not None and self.seed is not None:
            self.env.seed(self.seed)
        self._setup_noise()
        self._build_policy()
        self._setup_training()
        self._setup_collecting()
        if self._device_was_auto and self.backend == "fused":
            self.device = torch.device("cpu")
        elif self._device_was_auto and self.device.type != "cpu" and self._suits_cpu():
            self.device = torch.device("cpu")
            logging.getLogger("sb3_extras").warning(
                '%s keeps this small network on the CPU, where it is fused. Pass device="cuda" '
                "to use the GPU.",
                type(self).__name__,
            )
        self.policy.to(self.device)
        vars(self).update(self._batch_norm_statistics())
        for optimizer in self._optimizers().values():
            prefer_fused_adam(optimizer, self.policy.optimizer_kwargs)
        if not self._has_own_buffer():
            self.replay_buffer  # noqa: B018 - other buffers report their own problems now
        self._fuses()

    def _setup_noise(self) -> None:
        super()._setup_noise()
        if self.action_noise is not None:
            check_noise_size(self.action_noise, self.n_envs, self._actions.size)

    def _build_policy(self) -> None:
        arguments = (self.observation_space, self.action_space, self.lr_schedule)
        from_stock_file = vars(self).pop("_from_stock", False)
        if name := self._stock_policies.get(self.policy_class):
            if from_stock_file:  # Its default sizes need not be ours.
                stock = self.policy_class(*arguments, **self.policy_kwargs)
                self._architecture = {"net_arch": stock.net_arch}
            self.policy_class = self.policy_aliases[name]
        as_built, wrapper = vars(self).get("_architecture", {}), self._vec_normalize_env
        normalize = should_normalize(
            self.normalize_observations,
            as_built.get("normalize_observations"),
            self.policy_class,
            self.observation_space,
            done_by_env=wrapper is not None and wrapper.norm_obs,
            given=self.policy_kwargs,
        )
        options = policy_options(self.policy_class, self.policy_kwargs, as_built, normalize)
        refuse_models_keywords(self)
        build = functools.partial(self.policy_class, *arguments, **options)
        self.policy = build()
        if isinstance(self.policy, ExtrasPolicy):
            self._architecture = self.policy._architecture()
        self._fits_values = use_reward_scale(self.normalize_rewards, self.policy)
        self._fits_values |= hasattr(self.policy, "atoms")
        if normalize or self._fits_values:
            mark_random_networks(self.policy, build)
        self._scales = Scales(vars(self).setdefault("_scales_state", {}))
        self._create_aliases()
        if getattr(self.policy, "batch_norm", False) and self.batch_size < 2:
            raise ValueError("batch_norm needs a batch_size of at least 2")
        if not getattr(self, "target_networks", True):
            self._refuse_targets_options()

    def _refuse_targets_options(self) -> None:
        """The targets go on following their networks, for `averaged` and a loss of the user's."""
        model: Any = self
        if not checks.is_library_code(model.td_loss):
            return
        interval = getattr(self, "target_update_interval", 1)
        has_use = self.tau == model._usual_tau or getattr(self.policy, "averaged", False)
        checks.refuse_unused(
            "target_networks is False",
            target_update_interval=None if interval == 1 else interval,
            tau=None if has_use else self.tau,
        )

    def _create_aliases(self) -> None:
        for alias in self._aliases:
            setattr(self, alias, getattr(self.policy, alias))

    def _batch_norm_statistics(self) -> dict[str, list[torch.Tensor]]:
        """By the stock peer's names, for a `train` or `_on_step` that was copied from it."""
        followed = [name for name in self._aliases if f"{name}_target" in self._aliases]
        return {
            f"{name + '_' if len(followed) > 1 else ''}batch_norm_stats{suffix}": (
                get_parameters_by_name(getattr(self.policy, name + suffix), ["running_"])
            )
            for name in followed
            for suffix in ("", "_target")
        }

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), *self._batch_norm_statistics()]

    def _suits_cpu(self) -> bool:
        """Convolutions and large products gain from a GPU, even where they could be fused."""
        has_image = any(map(is_image_space, by_key(self.observation_space).values()))
        parameters = [*self.policy.parameters()]
        is_small = sum(parameter.numel() for parameter in parameters) < _LARGEST_FOR_CPU
        is_dense = not has_image and all(parameter.ndim <= 2 for parameter in parameters)
        return is_small and is_dense and self._fuses()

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
        """SB3's `learn`. The TensorBoard run is named after the class by default.

        :param total_timesteps: env steps to take, summed over the envs.
        :param log_interval: episodes between logs.
        :param tb_log_name: the run's name in TensorBoard.
        :param reset_num_timesteps: whether the step count and the schedules start again.
        """
        name = tb_log_name or type(self).__name__
        if self.env is not None:
            self._scales.review(self.policy, self.replay_buffer, is_untrained=False)
        with self._cleanups, self._tapes_in_use(callback):
            self.when_learn_ends(lambda: self._scales.leave(self.policy, self.replay_buffer))
            super().learn(
                total_timesteps, callback, log_interval, name, reset_num_timesteps, progress_bar
            )
        if self._n_updates:
            self._check_rewards()
        return self
