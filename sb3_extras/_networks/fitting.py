"""Fits a running mean and variance to one batch after another."""

from typing import NamedTuple

import numpy as np

from sb3_extras._kernels.jit import bind, kernel

CLIP = 5.0
# The variance's floor is relative to the mean, so that observations of any scale are treated
# alike while float32 rounding noise in a constant entry is not blown up.
RELATIVE_FLOOR, ABSOLUTE_FLOOR = 1e-12, 1e-36
NO_LIMIT = float(np.finfo(np.float32).max)
# Batch n has the weight _RECENCY / (n - 1 + _RECENCY). A plain mean would be ruled by the first
# transitions, which are replayed most often. So the statistics follow the buffer, and settle.
# n stops at a horizon, so that what has left the buffer is forgotten, however large it was.
_RECENCY = 8.0
_MOST_WIDENING = 2.0
_ROUNDING_NOISE = 1e-9  # An entry that varied by less than this share of its new range was idle.


class Statistics(NamedTuple):
    """Of each entry. `low` and `high` limit its normalised value."""

    mean: np.ndarray
    variance: np.ndarray
    n_batches: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def spread(self) -> np.ndarray:
        return np.sqrt(self.variance + RELATIVE_FLOOR * self.mean**2 + ABSOLUTE_FLOOR)


@kernel
def _mix_in(
    rows: np.ndarray,
    mean: np.ndarray,
    variance: np.ndarray,
    count: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    work: np.ndarray,
    horizon: float,
) -> None:
    """The rows are summed around the first, so that nothing cancels."""
    for j in range(len(mean)):
        work[0, j], work[1, j], work[2, j], work[3, j] = mean[j], variance[j], low[j], high[j]
        work[4, j], work[5, j] = 0, 0
    for i in range(len(rows)):
        for j in range(len(mean)):
            offset = np.float64(rows[i, j]) - np.float64(rows[0, j])
            work[4, j] += offset
            work[5, j] += offset * offset
    share = _RECENCY / (min(count[0], horizon) + _RECENCY)
    count[0] += 1
    for j in range(len(mean)):
        offset = work[4, j] / len(rows)
        spread = max(work[5, j] / len(rows) - offset * offset, 0)
        shift = rows[0, j] + offset - mean[j]
        mean[j] = rows[0, j] + offset - (1 - share) * shift
        variance[j] = (1 - share) * (variance[j] + share * shift * shift) + share * spread
        high[j] = CLIP if variance[j] > ABSOLUTE_FLOOR else 0  # An idle entry has no unit.
        low[j] = -high[j]


class Fitter:
    """Works in place, for batches of one size."""

    def __init__(self, size: int, statistics: Statistics) -> None:
        self._statistics, width = statistics, len(statistics.mean)
        self._rows, self._work = np.zeros((size, width), np.float32), np.zeros((6, width))
        self._mix_in = bind(_mix_in, self._rows, *statistics, self._work)

    def fit(self, values: np.ndarray, horizon: float) -> None:
        self._rows[:] = values.reshape(self._rows.shape)
        self._mix_in(horizon)

    def undo(self) -> None:
        """Take back the latest `fit`."""
        mean, variance, count, low, high = self._statistics
        mean[:], variance[:], low[:], high[:] = self._work[:4]
        count -= 1


class Move(NamedTuple):
    """An old normalised value is `ratio` times the new one, plus `shift`."""

    ratio: np.ndarray
    shift: np.ndarray


def refit(statistics: Statistics, rows: np.ndarray, n_batches: int, horizon: float) -> Move:
    """As if for so many batches. The limits stay where they were in the env's units."""
    mean, variance, count, low, high = statistics
    was_idle, old_mean, old_spread = _was_idle(statistics, rows), mean.copy(), statistics.spread()
    share = _RECENCY * n_batches / (min(count.item(), horizon) + _RECENCY * n_batches)
    shift, own = rows.mean(axis=0) - mean, rows.var(axis=0)
    mixed = (1 - share) * (variance + share * shift**2) + share * own
    varies = np.ptp(rows, axis=0) > 0  # Otherwise the batch says nothing of the entry's unit.
    variance[varies] = mixed[varies]
    mean += share * shift
    count += n_batches
    move = Move(statistics.spread() / old_spread, (mean - old_mean) / old_spread)
    for limit, usual in ((low, -CLIP), (high, CLIP)):
        moved = np.clip((limit - move.shift) / move.ratio, -NO_LIMIT, NO_LIMIT)
        limit[:] = np.where(was_idle, usual * (variance > ABSOLUTE_FLOOR), moved)
    return Move(*(np.where(was_idle, 0, each) for each in move))


def wake_idle_entries(statistics: Statistics, rows: np.ndarray) -> None:
    """For statistics that are held. Such an entry's usual value stays 0."""
    variance = np.mean((rows - statistics.mean) ** 2, axis=0)
    woken = _was_idle(statistics, rows) & (np.ptp(rows, axis=0) > 0)
    statistics.variance[woken] = variance[woken]
    statistics.low[woken], statistics.high[woken] = -CLIP, CLIP


def make_room(statistics: Statistics, rows: np.ndarray, pace: float) -> None:
    """Goes the share `pace` of the way to where the limits cut off no more than outliers.

    An entry far beyond them would saturate networks that know nothing of it, and is rescaled.
    """
    mean, variance, _, low, high = statistics
    spread, has_range = statistics.spread(), high > low
    ends = np.quantile((rows - mean) / spread, [0.05, 0.95], axis=0)
    centre, reach = low / 2 + high / 2, np.where(has_range, high / 2 - low / 2, np.inf)
    excess = abs(ends - centre).max(axis=0) / reach
    is_far = excess > _MOST_WIDENING
    stretch = np.where(is_far, _MOST_WIDENING * excess, 1) ** pace
    mean += centre * spread * (1 - stretch)
    variance *= stretch**2
    widening = pace * (has_range & ~is_far)
    low += widening * np.minimum(ends[0] - low, 0)
    high += widening * np.maximum(ends[1] - high, 0)


def _was_idle(statistics: Statistics, rows: np.ndarray) -> np.ndarray:
    distance = np.median(abs(rows - statistics.mean), axis=0)
    is_noise = (statistics.n_batches > 0) & (statistics.spread() < _ROUNDING_NOISE * distance)
    return is_noise | (statistics.variance <= ABSOLUTE_FLOOR)
