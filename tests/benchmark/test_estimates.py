import numpy as np
import pytest
from scipy.stats import mannwhitneyu

from sb3_extras._benchmark.report.estimates import (
    differs_clearly,
    interquartile_mean,
    probability_of_improvement,
)


def test_the_iqm_pools_envs_and_drops_a_quarter_at_each_end():
    estimate = interquartile_mean([np.array([-100, 1, 2, 3]), np.array([4, 5, 6, 100])])
    assert estimate.value == 3.5
    assert estimate.interval[0] < 3.5 < estimate.interval[1]


def test_the_bootstrap_resamples_within_each_env():
    assert interquartile_mean([np.zeros(4), np.ones(4)]).interval == (0.5, 0.5)


def test_one_seed_has_no_interval():
    assert interquartile_mean([np.array([1.0]), np.array([2.0, 3.0])]).interval is None


def test_the_probability_is_the_mean_of_mann_whitneys_statistics():
    rng = np.random.default_rng(0)
    first = [rng.integers(4, size=5), rng.integers(4, size=3)]
    second = [rng.integers(3, size=4), rng.integers(3, size=6)]
    pairs = zip(first, second, strict=True)
    expected = np.mean([mannwhitneyu(x, y).statistic / (len(x) * len(y)) for x, y in pairs])
    assert probability_of_improvement(first, second).value == pytest.approx(expected)


@pytest.mark.parametrize(
    ("first", "second", "clear"),
    [
        ([[6, 7, 8, 9, 10]], [[1, 2, 3, 4, 5]], True),
        ([[1, 2, 3, 4, 5]], [[6, 7, 8, 9, 10]], True),
        ([[2, 4, 6, 8, 10]], [[1, 3, 5, 7, 9]], False),
        ([[5] * 5], [[5] * 5], False),
        ([[4, 5, 6]], [[1, 2, 3]], False),  # one ordering in ten is as extreme
        ([[4, 5, 6]] * 2, [[1, 2, 3]] * 2, True),
    ],
)
def test_a_difference_is_clear_only_when_luck_is_unlikely(first, second, clear):
    assert differs_clearly(np.array(first), np.array(second)) is clear
