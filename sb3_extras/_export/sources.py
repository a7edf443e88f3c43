"""What every export starts from: a model and maybe a VecNormalize, or their files."""

import os
import pickle
import warnings
from typing import Any

from stable_baselines3.common.vec_env import VecNormalize

from sb3_extras._algorithms import LOADERS
from sb3_extras._base.algorithm import ExtrasAlgorithm
from sb3_extras._saving import model_file
from sb3_extras._saving.files import reading


def read_sources(
    caller: str,
    model: ExtrasAlgorithm | str | os.PathLike[str],
    vec_normalize: VecNormalize | str | os.PathLike[str] | None,
) -> tuple[ExtrasAlgorithm, VecNormalize | None]:
    if isinstance(model, str | os.PathLike):
        model = _load_model(model)
    if not isinstance(model, ExtrasAlgorithm):
        raise TypeError(
            f"{caller} takes a model of sb3_extras or its file, not a {type(model).__name__}. "
            "For a stock DQN, TD3 or DDPG, pass the file."
        )
    if vec_normalize is not None and not isinstance(vec_normalize, VecNormalize):
        vec_normalize = _load_vec_normalize(vec_normalize)
    if vec_normalize is None and model.trained_under_vec_normalize:
        warnings.warn(
            "The model was trained under a VecNormalize, which is not in the export. For one "
            "that takes raw observations, pass it as vec_normalize (--vec-normalize).",
            stacklevel=3,
        )
    return model, vec_normalize


def moments_by_key(wrapper: VecNormalize, parts: dict[Any, Any]) -> dict[Any, Any]:
    if not wrapper.norm_obs:
        return {}
    moments: Any = wrapper.obs_rms if isinstance(wrapper.obs_rms, dict) else {None: wrapper.obs_rms}
    for key, each in moments.items():
        if key not in parts or each.mean.shape != parts[key].shape:
            raise ValueError(
                f"The VecNormalize is for {wrapper.observation_space}, which is not what the model "
                "takes. It is another run's, or a wrapper such as VecFrameStack came after it."
            )
    return moments


def _load_model(path: str | os.PathLike[str]) -> ExtrasAlgorithm:
    with reading(path, "zip") as file:
        saved_by = model_file.algorithm_of(model_file.read_header(file, path))
    if saved_by not in LOADERS:
        raise ValueError(f"{path} was saved by {saved_by}, not by one of {', '.join(LOADERS)}")
    # The buffer plays no part, and HER's could not be built without an env.
    no_buffer: dict[str, Any] = {"replay_buffer_class": None, "replay_buffer_kwargs": {}}
    return LOADERS[saved_by].load(path, device="cpu", custom_objects=no_buffer)


def _load_vec_normalize(path: str | os.PathLike[str]) -> VecNormalize:
    with open(path, "rb") as file:
        try:
            wrapper = pickle.load(file)
        except (pickle.UnpicklingError, EOFError) as error:
            raise ValueError(f"{path} is truncated, or is not a saved VecNormalize") from error
    if not isinstance(wrapper, VecNormalize):
        raise ValueError(f"{path} holds a {type(wrapper).__name__}, not a VecNormalize")
    return wrapper
