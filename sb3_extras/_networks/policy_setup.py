"""From a model's arguments, or its file, to the arguments of its policy."""

from collections.abc import Callable
from typing import Any

import torch
from gymnasium import spaces
from torch import nn

from sb3_extras._checks import checked_net_arch
from sb3_extras._networks import migrations
from sb3_extras._networks.images import FrameCNN, extractor_for
from sb3_extras._networks.network import ValueNetwork, mark_initial, networks_of
from sb3_extras._networks.policy import ExtrasPolicy, keys_to_normalize
from sb3_extras._tape.support import is_known


def _has_usual_form(net_arch: Any) -> bool:
    parts = net_arch.values() if isinstance(net_arch, dict) else [net_arch]
    return all(
        isinstance(part, list) and all(type(width) is int and width > 0 for width in part)
        for part in parts
    )


def policy_options(
    policy_class: type, given: dict[str, Any], as_built: dict[str, Any], normalize: bool
) -> dict[str, Any]:
    """:param as_built: what a loaded model's file says of the networks' shapes."""
    if "normalize_observations" in given:
        raise ValueError("Pass normalize_observations to the model, not in policy_kwargs")
    # A user's subclass passes values of its own, which must not be given twice.
    is_ours = policy_class.__module__.startswith("sb3_extras.")
    options = (as_built if is_ours else {}) | given
    # A user's policy may give net_arch a form of its own.
    if (net_arch := given.get("net_arch")) is not None and (is_ours or _has_usual_form(net_arch)):
        checked = checked_net_arch(net_arch, given.get("n_critics") or 1)
        options["net_arch"] = checked if is_ours else net_arch
    options.pop("normalize_observations", None)
    scales_frames = not as_built or migrations.policy_arguments(as_built)["scale_all_frames"]
    if not scales_frames and issubclass(policy_class, ExtrasPolicy):
        options["scale_all_frames"] = False
    return options | {"normalize_observations": True} if normalize else options


def _has_unit_scale(space: spaces.Space) -> bool:
    return isinstance(space, spaces.Box) and space.low.min() >= -1 and space.high.max() <= 1


def should_normalize(
    wanted: bool | str,
    as_built: bool | None,
    policy_class: type,
    observation_space: spaces.Space,
    done_by_env: bool,
    given: dict[str, Any],
) -> bool:
    """:param given: the model's `policy_kwargs`."""
    if as_built is not None:
        if wanted not in ("auto", as_built):
            raise ValueError("normalize_observations cannot change: the networks depend on it")
        return as_built
    if wanted == "auto":
        if not issubclass(policy_class, ExtrasPolicy) or done_by_env:
            return False
        extractor = extractor_for(policy_class._default_extractor, observation_space, given)
        is_scaled_frame = extractor is FrameCNN and _has_unit_scale(observation_space)
        return not is_scaled_frame and bool(keys_to_normalize(observation_space, extractor, True))
    if wanted and not issubclass(policy_class, ExtrasPolicy):
        raise ValueError("normalize_observations needs one of sb3_extras' policies")
    return bool(wanted)


def use_reward_scale(wanted: bool | str, policy: nn.Module) -> bool:
    """Returns whether it is in use, which takes critics that can multiply by it."""
    critics = [each for name, each in policy.named_children() if name in ("critic", "q_net")]
    is_possible = isinstance(policy, ExtrasPolicy) and all(
        isinstance(each, ValueNetwork) for each in critics
    )
    if wanted is True and not is_possible:
        raise ValueError("normalize_rewards needs one of sb3_extras' policies, with its critics")
    if is_possible:
        scale: Any = policy.reward_scale
        scale.is_in_use = bool(wanted)
    return is_possible and bool(wanted)


def mark_random_networks(policy: nn.Module, build: Callable[[], nn.Module]) -> None:
    """The user's code may build a network with pretrained weights, or with a table to look up.

    Weights that come out the same when it is built once more are not random.
    """
    networks = twins = networks_of(policy)
    if not all(map(is_known, policy.modules())) or getattr(policy, "networks", None):
        with torch.random.fork_rng(devices=[]):
            twins = networks_of(build())
    for network, twin in zip(networks, twins, strict=True):
        pairs = zip(network.parameters(), twin.parameters(), strict=True)
        is_given = twins is not networks and any(
            own.unique().numel() > 1 and torch.equal(own, other) for own, other in pairs
        )
        is_frozen = not all(each.requires_grad for each in network.parameters())
        looks_up = any(isinstance(each, nn.Embedding) for each in network.modules())
        mark_initial(network, is_random=not (is_given or is_frozen or looks_up))
