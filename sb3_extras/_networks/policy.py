"""What the policies of all four algorithms add to SB3's."""

from operator import attrgetter
from typing import Any, ClassVar

import torch
from gymnasium import spaces
from stable_baselines3.common.torch_layers import (
    BaseFeaturesExtractor,
    FlattenExtractor,
    create_mlp,
)
from stable_baselines3.common.utils import get_device
from torch import nn
from typing_extensions import Self

from sb3_extras._checks import check_choice, copy_containers, refuse_unused
from sb3_extras._glossary import documented
from sb3_extras._networks.atoms import Atoms
from sb3_extras._networks.images import extractor_for
from sb3_extras._networks.layers import submodule
from sb3_extras._networks.normalizer import (
    NormalizedExtractor,
    ObservationNormalizer,
    normalizable_keys,
)
from sb3_extras._networks.norms import add_norms, normed_weights, to_unit_length
from sb3_extras._networks.predictor import Predictor
from sb3_extras._spaces import ActionFormat

_is_training = attrgetter("training")


def mlp(
    n_inputs: int,
    n_outputs: int,
    net_arch: list[int],
    activation_fn: type[nn.Module],
    norm: type[nn.Module] | None = None,
    with_bias: bool = True,
) -> nn.Sequential:
    layers = create_mlp(n_inputs, n_outputs, net_arch, activation_fn, with_bias=with_bias)
    return add_norms(nn.Sequential(*layers), norm)


def fits_a_table(observations: spaces.Space, actions: spaces.Space) -> bool:
    return isinstance(observations, spaces.Discrete) and isinstance(actions, spaces.Discrete)


def check_table(observations: spaces.Space, actions: spaces.Space, **of_networks: Any) -> None:
    """A table is one linear layer on the one-hot state. A bias would be shared by all states."""
    if not fits_a_table(observations, actions):
        raise ValueError(
            f"tabular needs Discrete observations and actions, not {observations} and {actions}"
        )
    given = {k: v for k, v in of_networks.items() if v and v is not FlattenExtractor}
    refuse_unused("a table has no other layers", **given)


@documented
class ExtrasPolicy(Predictor):
    """Comes before the SB3 policy among a class's bases."""

    _default_extractor: ClassVar[type[BaseFeaturesExtractor]] = FlattenExtractor
    # The attributes that fix the networks' shapes. Models store them, so that a later change of
    # a default cannot keep a file from loading.
    _architecture_names: ClassVar[tuple[str, ...]] = ()
    _acting: ClassVar[str]  # The network that chooses actions.

    # For released policies, which are unpickled without `__init__`.
    layer_norm = unit_weights = averaged = tabular = False

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        *args: Any,
        normalize_observations: bool = False,
        **kwargs: Any,
    ) -> None:
        check_choice("normalize_observations", normalize_observations, (True, False))
        if normalize_observations and not normalizable_keys(observation_space):
            raise ValueError(
                f"normalize_observations has nothing to work on in {observation_space}: "
                "images and discrete observations already have a fixed scale"
            )
        self.normalize_observations = normalize_observations
        self._actions = ActionFormat(action_space)
        extractor = extractor_for(self._default_extractor, observation_space, kwargs)
        kwargs = copy_containers(kwargs) | {"features_extractor_class": extractor}
        super().__init__(observation_space, action_space, *args, **kwargs)

    @classmethod
    def load(cls, path: str, device: torch.device | str = "auto") -> Self:
        """SB3's, but by way of the CPU: the statistics are float64, which MPS does not have."""
        return super().load(path, "cpu").to(get_device(device))

    def make_features_extractor(self) -> BaseFeaturesExtractor:
        extractor = super().make_features_extractor()
        if not self.normalize_observations:
            return extractor
        if not hasattr(self, "normalizer"):
            self.normalizer = ObservationNormalizer(self.observation_space)
        return NormalizedExtractor(self.normalizer, extractor)

    def _deployed(self) -> nn.Module:
        """The network behind `predict`."""
        return submodule(self, f"{self._acting}_target" if self.averaged else self._acting)

    def _shared_atoms(self, count: int) -> Atoms:
        if not hasattr(self, "atoms"):
            self.atoms = Atoms(count)
        return self.atoms

    def _start_at_unit_length(self) -> None:
        if self.unit_weights:
            if not (weights := normed_weights(self)):
                raise ValueError("unit_weights would have no effect: no linear layer has a norm")
            to_unit_length(weights)

    def _architecture(self) -> dict[str, Any]:
        names = ("net_arch", "normalize_observations", *self._architecture_names)
        return {name: getattr(self, name) for name in names}

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return super()._get_constructor_parameters() | self._architecture()

    def set_training_mode(self, mode: bool) -> None:
        # SB3 asks for evaluation mode on every step, and walking the modules would double its cost.
        networks: Any = self._modules.values()
        if mode or self.training or any(map(_is_training, networks)):
            super().set_training_mode(mode)
            for network in networks if not mode else ():
                network.eval()
