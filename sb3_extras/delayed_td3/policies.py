"""DelayedTD3's policies. Saved models name this module, so it must stay."""

from typing import Any

from stable_baselines3.common import policies
from stable_baselines3.common.torch_layers import (
    BaseFeaturesExtractor,
    CombinedExtractor,
    NatureCNN,
)
from stable_baselines3.common.type_aliases import PyTorchObs
from stable_baselines3.td3.policies import TD3Policy
from torch import Tensor

from sb3_extras._glossary import documented
from sb3_extras._networks.actor_critic import ActorCriticPolicy
from sb3_extras._networks.norms import add_norms
from sb3_extras.delayed_td3._networks import Actor, CategoricalCritic, ContinuousCritic

__all__ = ["CnnPolicy", "MlpPolicy", "MultiInputPolicy"]


@documented
class MlpPolicy(ActorCriticPolicy, TD3Policy):
    """SB3's TD3 policy, with two hidden layers of 256 by default."""

    _default_n_critics = 2

    def __init__(
        self,
        observation_space: Any,
        action_space: Any,
        lr_schedule: Any,
        net_arch: list[int] | dict[str, list[int]] | None = None,
        *args: Any,
        n_critics: int | None = None,
        layer_norm: bool = False,
        batch_norm: bool = False,
        actor_layer_norm: bool = False,
        unit_weights: bool = False,
        n_atoms: int = 1,
        averaged: bool = False,
        **kwargs: Any,
    ) -> None:
        self._take_options(
            self._default_n_critics if n_critics is None else n_critics,
            n_atoms,
            layer_norm=layer_norm,
            batch_norm=batch_norm,
            actor_layer_norm=actor_layer_norm,
            unit_weights=unit_weights,
            averaged=averaged,
        )
        net_arch = [256, 256] if net_arch is None else net_arch
        kwargs["n_critics"] = self.n_critics
        super().__init__(observation_space, action_space, lr_schedule, net_arch, *args, **kwargs)
        self._finish_networks()

    def make_actor(self, features_extractor: BaseFeaturesExtractor | None = None) -> Actor:
        actor = Actor(**self._update_features_extractor(self.actor_kwargs, features_extractor))
        self._as_actor(actor.mu)
        return self._with_scales(actor).to(self.device)

    def make_critic(
        self, features_extractor: BaseFeaturesExtractor | None = None
    ) -> policies.ContinuousCritic:
        options = self._update_features_extractor(self.critic_kwargs, features_extractor)
        critic: Any
        if self.n_atoms == 1:
            critic = ContinuousCritic(**options)
        else:
            critic = CategoricalCritic(self._shared_atoms(self.n_atoms), **options)
        for network in critic.q_networks:
            add_norms(network, self._critic_norm())
        return self._with_scales(critic).to(self.device)

    def _predict(self, observation: PyTorchObs, deterministic: bool = False) -> Tensor:
        return self._deployed()(observation)


@documented
class CnnPolicy(MlpPolicy):
    """`MlpPolicy` with a convolutional extractor, for frames of any size."""

    _default_extractor = NatureCNN


@documented
class MultiInputPolicy(MlpPolicy):
    """`MlpPolicy` with an extractor for Dict observations."""

    _default_extractor = CombinedExtractor
