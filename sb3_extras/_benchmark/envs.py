"""Makes an env without the warnings that every copy of it would repeat."""

import importlib
import warnings

import gymnasium as gym


def make_env(name: str, max_episode_steps: int | None = None) -> gym.Env:
    if "mujoco" in str(gym.spec(name).entry_point):
        # Otherwise MuJoCo repeats a warning for every copy, and logs it in the working directory.
        importlib.import_module("mujoco").set_mju_user_warning(warnings.warn)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*is (out of date|deprecated)")
        return gym.make(name, max_episode_steps=max_episode_steps)
