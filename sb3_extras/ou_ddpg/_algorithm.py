"""DDPG with decaying Ornstein-Uhlenbeck exploration."""

from typing import Any, ClassVar

import numpy as np
import torch
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv

from sb3_extras._base.algorithm import explaining_keywords
from sb3_extras._base.presets import taking_presets
from sb3_extras._checks import Clip, Rate, check_number
from sb3_extras._glossary import documented
from sb3_extras.delayed_td3 import DelayedTD3
from sb3_extras.ou_ddpg._presets import strong
from sb3_extras.ou_ddpg.policies import CnnPolicy, MlpPolicy, MultiInputPolicy

_THETA, _SIGMA = 0.15, 0.2  # Those of the DDPG paper, here with dt 1.
_SCALE, _DECAY, _FLOOR = 1.0, 1e-5, 0.02
_CLIP_CRITIC: Clip = {"pi": None, "qf": 1.0}


@documented
class OUDDPG(DelayedTD3):
    """DelayedTD3's update with one critic, no delay and no target noise (Lillicrap 2016).

    Its arguments begin with those of SB3's `DDPG`, in the same order.

    :param action_noise: "auto" is Ornstein-Uhlenbeck noise with sigma 0.2, and "auto_0.3" with 0.3.
        It may also be one of SB3's, or None for no noise.
    :param noise_scale: what the noise is multiplied by at first.
    :param noise_decay: how much that factor falls with each update.
    :param noise_floor: where it stops falling.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MlpPolicy": MlpPolicy,
        "CnnPolicy": CnnPolicy,
        "MultiInputPolicy": MultiInputPolicy,
    }
    _presets: ClassVar = {"strong": strong}
    _file_name = "OUDDPG"
    _own_noise: ClassVar = {"memory": 1 - _THETA, "sigma": _SIGMA}

    @explaining_keywords
    @taking_presets
    def __init__(
        self,
        policy: str | type[BasePolicy],
        env: GymEnv | str | None,
        learning_rate: Rate = 1e-3,
        buffer_size: int = 1_000_000,
        learning_starts: int = 100,
        batch_size: int = 256,
        tau: float = 0.005,
        gamma: float = 0.99,
        train_freq: int | tuple[int, str] = 1,
        gradient_steps: int = 1,
        action_noise: ActionNoise | str | None = "auto",
        replay_buffer_class: type[ReplayBuffer] | None = None,
        replay_buffer_kwargs: dict[str, Any] | None = None,
        optimize_memory_usage: bool = False,
        n_steps: int | None = None,
        tensorboard_log: str | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: torch.device | str = "auto",
        _init_setup_model: bool = True,
        *,
        preset: str | None = None,
        stats_window_size: int = 100,
        backend: str = "auto",
        prioritized_replay: bool | str = False,
        priority_alpha: float | None = None,
        priority_beta: float | None = None,
        priority_eps: float | None = None,
        action_repeat: int = 1,
        random_steps: int | None = None,
        random_repeat: int | None = None,
        normalize_observations: bool | str = "auto",
        normalize_rewards: bool | str = "auto",
        max_grad_norm: Clip = _CLIP_CRITIC,
        max_grad_value: Clip = None,
        demonstration_share: float = 0.5,
        bc_coef: float = 1.0,
        learning_rate_decay: float = 0.0,
        replay_recency: float = 0.0,
        random_episodes: int = 0,
        qf_learning_rate: Rate | None = None,
        saturation_penalty: float = 0.0,
        noise_scale: float = _SCALE,
        noise_decay: float = _DECAY,
        noise_floor: float = _FLOOR,
    ) -> None:
        if action_noise is None and (noise_scale, noise_decay, noise_floor) != (
            _SCALE,
            _DECAY,
            _FLOOR,
        ):
            raise ValueError("noise_scale, _decay and _floor have no effect with action_noise=None")
        super().__init__(
            policy,
            env,
            learning_rate=learning_rate,
            buffer_size=buffer_size,
            learning_starts=learning_starts,
            batch_size=batch_size,
            tau=tau,
            gamma=gamma,
            train_freq=train_freq,
            gradient_steps=gradient_steps,
            action_noise=action_noise,
            replay_buffer_class=replay_buffer_class,
            replay_buffer_kwargs=replay_buffer_kwargs,
            optimize_memory_usage=optimize_memory_usage,
            n_steps=n_steps,
            tensorboard_log=tensorboard_log,
            policy_kwargs=policy_kwargs,
            verbose=verbose,
            seed=seed,
            device=device,
            stats_window_size=stats_window_size,
            backend=backend,
            prioritized_replay=prioritized_replay,
            priority_alpha=priority_alpha,
            priority_beta=priority_beta,
            priority_eps=priority_eps,
            action_repeat=action_repeat,
            random_steps=random_steps,
            random_repeat=random_repeat,
            normalize_observations=normalize_observations,
            normalize_rewards=normalize_rewards,
            max_grad_norm=max_grad_norm,
            max_grad_value=max_grad_value,
            demonstration_share=demonstration_share,
            bc_coef=bc_coef,
            learning_rate_decay=learning_rate_decay,
            replay_recency=replay_recency,
            random_episodes=random_episodes,
            qf_learning_rate=qf_learning_rate,
            saturation_penalty=saturation_penalty,
            policy_delay=1,
            target_policy_noise=0.0,
            target_noise_clip=0.0,
            _init_setup_model=False,
        )
        self.noise_scale = noise_scale
        self.noise_decay = noise_decay
        self.noise_floor = noise_floor
        if _init_setup_model:
            self._setup_new_model()

    def _check_arguments(self) -> None:
        super()._check_arguments()
        for name in ("noise_scale", "noise_decay", "noise_floor"):
            check_number(name, getattr(self, name))
        if self.noise_floor > self.noise_scale:
            raise ValueError(
                f"noise_floor ({self.noise_floor}) is above noise_scale ({self.noise_scale})"
            )

    @property
    def current_noise_scale(self) -> float:
        return max(self.noise_floor, self.noise_scale - self.noise_decay * self._n_updates)

    def _exploration_noise(self, noise: ActionNoise) -> np.ndarray:
        scale = self.current_noise_scale
        self.logger.record("rollout/noise_scale", scale)
        return scale * noise()
