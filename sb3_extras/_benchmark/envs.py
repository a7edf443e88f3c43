"""Makes an env without the warnings that every copy of it would repeat."""

import importlib
import warnings

import gymnasium as gym

from sb3_extras._input.games import add_games_named_in


def make_env(name: str, max_episode_steps: int | None = None) -> gym.Env:
    add_games_named_in(name)
    if "mujoco" in str(gym.spec(name).entry_point):
        # Otherwise MuJoCo repeats a warning for every copy, and logs it in the working directory.
        importlib.import_module("mujoco").set_mju_user_warning(warnings.warn)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*is (out of date|deprecated)")
        return gym.make(name, max_episode_steps=max_episode_steps)
