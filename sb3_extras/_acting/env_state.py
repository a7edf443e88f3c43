"""What a checkpoint keeps of a vectorised env, and how the env is brought back to it."""

import copy
from typing import Any

import gymnasium as gym
from stable_baselines3.common import vec_env
from stable_baselines3.common.base_class import maybe_make_env
from stable_baselines3.common.env_util import is_wrapped
from stable_baselines3.common.monitor import Monitor

from sb3_extras._acting import simulators, vector_state
from sb3_extras._acting.flat_observations import VecFlatObservations
from sb3_extras._acting.lean_vec_env import dummy_vec_env
from sb3_extras._acting.other_bounds import VecWithSpaces
from sb3_extras._acting.replayable import Replayable, Restoration
from sb3_extras._acting.sub_envs import has_sub_envs
from sb3_extras._acting.vector_env import GymnasiumVecEnv, adapter_of, as_vec_env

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
    VecWithSpaces: (),
    vec_env.VecCheckNan: (),
    vec_env.VecVideoRecorder: (),
    vec_env.VecExtractDictObs: (),
}


def prepare_env(env: Any, verbose: int) -> Any:
    """Makes an env from its id, and puts the recorder of an opted-in env outside the others."""
    env = as_vec_env(env)
    if isinstance(env, str):
        env = maybe_make_env(env, verbose)
        return Replayable(Monitor(env)) if simulators.is_gymnasium_simulator(env) else env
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
    if not all(simulators.are_recorded(env)):
        return "it does not have sb3_extras.Replayable as its outermost wrapper"
    return None


def flaw_of(state: dict[str, Any]) -> str | None:
    """Why a run would not go on exactly from what `capture` gave, as far as that shows."""
    for episode in state.get("episodes", ()):
        if episode is None:
            return "its current episode began before it was recorded"
        if episode["simulator"] in simulators.KEEPING_A_WORLD:
            return "it keeps a physics world from one episode to the next"
    return state["obstacle"]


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
    simulators.record(env, for_checkpoints=True)
    wrapper = vec_env.unwrap_vec_normalize(env)
    if (wrapper is None) != (state["normalizer"] is None):
        had = "had none" if wrapper else "had one"
        raise ValueError(f"The env must match the run's in its VecNormalize, and the run {had}")
    obstacle = state["obstacle"] or obstacle_to_restoring(env)
    adapter, of_adapter = adapter_of(env), state["vector_env"]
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
    if of_adapter := state["vector_env"]:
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
        arguments = episode["digests"], bool(of_adapter)
        doubt = doubt or env.env_method("_difference_from", *arguments, indices=index)[0]
    for layer, (_, values) in zip(layers, state["layers"], strict=True):
        vars(layer).update(values)
    return Restoration(doubt=doubt)
