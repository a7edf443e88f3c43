"""What the policies of all four algorithms add to SB3's."""

from operator import attrgetter
from typing import Any, ClassVar, TypeVar

import torch
from gymnasium import spaces
from stable_baselines3.common.policies import BaseModel
from stable_baselines3.common.torch_layers import (
    BaseFeaturesExtractor,
    FlattenExtractor,
    create_mlp,
)
from stable_baselines3.common.utils import get_device
from torch import nn
from typing_extensions import Self

from sb3_extras import _migrations
from sb3_extras._checks import check_choice, copy_containers, refuse_unused, whole_number
from sb3_extras._glossary import documented
from sb3_extras._networks.atoms import Atoms
from sb3_extras._networks.images import extractor_for, is_other_frame
from sb3_extras._networks.layers import submodule
from sb3_extras._networks.memory import USUAL_UNITS, Memory, memory_of, output_size
from sb3_extras._networks.network import ValueNetwork, prepare_inputs
from sb3_extras._networks.normalizer import ObservationNormalizer, normalizable_keys
from sb3_extras._networks.norms import add_norms, normed_weights, to_unit_length
from sb3_extras._networks.predictor import Predictor
from sb3_extras._networks.recalled import BesideMemory
from sb3_extras._networks.reward_scale import RewardScale
from sb3_extras._networks.weight_sample import parameters_in, sample_of, still_has
from sb3_extras._spaces import ActionFormat, by_key

_LEFT_BY_STEP = "left_by_step"  # A buffer: a sample of the acting network's parameters.
_is_training = attrgetter("training")

Part = TypeVar("Part", bound=BaseModel)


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


def keys_to_normalize(space: spaces.Space, extractor: type, scale_all_frames: bool) -> list[Any]:
    """A filter would see one pattern differently at each pixel, if each had its own scale."""
    return normalizable_keys(space, extractor is FlattenExtractor or not scale_all_frames)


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

    layer_norm: bool
    unit_weights: bool
    averaged: bool
    memory_steps = 0  # The model's `memory` when it was built, as a number.
    _deploys_average = True

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        *args: Any,
        normalize_observations: bool = False,
        scale_all_frames: bool = True,
        memory_steps: int = 0,
        memory_units: int | None = None,
        **kwargs: Any,
    ) -> None:
        check_choice("normalize_observations", normalize_observations, (True, False))
        options = kwargs | {"scale_all_frames": scale_all_frames}
        extractor = extractor_for(self._default_extractor, observation_space, options)
        keys = keys_to_normalize(observation_space, extractor, scale_all_frames)
        if normalize_observations and not keys:
            raise ValueError(
                f"normalize_observations has nothing to work on in {observation_space}: "
                "images and discrete observations already have a fixed scale"
            )
        self.normalize_observations = normalize_observations
        self.scale_all_frames = scale_all_frames
        self._actions = ActionFormat(action_space)
        if memory_steps:
            self.memory_steps, units = memory_steps, memory_units
            self.memory_units = whole_number(
                "memory_units", USUAL_UNITS if units is None else units, 1
            )
        else:
            refuse_unused("the model has no memory", memory_units=memory_units)
        kwargs = copy_containers(kwargs) | {"features_extractor_class": extractor}
        super().__init__(observation_space, action_space, *args, **kwargs)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(_migrations.module_state(type(self), state))

    @classmethod
    def load(cls, path: str, device: torch.device | str = "auto") -> Self:
        # SB3's, but by way of the CPU: the statistics are float64, which MPS does not have.
        saved = torch.load(path, map_location="cpu", weights_only=False)
        policy = cls(**_migrations.policy_arguments(saved["data"]))
        policy.load_state_dict(saved["state_dict"])
        return policy.to(get_device(device))

    def make_features_extractor(self) -> BaseFeaturesExtractor:
        extractor = super().make_features_extractor()
        if not self.memory_steps:
            return extractor
        width = output_size(extractor.features_dim, self._actions, self.memory_units)
        return BesideMemory(self.observation_space, extractor, width)

    def _add_memory(self) -> None:
        """All networks read it, and the critics' loss alone trains it."""
        if getattr(self, "share_features_extractor", False):
            raise ValueError(
                "share_features_extractor is not possible with memory: the critics' gradient, "
                "which it stops, is what trains the memory"
            )
        if getattr(self, "tabular", False):
            raise ValueError("tabular is not possible with memory, which no table can hold")
        extractor = super().make_features_extractor()
        self.memory = Memory(self, extractor, self.memory_steps, self.memory_units)
        optimizer = getattr(self, "critic", self).optimizer
        optimizer.add_param_group({"params": [*self.memory.parameters()]})

    def _with_scales(self, network: Part) -> Part:
        """Gives it the policy's one normaliser and one reward scale."""
        space = self.observation_space
        if self.normalize_observations and "normalizer" not in self._modules:
            keys = keys_to_normalize(space, self.features_extractor_class, self.scale_all_frames)
            self.normalizer = ObservationNormalizer(space, keys)
        has_frames = self.normalize_images and any(map(is_other_frame, by_key(space).values()))
        prepare_inputs(
            network, self._modules.get("normalizer"), has_frames and self.scale_all_frames
        )
        if isinstance(network, ValueNetwork):
            if "reward_scale" not in self._modules:
                self.reward_scale = RewardScale()
            network.reward_scale = self.reward_scale
        for owner in (self, network):  # As in SB3, a state dict ends with the last layer.
            for name in [name for name, each in owner.named_children() if [*each.parameters()]]:
                owner._modules[name] = owner._modules.pop(name)
        return network

    def _deployed(self) -> nn.Module:
        """The network behind `predict`. An average knows nothing of changes that a script made."""
        acting = submodule(self, self._acting)
        if not self.averaged:
            return acting
        left = self._buffers.get(_LEFT_BY_STEP)
        if left is not None and not (torch.compiler.is_compiling() or torch.jit.is_tracing()):
            vars(self)["_deploys_average"] = still_has(acting, left)
        return submodule(self, f"{self._acting}_target") if self._deploys_average else acting

    def _restart_average(self) -> bool:
        """If a script has changed the acting network, the average begins again from there."""
        acting = submodule(self, self._acting)
        if is_changed := self.averaged and self._deployed() is acting:
            self._new_average(acting).load_state_dict(acting.state_dict())
            self.register_buffer(_LEFT_BY_STEP, self._sample())
        return is_changed

    def _new_average(self, acting: nn.Module) -> nn.Module:
        """A target network is the script's to replace."""
        return submodule(self, f"{self._acting}_target")

    def _sample(self) -> torch.Tensor:
        return sample_of(parameters_in(submodule(self, self._acting)))

    def _note_own_step(self) -> None:
        """After a change of the acting network which the average is to follow."""
        left, now = self._buffers.get(_LEFT_BY_STEP), self._sample()
        if left is not None and left.shape == now.shape:
            left.copy_(now)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        if (left := self._buffers.get(_LEFT_BY_STEP)) is not None:
            # An average that is loaded belongs to its network.
            names = [*dict(submodule(self, self._acting).named_parameters(remove_duplicate=False))]
            own = [state_dict.get(f"{prefix}{self._acting}.{name}") for name in names]
            has_average = f"{prefix}{self._acting}_target.{names[-1]}" in state_dict
            if has_average and all(each is not None for each in own):
                left = found if (found := sample_of(own)).shape == left.shape else left  # type: ignore[arg-type]
            state_dict.setdefault(prefix + _LEFT_BY_STEP, left)
        super()._load_from_state_dict(state_dict, prefix, *args)

    def _shared_atoms(self, count: int) -> Atoms:
        if not hasattr(self, "atoms"):
            self.atoms = Atoms(count)
        return self.atoms

    def _finish_networks(self) -> None:
        if self.memory_steps:
            self._add_memory()
        for network in [*self.children()]:  # A subclass may have made some itself.
            if isinstance(network, BaseModel):
                self._with_scales(network)
        if self.unit_weights:
            if not (weights := normed_weights(self)):
                raise ValueError("unit_weights would have no effect: no linear layer has a norm")
            to_unit_length(weights)
        if self.averaged:
            self.register_buffer(_LEFT_BY_STEP, self._sample())

    def _architecture(self) -> dict[str, Any]:
        names = ("net_arch", "normalize_observations", "scale_all_frames")
        names += ("memory_steps", "memory_units") if self.memory_steps else ()  # type: ignore[assignment]
        return {name: getattr(self, name) for name in (*names, *self._architecture_names)}

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return super()._get_constructor_parameters() | self._architecture()

    def set_training_mode(self, mode: bool) -> None:
        # SB3 asks for evaluation mode on every step, and walking the modules would double its cost.
        networks: Any = self._modules.values()
        if mode or self.training or any(map(_is_training, networks)):
            super().set_training_mode(mode)
            if mode and (memory := memory_of(self)) is not None:
                memory.train()
            for network in networks if not mode else ():
                network.eval()
