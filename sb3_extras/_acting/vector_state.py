"""What a Gymnasium vector env and its wrappers hold, besides the episodes of any sub-envs."""

import copy
from typing import Any

from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.wrappers import vector as wrappers

from sb3_extras._acting.sub_envs import layers_of
from sb3_extras._acting.vector_env import GymnasiumVecEnv

_OF_THE_ADAPTER = ("waiting", "episode_returns", "episode_lengths")
# What goes on through resets, and so is restored even if the episodes cannot be.
_LASTING: dict[type, tuple[str, ...]] = {
    wrappers.NormalizeObservation: ("obs_rms", "_update_running_mean"),
    wrappers.NormalizeReward: ("return_rms", "_update_running_mean"),
    wrappers.RecordEpisodeStatistics: (
        *("episode_count", "time_queue", "return_queue", "length_queue"),
    ),
}
_OF_THE_EPISODES: dict[type, tuple[str, ...]] = {
    SyncVectorEnv: (),
    AsyncVectorEnv: (),
    CartPoleVectorEnv: ("state", "steps", "prev_done", "low", "high", "_np_random"),
    wrappers.NormalizeObservation: (),
    wrappers.NormalizeReward: ("accumulated_reward", "_prev_dones"),
    wrappers.RecordEpisodeStatistics: ("episode_returns", "episode_lengths", "prev_dones"),
}
_MODULES_WITHOUT_STATE = tuple(
    f"{wrappers.__name__}.{name}"
    for name in ("vectorize_observation", "vectorize_action", "vectorize_reward")
)


def obstacle(adapter: GymnasiumVecEnv) -> str | None:
    for kind in map(type, layers_of(adapter.vector_env)):
        has_none = kind.__module__ in _MODULES_WITHOUT_STATE or kind is wrappers.DictInfoToList
        if not (has_none or kind in _OF_THE_EPISODES):
            return f"the state of {kind.__name__} is unknown"
    return None


def _build_of(adapter: GymnasiumVecEnv) -> list[str]:
    """Sub-envs step alike in a worker and in this process."""
    names = [type(layer).__name__ for layer in layers_of(adapter.vector_env)]
    mode = adapter.autoreset.named or AutoresetMode.NEXT_STEP  # A new env has shown no other yet.
    return [mode.name, *(name.replace("Async", "Sync") for name in names)]


def _values(layer: VectorEnv, table: dict[type, tuple[str, ...]]) -> dict[str, Any]:
    return {name: vars(layer)[name] for name in table.get(type(layer), ()) if name in vars(layer)}


def capture(adapter: GymnasiumVecEnv | None) -> dict[str, Any] | None:
    if adapter is None:
        return None
    layers = layers_of(adapter.vector_env)
    return {
        "build": _build_of(adapter),
        "n_envs": adapter.num_envs,
        "adapter": {name: getattr(adapter, name) for name in _OF_THE_ADAPTER},
        "lasting": [_values(layer, _LASTING) for layer in layers],
        "episodes": [_values(layer, _OF_THE_EPISODES) for layer in layers],
    }


def is_built_alike(adapter: GymnasiumVecEnv | None, state: dict[str, Any] | None) -> bool:
    return (adapter and _build_of(adapter)) == (state and state["build"])


def restore(adapter: GymnasiumVecEnv, state: dict[str, Any], with_episodes: bool) -> None:
    state = copy.deepcopy(state)
    for part in ("lasting", "episodes") if with_episodes else ("lasting",):
        for layer, values in zip(layers_of(adapter.vector_env), state[part], strict=True):
            vars(layer).update(values)
    if with_episodes:
        vars(adapter).update(state["adapter"])
