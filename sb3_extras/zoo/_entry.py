"""The rules for an entry's keys and values. Text that the zoo evaluates is left to it."""

from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_extras._base.algorithm import ExtrasAlgorithm
from sb3_extras._input.errors import InputError
from sb3_extras._input.names import choose, mapping
from sb3_extras._input.settings import (
    Settings,
    activation_class,
    argument_defaults,
    check_noise,
    check_sizes,
    check_switches,
    count,
    normalize_options,
    value_of,
    whole_if_possible,
)

_MAX_STEPS = 10**12
# What these hold goes to the user's own code, which may well want the text "false".
_VERBATIM = ("env_kwargs", "monitor_kwargs", "env_wrapper", "vec_env_wrapper", "callback")
_COUNTS = ("n_timesteps", "n_envs", "frame_stack")
_ZOO_KEYS = (*_VERBATIM, *_COUNTS, "policy", "normalize", "noise_type", "noise_std")
_FLAGS = ("seed", "device", "verbose", "tensorboard_log")


def known_keys(cls: type[BaseAlgorithm]) -> list[str]:
    return [*_ZOO_KEYS, *argument_defaults(cls)]


def with_proper_keys(typed: object, cls: type[BaseAlgorithm]) -> Settings:
    known, of_policy = known_keys(cls), argument_defaults(cls.policy_aliases[first_policy(cls)])
    for key in mapping(typed):
        if key in of_policy and key not in known:
            raise InputError(f"{key} belongs in policy_kwargs")
        if key in _FLAGS:
            raise InputError(f"{key} is not a setting; pass --{key.replace('_', '-')}")
    return mapping(typed, known, "setting")


def first_policy(cls: type[BaseAlgorithm]) -> str:
    return next(iter(cls.policy_aliases))


def with_proper_values(typed: Settings, cls: type[BaseAlgorithm]) -> Settings:
    defaults = argument_defaults(cls)
    settings = {
        key: whole_if_possible(value) if key in _COUNTS or type(defaults.get(key)) is int else value
        for key, value in _read_texts(typed).items()
        # The zoo's scripts take these for set if the key is there.
        if value is not None or key not in (*_ZOO_KEYS, "replay_buffer_class")
    }
    if "n_timesteps" not in settings:
        raise InputError("n_timesteps is missing; add it, or pass -n")
    count("n_timesteps", settings["n_timesteps"], 0, _MAX_STEPS)
    check_sizes({key: value for key, value in settings.items() if key not in _VERBATIM})
    check_noise(settings)
    if "normalize" in settings:
        settings["normalize"] = _normalize(settings["normalize"])

    policy = settings.setdefault("policy", first_policy(cls))
    if not isinstance(policy, type) and "." not in str(policy):
        settings["policy"] = choose(policy, cls.policy_aliases, "policy")
    policy_kwargs = settings.get("policy_kwargs")
    if not isinstance(policy_kwargs, dict):
        policy_kwargs = {}
    if isinstance(policy_kwargs.get("activation_fn"), str):
        policy_kwargs["activation_fn"] = activation_class(policy_kwargs["activation_fn"])
    if not issubclass(cls, ExtrasAlgorithm):
        check_switches(settings, defaults)
        check_switches(policy_kwargs, argument_defaults(cls.policy_aliases[first_policy(cls)]))
    return settings


def _read_texts(value: Any) -> Any:
    """A copy in which "64", "false" and "None" are what they spell."""
    if type(value) is dict:
        verbatim = (*_VERBATIM, "features_extractor_kwargs")
        return {key: item if key in verbatim else _read_texts(item) for key, item in value.items()}
    if type(value) is list:
        return [_read_texts(item) for item in value]
    return value_of(value) if isinstance(value, str) else value


def _normalize(value: object) -> object:
    if value in (True, False):
        return bool(value)
    if isinstance(value, str) and value.startswith(("dict(", "{")):
        return value
    return normalize_options(value)
