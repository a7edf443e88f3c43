"""SB3's critic, with a distribution of returns. Saved policies name this module."""

from typing import Any

import torch
from stable_baselines3.common.policies import ContinuousCritic
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import Tensor, nn

from sb3_extras._networks.atoms import Atoms


class CategoricalCritic(ContinuousCritic):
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
