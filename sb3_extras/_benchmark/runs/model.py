"""Builds a run's env and model from its settings, as the RL Zoo would."""

import copy
from collections.abc import Callable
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
from stable_baselines3.common.torch_layers import FlattenExtractor, NatureCNN
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from sb3_extras._acting.lean_vec_env import dummy_vec_env
from sb3_extras._benchmark.algorithms import CLASSES, is_stock
from sb3_extras._benchmark.envs import make_env
from sb3_extras._benchmark.results import Run
from sb3_extras._benchmark.runs.check_tasks import SmallCnn
from sb3_extras._checks import check_number, schedule_of
from sb3_extras._input.errors import InputError
from sb3_extras._input.names import choose
from sb3_extras._input.settings import activation_class, check_noise, normalize_options, policy_for

# These do not go to the constructor as keywords. All but the last are the zoo's.
OWN_KEYS = ("policy", "n_envs", "normalize", "noise_type", "noise_std", "training_reward_factor")
EXTRACTORS = {cls.__name__: cls for cls in (FlattenExtractor, NatureCNN, SmallCnn)}
NOISES = {"normal": NormalActionNoise, "ornstein-uhlenbeck": OrnsteinUhlenbeckActionNoise}


def make_training_env(run: Run, max_episode_steps: int | None = None) -> VecEnv:
    settings = run.settings
    factor = settings.get("training_reward_factor", 1)
    check_number("training_reward_factor", factor, above=True)

    def make_one() -> gym.Env:
        env = make_env(run.env, max_episode_steps)
        if factor == 1:
            return env
        return gym.wrappers.TransformReward(env, lambda reward: float(reward) * factor)

    env = make_vec_env(make_one, settings.get("n_envs", 1), run.seed, vec_env_cls=_dummy)  # type: ignore[arg-type]
    normalize = settings.get("normalize", False)
    if normalize is False:
        return env
    options = {} if normalize is True else normalize_options(normalize)
    if "gamma" in settings:
        options["gamma"] = settings["gamma"]
    return VecNormalize(env, **options)


def _dummy(makers: list[Callable[[], gym.Env]]) -> VecEnv:
    return dummy_vec_env([make() for make in makers])


def make_model(run: Run, env: VecEnv) -> BaseAlgorithm:
    # Stock constructors write into the dicts that they are given.
    settings = copy.deepcopy(run.settings)
    keywords = {key: value for key, value in settings.items() if key not in OWN_KEYS}
    if isinstance(keywords.get("train_freq"), list):
        keywords["train_freq"] = tuple(keywords["train_freq"])
    if settings.get("noise_type") is not None or settings.get("noise_std") is not None:
        keywords["action_noise"] = _noise(settings, env.action_space)
    if is_stock(run.algorithm):  # ours read "lin_1e-3" themselves
        for key in ("learning_rate", "clip_range", "clip_range_vf"):
            if isinstance(keywords.get(key), str):
                keywords[key] = schedule_of(key, keywords[key].lower())
    policy_kwargs = keywords.get("policy_kwargs") or {}
    if "activation_fn" in policy_kwargs:
        policy_kwargs["activation_fn"] = activation_class(str(policy_kwargs["activation_fn"]))
    if "features_extractor_class" in policy_kwargs:
        name = choose(policy_kwargs["features_extractor_class"], EXTRACTORS, "features extractor")
        policy_kwargs["features_extractor_class"] = EXTRACTORS[name]
    cls: Callable[..., BaseAlgorithm] = CLASSES[run.algorithm]
    policy = policy_for(env.observation_space, settings["policy"])
    model = cls(policy, env, seed=run.seed, device="cpu", **keywords)
    model.set_logger(Logger(None, []))  # the default one leaves a temporary folder behind
    return model


def _noise(settings: dict[str, Any], space: gym.Space) -> ActionNoise:
    if not isinstance(space, gym.spaces.Box):
        raise InputError(f"noise_type needs Box actions, not {space}")
    check_noise(settings)
    noise = NOISES[choose(settings["noise_type"], NOISES, "noise_type")]
    return noise(np.zeros(space.shape), settings["noise_std"] * np.ones(space.shape))
