"""From a model's arguments, or its file, to the arguments of its policy."""

from typing import Any

from gymnasium import spaces

from sb3_extras._checks import check_net_arch
from sb3_extras._networks.normalizer import normalizable_keys
from sb3_extras._networks.policy import ExtrasPolicy


def policy_options(
    policy_class: type, given: dict[str, Any], as_built: dict[str, Any], normalize: bool
) -> dict[str, Any]:
    """:param as_built: what a loaded model's file says of the networks' shapes."""
    if "normalize_observations" in given:
        raise ValueError("Pass normalize_observations to the model, not in policy_kwargs")
    # A user's subclass passes values of its own, which must not be given twice.
    is_ours = policy_class.__module__.startswith("sb3_extras.")
    if is_ours and given.get("net_arch") is not None:
        check_net_arch(given["net_arch"])
    options = (as_built if is_ours else {}) | given
    options.pop("normalize_observations", None)
    return options | {"normalize_observations": True} if normalize else options


def should_normalize(
    wanted: bool | str,
    as_built: bool | None,
    policy_class: type,
    observation_space: spaces.Space,
    done_by_env: bool,
) -> bool:
    is_able = issubclass(policy_class, ExtrasPolicy)
    if as_built is not None:
        if wanted not in ("auto", as_built):
            raise ValueError("normalize_observations cannot change: the networks depend on it")
        return as_built
    if wanted == "auto":
        return is_able and not done_by_env and bool(normalizable_keys(observation_space))
    if wanted and not is_able:
        raise ValueError("normalize_observations needs one of sb3_extras' policies")
    return bool(wanted)
