"""From a model's arguments, or its file, to the arguments of its policy."""

from typing import Any

from gymnasium import spaces

from sb3_extras._checks import checked_net_arch
from sb3_extras._networks.images import FrameCNN, extractor_for
from sb3_extras._networks.normalizer import normalizable_keys
from sb3_extras._networks.policy import ExtrasPolicy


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
        # A filter would see one pattern differently at each pixel, if each had its own scale.
        extractor = extractor_for(policy_class._default_extractor, observation_space, given)
        is_scaled_frame = extractor is FrameCNN and _has_unit_scale(observation_space)
        return not is_scaled_frame and bool(normalizable_keys(observation_space))
    if wanted and not issubclass(policy_class, ExtrasPolicy):
        raise ValueError("normalize_observations needs one of sb3_extras' policies")
    return bool(wanted)
