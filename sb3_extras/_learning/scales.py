"""Decides when a policy's scales are fitted, and whether its weights are the user's."""

import contextlib
import functools
import math
import zlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from stable_baselines3.common.vec_env import VecNormalize
from torch import nn
from torch.optim import Optimizer

from sb3_extras._learning import observation_scale, stored_rewards
from sb3_extras._learning.batch import Batch
from sb3_extras._learning.recall import for_reading
from sb3_extras._learning.value_scale import ValueScale
from sb3_extras._networks.fitting import Fitter
from sb3_extras._networks.layers import submodule
from sb3_extras._networks.network import is_initial, networks_of
from sb3_extras._networks.normalizer import Undo
from sb3_extras._replay import return_range
from sb3_extras._spaces import by_key

UPDATES_PER_SURVEY, _TRANSITIONS_PER_SURVEY = 200, 100_000  # Each reads all the stored rewards.
_SHORTEST_HORIZON = 250  # In batches. With less, the statistics would jitter.
# A move that loses something of what was learned goes no faster than learning can make up for it:
# by a factor of e for each 1/25 in the sum of the updates' rates.
_FORGETTING = 25.0
_SURPRISE = 2.0  # A reward of so many times the largest one so far.
_SAMPLE = 1024
_NONE_DRAWN = (0.0, 0.0, 0.0)


class Replay(NamedTuple):
    """Where the batches come from."""

    buffers: list[Any]  # The replay buffer, and any demonstrations.
    env: VecNormalize | None
    gamma: float


class Fitting:
    """Of the normaliser, to batches that stay in place.

    :param pairs: each normalised part's fitter, and a view of its values.
    """

    usual_rewards = math.inf  # A larger one calls for a survey.

    def __init__(
        self, observations: Any, pairs: list[tuple[Fitter, np.ndarray]], horizon: float
    ) -> None:
        self.observations, self._pairs, self._horizon = observations, pairs, horizon
        self._undo = [fitter.undo for fitter, _ in pairs]

    def fit(self) -> Undo:
        for fitter, values in self._pairs:
            fitter.fit(values, self._horizon)
        return self._undo


class Scales:
    """:param state: plain values that a model's file keeps. They are changed in place."""

    def __init__(self, state: dict[str, Any]) -> None:
        new = {
            "has_fitted": False,
            "preserves": False,
            "updates_to_fit": 0,  # While it preserves.
            "left": [],  # What training left behind, or None while it goes on.
            "largest": 0.0,  # Of the rewards that were surveyed.
            "drawn": _NONE_DRAWN,  # The sizes of those in the batches since.
            "is_relative": False,
        }
        state.update(new | state)
        self._state = state
        self._is_reviewed = False
        self._fitting: Fitting | None = None
        self.fits_values = False  # Whether the policy has a unit in use, or atoms.
        self._reads_batches: tuple[Any, bool] = (None, False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_fitting": None}  # A copy of a view is none.

    @property
    def has_trained_weights(self) -> bool:
        """Whether they were learned from other data than the present buffer's."""
        return self._state["preserves"]

    @property
    def are_values_relative(self) -> bool:
        """Endless returns would span far more than they differ by, which atoms cannot resolve."""
        return self._state["is_relative"]

    @contextlib.contextmanager
    def training(self, policy: Callable[[], nn.Module], data: Callable[[], Any]) -> Iterator[None]:
        """A later call on the same data goes on from this one. Otherwise its weights are kept."""
        self._review(policy(), data(), is_new=False)
        try:
            yield
        finally:
            self._state["left"], self._is_reviewed = _fingerprint(policy(), data()), False

    def look_again(self, policy: nn.Module) -> None:
        """For when the user's code may have loaded weights in the middle of a run."""
        if self._is_reviewed and _were_loaded(policy):
            self._review(policy, None, is_new=True)

    def _review(self, policy: Any, buffer: Any, is_new: bool) -> None:
        """Statistics move freely only under weights that are still being trained on their data."""
        left, self._is_reviewed = self._state["left"], True
        self._state["left"] = None
        _were_loaded(policy)  # If they were, `left` or the empty buffer tells.
        if not is_new and (buffer.size() if left is None else left == _fingerprint(policy, buffer)):
            return
        trained = [each for each in networks_of(policy) if not is_initial(each)]
        self._state["preserves"] |= bool(trained)
        for network in trained:
            scale: Any = network._modules.get("reward_scale")
            is_fitted = scale is not None and (scale.is_in_use or hasattr(policy, "atoms"))
            if is_fitted and not scale.n_transitions.item():
                scale.n_transitions.fill_(scale.UNKNOWN)

    def fit_observations(
        self, policy: Any, observations: Any, buffer: Any, optimizer: Callable[[], Optimizer]
    ) -> Undo:
        state = self._state
        if not (self._is_reviewed and state["has_fitted"]):
            self._review(policy, buffer, is_new=not state["has_fitted"])
            state["has_fitted"] = True
        if not getattr(policy, "normalize_observations", False):
            self._fitting = Fitting(observations, [], math.inf)
            return []
        horizon = max(buffer.buffer_size / 4, _SHORTEST_HORIZON)
        if not state["preserves"]:
            parts, fitted = by_key(observations), submodule(policy, "normalizer").by_key
            pairs = [
                (each.fitter(len(parts[key])), parts[key].numpy(force=True))
                for key, each in fitted.items()
            ]
            fitting = Fitting(observations, pairs, horizon)
            self._fitting = fitting if all(each.is_cpu for each in parts.values()) else None
            return fitting.fit()
        if (wait := state["updates_to_fit"]) > 0:
            state["updates_to_fit"] -= 1
            return [lambda: state.update(updates_to_fit=wait)]
        undo = self._snapshot([*policy.parameters(), *policy.buffers()])
        state["updates_to_fit"] = observation_scale.UPDATES_PER_FIT - 1
        pace = 1 - _kept(optimizer(), observation_scale.UPDATES_PER_FIT)
        observation_scale.fit_preserving(policy, observations, horizon, pace)
        return undo

    def fit_again(self, observations: Any) -> Undo | None:
        """`fit_observations` without its checks, if they lie where the last ones did."""
        fitting = self._fitting
        return fitting.fit() if fitting and observations is fitting.observations else None

    def usual_fitting(self, observations: Any) -> Fitting | None:
        """All that the next batches in this place need, but for surveys. None if they need more."""
        fitting = self._fitting
        if fitting is None or observations is not fitting.observations:
            return None
        if self.fits_values:
            if self._reads_batches[0] is None or self._reads_batches[1]:
                return None
            fitting.usual_rewards = _SURPRISE * self._state["largest"]
        return fitting

    def forget_fitters(self) -> None:
        """For when the policy may have changed."""
        self._fitting = None

    def are_values_due(self, per_step: np.ndarray, buffer: Any, n_updates: int) -> bool:
        """Now and then, and before an update on a reward far beyond all that were surveyed.

        :param per_step: a batch's rewards, each divided by the steps that it spans.
        """
        state, sizes = self._state, return_range.sizes(per_step)
        if buffer is not self._reads_batches[0]:
            self._reads_batches = buffer, not stored_rewards.gives_what_it_stores(buffer)
        if self._reads_batches[1] and sizes[0] < math.inf:
            state["drawn"] = stored_rewards.pooled(state["drawn"], sizes)
        if sizes[2] > _SURPRISE * state["largest"]:
            return True
        return may_survey_after(n_updates) and n_updates % _interval(buffer) == 0

    def fit_values(
        self,
        policy: Any,
        batch: Batch,
        replay: Replay,
        is_on: bool,
        has_our_targets: bool,
        optimizer: Callable[[], Optimizer],
    ) -> Undo:
        """:param is_on: False holds the unit, and leaves only any atoms to fit.
        :param has_our_targets: only they can hold values relative.
        """
        if (scale := getattr(policy, "reward_scale", None)) is None:  # The policy was replaced.
            return []
        state, atoms = self._state, getattr(policy, "atoms", scale)
        undo = self._snapshot([*scale.buffers(), *atoms.buffers()])
        buffers, env, gamma = replay
        may_be_relative = has_our_targets and atoms is not scale
        state["is_relative"] = may_be_relative and stored_rewards.are_endless(buffers, gamma)
        evidence, largest = stored_rewards.survey(
            buffers, batch, state["drawn"], env, gamma, state["is_relative"]
        )
        is_surprise = largest > _SURPRISE * state["largest"]
        state["largest"] = largest if math.isfinite(evidence.unit) else state["largest"]
        if not is_surprise:
            state["drawn"] = _NONE_DRAWN
        self._reads_batches = None, False  # Its `sample` may have been replaced.

        @functools.cache
        def before_moving_layers() -> Batch:
            undo[:0] = self._snapshot([*policy.parameters()])
            return for_reading(batch, policy)

        scales = ValueScale(policy, before_moving_layers, _kept(optimizer(), _interval(buffers[0])))
        scales.fit(evidence, fits_unit=bool(is_on and scale.is_in_use))
        return undo

    def _snapshot(self, tensors: list[torch.Tensor]) -> Undo:
        values, state = [each.detach().clone() for each in tensors], {**self._state}

        def undo() -> None:
            self._state.update(state)
            for tensor, value in zip(tensors, values, strict=True):
                tensor.detach().copy_(value)

        return [undo]


def is_trained(policy: nn.Module) -> bool:
    return not all(map(is_initial, networks_of(policy)))


def _were_loaded(policy: nn.Module) -> bool:
    """Whether other statistics were, since the last call."""
    normalizer: Any = policy._modules.get("normalizer")
    fitted = () if normalizer is None else normalizer.by_key.values()
    return any([vars(each).pop("_was_replaced", False) for each in fitted])  # noqa: C419


def may_survey_after(n_updates: int) -> bool:
    return n_updates % UPDATES_PER_SURVEY == 0


def _interval(buffer: Any) -> int:
    return UPDATES_PER_SURVEY * (1 + buffer.size() * buffer.n_envs // _TRANSITIONS_PER_SURVEY)


def _kept(optimizer: Optimizer, n_updates: int) -> float:
    return math.exp(-_FORGETTING * float(optimizer.param_groups[0]["lr"]) * n_updates)


def _fingerprint(policy: nn.Module, buffer: Any) -> list[float]:
    """Of a sample, since a script may call `learn` for a few steps at a time."""
    rewards = getattr(buffer, "rewards", np.zeros(0))[: buffer.size()][-_SAMPLE:]
    weights = [each.float().numpy(force=True).flat[:_SAMPLE] for each in policy.parameters()]
    return [zlib.crc32(np.concatenate(weights).data), buffer.size(), return_range.sizes(rewards)[0]]
