"""The gate gives each method the values, the range and the confidence that the manual says.

The expected bounds come from `stats`, which has tests of its own, on values worked out here.
"""

import math

import numpy as np
import pytest
from msgspec.structs import replace
from scipy.optimize import brentq

from oloproof import stats
from oloproof.gate.decide import decide
from oloproof.model.policy import Inference, Policy, Rule
from oloproof.model.run import Metric
from tests.support.runs import MEDIAN, RATE, SCORE, run_of

STARS = replace(SCORE, low=1, high=5)
TIME = Metric("m", "score", "latency_ms", "v1")
LEVEL = {"confidence": 0.9}
LISTED, RELATIVE = {"about": "these_cases"}, {"relative": True}
STOPPED = {"sequential": True, "status": "stopped_early"}


def measured(after, before=None, metric=RATE, inference=None, **fields):
    """The level of `after`, or its change from `before`."""
    rule = Rule("r", "m", "superiority", direction="min")
    rule = replace(rule, inference=Inference(**LEVEL, **inference or {}))
    run = run_of(after, metric, **fields)
    result = decide(run, Policy((rule,)), before and run_of(before, metric, fields.get("groups")))
    return (result.differences if before else result.metrics)["m"]


def check(bounds, method, estimate, interval, within=1e-6):
    assert bounds.method == f"{method}@1"
    found = bounds.estimate, bounds.lower, bounds.upper
    assert found == pytest.approx((estimate, *interval), abs=within)


def test_a_pass_rate_and_its_change():
    level = measured([1] * 7 + [0] * 2 + [None])
    check(level, "clopper_pearson", 7 / 9, stats.rate_interval(7, 10, missing=1, **LEVEL))
    change = measured([1] * 5 + [0] + [None] * 3, [0] * 4 + [1] * 4 + [0])
    expected = stats.paired_rate_interval(4, 1, 9, could_gain=1, could_lose=2, **LEVEL)
    check(change, "exact_paired_difference", 4 / 9, expected)


def test_the_betting_interval_is_for_a_rate_on_traffic_alone():
    betting = {"difference_method": "bounded_paired_difference@1"}
    after, before = [1] * 19 + [None], [0] * 10 + [1] * 10
    worst, best = [1] * 10 + [0] * 9 + [-1], [1] * 10 + [0] * 10
    expected = stats.mean_interval(worst, -1, 1, best=best, bets=stats.EVEN_BETS, **LEVEL)
    check(measured(after, before, RATE, betting), "bounded_paired_difference", 0.5, expected)
    assert measured(after, before, SCORE, betting).method == "gaffke_difference@1"
    assert measured(after, before, RATE, betting | LISTED).method == "rounds_difference@1"


def test_a_score_and_its_change_weigh_each_group_once():
    after, before = [(2, 4), (5, 5), (4, None), (3, 3)], [(1, 1), (2, 4), (None, 2), (5, 5)]
    expected = stats.mean_interval([4, 2.5, 3], 1, 5, best=[4, 4.5, 3], **LEVEL)
    check(measured(after, None, STARS, groups="aabc"), "gaffke_mean", 11 / 3, expected)
    expected = stats.mean_interval([2, 0.5, -2], -4, 4, best=[2, 2.5, -2], **LEVEL)
    check(measured(after, before, STARS, groups="aabc"), "gaffke_difference", 2 / 3, expected)


@pytest.mark.parametrize(("after", "before"), [([(1, 0)], [1]), ([1], [(1, 0)])])
def test_repeats_on_either_side_are_not_new_cases(after, before):
    assert measured(after * 4, before * 4).method == "gaffke_difference@1"


def test_about_the_listed_cases_each_round_is_paired_and_groups_play_no_part():
    after, before = [(5, 4, 5), (3, None, 4)] * 10, [(2, None, 1), (3, 3, 3)] * 10
    worst, best = (np.array([[5, 4, 5], [3, gap, 4]] * 10, float) for gap in (1, 5))
    situation = {"metric": STARS, "inference": LISTED, "groups": "a" * 19 + "b"}
    expected = stats.rounds_interval(worst, best, 1, 5, **LEVEL)
    check(measured(after, **situation), "rounds_mean", (14 / 3 + 3.5) / 2, expected)
    high, low = (np.array([[2, gap, 1], [3, 3, 3]] * 10) for gap in (5, 1))
    expected = stats.rounds_interval(worst - high, best - low, -4, 4, paired=True, **LEVEL)
    check(measured(after, before, **situation), "rounds_difference", (19 / 6 + 0.5) / 2, expected)


def test_after_an_early_stop_the_bounds_hold_at_any_time_and_uncalled_cases_are_not_missing():
    values = [1] * 15 + [0] * 5
    after = values + [()] * 20
    expected = stats.mean_interval(values, 0, 1, planned=40, **LEVEL)
    check(measured(after, **STOPPED), "sequential_betting_mean", 0.75, expected)
    expected = stats.mean_interval(values, -1, 1, planned=40, **LEVEL)
    check(measured(after, [0] * 40, **STOPPED), "sequential_betting_difference", 0.75, expected)
    median = measured([*range(21), *[()] * 19], None, MEDIAN, **STOPPED)
    expected = stats.quantile_interval(range(21), 0.5, planned=40, **LEVEL)
    check(median, "sequential_order_statistics", 10, expected)


def test_a_value_outside_the_range_is_missing_unless_rounding_explains_it():
    values = [1 - 3e-6, 5 + 3e-6, 1 - 5e-6, 5 + 5e-6]
    assert [measured([value], None, STARS).estimate for value in values] == [1, 5, None, None]


def test_a_quantile_and_its_change():
    old, new = list(range(10, 31)), list(range(40, 82, 2))
    expected = stats.quantile_interval(new, 0.5, missing=2, **LEVEL)
    check(measured([*new, None, None], None, MEDIAN), "order_statistics", 60, expected)
    was, now = (stats.quantile_interval(side, 0.5, confidence=0.95) for side in (old, new))
    expected = now.lower - was.upper, now.upper - was.lower
    check(measured(new, old, MEDIAN), "order_statistics_difference", 40, expected)
    expected = now.lower / was.upper - 1, now.upper / was.lower - 1
    check(measured(new, old, MEDIAN, RELATIVE), "order_statistics_ratio", 2, expected)


@pytest.mark.parametrize(
    ("after", "before", "ends"),
    [
        ([0.5] * 9, [0.25] * 9, (1, 1)),
        ([1] * 9, [0] * 9, (0, math.inf)),
        ([1], [1], (-1, math.inf)),
    ],
)
def test_the_ratio_of_quantiles_that_are_small_zero_or_unbounded(after, before, ends):
    change = measured(after, before, MEDIAN, RELATIVE)
    assert (change.lower, change.upper) == ends


@pytest.mark.parametrize(("cases", "holes"), [(2, 0), (5, 0), (6, 1), (15, 0), (15, 2)])
def test_a_quantile_of_repeats_bounds_the_share_of_calls_below_each_value(cases, holes):
    rows = [(n, None if n < holes else n + 0.5) for n in range(cases)]
    values = sorted(value for row in rows for value in row if value is not None)

    def share(limit):
        fewest = [np.mean([v is not None and v <= limit for v in row]) for row in rows]
        most = [np.mean([v is None or v <= limit for v in row]) for row in rows]
        return stats.mean_interval(fewest, 0, 1, best=most, **LEVEL)

    lower = next(value for value in (-math.inf, *values) if share(value).upper >= 0.5)
    upper = next((value for value in values if share(value).lower >= 0.5), math.inf)
    median = values[(len(values) - 1) // 2]
    check(measured(rows, None, MEDIAN), "gaffke_quantile", median, (lower, upper))


@pytest.mark.parametrize(
    ("metric", "after", "before", "inference", "lower"),
    [(MEDIAN, [(None, None)], None, {}, -math.inf), (TIME, [None], [1], RELATIVE, -1)],
)
def test_with_nothing_observed_nothing_is_ruled_out(metric, after, before, inference, lower):
    bounds = measured(after, before, metric, inference)
    assert (bounds.estimate, bounds.lower, bounds.upper) == (None, lower, math.inf)


def ratios_not_ruled_out(excess, estimate):
    """The relative changes at which the ends of `excess(ratio)` cross zero."""
    lower = brentq(lambda ratio: excess(ratio).lower, 0.01, 1 + estimate, xtol=1e-4)
    upper = brentq(lambda ratio: excess(ratio).upper, 1 + estimate, 100, xtol=1e-4)
    return lower - 1, upper - 1


def test_a_relative_change_in_a_score_rules_out_each_ratio_that_is_shown_to_differ():
    def excess(ratio):
        worst, best = ([4 - 3 * ratio] * 19 + [gap - 3 * ratio] for gap in (1, 5))
        return stats.mean_interval(worst, 1 - 5 * ratio, 5 - ratio, best=best, **LEVEL)

    change = measured([4] * 19 + [None], [3] * 20, STARS, RELATIVE)
    check(change, "gaffke_ratio", 1 / 3, ratios_not_ruled_out(excess, 1 / 3), within=1e-3)


def test_a_relative_change_in_a_time_counts_each_case_as_a_doubling_or_a_halving_at_most():
    def excess(ratio):
        doublings = np.clip(np.log2(np.array([0.1, 4, *[1.5] * 17]) / ratio), -1, 1)
        return stats.mean_interval([*doublings, -1], -1, 1, best=[*doublings, 1], **LEVEL)

    # A negative time is no evidence.
    change = measured([0.02, 0.8, *[0.3] * 17, -1], [0.2] * 20, TIME, RELATIVE)
    estimate = 29.6 / 19 - 1
    check(change, "gaffke_ratio", estimate, ratios_not_ruled_out(excess, estimate), within=1e-3)


def test_a_relative_change_holds_the_change_in_the_mean_and_may_be_unbounded():
    assert measured([1] * 19 + [181], [1] * 20, TIME, RELATIVE).upper == pytest.approx(9, abs=0.01)
    few = measured([0, 2], [1, 1], TIME, RELATIVE)
    assert (few.missing, few.lower, few.upper) == (0, -1, math.inf)


def test_a_quantile_with_nothing_observed_has_no_estimate_and_no_change():
    assert measured([None], None, MEDIAN).estimate is None
    assert measured([None], [1], MEDIAN).estimate is None


def test_an_estimate_stays_within_what_the_missing_calls_leave_possible():
    # The one observed case lost, and the other cannot lose, so the loss is at most a half.
    assert measured([0, None], [1, 0]).estimate == -0.5
