"""The actions for which a log has evidence, at each of its states."""

import logging
import math
import weakref
from typing import Any

import numpy as np

from sb3_extras._learning.behavior import Behavior
from sb3_extras._learning.log_features import has_features
from sb3_extras._replay.return_range import has_terminal
from sb3_extras._replay.uniform import UniformReplayBuffer

FEWEST_ROWS = 500  # With fewer, a demonstrator's noise cannot be told from its rule.
REACH = 2.0  # How many standard deviations an amount may stray.
LEAST_CHANCE = 0.03  # Of a choice that an actor may prefer.
_ROWS_AT_ONCE = 8192
_LONGEST_DELAY, _DELAY_ROWS = 30, 20_000
_BY_CHANCE = 5.0  # A correlation below this many standard errors.

_log = logging.getLogger("sb3_extras")
# Each with the `n_steps` that it was made for.
_SUPPORTS: "weakref.WeakKeyDictionary[UniformReplayBuffer, tuple[int, Any]]"
_SUPPORTS = weakref.WeakKeyDictionary()


def support_of(log: UniformReplayBuffer) -> np.ndarray | None:
    """`Batch.support` for each transition. It follows from the log alone, so no file holds it."""
    if (known := _SUPPORTS.get(log)) is None or known[0] != log.n_steps:
        # If every step has the same outcome, no action is known to be better than another.
        tells_apart = np.ptp(log.rewards) > 0 or has_terminal(log)
        has_model = log.size() >= FEWEST_ROWS and has_features(log.observation_space)
        known = _SUPPORTS[log] = log.n_steps, _support(log) if tells_apart and has_model else None
    return known[1]


def _support(log: UniformReplayBuffer) -> np.ndarray:
    behavior, parts = Behavior(log), []
    (of_amounts, of_choices), size = behavior.likeness(), behavior.actions.n_continuous
    is_prompt = (delays := _delays(log, behavior)) == 0
    if not is_prompt.all():
        _log.warning(
            "A logged action shows its effect only after a dead time of %d steps, which the "
            "critics do not span, so it is only copied. To improve on it, pass n_steps=%d.",
            *(delays.max(), delays.max() + 1),
        )
    reach = REACH * behavior.freshness * of_amounts**2 * is_prompt[:size]
    openness = of_choices * is_prompt[size:].all()
    for rows in np.split(np.arange(log.size()), range(_ROWS_AT_ONCE, log.size(), _ROWS_AT_ONCE)):
        means, stds, chances = behavior.at(behavior.features.at(rows))
        is_open = (chances >= LEAST_CHANCE) | (behavior.split(behavior.taken(rows))[1] > 0)
        # A logged choice must stay above 0, which marks those that are closed.
        parts.append(np.hstack([means, reach * stds, (openness + 1e-9) * is_open], dtype="f"))
    return np.vstack(parts)


def _delays(log: UniformReplayBuffer, behavior: Behavior) -> np.ndarray:
    """For each amount and choice: the lag at which its noise moves the observations, or 0.

    Only one beyond `n_steps` counts. A critic then takes its own errors for a slope.
    """
    rows, features = np.arange(min(log.size(), _DELAY_ROWS)), behavior.features
    now, then = (features.of(features.states(rows, side)) for side in (0, 1))
    means, _, chances = behavior.at(now)
    noise = np.hstack(behavior.split(behavior.taken(rows))) - np.hstack([means, chances])
    noise, changes = _standardized(noise), _standardized(then - now)
    episodes = np.cumsum(np.roll(log._window_ends()[rows, 0], 1))
    effects = np.zeros((log.n_steps + _LONGEST_DELAY, noise.shape[1]))
    for lag in range(min(len(effects), len(rows))):
        pairs = np.flatnonzero(episodes[lag:] == episodes[: len(rows) - lag])
        effects[lag] = abs(noise[pairs].T @ changes[pairs + lag]).max(axis=1) / len(rows)
    prompt, late = effects[: log.n_steps].max(axis=0), effects[log.n_steps :].max(axis=0)
    is_late = (late > _BY_CHANCE / math.sqrt(len(rows))) & (late > 2 * prompt)
    return effects.argmax(axis=0) * is_late


def _standardized(values: np.ndarray) -> np.ndarray:
    return (values - values.mean(axis=0)) / (values.std(axis=0) + 1e-12)
