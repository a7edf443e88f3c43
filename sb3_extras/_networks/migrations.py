"""Reads the state dicts and pickled policies of formats 1 and 2, and of SB3."""

import math
from typing import Any

import torch
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

_FORMER_CLIP = 5.0
UNKNOWN = 2**62  # How many transitions lie behind values that were learned elsewhere.


class NormalizedExtractor(BaseFeaturesExtractor):
    """In such a pickle, this stands where a network's extractor would."""

    normalizer: nn.Module
    extractor: nn.Module

    def forward(self, observations: Any) -> torch.Tensor:
        return self.extractor(self.normalizer(observations))


def unwrap_extractor(network: nn.Module, state: dict[str, Any], prefix: str) -> None:
    """Renames the keys that a `NormalizedExtractor` gave."""
    wrapper = f"{prefix}features_extractor."
    was_wrapped = f"{wrapper}normalizer.moments.0.count" in state
    if not was_wrapped or isinstance(network.features_extractor, NormalizedExtractor):
        return
    for key in [key for key in state if key.startswith(wrapper)]:
        part, _, rest = key.removeprefix(wrapper).partition(".")
        state[wrapper + rest if part == "extractor" else f"{prefix}{part}.{rest}"] = state.pop(key)


def policy_arguments(saved: dict[str, Any]) -> dict[str, Any]:
    """Of bytes, only SB3's images were divided by 255."""
    return {"scale_all_frames": False} | saved


def add_limits(state: dict[str, Any], prefix: str) -> None:
    """Every entry of a normaliser had the same ones."""
    if (mean := state.get(f"{prefix}mean")) is not None and f"{prefix}low" not in state:
        state[f"{prefix}high"] = torch.full(mean.shape, _FORMER_CLIP)
        state[f"{prefix}low"] = -state[f"{prefix}high"]


def convert_reward_moments(policy: nn.Module, state: dict[str, Any], prefix: str) -> None:
    """ACOff's critics and atoms were in units of the rewards' root mean square, if it was on."""
    if f"{prefix}reward_moments.mean" not in state:
        return
    mean, variance, _ = (
        state.pop(f"{prefix}reward_moments.{name}").item() for name in ("mean", "variance", "count")
    )
    unit = math.sqrt(variance + mean**2) or 1.0
    was_on = policy.get_submodule("reward_scale").is_in_use is not False
    if (atoms := state.get(f"{prefix}atoms.values")) is not None:
        low, high = state[f"{prefix}atoms.seen"].tolist()
        if low < high:  # Their span tells the scale that they were last given, perhaps long ago.
            shrunk = 1.2 * (2 * high - low) / (atoms[-1] - atoms[0]).item()
            was_on = was_on and not math.isclose(shrunk, 1, rel_tol=1e-5)
    if not was_on:
        return
    for key in [key for key in state if key.startswith(prefix) and key.endswith("atoms.values")]:
        state[key] = state[key] * unit
    for name, module in policy.named_modules(prefix=prefix[:-1], remove_duplicate=False):
        if module is policy.reward_scale:
            state[f"{name}.unit"] = torch.tensor(unit)
            state[f"{name}.n_transitions"] = torch.tensor(UNKNOWN)


def fill_if_absent(scale: nn.Module, state: dict[str, Any], prefix: str) -> None:
    """Weights that come without a scale, as SB3's do, are for one that was never fitted."""
    own = {prefix + name: value for name, value in scale._buffers.items()}
    if state.keys().isdisjoint(own):
        state.update(own)
