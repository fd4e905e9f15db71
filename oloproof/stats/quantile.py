"""A quantile, between two order statistics.

How many values fall on each side of a quantile is binomial whatever their distribution: Thompson
(1936), "On confidence ranges for the median and other expectation distributions for populations
of unknown distribution form", Annals of Mathematical Statistics 7. For a run that may stop early,
that count is tested by betting instead, in the manner of Howard and Ramdas (2022), "Sequential
estimation of quantiles with applications to A/B testing and best-arm identification", Bernoulli 28.

Each end combines one bound from each side, at half the error each. By Bonferroni's inequality
that holds however the two sides depend on each other.
"""

import math
from bisect import bisect_left
from functools import lru_cache

import numpy as np
from scipy.special import betainc

from oloproof.stats.betting import bets_for, log_wealth
from oloproof.stats.common import (
    Interval,
    Numbers,
    check_counts,
    check_fraction,
    finite_array,
    one_sided_error,
)


def quantile_estimate(values: Numbers, quantile: float) -> float:
    """The smallest value with at least this share of the values at or below it."""
    check_fraction("quantile", quantile)
    ordered = np.sort(finite_array("values", values))
    if not ordered.size:
        raise ValueError("a quantile cannot be estimated from no values")
    # Rounded because 100 * 0.07 is a little over 7 in floating point.
    rank = math.ceil(round(len(ordered) * quantile, 9))
    return float(ordered[max(rank, 1) - 1])


def quantile_interval(
    values: Numbers,
    quantile: float,
    *,
    missing: int = 0,
    planned: int | None = None,
    confidence: float = 0.95,
) -> Interval:
    """The distribution-free interval for a quantile; infinite on a side with too few values.

    `missing` more values could be anything. When the units are the first of `planned`, the
    interval is valid whenever the run stops.
    """
    error = one_sided_error(confidence)
    check_fraction("quantile", quantile)
    check_counts(missing=missing, planned=planned or 0)
    ordered = np.sort(finite_array("values", values))
    seen = len(ordered)
    # A missing value never counts as evidence, so each bound needs this many seen values past it.
    above = _too_many(seen + missing, 1 - quantile, error, planned)
    below = _too_many(seen + missing, quantile, error, planned)
    return Interval(
        float(ordered[-above]) if above <= seen else -math.inf,
        float(ordered[below - 1]) if below <= seen else math.inf,
    )


@lru_cache(maxsize=4096)
def _too_many(n: int, rate: float, error: float, planned: int | None) -> int:
    """The smallest count out of `n` that refutes this rate, or n + 1 if none does."""

    def refutes(count: int) -> bool:
        if planned is None:
            return bool(betainc(count, n - count + 1, rate) <= error)
        bets = np.array(bets_for(planned, mean_to_deviation=math.sqrt(rate / (1 - rate))))
        counts = np.array([n - count, count], dtype=np.float64)
        return log_wealth(np.array([0.0, 1.0]), counts, rate, bets) >= -math.log(error)

    return 1 + bisect_left(range(1, n + 1), True, key=refutes)


def confidence_for_each_side(confidence: float) -> float:
    return 1 - one_sided_error(confidence)


def difference_of(old: Interval, new: Interval) -> Interval:
    return Interval(new.lower - old.upper, new.upper - old.lower)


def quantile_difference_interval(
    before: Numbers,
    after: Numbers,
    quantile: float,
    *,
    missing: int = 0,
    planned: int | None = None,
    confidence: float = 0.95,
) -> Interval:
    """The interval for the quantile of `after` minus that of `before`.

    `missing` more `after` values could be anything. With `planned`, the interval is valid
    whenever either side stops.
    """
    each = confidence_for_each_side(confidence)
    old = quantile_interval(before, quantile, planned=planned, confidence=each)
    new = quantile_interval(after, quantile, missing=missing, planned=planned, confidence=each)
    return difference_of(old, new)
