"""Bringing envs back to where they were, by replaying their current episodes.

Box2D and MuJoCo lose their state when pickled, but a simulator that is given its generator from
before the last reset, and then the same actions, arrives at the same state.
"""

import copy
import random
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from stable_baselines3.common import vec_env
from stable_baselines3.common.base_class import maybe_make_env
from stable_baselines3.common.env_util import is_wrapped
from stable_baselines3.common.monitor import Monitor

from sb3_extras._acting import vector_state
from sb3_extras._acting.env_survey import Digests, Survey
from sb3_extras._acting.flat_observations import VecFlatObservations
from sb3_extras._acting.lean_vec_env import dummy_vec_env
from sb3_extras._acting.sub_envs import has_sub_envs
from sb3_extras._acting.vector_env import GymnasiumVecEnv, adapter_of, as_vec_env
from sb3_extras._spaces import are_equal

_NORMALIZER_STATE = ("obs_rms", "ret_rms")
_NORMALIZER_SETTINGS = (
    "training",
    "norm_obs",
    "norm_reward",
    "clip_obs",
    "clip_reward",
    "gamma",
    "epsilon",
    "norm_obs_keys",
)
# What each of SB3's vectorised wrappers knows of the current episodes.
_EPISODE_STATE: dict[type, tuple[str, ...]] = {
    vec_env.VecNormalize: ("returns", "old_obs", "old_reward"),
    vec_env.VecFrameStack: ("stacked_obs",),
    vec_env.VecMonitor: ("episode_returns", "episode_lengths"),
    vec_env.VecTransposeImage: (),
    VecFlatObservations: (),
    vec_env.VecCheckNan: (),
    vec_env.VecExtractDictObs: (),
}


@dataclass
class _Episode:
    generator: Any  # Its state just before the reset.
    reset_arguments: dict[str, Any]
    actions: list[Any] = field(default_factory=list)
    observation: Any = None
    total_reward: float = 0.0


class Restoration(NamedTuple):
    """With neither, the envs are as they were."""

    obstacle: str | None = None  # Why the episodes cannot go on.
    doubt: str | None = None  # Why they go on, but perhaps not as they would have.


class Replayable(gym.Wrapper):
    """Lets `resume` restore this env, by resetting it and repeating the episode's actions.

    Use it on simulators only, as the outermost wrapper. All of the env's randomness must come
    from its `np_random`. If anything else carries over between episodes, `resume` warns.

    :param env: a simulator.
    """

    _owes_autoreset = False

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self._episode: _Episode | None = None

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        generator = self.unwrapped.np_random.bit_generator.state
        self._episode, self._owes_autoreset = _Episode(generator, kwargs), False
        self._episode.observation, info = self.env.reset(**kwargs)
        return self._episode.observation, info

    def step(self, action: Any) -> Any:
        if self._owes_autoreset:  # The vector env around it did not see the replayed episode end.
            observation, info = self.reset()
            return observation, 0.0, False, False, info
        episode, kept = self._episode, action.copy() if isinstance(action, np.ndarray) else action
        if isinstance(action, dict | tuple):
            kept = copy.deepcopy(action)
        outcome = self.env.step(action)
        if episode is not None:
            episode.actions.append(kept)
            episode.observation = outcome[0]
            episode.total_reward += float(outcome[1])
        return outcome

    # These may run in a worker, which dies of any exception or of a reply it cannot pickle.

    def _recorded_episode(self) -> dict[str, Any] | None:
        if self._episode is None:
            return None
        return vars(self._episode) | {
            "digests": Survey(self.env).digests,
            "global_generators": (random.getstate(), np.random.get_state()),
        }

    def _replay_episode(self, record: dict[str, Any], has_ended: bool) -> Restoration:
        before = Survey(self.env)
        try:
            if not self._arrives_as_recorded(record, has_ended):
                return Restoration(obstacle="led to another state")
        except Exception as error:
            return Restoration(obstacle=f"raised {error!r}")
        self._owes_autoreset = has_ended
        if generators := record.get("global_generators"):  # A worker has its own.
            random.setstate(generators[0])
            np.random.set_state(generators[1])
        return Restoration(doubt=Survey(self.env).unreadable_part_kept_since(before))

    def _difference_from(self, digests: Digests) -> str | None:
        return Survey(self.env).difference_from(digests)

    def _arrives_as_recorded(self, record: dict[str, Any], has_ended: bool) -> bool:
        self.unwrapped.np_random.bit_generator.state = record["generator"]
        self.reset(**record["reset_arguments"])
        for count, action in enumerate(record["actions"], start=1):
            if any(self.step(action)[2:4]) != (has_ended and count == len(record["actions"])):
                return False
        assert self._episode is not None
        return self._episode.total_reward == record["total_reward"] and are_equal(
            self._episode.observation, record["observation"]
        )


def is_gymnasium_simulator(env: gym.Env) -> bool:
    return type(env.unwrapped).__module__.startswith("gymnasium.envs.")


def prepare_env(env: Any, verbose: int) -> Any:
    """Makes an env from its id, and puts the recorder of an opted-in env outside the others."""
    env = as_vec_env(env)
    if isinstance(env, str):
        env = maybe_make_env(env, verbose)
        return Replayable(Monitor(env)) if is_gymnasium_simulator(env) else env
    if not isinstance(env, gym.Env) or not is_wrapped(env, Replayable):
        return env
    inner = env.env if isinstance(env, Replayable) else env
    return Replayable(inner if is_wrapped(inner, Monitor) else Monitor(inner))


def _layers(env: vec_env.VecEnv) -> list[vec_env.VecEnvWrapper]:
    """The vectorised wrappers, outermost first."""
    return [env, *_layers(env.venv)] if isinstance(env, vec_env.VecEnvWrapper) else []


def _is_replayed(env: vec_env.VecEnv) -> bool:
    """The state of a natively vectorised env is copied instead."""
    return (adapter := adapter_of(env)) is None or has_sub_envs(adapter.vector_env)


def obstacle_to_restoring(env: vec_env.VecEnv) -> str | None:
    for layer in _layers(env):
        if type(layer) not in _EPISODE_STATE:
            return f"the state of {type(layer).__name__} is unknown"
        env = layer.venv
    if isinstance(env, GymnasiumVecEnv):
        if (obstacle := vector_state.obstacle(env)) or not _is_replayed(env):
            return obstacle
    elif not isinstance(env, vec_env.DummyVecEnv | vec_env.SubprocVecEnv):
        return f"the state of {type(env).__name__} is unknown"
    # By its names, since a worker cannot send back a class that the user's script defines.
    if not all(Replayable._replay_episode.__name__ in names for names in env.env_method("__dir__")):
        return "it does not have sb3_extras.Replayable as its outermost wrapper"
    return None


def capture(env: vec_env.VecEnv) -> dict[str, Any]:
    state: dict[str, Any] = {"obstacle": obstacle_to_restoring(env), "normalizer": None}
    if (wrapper := vec_env.unwrap_vec_normalize(env)) is not None:
        names = (*_NORMALIZER_SETTINGS, *_NORMALIZER_STATE)
        state["normalizer"] = {name: vars(wrapper)[name] for name in names if name in vars(wrapper)}
    state["vector_env"] = vector_state.capture(adapter_of(env))
    if state["obstacle"] is None:
        state["episodes"] = env.env_method("_recorded_episode") if _is_replayed(env) else []
        state["layers"] = [
            (
                type(layer).__name__,
                {name: getattr(layer, name) for name in _EPISODE_STATE[type(layer)]},
            )
            for layer in _layers(env)
        ]
    return state


def rebuild(env_id: str, n_envs: int, state: dict[str, Any]) -> vec_env.VecEnv:
    """As many envs as the run had, under its `VecNormalize` if it had one."""

    def make() -> gym.Env:
        env = prepare_env(env_id, 0)
        return env if is_wrapped(env, Monitor) else Monitor(env)

    env = dummy_vec_env([make() for _ in range(n_envs)])
    if (saved := state["normalizer"]) is None:
        return env
    return vec_env.VecNormalize(env, **{name: saved[name] for name in _NORMALIZER_SETTINGS})


def restore(env: vec_env.VecEnv, state: dict[str, Any]) -> Restoration:
    wrapper = vec_env.unwrap_vec_normalize(env)
    if (wrapper is None) != (state["normalizer"] is None):
        had = "had none" if wrapper else "had one"
        raise ValueError(f"The env must match the run's in its VecNormalize, and the run {had}")
    obstacle = state["obstacle"] or obstacle_to_restoring(env)
    adapter, of_adapter = adapter_of(env), state.get("vector_env")
    if not (is_alike := vector_state.is_built_alike(adapter, of_adapter)):
        obstacle = "it differs from the run's in its vector env, its wrappers or its autoreset mode"
    outcome = Restoration(obstacle) if obstacle else _replay(env, state)
    if adapter is not None and of_adapter is not None and is_alike:
        vector_state.restore(adapter, of_adapter, with_episodes=not outcome.obstacle)
    if wrapper is not None:
        vars(wrapper).update(copy.deepcopy(state["normalizer"]))
    return outcome


def _replay(env: vec_env.VecEnv, state: dict[str, Any]) -> Restoration:
    episodes, layers, doubt = state["episodes"], _layers(env), None
    n_envs, ended = len(episodes), []
    if of_adapter := state.get("vector_env"):
        n_envs, ended = of_adapter["n_envs"], of_adapter["adapter"]["waiting"].tolist()
    if n_envs != env.num_envs:
        return Restoration(f"the run had {n_envs} env(s), not {env.num_envs}")
    if [name for name, _ in state["layers"]] != [type(layer).__name__ for layer in layers]:
        return Restoration("its vectorised wrappers are not those of the run")
    env.reset()
    for index, episode in enumerate(episodes):
        if episode is None:
            return Restoration(f"the episode of env {index} was not recorded")
        (outcome,) = env.env_method("_replay_episode", episode, index in ended, indices=index)
        if outcome.obstacle:
            return Restoration(f"replaying the episode of env {index} {outcome.obstacle}")
        doubt = doubt or outcome.doubt
    for index, episode in enumerate(episodes):  # Only now, since envs may share an object.
        digests = episode.get("digests", {})
        if of_adapter:  # Gymnasium gives that space an unseeded generator when it batches it.
            digests = {k: v for k, v in digests.items() if not k[1].endswith("observation_space")}
        doubt = doubt or env.env_method("_difference_from", digests, indices=index)[0]
    for layer, (_, values) in zip(layers, state["layers"], strict=True):
        vars(layer).update(values)
    return Restoration(doubt=doubt)
