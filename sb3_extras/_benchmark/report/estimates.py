"""Statistics for few seeds, after Agarwal et al. (arXiv 2108.13264).

Scores come as one array of seeds per env. SciPy resamples each array by itself, which is the
paper's stratified bootstrap.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

RESAMPLES = 5000


@dataclass(frozen=True)
class Estimate:
    value: float
    interval: tuple[float, float] | None  # 95%; None when an env has a single seed


def interquartile_mean(scores: Sequence[np.ndarray]) -> Estimate:
    """The mean of the middle half of all runs."""
    return _bootstrap(scores, pooled_iqm)


def probability_of_improvement(
    first: Sequence[np.ndarray], second: Sequence[np.ndarray]
) -> Estimate:
    """How often a run of the first beats one of the second, averaged over envs. Ties are half."""
    return _bootstrap([*first, *second], _win_rate)


def differs_clearly(first: Sequence[np.ndarray], second: Sequence[np.ndarray]) -> bool:
    """The interval leaves out 0.5, and a rank test agrees at the 5% level.

    The interval alone is too sure of itself: two lucky seeds against two give [1, 1].
    """
    interval = probability_of_improvement(first, second).interval
    if interval is None or interval[0] <= 0.5 <= interval[1]:
        return False
    samples = [*first, *second]
    same_distribution = [np.random.default_rng(0).random] * len(samples)
    test = stats.monte_carlo_test(
        samples, same_distribution, _win_rate, vectorized=True, n_resamples=RESAMPLES
    )
    return bool(test.pvalue < 0.05)


def _bootstrap(samples: Sequence[np.ndarray], statistic: Callable[..., np.ndarray]) -> Estimate:
    value = float(statistic(*samples, axis=-1))
    if min(map(len, samples)) < 2:
        return Estimate(value, None)
    low, high = stats.bootstrap(
        samples, statistic, n_resamples=RESAMPLES, vectorized=True, method="percentile", rng=0
    ).confidence_interval
    return Estimate(value, (float(low), float(high)))


def pooled_iqm(*samples: np.ndarray, axis: int) -> np.ndarray:
    return stats.trim_mean(np.concatenate(samples, axis=axis), 0.25, axis=axis)


def _win_rate(*samples: np.ndarray, axis: int) -> np.ndarray:
    """`samples` holds the first algorithm's envs, then the second's."""
    seeds_last = [np.moveaxis(sample, axis, -1) for sample in samples]
    half = len(samples) // 2
    rates = [
        (np.sign(first[..., :, None] - second[..., None, :]).mean(axis=(-2, -1)) + 1) / 2
        for first, second in zip(seeds_last[:half], seeds_last[half:], strict=True)
    ]
    return np.mean(rates, axis=0)
