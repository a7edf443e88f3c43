"""DDPG with decaying Ornstein-Uhlenbeck exploration."""

from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv
from typing_extensions import Unpack

from sb3_extras._base.actor_critic import ActorCriticOptions
from sb3_extras._base.constructor import POLICY_NAMES, constructor
from sb3_extras._base.options import Option, number
from sb3_extras._checks import Rate
from sb3_extras._glossary import documented
from sb3_extras.delayed_td3 import DelayedTD3
from sb3_extras.ou_ddpg import policies
from sb3_extras.ou_ddpg._presets import strong

_THETA, _SIGMA = 0.15, 0.2  # Those of the DDPG paper, here with dt 1.
_PLAIN_TD3 = {"policy_delay": 1, "target_policy_noise": 0.0, "target_noise_clip": 0.0}
_PLAIN_TD3 |= {"cautious_actor": False, "target_networks": True, "smoothed_actor": False}


class Options(ActorCriticOptions, total=False):
    stats_window_size: Annotated[int, 100, None, None]  # SB3's DDPG lacks it.
    noise_scale: Annotated[float, 1.0, number(), "what the noise is multiplied by at first."]
    noise_decay: Annotated[float, 1e-5, number(), "how much that factor falls with each update."]
    noise_floor: Annotated[float, 0.02, number(), "where it stops falling."]


@documented
class OUDDPG(DelayedTD3):
    """DelayedTD3's update with one critic, no delay and no target noise (Lillicrap 2016).

    Its arguments begin with those of SB3's `DDPG`, in the same order.
    """

    policy_aliases: ClassVar = {name: getattr(policies, name) for name in POLICY_NAMES}
    _presets: ClassVar = {"strong": strong}
    _file_name = "OUDDPG"
    _own_noise: ClassVar = {"memory": 1 - _THETA, "sigma": _SIGMA}

    @constructor(
        Options,
        fixed=_PLAIN_TD3,
        max_grad_norm={"default": {"pi": None, "qf": 1.0}},
        action_noise=Option(
            '"auto" is Ornstein-Uhlenbeck noise with sigma 0.2, and "auto_0.3" with 0.3. It may '
            "also be one of SB3's, or None for no noise."
        ),
    )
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
        **options: Unpack[Options],
    ) -> None: ...

    def _construct(self, defaults: dict[str, Any], given: dict[str, Any]) -> None:
        changed = (given.get(n, defaults[n]) != defaults[n] for n in defaults if n[:6] == "noise_")
        if given.get("action_noise", "auto") is None and any(changed):
            raise ValueError("noise_scale, _decay and _floor have no effect with action_noise=None")
        super()._construct(defaults, given)

    def _check_arguments(self) -> None:
        super()._check_arguments()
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
