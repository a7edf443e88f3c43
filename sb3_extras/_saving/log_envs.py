"""For a model that is built from a log: the env in its place, and the real one later."""

from collections.abc import Callable, Collection
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv

from sb3_extras._acting.other_bounds import VecWithSpaces
from sb3_extras._replay.log import Log
from sb3_extras._replay.logged_actions import check_env_admits
from sb3_extras._saving import model_file, plain_pickle
from sb3_extras._spaces import by_key


class _Spaces(gym.Env):
    """SB3 builds a model from an env's spaces. This one is dropped before it could step."""

    def __init__(self, log: Log) -> None:
        self.observation_space, self.action_space = log.observation_space, log.action_space


def arguments_for(log: Log, policy: Any, supported: tuple[type, ...]) -> dict[str, Any]:
    """The `env` and `policy` to build the model with."""
    if "action_space" in log.inferred and not isinstance(log.action_space, supported):
        kinds = ", ".join(kind.__name__ for kind in supported)
        raise ValueError(
            f"This class takes {kinds} actions, but {log.action_space} follows from the log: "
            "texts are labels, and integers are amounts. Give read_log an action_space, or use "
            "ACOff."
        )
    is_dict = isinstance(log.observation_space, spaces.Dict)
    becomes_multi = is_dict and policy in ("MlpPolicy", "CnnPolicy")
    return {"env": _Spaces(log), "policy": "MultiInputPolicy" if becomes_multi else policy}


def fitted(env: Any, attributes: dict[str, Any], wrap: Callable[[Any], VecEnv]) -> Any:
    """A log does not show an env's bounds, so the env is presented with the model's.

    :param attributes: the model's, or its file's header.
    """
    if isinstance(env, Log):
        raise ValueError("Only a new model takes a Log for its env. Use load_demonstrations(log).")
    inferred: Collection[str] = attributes.get("_inferred_spaces", ())
    if env is None or not inferred:
        return env
    seen, taken = (_space(attributes[name]) for name in ("observation_space", "action_space"))
    env = wrap(env)
    if (env.observation_space, env.action_space) == (seen, taken):
        return env
    if _outline(env.observation_space) != _outline(seen):
        raise ValueError(
            f"The env's observations are {env.observation_space}, but those that follow from the "
            f"log are {seen}. Wrap the env to match, or build the model on the env and call "
            "load_demonstrations(log)."
        )
    if "action_space" not in inferred:
        return VecWithSpaces(env, seen, env.action_space, None)
    check_env_admits(taken, env.action_space)
    limits = env.action_space if isinstance(taken, spaces.Box) else None  # For a rounded bound.
    return VecWithSpaces(env, seen, taken, limits)


def _space(entry: Any) -> spaces.Space:
    if not model_file.is_pickled(entry):
        return entry
    return plain_pickle.loads(model_file.pickle_in(entry), plain_pickle.is_library_part)


def _outline(space: spaces.Space) -> dict[Any, Any]:
    """All but the bounds and types of amounts."""
    return {
        key: part.shape if isinstance(part, spaces.Box) and part.dtype != np.uint8 else part
        for key, part in by_key(space).items()
    }
