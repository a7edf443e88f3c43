"""DelayedTD3's policies. Saved models name this module, so it must stay."""

from typing import Any

from stable_baselines3.common.policies import ContinuousCritic
from stable_baselines3.common.torch_layers import (
    BaseFeaturesExtractor,
    CombinedExtractor,
    NatureCNN,
)
from stable_baselines3.td3.policies import TD3Policy
from torch import nn

from sb3_extras._checks import check_choice, whole_number
from sb3_extras._networks.policy import ExtrasPolicy

__all__ = ["CnnPolicy", "MlpPolicy", "MultiInputPolicy"]


class MlpPolicy(ExtrasPolicy, TD3Policy):
    """SB3's TD3 policy, with two hidden layers of 256 by default.

    :param layer_norm: whether the critics have a LayerNorm before each activation.
    """

    _architecture_names = ("n_critics", "layer_norm")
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
        **kwargs: Any,
    ) -> None:
        check_choice("layer_norm", layer_norm, (True, False))
        self.layer_norm = layer_norm
        given = self._default_n_critics if n_critics is None else n_critics
        kwargs["n_critics"] = self.n_critics = whole_number("n_critics", given, 1)
        net_arch = [256, 256] if net_arch is None else net_arch
        super().__init__(observation_space, action_space, lr_schedule, net_arch, *args, **kwargs)

    def make_critic(
        self, features_extractor: BaseFeaturesExtractor | None = None
    ) -> ContinuousCritic:
        critic = super().make_critic(features_extractor)
        networks: Any = critic.q_networks if self.layer_norm else []
        for network in networks:
            for index in reversed(range(0, len(network) - 1, 2)):
                network.insert(index + 1, nn.LayerNorm(network[index].out_features))
        return critic


class CnnPolicy(MlpPolicy):
    _default_extractor = NatureCNN


class MultiInputPolicy(MlpPolicy):
    _default_extractor = CombinedExtractor
