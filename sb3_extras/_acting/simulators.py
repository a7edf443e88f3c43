"""Records the episodes of Gymnasium's simulators unasked, wherever they are.

Any other env, and any wrapper of the user's, may drive a robot, and has to opt in.
"""

from typing import Any

import gymnasium as gym
from gymnasium.vector import SyncVectorEnv
from stable_baselines3.common.env_util import is_wrapped
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecEnvWrapper

from sb3_extras._acting.replayable import Replayable
from sb3_extras._acting.sub_envs import call_each, has_sub_envs, layers_of
from sb3_extras._acting.vector_env import adapter_of

KEEPING_A_WORLD = (
    "gymnasium.envs.box2d.bipedal_walker.BipedalWalker",
    "gymnasium.envs.box2d.car_racing.CarRacing",
)

_LIBRARIES = ("gymnasium.", "stable_baselines3.", "sb3_contrib.", "rl_zoo3.")
_REPLAY = Replayable._replay_episode.__name__
_TAKEN_OVER = ("reset", "step", "_recorded_episode", _REPLAY, "_difference_from")


def is_gymnasium_simulator(env: gym.Env) -> bool:
    return type(env.unwrapped).__module__.startswith("gymnasium.envs.")


def is_known_throughout(env: gym.Env) -> bool:
    """Whether it may be replayed unasked."""
    return is_gymnasium_simulator(env) and all(
        type(layer).__module__.startswith(_LIBRARIES) and vars(layer).keys().isdisjoint(_TAKEN_OVER)
        for layer in layers_of(env)
    )


def are_recorded(env: VecEnv) -> list[bool]:
    # By its names, since a worker cannot send back a class that the user's script defines.
    return [_REPLAY in names for names in env.env_method("__dir__")]


def record(env: VecEnv, for_checkpoints: bool) -> None:
    """From their next reset on. The wrappers stay as they are, since scripts reach into them.

    :param for_checkpoints: whether the record is needed now. If it may only be needed by a later
        `learn`, other processes are left alone, and so are episodes that might never end.
    """
    base, adapter = env, adapter_of(env)
    while isinstance(base, VecEnvWrapper):  # Another library's env may lack `unwrapped`.
        base = base.venv
    holder = base if adapter is None else adapter.vector_env.unwrapped
    if isinstance(holder, DummyVecEnv | SyncVectorEnv):
        for each in holder.envs:
            if for_checkpoints or is_wrapped(each, gym.wrappers.TimeLimit):
                _attach_recorder(each)
    elif for_checkpoints and isinstance(base, SubprocVecEnv):
        _record_in_workers(base)
    elif for_checkpoints and adapter is not None and has_sub_envs(adapter.vector_env):
        _record_in_workers(adapter)


def _attach_recorder(env: gym.Env) -> None:
    if is_known_throughout(env):
        recorder = Replayable(_ByItsClass(env))
        vars(env).update({name: getattr(recorder, name) for name in _TAKEN_OVER})


class _ByItsClass(gym.Wrapper):
    """Passes by the recorder's methods, which stand on the env itself."""

    def reset(self, **kwargs: Any) -> Any:
        return type(self.env).reset(self.env, **kwargs)

    def step(self, action: Any) -> Any:
        return type(self.env).step(self.env, action)


def _record_in_workers(env: VecEnv) -> None:
    """A worker only calls its env's methods, so the env takes on a class with one, for a moment."""
    for index, module in enumerate(env.env_method("__getattribute__", "__module__")):
        if module.startswith(_LIBRARIES):
            (kind,) = env.env_method("__getattribute__", "__class__", indices=index)
            _call(env, index, "__setattr__", "__class__", _Visited)
            _call(env, index, _Visited.become_recorded.__name__, kind)


def _call(env: VecEnv, index: int, name: str, *arguments: Any) -> None:
    if (adapter := adapter_of(env)) is None:
        env.env_method(name, *arguments, indices=index)
    else:  # Its `env_method` asks for the name in every sub-env.
        call_each(adapter.vector_env, [index], name, *arguments)


class _Visited(gym.Env):
    def become_recorded(self, kind: type) -> None:
        self.__class__ = kind
        _attach_recorder(self)
