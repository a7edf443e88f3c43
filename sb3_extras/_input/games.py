"""MinAtar's ids need a call, and its import is slow, so they are added only when one is named."""

import importlib

import gymnasium as gym

from sb3_extras._input.errors import InputError


def add_games_named_in(text: str) -> None:
    if "minatar/" not in text.lower() or "MinAtar/Breakout-v0" in gym.registry:
        return
    try:
        importlib.import_module("minatar.gym").register_envs()
    except ModuleNotFoundError as error:
        advice = 'For MinAtar, run in a clone of sb3-extras: pip install ".[minatar]"'
        raise InputError(f"{error}. {advice}") from None
