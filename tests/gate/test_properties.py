"""What holds for every run, through the whole gate."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oloproof.gate.decide import decide
from oloproof.model.policy import Policy
from tests.support.runs import MEDIAN, RATE, SCORE, run_of

few = settings(max_examples=60)


@st.composite
def suites(draw):
    """A metric, groups, and the values of a baseline and a candidate with nothing missing."""
    metric = draw(st.sampled_from([RATE, RATE, SCORE, MEDIAN]))
    value = st.sampled_from([0, 1]) if metric is RATE else st.integers(0, 10)
    count, replicates = draw(st.integers(1, 25)), draw(st.sampled_from([1, 1, 2]))
    side = st.lists(st.tuples(*[value] * replicates), min_size=count, max_size=count)
    groups = draw(st.none() | st.lists(st.integers(0, 12), min_size=count, max_size=count))
    return metric, groups, draw(side), draw(side)


def measured(metric, groups, before, after, ids=None):
    result = decide(
        run_of(after, metric, groups, ids), Policy(), run_of(before, metric, groups, ids)
    )
    return result.metrics["m"], result.differences["m"]


def ends(bounds):
    return pytest.approx((bounds.lower, bounds.upper), abs=1e-6)


@few
@given(suites(), st.randoms(use_true_random=False))
def test_no_way_of_filling_in_missing_cases_leaves_the_interval(suite, chance):
    metric, groups, before, after = suite
    holed = [tuple(None if chance.random() < 0.2 else value for value in row) for row in after]
    for reported, filled in zip(
        measured(metric, groups, before, holed), measured(*suite), strict=True
    ):
        assert not math.isnan(reported.lower + 0 * min(reported.upper, 1))
        assert (
            reported.lower - 1e-6
            <= filled.lower
            <= filled.estimate
            <= filled.upper
            <= reported.upper + 1e-6
        )
        assert reported.estimate is None or reported.lower <= reported.estimate <= reported.upper


@few
@given(suites())
def test_swapping_the_sides_mirrors_the_interval(suite):
    metric, groups, before, after = suite
    swapped = measured(metric, groups, after, before)[1]
    assert (-swapped.upper, -swapped.lower) == ends(measured(*suite)[1])


@few
@given(suites(), st.randoms(use_true_random=False))
def test_the_order_of_cases_is_irrelevant(suite, chance):
    metric, *columns = suite
    order = chance.sample(range(len(columns[1])), len(columns[1]))
    shuffled = [column and [column[at] for at in order] for column in columns]
    for one, other in zip(measured(*suite), measured(metric, *shuffled, order), strict=True):
        assert (one.lower, one.upper) == ends(other)
