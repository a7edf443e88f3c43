"""SB3's actor and critic in the env's units, and atoms. Saved policies name this module."""

from typing import Any

import torch
from stable_baselines3.common import policies
from stable_baselines3.common.type_aliases import PyTorchObs
from stable_baselines3.td3 import policies as td3
from torch import Tensor, nn

from sb3_extras._networks.atoms import Atoms
from sb3_extras._networks.network import Network, ValueNetwork
from sb3_extras._networks.predictor import Predictor


class Actor(Network, Predictor, td3.Actor):
    def streams(self) -> list[nn.Module]:
        return [self.mu]


class _Critic(ValueNetwork, policies.ContinuousCritic):
    def streams(self) -> list[nn.Module]:
        return self.q_networks

    def stream_inputs(self, obs: PyTorchObs, actions: Tensor) -> Tensor:
        return torch.cat([super().stream_inputs(obs, actions), actions], dim=1)


class ContinuousCritic(_Critic):
    def forward(self, obs: Tensor, actions: Tensor) -> tuple[Tensor, ...]:
        return tuple(map(self.in_reward_units, super().forward(obs, actions)))

    def q1_forward(self, obs: Tensor, actions: Tensor) -> Tensor:
        return self.in_reward_units(super().q1_forward(obs, actions))


class CategoricalCritic(_Critic):
    """Its networks give logits. Called as SB3's is, it gives their distributions' means."""

    def __init__(self, atoms: Atoms, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.atoms = atoms
        networks: Any = self.q_networks
        for network in networks:
            network[-1] = nn.Linear(network[-1].in_features, len(atoms.values))

    def logits(self, obs: PyTorchObs, actions: Tensor) -> tuple[Tensor, ...]:
        """Each network's, of shape (batch, atoms)."""
        return super().forward(obs, actions)  # type: ignore[arg-type]

    def forward(self, obs: torch.Tensor, actions: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.atoms(each)[:, None] for each in self.logits(obs, actions))

    def q1_forward(self, obs: torch.Tensor, actions: Tensor) -> Tensor:
        return self.atoms(super().q1_forward(obs, actions))[:, None]
