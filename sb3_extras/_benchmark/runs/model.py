"""Builds a run's env and model from its settings, as the RL Zoo would."""

import copy
import importlib
import warnings
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.noise import (
    ActionNoise,
    NormalActionNoise,
    OrnsteinUhlenbeckActionNoise,
)
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecEnv, VecNormalize
from torch.nn.modules import activation

from sb3_extras._benchmark.algorithms import CLASSES, is_stock
from sb3_extras._benchmark.results import Run
from sb3_extras._input.errors import InputError, choose

# The zoo's own keys, which do not go to the constructor as keywords.
ZOO_KEYS = ("policy", "n_envs", "normalize", "noise_type", "noise_std")
NOISES = {"normal": NormalActionNoise, "ornstein-uhlenbeck": OrnsteinUhlenbeckActionNoise}


def make_env(run: Run, max_episode_steps: int | None = None) -> gym.Env:
    if "mujoco" in str(gym.spec(run.env).entry_point):
        # Otherwise MuJoCo repeats a warning for every copy, and logs it in the working directory.
        importlib.import_module("mujoco").set_mju_user_warning(warnings.warn)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*is (out of date|deprecated)")
        return gym.make(run.env, max_episode_steps=max_episode_steps)


def make_training_env(run: Run, max_episode_steps: int | None = None) -> VecEnv:
    settings = run.settings
    env = make_vec_env(
        lambda: make_env(run, max_episode_steps), settings.get("n_envs", 1), run.seed
    )
    normalize = settings.get("normalize", False)
    if not isinstance(normalize, bool | dict):
        raise InputError(f"normalize must be true, false or a mapping, not {normalize!r}")
    if normalize is False:
        return env
    options = {} if normalize is True else dict(normalize)
    if "gamma" in settings:
        options["gamma"] = settings["gamma"]
    return VecNormalize(env, **options)


def make_model(run: Run, env: VecEnv) -> BaseAlgorithm:
    # Stock constructors write into the dicts that they are given.
    settings = copy.deepcopy(run.settings)
    keywords = {key: value for key, value in settings.items() if key not in ZOO_KEYS}
    if isinstance(keywords.get("train_freq"), list):
        keywords["train_freq"] = tuple(keywords["train_freq"])
    if settings.get("noise_type") is not None or settings.get("noise_std") is not None:
        keywords["action_noise"] = _noise(settings, env.action_space)
    if is_stock(run.algorithm):  # ours read "lin_1e-3" themselves
        for key in ("learning_rate", "clip_range", "clip_range_vf"):
            if isinstance(keywords.get(key), str):
                keywords[key] = _linear_schedule(key, keywords[key])
    policy_kwargs = keywords.get("policy_kwargs") or {}
    if "activation_fn" in policy_kwargs:
        name = str(policy_kwargs["activation_fn"]).removeprefix("nn.")
        name = choose(name, activation.__all__, "activation")
        policy_kwargs["activation_fn"] = getattr(activation, name)
    cls = CLASSES[run.algorithm]
    model = cls(settings["policy"], env, seed=run.seed, device="cpu", **keywords)
    model.set_logger(Logger(None, []))  # the default one leaves a temporary folder behind
    return model


def _noise(settings: dict[str, Any], space: gym.Space) -> ActionNoise:
    if not isinstance(space, gym.spaces.Box):
        raise InputError(f"noise_type needs Box actions, not {space}")
    if settings.get("noise_type") is None or settings.get("noise_std") is None:
        raise InputError("noise_type and noise_std go together: set both, or both to null")
    noise = NOISES[choose(settings["noise_type"], NOISES, "noise_type")]
    return noise(np.zeros(space.shape), settings["noise_std"] * np.ones(space.shape))


def _linear_schedule(key: str, text: str) -> LinearSchedule:
    try:
        return LinearSchedule(float(text.lower().removeprefix("lin_")), end=0.0, end_fraction=1.0)
    except ValueError:
        raise InputError(f"{key} must be a number or like lin_1e-3, not {text!r}") from None
