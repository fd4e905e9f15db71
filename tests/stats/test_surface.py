import math

import numpy as np
import pytest

from oloproof import stats


def test_only_the_exported_names_resolve():
    assert all(hasattr(stats, name) for name in stats.__all__)
    assert not hasattr(stats, "wald_interval")


def test_bounds_are_plain_floats_whatever_numbers_come_in():
    three, nine = np.int64(3), np.int64(9)
    intervals = [
        stats.rate_interval(three, nine, confidence=np.float64(0.9)),
        stats.paired_rate_interval(three, three, nine),
        stats.mean_interval(np.arange(9), np.int64(0), nine),
        stats.quantile_interval(np.arange(9), 0.5),
        stats.quantile_difference_interval(np.arange(9), np.arange(9), 0.5),
    ]
    assert {type(bound) for interval in intervals for bound in interval} == {float}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: stats.rate_interval(1, 2, confidence=95), "confidence must be strictly between"),
        (lambda: stats.rate_interval(1, 2, confidence=math.nan), "confidence must be"),
        (lambda: stats.rate_interval(-1, 2), "passed must be a whole number"),
        (lambda: stats.rate_interval(0.5, 2), "passed must be a whole number"),
        (lambda: stats.rate_interval(2, 2, missing=1), r"is 3, which is more than n \(2\)"),
        (lambda: stats.paired_rate_interval(1, 1, 2, could_lose=1), "more than n"),
        (lambda: stats.mean_interval([1], 1, 1), "low must be below high"),
        (lambda: stats.mean_interval([1], 0, math.inf), "both finite"),
        (lambda: stats.mean_interval([1.5], 0, 1), "values must be between 0 and 1, not 1.5"),
        (lambda: stats.mean_interval([math.nan], 0, 1), "finite numbers"),
        (lambda: stats.mean_interval(["good"], 0, 1), "finite numbers"),
        (lambda: stats.mean_interval([1], 0, 1, best=[0]), "best must be at least values"),
        (lambda: stats.mean_interval([1], 0, 1, counts=[1, 2]), "same length"),
        (lambda: stats.mean_interval([1], 0, 1, counts=[-1]), "counts must be between"),
        (lambda: stats.mean_interval([1], 0, 1, bets=[1]), "bets must be"),
        (lambda: stats.mean_interval([1], 0, 1, planned=-1), "planned must be"),
        (lambda: stats.quantile_interval([1], 95), "quantile must be strictly between"),
        (lambda: stats.quantile_interval([1], 0.5, missing=-1), "missing must be"),
        (lambda: stats.quantile_estimate([], 0.5), "no values"),
        (lambda: stats.quantile_difference_interval([1], [1], 0.5, confidence=0), "confidence"),
    ],
)
def test_a_bad_argument_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
