"""The Q-network, with Rainbow's dueling, noisy and categorical parts."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import torch
from stable_baselines3.common.type_aliases import PyTorchObs
from stable_baselines3.dqn.policies import QNetwork
from torch import Tensor, nn
from torch.nn import functional

from sb3_extras._networks.atoms import Atoms
from sb3_extras._networks.network import ValueNetwork
from sb3_extras._networks.policy import mlp
from sb3_extras._networks.predictor import Predictor
from sb3_extras.per_dqn._losses import best_legal, dueling_values

_INITIAL_SIGMA = 0.5


class NoisyLinear(nn.Linear):
    """Factorised Gaussian noise on the weights (Fortunato 2018), off unless `noise` is set."""

    def __init__(self, n_inputs: int, n_outputs: int, bias: bool = True) -> None:
        super().__init__(n_inputs, n_outputs, bias)
        sigma = _INITIAL_SIGMA / math.sqrt(n_inputs)
        self.weight_sigma = nn.Parameter(torch.full_like(self.weight, sigma))
        self.bias_sigma = nn.Parameter(torch.full_like(self.bias, sigma)) if bias else None
        self.noise: Tensor | None = None

    @property
    def n_draws(self) -> int:
        return self.in_features + self.out_features

    def forward(self, inputs: Tensor) -> Tensor:
        outputs = super().forward(inputs)
        if self.noise is None:
            return outputs
        before, after = self.noise.split([self.in_features, self.out_features], dim=1)
        return outputs + after * functional.linear(
            inputs * before, self.weight_sigma, self.bias_sigma
        )


@contextlib.contextmanager
def with_noise(layers: list[NoisyLinear], normal: Tensor | None) -> Iterator[None]:
    """`normal` holds the layers' draws side by side, in one row for all inputs or one for each."""
    if normal is not None:
        parts = (normal.sign() * normal.abs().sqrt()).split(
            [each.n_draws for each in layers], dim=1
        )
        for layer, part in zip(layers, parts, strict=True):
            layer.noise = part
    try:
        yield
    finally:
        for layer in layers:
            layer.noise = None


def noisy_layers(*networks: nn.Module) -> list[NoisyLinear]:
    modules = (m for each in networks if getattr(each, "noisy", False) for m in each.modules())
    return [module for module in modules if isinstance(module, NoisyLinear)]


def noisy_values(network: nn.Module, observations: PyTorchObs, normal: Tensor | None) -> Tensor:
    with with_noise(noisy_layers(network), normal):
        return network(observations)


class RainbowQNetwork(ValueNetwork, Predictor, QNetwork):
    """With `dueling`, `q_net` gives the advantages and `value_net`, a second MLP, the value."""

    atoms: Tensor

    def __init__(
        self,
        *args: Any,
        dueling: bool = False,
        noisy: bool = False,
        n_atoms: int = 1,
        v_min: float | None = None,
        v_max: float | None = None,
        layer_norm: bool = False,
        tabular: bool = False,
        fitted_atoms: Atoms | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self.dueling, self.noisy, self.n_atoms = dueling, noisy, n_atoms
        self.v_min, self.v_max = v_min, v_max
        self.layer_norm, self.tabular = layer_norm, tabular
        if noisy or layer_norm or tabular or n_atoms > 1:
            self.q_net = self._stream(int(self.action_space.n))
        if dueling:
            self.value_net = self._stream(1)
        if fitted_atoms is not None:
            self.fitted_atoms = fitted_atoms
        elif v_min is not None and v_max is not None:
            self.register_buffer("atoms", torch.linspace(v_min, v_max, n_atoms), persistent=False)

    def __getattr__(self, name: str) -> Any:
        if name == "atoms" and "fitted_atoms" in self._modules:
            return self.fitted_atoms.values
        return super().__getattr__(name)

    def _stream(self, n_outputs: int) -> nn.Sequential:
        sizes = self.features_dim, n_outputs * self.n_atoms
        norm, with_bias = nn.LayerNorm if self.layer_norm else None, not self.tabular
        layers = mlp(*sizes, self.net_arch, self.activation_fn, norm, with_bias)
        for index, layer in enumerate(layers):
            if self.noisy and isinstance(layer, nn.Linear):
                layers[index] = NoisyLinear(layer.in_features, layer.out_features, with_bias)
        return layers

    def outputs(self, obs: PyTorchObs) -> Tensor:
        """Of shape (batch, actions, atoms): logits, or with one atom the scaled Q-values."""
        features = self.extract_features(obs, self.features_extractor)
        outputs = self.q_net(features).unflatten(1, (-1, self.n_atoms))
        return (
            dueling_values(self.value_net(features)[:, None], outputs) if self.dueling else outputs
        )

    def forward(self, obs: PyTorchObs) -> Tensor:
        if self.n_atoms == 1 and not self.dueling:
            return self.in_reward_units(super().forward(obs))
        outputs = self.outputs(obs)
        if self.n_atoms > 1:
            return outputs.softmax(dim=2) @ self.atoms
        return self.in_reward_units(outputs[:, :, 0])

    def streams(self) -> list[nn.Module]:
        return [self.value_net, self.q_net] if self.dueling else [self.q_net]

    def _predict_masked(self, observation: Any, deterministic: bool, masks: Any) -> Tensor:
        return best_legal(self(observation), masks)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in RAINBOW_ARGUMENTS}
        own["fitted_atoms"] = self._modules.get("fitted_atoms")
        return super()._get_constructor_parameters() | own


RAINBOW_ARGUMENTS = ("dueling", "noisy", "n_atoms", "v_min", "v_max", "layer_norm", "tabular")
