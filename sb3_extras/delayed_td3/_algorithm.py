"""TD3 with separate rates, noise by default and the shared replay options."""

from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3 import td3
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv
from torch import Tensor, nn
from typing_extensions import Unpack

from sb3_extras._base.actor_critic import POLICY_DELAY, ActorCritic, TwinOptions
from sb3_extras._base.constructor import POLICY_NAMES, constructor
from sb3_extras._base.options import FLAG, Option, count, number
from sb3_extras._checks import (
    Rate,
    number_after_auto,
    refuse_unused,
)
from sb3_extras._glossary import documented
from sb3_extras._learning.batch import Batch
from sb3_extras._learning.batch_loader import Noise, Noises
from sb3_extras._learning.bootstrap import taken_and_next
from sb3_extras._learning.imitation import Shown, action_slope, distance_loss, freedom_after
from sb3_extras._learning.losses import (
    categorical_losses,
    critic_losses,
    lowest_of,
)
from sb3_extras._learning.steps import live
from sb3_extras._learning.updater import Metrics, Phase
from sb3_extras._networks.layers import submodule
from sb3_extras._networks.reward_scale import without_unit
from sb3_extras.delayed_td3 import policies
from sb3_extras.delayed_td3._losses import clipped_double_target, saturation, smoothed_actions
from sb3_extras.delayed_td3._networks import CategoricalCritic
from sb3_extras.delayed_td3._presets import strong


class Options(TwinOptions, total=False):
    smoothed_actor: Annotated[bool, False, FLAG, "whether the actor's step adds that noise too."]


@documented
class DelayedTD3(ActorCritic):
    """Twin critics, a smoothed target and a delayed actor (Fujimoto 2018).

    Its arguments begin with those of SB3's `TD3`, in the same order.
    """

    policy_aliases: ClassVar = {name: getattr(policies, name) for name in POLICY_NAMES}
    _stock_policies: ClassVar = {getattr(td3, name): name for name in policy_aliases}
    _presets: ClassVar = {"strong": strong}
    _file_name = "DelayedTD3"
    _action_spaces = (spaces.Box,)
    _clip_parts: ClassVar = {"actor": "pi", "critic": "qf"}
    _aliases = ("actor", "actor_target", "critic", "critic_target")
    _own_noise: ClassVar = {"memory": 0.0, "sigma": 0.1}
    _usual_tau = 0.005

    @constructor(
        Options,
        action_noise=Option(
            '"auto" is Gaussian noise of std 0.1, and "auto_0.2" of std 0.2. It may also be one of '
            "SB3's, or None for no noise."
        ),
        policy_delay=Option(POLICY_DELAY, count()),
        target_policy_noise=Option("the std of the noise on the target's action.", number()),
        target_noise_clip=Option("the limit on that noise.", number()),
    )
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
        **options: Unpack[Options],
    ) -> None: ...

    def _check_arguments(self) -> None:
        super()._check_arguments()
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

    def _branches(self) -> tuple[Any, ...]:
        return *super()._branches(), self.smoothed_actor

    def _noises(self, batch_size: int) -> Noises:
        if not (self.target_policy_noise and self.target_noise_clip):
            return None, None
        return Noise.normal(self._generator, batch_size, self._actions.size), None

    def _phase(self, number: int) -> Phase:
        return Phase.PLAIN if number % self.policy_delay else Phase.WHOLE

    def _update(self, batch: Batch, phase: Phase) -> tuple[Tensor, Metrics]:
        td_errors, metrics = self._critic_step(batch)
        if phase is Phase.WHOLE:
            loss = metrics["actor_loss"] = self.actor_loss(batch)
            if self._imitates(batch):
                metrics["bc_loss"] = live(self._bc_weight) * self._imitation_loss(batch)
                loss = loss + metrics["bc_loss"]
            self._step("actor", without_unit(loss, self.policy))
            self._learner.polyak_update(self.critic, self.critic_target)
            self._learner.polyak_update(self.actor, self.actor_target)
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
            shares = self._learner.atoms_target(batch, following, atoms)
            return categorical_losses(taken, shares, atoms)
        values = clipped_double_target(batch.rewards, batch.discounts, twins)
        return critic_losses(taken, values, self._huber_from())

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
        shown = Shown(batch, self._actions, live(lambda: freedom_after(self._n_updates)))
        chosen = self.actor(batch.observations)
        slope = action_slope(lambda at: self.critic.q1_forward(batch.observations, at), chosen)
        return distance_loss(chosen, shown.amounts + shown.shift(chosen), shown.rows, slope)
