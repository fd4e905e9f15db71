import math

import numpy as np
import pytest
from scipy.stats import binomtest, norm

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
    assert width(prefix) < 1.05 * width(stats.mean_interval(changes, -1, 1, planned=60))


@pytest.mark.parametrize(
    ("n", "deviation", "reach"),
    [(50, 0.1, 0.075), (100, 0.3, 0.071), (500, 0.3, 0.0285), (2000, 0.3, 0.0134)],
)
def test_a_fixed_size_gives_the_reference_widths(n, deviation, reach):
    changes = np.clip(norm.ppf((np.arange(n) + 0.5) / n) * deviation, -1, 1)
    assert stats.mean_interval(changes, -1, 1) == pytest.approx((-reach, reach), rel=0.03)


def test_passes_and_failures_give_clopper_and_pearsons_interval():
    expected = binomtest(15, 20).proportion_ci()
    assert stats.mean_interval([1] * 15 + [0] * 5, 0, 1) == pytest.approx(tuple(expected))


def chance_at_or_below(values, mean):
    """Exactly, by racing the exponential weights above `mean` against those below it."""
    offsets = np.append(values, 0) - mean
    below = -offsets[offsets < 0]
    chances = [1.0] * (len(below) + 1)
    for above in offsets[offsets > 0]:
        row = [0.0]
        for index, size in enumerate(below, 1):
            row.append((size * chances[index] + above * row[-1]) / (above + size))
        chances = row
    return chances[-1]


@pytest.mark.parametrize("seed", range(30))
def test_the_lower_bound_is_the_dirichlet_quantile(seed):
    random = np.random.default_rng(seed)
    n, confidence = random.choice([3, 20, 150]), random.choice([0.8, 0.95, 0.9999])
    shapes = [
        random.random(n),
        random.choice([0.5, 0.5001, 1], n, p=[0.6, 0.39, 0.01]),
        1 - random.random(n) ** 8 / 100,
    ]
    values = shapes[seed % 3]
    lower = stats.mean_interval(values, 0, 1, confidence=confidence).lower
    assert chance_at_or_below(values, lower) == pytest.approx((1 - confidence) / 2, rel=2e-3)


def test_rounds_narrow_the_interval_although_the_cases_differ():
    cases = np.array([1.0] * 40 + [0.0] * 10)[:, None]
    few, many = (stats.rounds_interval(*[cases.repeat(n, axis=1)] * 2, 0, 1) for n in (2, 20))
    assert few.lower < many.lower < 0.8 < many.upper < few.upper
    assert width(many) < 0.02 < 0.2 < width(stats.rate_interval(40, 50))
