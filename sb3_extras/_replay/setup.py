"""From a model's arguments to its replay buffer, new or loaded."""

import warnings
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.her import HerReplayBuffer

from sb3_extras._checks import refuse_unused
from sb3_extras._replay.episodes import end_episodes
from sb3_extras._replay.prioritized import PrioritizedReplayBuffer
from sb3_extras._replay.reader import check_readable
from sb3_extras._replay.transfer import capacity_for, transfer
from sb3_extras._replay.uniform import UniformReplayBuffer
from sb3_extras._spaces import ActionFormat, paths_of, stored_space

_OURS = (UniformReplayBuffer, PrioritizedReplayBuffer)
_PLAIN = (ReplayBuffer, DictReplayBuffer, NStepReplayBuffer)
DEFAULT_BETA = 0.4
_SCRATCH_STEPS = 4
_PROPORTIONAL = {"alpha": 0.6, "beta": DEFAULT_BETA, "eps": 1e-6, "floor": 0.0}
_LAP = {"alpha": 0.4, "beta": 0.0, "eps": 0.0, "floor": 1.0}


class ReplaySettings(NamedTuple):
    """The model's attributes of these names, and which of them hold a default."""

    defaulted: Collection[str]
    observation_space: spaces.Space
    action_space: spaces.Space
    env: VecEnv | None
    n_envs: int
    device: torch.device
    replay_buffer_class: type | None
    replay_buffer_kwargs: dict[str, Any]
    optimize_memory_usage: bool
    n_steps: int
    gamma: float
    prioritized_replay: bool | str
    priority_alpha: float | None
    priority_beta: float | None
    priority_eps: float | None
    replay_recency: float
    memory: bool | int


def buffer_type(settings: ReplaySettings, present: object = None) -> type:
    if present is not None:
        return type(present)
    default = PrioritizedReplayBuffer if settings.prioritized_replay else UniformReplayBuffer
    return settings.replay_buffer_class or default


def check_arguments(settings: ReplaySettings) -> None:
    given = {
        f"priority_{name}": getattr(settings, f"priority_{name}")
        for name in ("alpha", "beta", "eps")
    }
    if settings.prioritized_replay == "lap":
        del given["priority_alpha"]
        refuse_unused("LAP has no importance weights and a fixed floor", **given)
    kind = buffer_type(settings)
    if not (settings.prioritized_replay or issubclass(kind, PrioritizedReplayBuffer)):
        refuse_unused("prioritized_replay is off", **given)
    if issubclass(kind, UniformReplayBuffer):
        for key in settings.replay_buffer_kwargs.keys() & {"n_steps", "gamma", "beta"}:
            name = "priority_beta" if key == "beta" else key
            raise ValueError(f"Pass {name} to the model, and not {key} in replay_buffer_kwargs")
    _check_fit(settings, kind)


def _check_fit(settings: ReplaySettings, kind: type) -> None:
    if settings.memory:
        check_readable(kind)
    if settings.n_steps > 1 and not issubclass(kind, UniformReplayBuffer | NStepReplayBuffer):
        raise ValueError(f"n_steps={settings.n_steps} is not possible with a {kind.__name__}")
    wants_recency = settings.replay_recency and "replay_recency" not in settings.defaulted
    if wants_recency and issubclass(kind, PrioritizedReplayBuffer):
        raise ValueError("replay_recency needs prioritized_replay=False: priorities set the draws")
    if wants_recency and not issubclass(kind, UniformReplayBuffer):
        raise ValueError(f"replay_recency is not possible with a {kind.__name__}")
    if settings.prioritized_replay and not issubclass(kind, PrioritizedReplayBuffer):
        warnings.warn(
            f"{kind.__name__} has no priorities, so replay is uniform. Pass "
            "prioritized_replay=False to say that this is intended.",
            stacklevel=2,
        )


def priority_settings(settings: ReplaySettings) -> dict[str, float]:
    values = dict(_LAP if settings.prioritized_replay == "lap" else _PROPORTIONAL)
    for name in ("alpha", "beta", "eps"):
        if (value := getattr(settings, f"priority_{name}")) is not None:
            values[name] = value
    return values


def new_buffer(settings: ReplaySettings, size: int) -> Any:
    kind = buffer_type(settings)
    options: dict[str, Any] = {"optimize_memory_usage": settings.optimize_memory_usage}
    if issubclass(kind, UniformReplayBuffer | NStepReplayBuffer):
        options |= {"n_steps": settings.n_steps, "gamma": settings.gamma}
    if issubclass(kind, PrioritizedReplayBuffer):
        options |= priority_settings(settings)
    if issubclass(kind, HerReplayBuffer):
        options["env"] = settings.env  # A model without one hands it over in `set_env`.
    options |= {
        "device": settings.device,
        "n_envs": settings.n_envs,
        **settings.replay_buffer_kwargs,
    }
    buffer = kind(size, settings.observation_space, _action_space_for(kind, settings), **options)
    return _with_recency(settings, buffer)


def scratch_buffer(settings: ReplaySettings, observation: Any, masks: Any, has_gaps: bool) -> Any:
    """A few made-up steps, whose sampling needs the kernels that real ones will."""
    n_envs, zeros = settings.n_envs, np.zeros(settings.n_envs, np.float32)
    settings = settings._replace(replay_buffer_class=None, replay_buffer_kwargs={})
    buffer = new_buffer(settings, _SCRATCH_STEPS * n_envs)
    space = ActionFormat(settings.action_space)
    actions = space.uniform(np.random.default_rng(0), n_envs, masks)
    actions = space.to_env(actions) if space.discrete else actions
    for _ in range(_SCRATCH_STEPS - 1):
        buffer.add(observation, observation, actions, zeros, zeros, [{}] * n_envs)
        if masks is not None:
            buffer._mask_latest(masks, masks, np.ones(n_envs, bool))
    if masks is not None or has_gaps:
        buffer._discard_latest(np.arange(n_envs))
    return buffer


def _with_recency(settings: ReplaySettings, buffer: Any) -> Any:
    """A subclass's own `train` samples the buffer as it finds it."""
    if isinstance(buffer, UniformReplayBuffer):
        buffer._recency = settings.replay_recency
    return buffer


def _action_space_for(kind: type, settings: ReplaySettings) -> spaces.Space:
    """SB3's buffers cannot measure a Dict or Tuple, but they can hold its flat actions."""
    is_ours = issubclass(kind, UniformReplayBuffer)
    return settings.action_space if is_ours else stored_space(settings.action_space)


def adopt(settings: ReplaySettings, loaded: Any, truncate_last_trajectory: bool) -> Any:
    """Make a loaded buffer fit the model: its priorities, its number of envs and its device."""
    if not isinstance(loaded, ReplayBuffer):
        raise ValueError(f"The file holds a {type(loaded).__name__}, not a replay buffer")
    actions = _action_space_for(type(loaded), settings)
    fits = {
        "observation_space": loaded.observation_space == settings.observation_space,
        "action_space": loaded.action_space == actions
        and paths_of(loaded.action_space) == paths_of(actions),
    }
    for name in fits:
        if not fits[name]:
            raise ValueError(
                f"The buffer's {name} is {getattr(loaded, name)}, "
                f"but the model's is {getattr(settings, name)}"
            )
    kind = buffer_type(settings)
    if issubclass(kind, UniformReplayBuffer) and type(loaded) in (*_OURS, *_PLAIN, kind):
        if not _is_as_configured(settings, loaded):
            source, loaded = loaded, new_buffer(settings, capacity_for(loaded, settings.n_envs))
            transfer(source, loaded)
    elif loaded.n_envs != settings.n_envs:
        raise ValueError(
            f"This {type(loaded).__name__} was filled by {loaded.n_envs} env(s), "
            f"but the model has {settings.n_envs}"
        )
    elif type(loaded) is not kind:
        _check_fit(settings, type(loaded))
    follow_env(settings, loaded)
    if truncate_last_trajectory and isinstance(loaded, HerReplayBuffer):
        loaded.truncate_last_trajectory()  # It warns those who meant to go on with the episode.
    elif truncate_last_trajectory:
        end_episodes(loaded)
    loaded.device = settings.device
    return _with_recency(settings, loaded)


def follow_settings(changed: dict[str, Any], buffer: object) -> None:
    """For those that were assigned to a live model. Our own buffers are told before each burst."""
    for name, value in changed.items():
        needs_ours = (name == "n_steps" and value > 1) or (name == "replay_recency" and value)
        if isinstance(buffer, NStepReplayBuffer) and name in ("n_steps", "gamma"):
            setattr(buffer, name, value)
        elif needs_ours and not isinstance(buffer, UniformReplayBuffer | None):
            raise ValueError(f"{name}={value} is not possible with a {type(buffer).__name__}")


def follow_env(settings: ReplaySettings, buffer: Any) -> None:
    """HER relabels by the rewards of the model's env, unless it was given another."""
    if isinstance(buffer, HerReplayBuffer):
        buffer.env = None  # SB3's `set_env` refuses to replace one.
        if (env := settings.replay_buffer_kwargs.get("env", settings.env)) is not None:
            buffer.set_env(env)


def _is_as_configured(settings: ReplaySettings, buffer: Any) -> bool:
    if buffer.n_envs != settings.n_envs or type(buffer) is not buffer_type(settings):
        return False
    if not isinstance(buffer, PrioritizedReplayBuffer):
        return True
    wanted = priority_settings(settings) | settings.replay_buffer_kwargs
    return all(getattr(buffer, name) == wanted[name] for name in ("alpha", "eps", "floor"))
