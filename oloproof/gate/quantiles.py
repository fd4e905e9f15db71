"""Interval methods for a quantile of the calls, and for the change in one."""

import math
from bisect import bisect_left

import numpy as np

from oloproof import stats
from oloproof.gate.columns import Floats
from oloproof.gate.methods import Method
from oloproof.gate.units import Units
from oloproof.stats.quantile_difference import confidence_for_each_side, difference_of


def quantile_method(quantile: float, values: Floats, units: Units, confidence: float) -> Method:
    if not (units.are_cases and values.shape[1] == 1):
        return _clustered(quantile, values, units, confidence)
    seen = np.sort(values[~np.isnan(values)])

    def interval(scale: float) -> stats.Interval:
        ranks = (np.arange(round(len(seen) * scale)) / scale).astype(int)
        return stats.quantile_interval(
            seen[np.minimum(ranks, len(seen) - 1)],
            quantile,
            missing=round((len(values) - len(seen)) * scale),
            planned=units.planned_at(scale),
            confidence=confidence,
        )

    estimate = stats.quantile_estimate(seen, quantile) if len(seen) else None
    return Method(f"{'sequential_' if units.planned else ''}order_statistics@1", estimate, interval)


def quantile_difference_method(
    quantile: float, before: Floats, after: Floats, units: Units, confidence: float
) -> Method:
    each = confidence_for_each_side(confidence)
    old, new = (quantile_method(quantile, side, units, each) for side in (before, after))
    estimate = None if old.estimate is None or new.estimate is None else new.estimate - old.estimate
    return Method(
        new.name.replace("@", "_difference@"),
        estimate,
        lambda scale: difference_of(old.interval(scale), new.interval(scale)),
    )


def _clustered(quantile: float, values: Floats, units: Units, confidence: float) -> Method:
    """For calls that come in related sets, where order statistics would count each as new.

    The share of a unit's calls at or below a value is a bounded score, so its interval says
    whether that value is surely above the quantile, or surely below.
    """
    absent = np.isnan(values)
    candidates = np.unique(values[~absent])

    def shares(index: int, missing_below: bool) -> Floats:
        below = (values <= candidates[index]) | (absent & missing_below)
        return units.means(below.mean(axis=1))

    def value_at(index: int) -> float:
        return float(candidates[index]) if index < len(candidates) else math.inf

    def interval(scale: float) -> stats.Interval:
        def bounds(share: Floats) -> stats.Interval:
            counts, planned = np.full(units.count, scale), units.planned_at(scale)
            return stats.mean_interval(
                share, 0, 1, counts=counts, planned=planned, confidence=confidence
            )

        indexes = range(len(candidates))
        upper = bisect_left(indexes, True, key=lambda i: bounds(shares(i, False)).lower >= quantile)
        lower = bisect_left(indexes, True, key=lambda i: bounds(shares(i, True)).upper >= quantile)
        if lower == 0 and bounds(units.means(absent.mean(axis=1))).upper >= quantile:
            return stats.Interval(-math.inf, value_at(upper))
        return stats.Interval(value_at(min(lower, len(candidates) - 1)), value_at(upper))

    if not len(candidates):
        return Method("betting_quantile@1", None, lambda _: stats.Interval(-math.inf, math.inf))
    wanted = quantile * shares(len(candidates) - 1, False).mean() - 1e-12
    middle = bisect_left(
        range(len(candidates)), True, key=lambda i: bool(shares(i, False).mean() >= wanted)
    )
    return Method("betting_quantile@1", value_at(middle), interval)
