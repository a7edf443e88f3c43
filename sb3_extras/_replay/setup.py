"""From a model's arguments to its replay buffer, new or loaded."""

import math
import warnings
from typing import TYPE_CHECKING, Any

from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer
from stable_baselines3.her import HerReplayBuffer

from sb3_extras._checks import check_choice, check_number, refuse_unused
from sb3_extras._replay.prioritized import PrioritizedReplayBuffer
from sb3_extras._replay.transfer import capacity_for, transfer
from sb3_extras._replay.uniform import UniformReplayBuffer

if TYPE_CHECKING:
    from sb3_extras._base.algorithm import ExtrasAlgorithm

_OURS = (UniformReplayBuffer, PrioritizedReplayBuffer)
_PLAIN = (ReplayBuffer, DictReplayBuffer, NStepReplayBuffer)
DEFAULT_BETA = 0.4
_PROPORTIONAL = {"alpha": 0.6, "beta": DEFAULT_BETA, "eps": 1e-6, "floor": 0.0}
_LAP = {"alpha": 0.4, "beta": 0.0, "eps": 0.0, "floor": 1.0}


def buffer_type(model: "ExtrasAlgorithm") -> type:
    default = PrioritizedReplayBuffer if model.prioritized_replay else UniformReplayBuffer
    return model.replay_buffer_class or default


def check_arguments(model: "ExtrasAlgorithm") -> None:
    check_choice("prioritized_replay", model.prioritized_replay, (True, False, "lap"))
    given = {
        f"priority_{name}": getattr(model, f"priority_{name}") for name in ("alpha", "beta", "eps")
    }
    for name, value in given.items():
        if value is not None:
            check_number(name, value, high=math.inf if name == "priority_eps" else 1)
    if model.prioritized_replay == "lap":
        del given["priority_alpha"]
        refuse_unused("LAP has no importance weights and a fixed floor", **given)
    kind = buffer_type(model)
    if not (model.prioritized_replay or issubclass(kind, PrioritizedReplayBuffer)):
        refuse_unused("prioritized_replay is off", **given)
    if issubclass(kind, UniformReplayBuffer):
        for key in model.replay_buffer_kwargs.keys() & {"n_steps", "gamma", "beta"}:
            name = "priority_beta" if key == "beta" else key
            raise ValueError(f"Pass {name} to the model, and not {key} in replay_buffer_kwargs")
    _check_fit(model, kind)


def _check_fit(model: "ExtrasAlgorithm", kind: type) -> None:
    if model.n_steps > 1 and not issubclass(kind, UniformReplayBuffer | NStepReplayBuffer):
        raise ValueError(f"n_steps={model.n_steps} is not possible with a {kind.__name__}")
    if model.prioritized_replay and not issubclass(kind, PrioritizedReplayBuffer):
        warnings.warn(
            f"{kind.__name__} has no priorities, so replay is uniform. Pass "
            "prioritized_replay=False to say that this is intended.",
            stacklevel=2,
        )


def priority_settings(model: "ExtrasAlgorithm") -> dict[str, float]:
    settings = dict(_LAP if model.prioritized_replay == "lap" else _PROPORTIONAL)
    for name in ("alpha", "beta", "eps"):
        if (value := getattr(model, f"priority_{name}")) is not None:
            settings[name] = value
    return settings


def new_buffer(model: "ExtrasAlgorithm", size: int) -> Any:
    kind = buffer_type(model)
    options: dict[str, Any] = {"optimize_memory_usage": model.optimize_memory_usage}
    if issubclass(kind, UniformReplayBuffer | NStepReplayBuffer):
        options |= {"n_steps": model.n_steps, "gamma": model.gamma}
    if issubclass(kind, PrioritizedReplayBuffer):
        options |= priority_settings(model)
    if issubclass(kind, HerReplayBuffer):
        assert model.env is not None, "You must pass an environment when using `HerReplayBuffer`"
        options["env"] = model.env
    options |= {"device": model.device, "n_envs": model.n_envs, **model.replay_buffer_kwargs}
    return kind(size, model.observation_space, model.action_space, **options)


def adopt(model: "ExtrasAlgorithm", loaded: Any, truncate_last_trajectory: bool) -> Any:
    """Make a loaded buffer fit the model: its priorities, its number of envs and its device."""
    if not isinstance(loaded, ReplayBuffer):
        raise ValueError(f"The file holds a {type(loaded).__name__}, not a replay buffer")
    for name in ("observation_space", "action_space"):
        if getattr(loaded, name) != getattr(model, name):
            raise ValueError(
                f"The buffer's {name} is {getattr(loaded, name)}, "
                f"but the model's is {getattr(model, name)}"
            )
    kind = buffer_type(model)
    if issubclass(kind, UniformReplayBuffer) and type(loaded) in (*_OURS, *_PLAIN, kind):
        if not _is_as_configured(model, loaded):
            source, loaded = loaded, new_buffer(model, capacity_for(loaded, model.n_envs))
            transfer(source, loaded)
    elif loaded.n_envs != model.n_envs:
        raise ValueError(
            f"This {type(loaded).__name__} was filled by {loaded.n_envs} env(s), "
            f"but the model has {model.n_envs}"
        )
    elif type(loaded) is not kind:
        _check_fit(model, type(loaded))
    if isinstance(loaded, HerReplayBuffer):
        assert model.env is not None, "You must pass an environment when using `HerReplayBuffer`"
        loaded.set_env(model.env)
        if truncate_last_trajectory:
            loaded.truncate_last_trajectory()
    elif isinstance(loaded, UniformReplayBuffer) and truncate_last_trajectory:
        loaded.end_episodes()
    loaded.device = model.device
    return loaded


def _is_as_configured(model: "ExtrasAlgorithm", buffer: Any) -> bool:
    if buffer.n_envs != model.n_envs or type(buffer) is not buffer_type(model):
        return False
    if not isinstance(buffer, PrioritizedReplayBuffer):
        return True
    wanted = priority_settings(model) | model.replay_buffer_kwargs
    return all(getattr(buffer, name) == wanted[name] for name in ("alpha", "eps", "floor"))
