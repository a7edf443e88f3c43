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
from torch import Tensor, nn

from sb3_extras._base.algorithm import ExtrasAlgorithm, explaining_keywords
from sb3_extras._base.presets import taking_presets
from sb3_extras._checks import (
    Clip,
    Rate,
    check_choice,
    check_number,
    number_after_auto,
    refuse_unused,
    whole_number,
)
from sb3_extras._glossary import documented
from sb3_extras._learning.batch import Batch
from sb3_extras._learning.batch_loader import Noise
from sb3_extras._learning.bootstrap import taken_and_next
from sb3_extras._learning.imitation import action_slope, distance_loss
from sb3_extras._learning.losses import (
    categorical_losses,
    categorical_target,
    critic_losses,
    lowest_of,
)
from sb3_extras._learning.steps import live
from sb3_extras._learning.updater import Metrics
from sb3_extras._networks.layers import submodule
from sb3_extras.delayed_td3._losses import clipped_double_target, saturation, smoothed_actions
from sb3_extras.delayed_td3._networks import CategoricalCritic
from sb3_extras.delayed_td3._presets import strong
from sb3_extras.delayed_td3.policies import CnnPolicy, MlpPolicy, MultiInputPolicy


@documented
class DelayedTD3(ExtrasAlgorithm):
    """Twin critics, a smoothed target and a delayed actor (Fujimoto 2018).

    Its arguments begin with those of SB3's `TD3`, in the same order.

    :param action_noise: "auto" is Gaussian noise of std 0.1, and "auto_0.2" of std 0.2. It may also
        be one of SB3's, or None for no noise.
    :param target_policy_noise: the std of the noise on the target's action.
    :param target_noise_clip: the limit on that noise.
    :param smoothed_actor: whether the critics judge the actor's actions with that noise added.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MlpPolicy": MlpPolicy,
        "CnnPolicy": CnnPolicy,
        "MultiInputPolicy": MultiInputPolicy,
    }
    _stock_policies: ClassVar = {getattr(td3, name): name for name in policy_aliases}
    _presets: ClassVar = {"strong": strong}
    _file_name = "DelayedTD3"
    _action_spaces = (spaces.Box,)
    _losses = ("td_loss", "actor_loss")
    _clip_parts: ClassVar = {"actor": "pi", "critic": "qf"}
    _aliases = ("actor", "actor_target", "critic", "critic_target")
    _own_noise: ClassVar = {"memory": 0.0, "sigma": 0.1}
    _usual_tau = 0.005

    actor: Any
    actor_target: Any
    critic: Any
    critic_target: Any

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
        tau: float = _usual_tau,
        gamma: float = 0.99,
        train_freq: int | tuple[int, str] = 1,
        gradient_steps: int = 1,
        action_noise: ActionNoise | str | None = "auto",
        replay_buffer_class: type[ReplayBuffer] | None = None,
        replay_buffer_kwargs: dict[str, Any] | None = None,
        optimize_memory_usage: bool = False,
        n_steps: int | None = 1,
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
        preset: str | None = None,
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
        max_grad_norm: Clip = None,
        max_grad_value: Clip = None,
        demonstration_share: float = 0.5,
        bc_coef: float = 1.0,
        learning_rate_decay: float = 0.0,
        replay_recency: float = 0.0,
        random_episodes: int = 0,
        qf_learning_rate: Rate | None = None,
        saturation_penalty: float = 0.0,
        cautious_actor: bool = False,
        target_networks: bool = True,
        smoothed_actor: bool = False,
    ) -> None:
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
            stats_window_size=stats_window_size,
            tensorboard_log=tensorboard_log,
            policy_kwargs=policy_kwargs,
            verbose=verbose,
            seed=seed,
            device=device,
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
        )
        self.policy_delay = policy_delay
        self.target_policy_noise = target_policy_noise
        self.target_noise_clip = target_noise_clip
        self.qf_learning_rate = qf_learning_rate
        self.saturation_penalty, self.cautious_actor = saturation_penalty, cautious_actor
        self.target_networks, self.smoothed_actor = target_networks, smoothed_actor
        if _init_setup_model:
            self._setup_new_model()

    def _check_arguments(self) -> None:
        super()._check_arguments()
        self.policy_delay = whole_number("policy_delay", self.policy_delay, 1)
        for name in ("target_policy_noise", "target_noise_clip", "saturation_penalty"):
            check_number(name, getattr(self, name))
        for name in ("cautious_actor", "target_networks", "smoothed_actor"):
            check_choice(name, getattr(self, name), (True, False))
        if not (self.target_policy_noise and self.target_noise_clip):
            refuse_unused("the target has no noise", smoothed_actor=self.smoothed_actor or None)

    def _setup_noise(self) -> None:
        if isinstance(self.action_noise, str) and self.action_noise.startswith("auto"):
            memory, usual = self._own_noise["memory"], self._own_noise["sigma"]
            sigma = number_after_auto("action_noise", self.action_noise, usual)
            self.action_noise = self._new_noise(memory, sigma)
        super()._setup_noise()

    def _optimizers(self) -> dict[str, torch.optim.Optimizer]:
        return {"actor": self.actor.optimizer, "critic": self.critic.optimizer}

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy", "actor.optimizer", "critic.optimizer"], []

    def _act(self, observations: Any, masks: np.ndarray | None) -> np.ndarray:
        return self._infer(submodule(self.policy, "actor"), nn.Module.__call__, observations)

    @staticmethod
    def _choose(network: Any, observations: Any, noise: Tensor | None, masks: Any) -> Tensor:
        return network(observations)

    def _inspect(self, batch: Batch) -> tuple[Tensor, Tensor]:
        values = self.critic.q1_forward(batch.observations, batch.actions)
        return values, self.actor(batch.observations)

    def _settings(self) -> tuple[Any, ...]:
        networks = self.actor, self.actor_target, self.critic, self.critic_target
        return (
            networks,
            self.td_loss,
            self.actor_loss,
            self.prioritized_replay,
            not self.saturation_penalty,
            self.cautious_actor,
            self.target_networks,
            self.smoothed_actor,
        )

    def _draw_noise(self, batch_size: int) -> tuple[Noise, Noise]:
        if not (self.target_policy_noise and self.target_noise_clip):
            return None, None
        return self._generator.standard_normal((batch_size, self._actions.size), np.float32), None

    def _skipped(self) -> str:
        return "actor" if self._n_updates % self.policy_delay else ""

    def _update(self, batch: Batch, skipped: str) -> tuple[Tensor, Metrics]:
        td_errors, metrics = self._critic_step(batch)
        if not skipped:
            loss = metrics["actor_loss"] = self.actor_loss(batch)
            if self._imitates(batch):
                metrics["bc_loss"] = live(self._bc_weight) * self._imitation_loss(batch)
                loss = loss + metrics["bc_loss"]
            self._step("actor", self._without_units(loss))
            self._polyak_update(self.critic, self.critic_target)
            self._polyak_update(self.actor, self.actor_target)
        return td_errors, metrics

    def td_loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Each transition's loss and TD error, as columns. Override it for another loss.

        The loss is summed over the critics, and the error is their largest. `batch.noise` is
        standard normal, and smooths the target's action.
        """
        is_categorical = isinstance(self.critic, CategoricalCritic)
        critics, targets = (
            each.logits if is_categorical else each for each in (self.critic, self.critic_target)
        )
        taken, twins = taken_and_next(
            critics, targets if self.target_networks else None, batch, self._next_actions(batch)
        )
        if is_categorical:
            atoms = self.critic.atoms.values
            following = lowest_of([each.softmax(dim=1) for each in twins], atoms)
            shares = categorical_target(batch.rewards, batch.discounts, following, atoms)
            return categorical_losses(taken, shares, atoms)
        values = clipped_double_target(batch.rewards, batch.discounts, twins)
        huber_from = self._value_unit() if self.prioritized_replay == "lap" else None
        return critic_losses(taken, values, huber_from)

    def _smoothed(self, actions: Tensor, batch: Batch) -> Tensor:
        if batch.noise is None:
            return actions
        noise = batch.noise * live(lambda: self.target_policy_noise)
        return smoothed_actions(actions, noise, live(lambda: self.target_noise_clip))

    @torch.no_grad()
    def _next_actions(self, batch: Batch) -> Tensor:
        actor = self.actor_target if self.target_networks else self.actor
        return self._smoothed(actor(batch.next_observations), batch)

    @torch.no_grad()
    def _value_targets(self, batch: Batch) -> Tensor:
        critic = self.critic_target if self.target_networks else self.critic
        next_values = critic(batch.next_observations, self._next_actions(batch))
        return clipped_double_target(batch.rewards, batch.discounts, next_values)

    def actor_loss(self, batch: Batch) -> Tensor:
        """The deterministic policy gradient, and any saturation penalty. It may be overridden."""
        judged = actions = self.actor(batch.observations)
        if self.smoothed_actor:  # The gradient also passes where a bound has cut the noise off.
            judged = actions + (self._smoothed(actions, batch) - actions).detach()
        if self.cautious_actor:
            values = torch.cat(self.critic(batch.observations, judged), dim=1).amin(dim=1)
        else:
            values = self.critic.q1_forward(batch.observations, judged)
        if not self.saturation_penalty:
            return -values.mean()
        return live(lambda: self.saturation_penalty) * saturation(actions, values) - values.mean()

    def _imitation_loss(self, batch: Batch) -> Tensor:
        assert batch.is_demonstration is not None
        chosen = self.actor(batch.observations)
        slope = action_slope(lambda at: self.critic.q1_forward(batch.observations, at), chosen)
        return distance_loss(chosen, batch.actions, batch.is_demonstration, slope)
