"""Stands in for the plant that a log came from, and tells where a policy has left the log."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from sb3_extras._learning.behavior import Behavior
from sb3_extras._offline.dynamics import Dynamics, drawn
from sb3_extras._offline.episodes import Episodes
from sb3_extras._replay.uniform import UniformReplayBuffer

N_MEMBERS = 5
_STARTS = 200  # Rollouts in each member.
_STDS, _LEAST_CHANCE = 3.0, 0.01  # The limits of a supported action.
# An amount may be off by so much more, as a clone is: in stds of all its values, and in [-1, 1].
_SLACK_IN_STDS, _SLACK = 0.15, 0.01
_FAR = 0.8  # From any logged state: the rms over its entries, in stds. It is more in a sparse log.
_LOOKED_AT = 2000  # States of the rollouts.
_ALL_ENDED = 1e-3

# From a batch of states and any masks to flat actions. Each call is the next step of the same rows.
Actor = Callable[[np.ndarray, np.ndarray | None], np.ndarray]


class Rollouts(NamedTuple):
    returns: np.ndarray  # Of shape (members, starts).
    unsupported_share: float


class Comparison(NamedTuple):
    """Of flat actions, at logged states in the log's order."""

    logged: np.ndarray
    chosen: np.ndarray
    is_unsupported: np.ndarray


def chosen_starts(episodes: Episodes) -> np.ndarray:
    """Indices of episodes. With few, each is taken equally often."""
    count = len(episodes.starts)
    if count > _STARTS:
        return np.sort(np.random.default_rng(0).permutation(count)[:_STARTS])
    return np.tile(np.arange(count), _STARTS // count)


class Surrogate:
    """Call `dynamics.add_member` until it has `N_MEMBERS`.

    :param uses_masks: whether the log's masks bind the policy.
    """

    def __init__(self, log: UniformReplayBuffer, uses_masks: bool) -> None:
        self.log, self._uses_masks, self.behavior = log, uses_masks, Behavior(log)
        self.features, self.dynamics = self.behavior.features, Dynamics(log, self.behavior)
        probes = self.features.at(self.features.sample[:500])
        gaps = self.features.nearest(probes, rank=min(2, log.size()))[0]
        self._far = max(
            _FAR * np.sqrt(max(self.features.is_amount.sum(), 1)),
            2.5 * float(np.quantile(gaps, 0.95)),
        )

    def logged_actor(self) -> Actor:
        random, actions = np.random.default_rng(1), self.behavior.actions

        def act(states: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
            means, stds, chances = self.behavior.at(self.features.of(states))
            amounts = (means + stds * random.standard_normal(stds.shape)).clip(-1, 1)
            chances = chances if masks is None else (chances + 1e-12) * masks
            return np.hstack([amounts, drawn(chances, actions.choices, random)])

        return act

    def _is_unusual(self, features: np.ndarray, actions: np.ndarray) -> np.ndarray:
        behavior = self.behavior
        (means, stds, chances), (amounts, choices) = behavior.at(features), behavior.split(actions)
        is_off = abs(amounts - means) > _STDS * behavior.freshness * stds + self._slack()
        return is_off.any(axis=1) | ((choices > 0) & (chances < _LEAST_CHANCE)).any(axis=1)

    def _slack(self) -> np.ndarray:
        return _SLACK_IN_STDS * self.behavior.spread + _SLACK

    def _masks(self, rows: Callable[[], np.ndarray]) -> np.ndarray | None:
        return self.log.masks_at(rows(), 0) if self._uses_masks else None

    def compare(self, actor: Actor, episodes: Episodes) -> Comparison:
        """Shows it the logged states, step by step, since it may have a memory."""
        which = np.unique(chosen_starts(episodes))
        starts = episodes.starts[which]
        lengths = np.minimum(episodes.lengths, episodes.limits)[which]
        steps = np.minimum(np.arange(lengths.max())[:, None], lengths - 1)
        chosen = [
            actor(self.features.states(rows), self._masks(rows.copy)) for rows in starts + steps
        ]
        rows, places = np.unique(starts + steps, return_index=True)
        logged, flat = self.behavior.taken(rows), np.concatenate(chosen)[places]
        slack = np.append(self._slack(), np.zeros(len(self.behavior.actions.choices)))
        differs = (abs(flat - logged) > slack).any(axis=1)
        return Comparison(logged, flat, differs & self._is_unusual(self.features.at(rows), flat))

    def roll_out(self, actor: Actor, episodes: Episodes, gamma: float) -> Rollouts:
        """Every actor meets the same noise. A row's weight is its chance of having lasted."""
        which, features = np.tile(chosen_starts(episodes), N_MEMBERS), self.features
        starts, limits = episodes.starts[which], episodes.limits[which]
        states, pasts = features.states(starts), self.dynamics.pasts(starts)
        random, weights, returns = np.random.default_rng(0), np.ones(len(starts)), 0.0
        looked_at: list[Any] = []
        for step in range(horizon := limits.max()):
            masks = self._masks(lambda: features.nearest(features.of(states))[1])  # noqa: B023
            actions = actor(states, masks)
            # More at first, in case the episodes are short.
            rows = random.permutation(len(starts))[: _LOOKED_AT // min(horizon, 20 * (step + 1))]
            looked_at.append((states[rows], actions[rows], weights[rows] / len(rows)))
            states, pasts, rewards, survivals = self.dynamics.step(states, pasts, actions, random)
            returns = returns + gamma**step * weights * rewards
            weights = weights * survivals * (step + 1 < limits)
            if weights.max() < _ALL_ENDED:
                break
        states, actions, weights = map(np.concatenate, zip(*looked_at, strict=True))
        seen = features.of(states)
        is_outside = self._is_unusual(seen, actions) | (features.nearest(seen)[0] > self._far)
        is_outside |= self.dynamics.has_run_away(states)
        share = float(np.average(is_outside, weights=weights))
        return Rollouts(np.reshape(returns, (N_MEMBERS, -1)), share)
