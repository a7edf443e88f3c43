"""The normalisers in a model's env, which an export needs in order to take raw observations."""

import math
import os
import pickle
from typing import Any, Literal, NamedTuple

import gymnasium as gym
import numpy as np
from stable_baselines3.common import vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_extras._acting.env_wrappers import layers_from, normalizes_inside
from sb3_extras._acting.vector_env import GymnasiumVecEnv
from sb3_extras._base.algorithm import ExtrasAlgorithm
from sb3_extras._spaces import by_key

GivenNormalizer = VecNormalize | str | os.PathLike[str] | Literal[False] | None

_OF_GYMNASIUM = (gym.wrappers.NormalizeObservation, gym.wrappers.vector.NormalizeObservation)
_PASSING_ON = (VecNormalize, vec_env.VecMonitor, vec_env.VecCheckNan, vec_env.VecVideoRecorder)
_HOLDERS = (GymnasiumVecEnv, vec_env.DummyVecEnv, gym.vector.SyncVectorEnv)
_LIBRARIES = ("gymnasium", "stable_baselines3", "sb3_contrib", "rl_zoo3", "sb3_extras")
_WAY_OUT = (
    "For an export that takes normalised observations, as `predict` does, pass "
    "vec_normalize=False (--no-vec-normalize)."
)


class Standardization(NamedTuple):
    """Of one part of the observation, in float64, with the result clipped."""

    key: str | None
    mean: np.ndarray
    std: np.ndarray
    clip: float


def standardizations(model: ExtrasAlgorithm, given: GivenNormalizer) -> list[Standardization]:
    """In the order in which they apply."""
    if given is False:
        return []
    steps = _of_gymnasium(model)
    if given is None and model.trained_under_vec_normalize:
        given = _own_vec_normalize(model)
    if given is not None:
        steps += _of_vec_normalize(given if isinstance(given, VecNormalize) else _load(given))
    parts = by_key(model.observation_space)
    for key, mean, *_ in steps:
        if key not in parts or (mean.shape or (1,)) != parts[key].shape:
            raise ValueError(
                f"The env's normaliser is for the shape {mean.shape}, which is not what the model "
                f"takes. It is another run's, or a wrapper such as VecFrameStack came after it. "
                f"{_WAY_OUT}"
            )
    return steps


def _own_vec_normalize(model: ExtrasAlgorithm) -> VecNormalize:
    wrappers = [each for each in layers_from(model.env) if isinstance(each, VecNormalize)]
    wrappers = [each for each in wrappers if each.norm_obs]
    if len(wrappers) > 1:
        raise ValueError(f"The model's env has {len(wrappers)} VecNormalize wrappers. {_WAY_OUT}")
    if not wrappers or any(_is_new(each, model) for each in by_key(wrappers[0].obs_rms).values()):
        raise ValueError(
            "The model was trained under a VecNormalize, whose statistics it does not hold. Pass "
            f"that wrapper or its file as vec_normalize (--vec-normalize). {_WAY_OUT}"
        )
    return wrappers[0]


def _is_new(moments: Any, model: ExtrasAlgorithm) -> bool:
    """As when a trained model was loaded with a wrapper that was not."""
    untouched = moments.count < 1 and not moments.mean.any() and (moments.var == 1).all()
    return bool(untouched and model.num_timesteps)


def _of_vec_normalize(wrapper: VecNormalize) -> list[Standardization]:
    return [
        Standardization(key, each.mean, np.sqrt(each.var + wrapper.epsilon), wrapper.clip_obs)
        for key, each in (by_key(wrapper.obs_rms) if wrapper.norm_obs else {}).items()
    ]


def _of_gymnasium(model: ExtrasAlgorithm) -> list[Standardization]:
    had_one = model._env_normalized_inside
    if not (normalizes_inside(model.env) if had_one is None and model.env else had_one):
        return []
    obstacle = "the model has no one env, in this process, that holds its statistics"
    layers = [*layers_from(model.env)]
    found = [each for each in layers if type(each) in _OF_GYMNASIUM]
    if len(found) == 1 and not _is_new(moments := found[0].obs_rms, model):
        after = [each for each in layers[: layers.index(found[0])] if not _passes_on(each)]
        if not after:
            std = np.sqrt(moments.var + found[0].epsilon, dtype=float)
            return [Standardization(None, moments.mean.astype(float), std, math.inf)]
        obstacle = f"{type(after[-1]).__name__} may change the observations after it"
    raise ValueError(
        f"The model was trained under NormalizeObservation or the like, which cannot be exported: "
        f"{obstacle}. {_WAY_OUT}"
    )


def _passes_on(layer: Any) -> bool:
    """Whether it is known to leave the observations as they are, a VecNormalize apart."""
    if not isinstance(layer, gym.Wrapper | gym.vector.VectorWrapper):
        return type(layer) in _PASSING_ON or isinstance(layer, _HOLDERS)
    if isinstance(layer, gym.ObservationWrapper | gym.vector.VectorObservationWrapper):
        return False
    # To change observations, it would have to change the first one.
    is_known = type(layer).reset.__module__.partition(".")[0] in _LIBRARIES
    has_same_space = layer.observation_space == layer.env.observation_space
    return is_known and has_same_space and "Observation" not in type(layer).__name__


def _load(path: str | os.PathLike[str]) -> VecNormalize:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"vec_normalize must be a VecNormalize, its file or False, not {path!r}")
    with open(path, "rb") as file:
        try:
            wrapper = pickle.load(file)
        except (pickle.UnpicklingError, EOFError) as error:
            raise ValueError(f"{path} is truncated, or is not a saved VecNormalize") from error
    if not isinstance(wrapper, VecNormalize):
        raise ValueError(f"{path} holds a {type(wrapper).__name__}, not a VecNormalize")
    return wrapper
