"""The kinds of code that users bring, for the `changes` part."""

from typing import Any

from gymnasium import spaces
from stable_baselines3.common.policies import ContinuousCritic
from stable_baselines3.common.preprocessing import get_flattened_obs_dim
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.sac.policies import Actor, SACPolicy
from torch import Tensor, nn

from sb3_extras._learning.batch import Batch
from sb3_extras.acoff import ACOff

WIDTH = 64


class OwnExtractor(BaseFeaturesExtractor):
    def __init__(self, observation_space: spaces.Space) -> None:
        super().__init__(observation_space, WIDTH)
        self.layer = nn.Linear(get_flattened_obs_dim(observation_space), WIDTH)

    def forward(self, observations: Tensor) -> Tensor:
        return self.layer(observations).relu()


class Residual(nn.Module):
    """Two hidden layers, with a skip connection around the second."""

    def __init__(self, n_inputs: int) -> None:
        super().__init__()
        self.first, self.second = nn.Linear(n_inputs, WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, inputs: Tensor) -> Tensor:
        hidden = self.first(inputs).relu()
        return hidden + self.second(hidden).relu()


def own_network(n_inputs: int, n_outputs: int) -> nn.Module:
    return nn.Sequential(Residual(n_inputs), nn.Linear(WIDTH, n_outputs))


class ResidualSACPolicy(SACPolicy):
    """Stock SAC takes other networks only through a subclass."""

    def make_actor(self, features_extractor: BaseFeaturesExtractor | None = None) -> Actor:
        actor = super().make_actor(features_extractor)
        actor.latent_pi = nn.Sequential(Residual(actor.features_dim))
        return actor

    def make_critic(
        self, features_extractor: BaseFeaturesExtractor | None = None
    ) -> ContinuousCritic:
        critic = super().make_critic(features_extractor)
        networks: list[Any] = critic.q_networks
        for index, network in enumerate(networks):
            networks[index] = own_network(network[0].in_features, 1)
            critic.add_module(f"qf{index}", networks[index])
        return critic


class OwnLoss(ACOff):
    """Adds a penalty on the actor's mean before squashing."""

    def actor_loss(self, batch: Batch) -> Tensor:
        mean, _, _ = self.actor.get_action_dist_params(batch.observations)
        return super().actor_loss(batch) + 1e-3 * mean.square().mean()
