"""What zoo files and suites both need to turn a typed setting into an argument."""

import inspect
import re
from typing import Any

from gymnasium import spaces
from stable_baselines3.common.vec_env import VecNormalize
from torch import nn
from torch.nn.modules import activation

from sb3_extras._checks import LIMITS
from sb3_extras._input.errors import InputError
from sb3_extras._input.names import choose, mapping

Settings = dict[str, Any]

# Stock classes check no size, so a file is checked against the limits of ours.
LARGEST = LIMITS | {"net_arch": LIMITS["A width in net_arch"]}

_NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
_WORDS = {"none": None, "null": None, "true": True, "false": False}


def value_of(text: str) -> str | float | None:
    """The number or word that a text spells, or else the text. YAML 1.1 reads `1e5` as text."""
    text = text.strip()
    if _NUMBER.fullmatch(text):
        return whole_if_possible(float(text))
    return _WORDS.get(text.lower(), text)


def whole_if_possible(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def count(name: str, value: object, low: int, high: int) -> int:
    whole = whole_if_possible(value)
    if type(whole) is not int or not low <= whole <= high:
        raise InputError(f"{name} must be a whole number from {low} to {high:,}, not {value!r:.80}")
    return whole


def check_sizes(value: object, name: str = "") -> None:
    if isinstance(value, dict):
        for key, item in value.items():
            check_sizes(item, name if name in LARGEST else key)
    elif isinstance(value, list):
        for item in value:
            check_sizes(item, name)
    elif name in ("n_envs", "frame_stack") and value is not None:
        count(name, value, 1, LARGEST[name])
    elif name in LARGEST and isinstance(value, int | float) and value > LARGEST[name]:
        raise InputError(f"the limit for {name} is {LARGEST[name]:,}, not {value!r:.80}")


def check_switches(settings: Settings, defaults: Settings) -> None:
    """Stock constructors would take a misspelt `false` for true; ours check for themselves."""
    for key, value in settings.items():
        if isinstance(defaults.get(key), bool) and isinstance(value, str):
            raise InputError(f"{key} must be true or false, not {value!r}")


def check_noise(settings: Settings) -> None:
    if (settings.get("noise_type") is None) != (settings.get("noise_std") is None):
        raise InputError("noise_type and noise_std go together: set both, or both to null")


def normalize_options(typed: object) -> Settings:
    """The arguments of `VecNormalize` in a `normalize` that is neither true nor false."""
    if not isinstance(typed, dict):
        raise InputError(f"normalize must be true, false or a mapping, not {typed!r}")
    defaults = argument_defaults(VecNormalize)
    options = mapping(typed, defaults, "key of normalize")
    check_switches(options, defaults)
    return options


def activation_class(name: str) -> type[nn.Module]:
    return getattr(activation, choose(name.removeprefix("nn."), activation.__all__, "activation"))


def policy_for(observation_space: spaces.Space, policy: str) -> str:
    """For a Dict, the counterpart of the MLP policy that a `default` entry names."""
    is_dict = isinstance(observation_space, spaces.Dict)
    return policy.replace("Mlp", "MultiInput") if is_dict else policy


def argument_defaults(cls: type) -> Settings:
    """Every argument that has a default. `**kwargs` leads on to the base class."""
    defaults: Settings = {}
    for base in cls.__mro__[:-1]:
        if "__init__" not in vars(base):
            continue
        parameters = inspect.signature(vars(base)["__init__"]).parameters.values()
        for parameter in parameters:
            if parameter.default is not parameter.empty:
                defaults.setdefault(parameter.name, parameter.default)
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
            break
    return defaults
