"""Reaching the attributes and methods of what is inside a Gymnasium vector env."""

from collections.abc import Iterable
from typing import Any

from gymnasium import Env, Wrapper
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv, VectorWrapper


def layers_of(env: Env | VectorEnv) -> list[Any]:
    """Its wrappers, outermost first, and then the env itself."""
    return [env, *layers_of(env.env)] if isinstance(env, Wrapper | VectorWrapper) else [env]


def has_sub_envs(env: VectorEnv) -> bool:
    """A natively vectorised env has none."""
    return isinstance(env.unwrapped, SyncVectorEnv | AsyncVectorEnv)


def owner_of(env: VectorEnv, name: str) -> VectorEnv | None:
    """The outermost layer that has `name`, unless that is for the sub-envs to answer."""
    layers = layers_of(env)
    if has_sub_envs(env):
        layers = [] if hasattr(VectorWrapper, name) else layers[:-1]
    return next((layer for layer in layers if hasattr(layer, name)), None)


def call_each(
    env: VectorEnv, indices: Iterable[int], name: str, /, *args: Any, **kwargs: Any
) -> list[Any]:
    """Gymnasium's `call`, but for the chosen sub-envs only."""
    base: Any = env.unwrapped
    if isinstance(base, SyncVectorEnv):
        return [base.envs[i].get_wrapper_attr(name)(*args, **kwargs) for i in indices]
    if (indices := [*indices]) == [*range(base.num_envs)]:
        return [*base.call(name, *args, **kwargs)]
    results, successes = [], [True] * base.num_envs
    for index in indices:
        base.parent_pipes[index].send(("_call", (name, args, kwargs)))
        result, successes[index] = base.parent_pipes[index].recv()
        base._raise_if_errors(successes)
        results.append(result)
    return results
