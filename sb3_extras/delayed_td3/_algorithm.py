"""TD3 with separate rates, noise by default and the shared replay options."""

from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3 import td3
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv
from torch import Tensor

from sb3_extras._base.algorithm import ExtrasAlgorithm, Figures
from sb3_extras._checks import Clip, Rate, check_number, whole_number
from sb3_extras._learning.losses import critic_loss
from sb3_extras._learning.torch_update import Batch, follow
from sb3_extras.delayed_td3._fused import FusedTD3
from sb3_extras.delayed_td3._losses import clipped_double_target, smoothed_actions
from sb3_extras.delayed_td3.policies import CnnPolicy, MlpPolicy, MultiInputPolicy


class DelayedTD3(ExtrasAlgorithm):
    """Twin critics, a smoothed target and a delayed actor (Fujimoto 2018).

    It takes the arguments of SB3's `TD3`, the shared ones of docs/arguments.md, and:

    :param action_noise: "auto" is Gaussian noise of std 0.1, and None is no noise.
    :param qf_learning_rate: the critics' rate or schedule. None follows `learning_rate`.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MlpPolicy": MlpPolicy,
        "CnnPolicy": CnnPolicy,
        "MultiInputPolicy": MultiInputPolicy,
    }
    _stock_policies: ClassVar = {getattr(td3, name): name for name in policy_aliases}
    _file_name = "DelayedTD3"
    _action_spaces = (spaces.Box,)
    _fused_class = FusedTD3
    _clip_parts: ClassVar = {"actor": "pi", "critic": "qf"}
    _aliases = ("actor", "actor_target", "critic", "critic_target")
    _own_noise: ClassVar = {"memory": 0.0, "sigma": 0.1}

    actor: Any
    actor_target: Any
    critic: Any
    critic_target: Any
    policy_delay: int
    target_policy_noise: float
    target_noise_clip: float
    qf_learning_rate: Rate | None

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
        n_steps: int = 1,
        policy_delay: int = 2,
        target_policy_noise: float = 0.2,
        target_noise_clip: float = 0.5,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: torch.device | str = "auto",
        _init_setup_model: bool = True,
        *,
        backend: str = "auto",
        prioritized_replay: bool | str = False,
        priority_alpha: float | None = None,
        priority_beta: float | None = None,
        priority_eps: float | None = None,
        action_repeat: int = 1,
        random_steps: int | None = None,
        normalize_observations: bool | str = False,
        max_grad_norm: Clip = None,
        max_grad_value: Clip = None,
        qf_learning_rate: Rate | None = None,
    ) -> None:
        self._configure(locals())

    def _check_arguments(self) -> None:
        super()._check_arguments()
        self.policy_delay = whole_number("policy_delay", self.policy_delay, 1)
        for name in ("target_policy_noise", "target_noise_clip"):
            check_number(name, getattr(self, name))

    def _setup_noise(self) -> None:
        if isinstance(self.action_noise, str) and self.action_noise == "auto":
            self.action_noise = self._new_noise(**self._own_noise)
        super()._setup_noise()

    def _optimizers(self) -> dict[str, torch.optim.Optimizer]:
        return {"actor": self.actor.optimizer, "critic": self.critic.optimizer}

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy", "actor.optimizer", "critic.optimizer"], []

    def _act(self, masks: np.ndarray | None) -> np.ndarray:
        fused: Any = self._backend.update
        if fused:
            return fused.act(self._last_obs)
        with torch.no_grad():
            return self.policy._predict(self._last_obs_tensor()).cpu().numpy()

    def _target_noise(self, out: np.ndarray) -> np.ndarray:
        if self.target_policy_noise and self.target_noise_clip:
            self._generator.standard_normal(out=out, dtype=np.float32)
        return out

    def _torch_update(self, batch: Batch) -> tuple[Tensor, Figures]:
        with torch.no_grad():
            draws = self._target_noise(np.zeros(batch.actions.shape, np.float32))
            noise = torch.tensor(draws, device=self.device) * self.target_policy_noise
            next_actions = self.actor_target(batch.next_observations)
            next_actions = smoothed_actions(next_actions, noise, self.target_noise_clip)
            next_values = self.critic_target(batch.next_observations, next_actions)
            targets = clipped_double_target(batch.rewards, batch.discounts, next_values)

        values = self.critic(batch.observations, batch.actions)
        loss, errors = critic_loss(values, targets, batch.weights, self.prioritized_replay == "lap")
        self._descend("critic", loss)
        figures = {"train/critic_loss": loss}

        if self._n_updates % self.policy_delay == 0:
            actions = self.actor(batch.observations)
            actor_loss = -self.critic.q1_forward(batch.observations, actions).mean()
            self._descend("actor", actor_loss)
            figures["train/actor_loss"] = actor_loss
            follow(self.critic, self.critic_target, self.tau)
            follow(self.actor, self.actor_target, self.tau)
        return errors, figures
