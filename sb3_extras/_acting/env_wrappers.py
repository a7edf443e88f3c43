"""What an env's wrappers do to observations before a model sees them."""

from collections.abc import Iterator
from typing import Any

import gymnasium as gym
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecEnvWrapper, VecTransposeImage

from sb3_extras._acting.vector_env import GymnasiumVecEnv


def layers_from(env: Any) -> Iterator[Any]:
    """Outermost first, for as long as there is only one env inside, and it is in this process."""
    yield env
    if isinstance(env, VecEnvWrapper):
        yield from layers_from(env.venv)
    elif isinstance(env, GymnasiumVecEnv):
        yield from layers_from(env.vector_env)
    elif isinstance(env, gym.Wrapper | gym.vector.VectorWrapper):
        yield from layers_from(env.env)
    elif isinstance(env, DummyVecEnv | gym.vector.SyncVectorEnv) and env.num_envs == 1:
        yield from layers_from(env.envs[0])


def turns_images(env: VecEnv) -> bool:
    """Whether SB3 moves their last axis to the front."""
    return any(isinstance(each, VecTransposeImage) and not each.skip for each in layers_from(env))


def normalizes_inside(env: VecEnv) -> bool:
    """Whether it holds statistics as Gymnasium's `NormalizeObservation` does."""
    try:
        return env.has_attr("obs_rms")
    except (AttributeError, NotImplementedError):  # Other libraries' envs lack parts of `VecEnv`.
        return False
