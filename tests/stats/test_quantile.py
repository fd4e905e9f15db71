import math

import numpy as np
import pytest
from scipy.stats import quantile_test

from oloproof import stats

UNBOUNDED = (-math.inf, math.inf)


@pytest.mark.parametrize(("n", "quantile"), [(6, 0.5), (100, 0.5), (72, 0.95), (1000, 0.99)])
def test_bounds_are_the_classical_order_statistics(n, quantile):
    values = np.random.default_rng(n).lognormal(size=n)
    expected = quantile_test(values, p=quantile).confidence_interval(0.95)
    assert stats.quantile_interval(values, quantile) == tuple(expected)


def test_p95_has_no_upper_bound_below_72_values():
    assert stats.quantile_interval(range(71), 0.95).upper == math.inf
    assert stats.quantile_interval(range(72), 0.95).upper == 71


def test_no_evidence_bounds_nothing():
    assert stats.quantile_interval([], 0.5) == UNBOUNDED
    assert stats.quantile_interval([], 0.5, missing=50, planned=100) == UNBOUNDED
    assert stats.quantile_difference_interval([], range(100), 0.5) == UNBOUNDED


def test_missing_values_are_the_lowest_for_the_lower_bound_and_the_highest_for_the_upper():
    values = list(range(95))
    assert stats.quantile_interval(values, 0.5, missing=5) == (
        stats.quantile_interval([-999] * 5 + values, 0.5).lower,
        stats.quantile_interval(values + [999] * 5, 0.5).upper,
    )


@pytest.mark.parametrize(("quantile", "expected"), [(0.001, 1), (0.07, 7), (0.5, 50), (0.951, 96)])
def test_the_estimate_is_the_nearest_rank(quantile, expected):
    assert stats.quantile_estimate(range(100, 0, -1), quantile) == expected


def test_the_freedom_to_stop_early_widens_the_interval():
    fixed = stats.quantile_interval(range(500), 0.5)
    stoppable = stats.quantile_interval(range(500), 0.5, planned=2000)
    assert stoppable.lower < fixed.lower < fixed.upper < stoppable.upper


def test_a_difference_spends_half_its_error_on_each_side():
    before, after = np.random.default_rng(0).lognormal(size=(2, 400))
    old, new = (quantile_test(side, p=0.9).confidence_interval(0.975) for side in (before, after))
    expected = (new.low - old.high, new.high - old.low)
    assert stats.quantile_difference_interval(before, after, 0.9) == expected
