import math

import numpy as np
import pytest

from oloproof import stats


def width(interval):
    return interval.upper - interval.lower


@pytest.mark.parametrize(
    ("gains", "expected"), [(0, (-0.235169, 0.235169)), (5, (-0.084515, 0.582149))]
)
def test_even_bets_give_the_reference_values(gains, expected):
    changes = [1] * gains + [0] * (20 - gains)
    interval = stats.mean_interval(changes, -1, 1, bets=stats.EVEN_BETS)
    assert interval == pytest.approx(expected, abs=1e-6)


def test_one_bet_on_equal_values_gives_the_bound_found_by_algebra():
    # (1 + (0.8 / m - 1) / 2) ** 10 = 40
    expected = 0.8 / (2 * 40**0.1 - 1)
    assert stats.mean_interval([0.8] * 10, 0, 1, bets=[0.5]).lower == pytest.approx(expected)


def test_no_evidence_gives_the_whole_range():
    assert stats.mean_interval([], 1, 5) == (1, 5)
    assert stats.mean_interval([3], 1, 5, counts=[0]) == (1, 5)
    assert stats.mean_interval([1] * 50, 1, 5, best=[5] * 50) == (1, 5)


def test_counts_stand_for_repeated_values():
    counted = stats.mean_interval([0.2, 0.9], 0, 1, counts=[3, 40])
    assert counted == stats.mean_interval([0.2] * 3 + [0.9] * 40, 0, 1)


def test_fractional_counts_fall_between_whole_ones():
    few, between, many = (stats.mean_interval([1], 0, 1, counts=[n]).lower for n in (9, 9.5, 10))
    assert few < between < many


def test_the_interval_follows_a_change_of_units():
    scores = np.linspace(0.3, 1, 40)
    expected = 1 + 4 * np.array(stats.mean_interval(scores, 0, 1))
    assert stats.mean_interval(1 + 4 * scores, 1, 5) == pytest.approx(tuple(expected))


def test_an_average_that_rounds_past_the_limit_is_accepted():
    assert stats.mean_interval([(0.1 + 0.1 + 0.1) / 3], 0, 0.1).upper == 0.1


@pytest.mark.parametrize("n", [200, 5000, 100_000])
@pytest.mark.parametrize(
    ("values", "shares"), [([-1, 1], [0.1, 0.9]), ([-1, 0, 1], [0.1, 0.8, 0.1])]
)
def test_width_keeps_pace_with_the_normal_approximation(values, shares, n):
    variance = np.cov(values, aweights=shares, bias=True)
    interval = stats.mean_interval(values, -1, 1, counts=n * np.array(shares))
    assert width(interval) < 1.9 * (2 * 1.96 * math.sqrt(variance / n))


@pytest.mark.parametrize("n", [20, 200, 5000])
def test_unchanged_pairs_get_a_narrower_interval_than_with_even_bets(n):
    even = stats.mean_interval([0] * n, -1, 1, bets=stats.EVEN_BETS)
    assert width(stats.mean_interval([0] * n, -1, 1)) < 0.95 * width(even)


def test_a_short_prefix_of_a_long_plan_loses_little():
    changes = [-1] * 12 + [0] * 48
    prefix = stats.mean_interval(changes, -1, 1, planned=2000)
    assert prefix.upper < 0
    assert width(prefix) < 1.05 * width(stats.mean_interval(changes, -1, 1))


def test_a_finished_plan_gives_the_same_interval_as_no_plan():
    scores = np.linspace(0, 1, 70)
    assert stats.mean_interval(scores, 0, 1, planned=70) == stats.mean_interval(scores, 0, 1)
