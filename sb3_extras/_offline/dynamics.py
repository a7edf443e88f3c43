"""A model of what follows an action: the next state, the reward, and whether the episode ends."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from sb3_extras._learning.behavior import Behavior
from sb3_extras._learning.log_features import one_hot
from sb3_extras._learning.regression import fit, log_chances, perceptron, seeded
from sb3_extras._offline.episodes import ages
from sb3_extras._replay.uniform import UniformReplayBuffer

LAGS = 4  # Earlier steps that it sees, for a dead time or a state that is not measured.
_WIDTH, _STEPS = 128, 8000
# Over the number of rows, up to a limit. Without it a network learns a disturbance's draws by
# heart, and a rollout then feeds on what it foretells.
_WEIGHT_DECAY, _MOST_DECAY = 3000.0, 1.0
_MARGIN = 1.5  # Standard deviations by which a state may leave the logged range.
_RESIDUALS = 20_000


class Outcome(NamedTuple):
    states: np.ndarray
    pasts: np.ndarray
    rewards: np.ndarray  # Expected ones.
    survivals: np.ndarray  # The chance that the episode goes on.


def drawn(chances: np.ndarray, counts: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """A value for each of several choices that lie side by side. Chances need not sum to 1."""
    choices = np.zeros((len(chances), len(counts)))
    for column, (end, count) in enumerate(zip(np.cumsum(counts), counts, strict=True)):
        sums = chances[:, end - count : end].cumsum(axis=1)
        choices[:, column] = (sums < random.random((len(sums), 1)) * sums[:, -1:]).sum(axis=1)
    return choices


class Dynamics:
    """An ensemble of Gaussian networks (Chua 2018). Each gets its own resample of the log.

    Their noise is drawn from their own standardised errors, which keeps jumps and correlations.
    """

    def __init__(self, log: UniformReplayBuffer, behavior: Behavior) -> None:
        self._behavior, self._features, self._ages = behavior, behavior.features, ages(log)
        features, rows = self._features, behavior.features.sample
        self._has_ends = (is_terminal := log.dones[rows] > log.timeouts[rows]).any()
        # A terminal step's reward is often of another size, and its next state is never used.
        goes_on, rewards = ~is_terminal[:, 0], log.rewards[rows].astype(float)
        amounts = np.hstack([self._changes(rows), rewards])
        self._center, self._scale = _moments(amounts[goes_on])
        self._last_center, self._last_scale = _moments(rewards[~goes_on])
        self._size = amounts.shape[1]
        following = features.states(rows, 1)[:, ~features.is_amount]
        inputs = self._inputs(features.states(rows), behavior.taken(rows), self.pasts(rows))
        self._columns = [
            each.astype(np.float32)
            for each in (
                inputs,
                _standardized(amounts, self._center, self._scale) * goes_on[:, None],
                one_hot(following, features.counts),
                is_terminal,
                _standardized(rewards, self._last_center, self._last_scale) * is_terminal,
            )
        ]
        self.members: list[tuple[torch.nn.Module, np.ndarray]] = []

    def _changes(self, rows: np.ndarray) -> np.ndarray:
        features = self._features
        return (features.states(rows, 1) - features.states(rows))[:, features.is_amount]

    def _past(self, changes: np.ndarray, actions: np.ndarray) -> np.ndarray:
        changes = _standardized(changes, 0, np.hypot(self._center, self._scale)[:-1])
        parts = (
            changes.clip(-10, 10) / 4,
            self._behavior.encoded(actions),
            np.ones((len(actions), 1)),
        )
        return np.hstack(parts, dtype=np.float32)

    def pasts(self, rows: np.ndarray) -> np.ndarray:
        """Of shape (rows, lags, size), the latest first, with zeros before an episode's start."""
        earlier = np.maximum(rows[:, None] - np.arange(1, LAGS + 1), 0).ravel()
        steps = self._past(self._changes(earlier), self._behavior.taken(earlier))
        is_known = self._ages[rows, None] > np.arange(LAGS)
        return steps.reshape(len(rows), LAGS, -1) * is_known[:, :, None]

    def _inputs(self, states: np.ndarray, actions: np.ndarray, pasts: np.ndarray) -> np.ndarray:
        parts = self._features.of(states), self._behavior.encoded(actions)
        return np.hstack([*parts, pasts.reshape(len(pasts), -1)], dtype=np.float32)

    def _parts(self, outputs: Tensor) -> list[Tensor]:
        """Means, log stds, the logit of an end, the reward at an end, and choices' log chances."""
        size, counts = self._size, self._features.counts
        means, raw, end, last, logits = outputs.split([size, size, 1, 1, int(counts.sum())], dim=1)
        return [means, 4 * (raw / 4).tanh() - 1, end, last, log_chances(logits, counts)]

    def _loss(self, outputs: Tensor, *targets: Tensor) -> Tensor:
        (amounts, choices, ends, lasts), goes_on = targets, 1 - targets[2]
        means, log_stds, end, last, logs = self._parts(outputs)
        misfit = log_stds + 0.5 * (means - amounts).square() * (-2 * log_stds).exp()
        # Weighed by the std, as in Seitzer 2022, so that it does not give up on hard states.
        loss = (goes_on * log_stds.detach().exp() * misfit).sum()
        if choices.shape[1]:
            loss = loss - (goes_on * choices * logs).sum()
        if self._has_ends:
            loss = loss + (functional.softplus(end) + ends * ((last - lasts).square() - end)).sum()
        return loss / len(outputs)

    def _bounds(self, margin: float) -> tuple[np.ndarray, np.ndarray]:
        features = self._features
        return features.low - margin * features.std, features.high + margin * features.std

    def has_run_away(self, states: np.ndarray) -> np.ndarray:
        """Whether an entry is about to be held at the margin, however near the others are."""
        amounts, (low, high) = states[:, self._features.is_amount], self._bounds(0.9 * _MARGIN)
        return (((amounts < low) | (amounts > high)) & (self._features.std > 0)).any(axis=1)

    def add_member(self) -> None:
        (inputs, amounts, choices, ends, _), seed = self._columns, len(self.members)
        rows = np.random.default_rng(seed).integers(len(inputs), size=len(inputs))
        n_outputs = 2 * self._size + 2 + choices.shape[1]
        resample = [each[rows] for each in self._columns]
        decay = min(_WEIGHT_DECAY / len(inputs), _MOST_DECAY)
        with seeded(seed):
            network = perceptron(inputs.shape[1], n_outputs, _WIDTH, torch.nn.SiLU)
            fit(network, lambda x, *rest: self._loss(network(x), *rest), resample, _STEPS, decay)
        rows = rows[ends[rows, 0] == 0][:_RESIDUALS]
        means, log_stds, *_ = self._predict(network, inputs[rows])
        errors = ((amounts[rows] - means) / np.exp(log_stds))[:, :-1]
        self.members.append((network, errors if len(rows) else np.zeros((1, self._size - 1))))

    @torch.no_grad()
    def _predict(self, network: torch.nn.Module, inputs: np.ndarray) -> list[np.ndarray]:
        return [each.numpy() for each in self._parts(network(torch.from_numpy(inputs)))]

    @torch.no_grad()
    def step(
        self,
        states: np.ndarray,
        pasts: np.ndarray,
        actions: np.ndarray,
        random: np.random.Generator,
    ) -> Outcome:
        """The members take equal shares of the rows, in their order."""
        features, (networks, errors) = self._features, zip(*self.members, strict=True)
        shares = torch.from_numpy(self._inputs(states, actions, pasts)).chunk(len(networks))
        outputs = torch.cat([network(x) for network, x in zip(networks, shares, strict=True)])
        means, log_stds, end, last, logs = self._parts(outputs)
        noise = np.vstack(
            [each[random.integers(len(each), size=len(shares[0]))] for each in errors]
        )
        amounts = means.numpy().astype(float)
        amounts[:, :-1] += log_stds.exp().numpy()[:, :-1] * noise
        amounts = self._center + self._scale * amounts

        following, before = np.empty_like(states), states[:, features.is_amount]
        after = (before + amounts[:, :-1]).clip(*self._bounds(_MARGIN))
        following[:, features.is_amount] = after
        following[:, ~features.is_amount] = drawn(logs.exp().numpy(), features.counts, random)
        pasts = np.concatenate([self._past(after - before, actions)[:, None], pasts[:, :-1]], 1)
        ends = end.sigmoid().numpy()[:, 0] * self._has_ends
        at_end = self._last_center + self._last_scale * last.numpy()[:, 0]
        return Outcome(following, pasts, (1 - ends) * amounts[:, -1] + ends * at_end, 1 - ends)


def _moments(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and std, which are 0 if there are no rows."""
    values = values if len(values) else np.zeros((1, values.shape[1]))
    return values.mean(axis=0), values.std(axis=0)


def _standardized(values: np.ndarray, center: np.ndarray | float, scale: np.ndarray) -> np.ndarray:
    return (values - center) / np.where(scale, scale, np.inf)
