"""Bringing one env back to where it was, by replaying its current episode.

Box2D and MuJoCo lose their state when pickled, but a simulator that is given its generator from
before the last reset, and then the same actions, arrives at the same state.
"""

import copy
import functools
import random
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from stable_baselines3.common.atari_wrappers import MaxAndSkipEnv

from sb3_extras._acting.env_survey import Digests, Survey
from sb3_extras._acting.sub_envs import layers_of
from sb3_extras._spaces import are_equal

# What Gymnasium's and SB3's wrappers carry through a reset.
_CARRIED: dict[type, tuple[str, ...]] = {
    gym.wrappers.NormalizeObservation: ("obs_rms", "_update_running_mean"),
    gym.wrappers.NormalizeReward: ("return_rms", "discounted_reward", "_update_running_mean"),
    gym.wrappers.MaxAndSkipObservation: ("_obs_buffer",),
    MaxAndSkipEnv: ("_obs_buffer",),
}


@dataclass
class _Episode:
    generator: Any  # Its state just before the reset.
    reset_arguments: dict[str, Any]
    carried: list[dict[str, Any]]  # Likewise, for each wrapper that carries anything.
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

    @functools.cached_property
    def _carriers(self) -> list[gym.Env]:
        return [layer for layer in layers_of(self.env) if type(layer) in _CARRIED]

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        generator = self.unwrapped.np_random.bit_generator.state
        carried = [
            {name: copy.deepcopy(vars(layer)[name]) for name in _CARRIED[type(layer)]}
            for layer in self._carriers
        ]
        self._episode, self._owes_autoreset = _Episode(generator, kwargs, carried), False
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
            "simulator": f"{type(self.unwrapped).__module__}.{type(self.unwrapped).__name__}",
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
        if generators := record["global_generators"]:  # A worker has its own.
            random.setstate(generators[0])
            np.random.set_state(generators[1])
        return Restoration(doubt=Survey(self.env).unreadable_part_kept_since(before))

    def _difference_from(self, digests: Digests, is_batched: bool) -> str | None:
        is_stacked = gym.wrappers.FrameStackObservation in map(type, layers_of(self))
        if is_batched or is_stacked:  # Gymnasium then gives this space an unseeded generator.
            digests = {k: v for k, v in digests.items() if not k[1].endswith("observation_space")}
        return Survey(self.env).difference_from(digests)

    def _arrives_as_recorded(self, record: dict[str, Any], has_ended: bool) -> bool:
        self.unwrapped.np_random.bit_generator.state = record["generator"]
        for layer, values in zip(self._carriers, record["carried"], strict=False):
            vars(layer).update(copy.deepcopy(values))
        self.reset(**record["reset_arguments"])
        for count, action in enumerate(record["actions"], start=1):
            if any(self.step(action)[2:4]) != (has_ended and count == len(record["actions"])):
                return False
        assert self._episode is not None
        return self._episode.total_reward == record["total_reward"] and are_equal(
            self._episode.observation, record["observation"]
        )
