"""Choose the interval method that fits the data, and bind the data to it."""

import math
from bisect import bisect_left
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from oloproof import stats
from oloproof.gate.columns import Floats, Units, case_means
from oloproof.model.policy import Inference
from oloproof.model.run import Metric
from oloproof.stats.quantile import confidence_for_each_side, difference_of


class Method(NamedTuple):
    name: str
    estimate: float | None
    interval: Callable[[float], stats.Interval]
    """Takes a scale: 1 for the data seen, 2 for twice as much that looks the same."""


def mean_method(metric: Metric, values: Floats, units: Units, inference: Inference) -> Method:
    worst, best = case_means(values, metric.low), case_means(values, metric.high)
    estimate = _estimate(units, case_means(values), worst, best)
    if not _is_binomial(metric, units, values):
        interval = _betting(units, worst, best, (metric.low, metric.high), inference)
        return Method(_betting_name("mean", units), estimate, interval)
    passed, missing = int(worst.sum()), int((best - worst).sum())

    def exact(scale: float) -> stats.Interval:
        good, lost, n = _scaled([passed, missing], len(worst), scale)
        return stats.rate_interval(good, n, missing=lost, confidence=inference.confidence)

    return Method("clopper_pearson@1", estimate, exact)


def mean_difference_method(
    metric: Metric, before: Floats, after: Floats, units: Units, inference: Inference
) -> Method:
    """Every row of `before` has at least one observation."""
    old = case_means(before)
    worst, best = case_means(after, metric.low) - old, case_means(after, metric.high) - old
    estimate = _estimate(units, case_means(after) - old, worst, best)
    span = metric.high - metric.low
    name = inference.difference_method
    if metric.kind == "rate" and name == "bounded_paired_difference@1":
        interval = _betting(units, worst, best, (-span, span), inference, stats.EVEN_BETS)
        return Method(name, estimate, interval)
    if not (_is_binomial(metric, units, after) and before.shape[1] == 1):
        interval = _betting(units, worst, best, (-span, span), inference)
        return Method(_betting_name("difference", units), estimate, interval)
    absent = worst < best
    cells = [worst > 0, best < 0, absent & (best > 0), absent & (worst < 0)]
    counts = [int(cell.sum()) for cell in cells]

    def exact(scale: float) -> stats.Interval:
        gained, lost, could_gain, could_lose, n = _scaled(counts, len(worst), scale)
        return stats.paired_rate_interval(
            gained,
            lost,
            n,
            could_gain=could_gain,
            could_lose=could_lose,
            confidence=inference.confidence,
        )

    return Method(name, estimate, exact)


def _is_binomial(metric: Metric, units: Units, values: Floats) -> bool:
    """One pass or fail for each independent case, in a number fixed beforehand."""
    return metric.kind == "rate" and values.shape[1] == 1 and units.are_cases and not units.planned


def _betting_name(quantity: str, units: Units) -> str:
    return f"{'sequential_' if units.planned else ''}betting_{quantity}@1"


def _betting(
    units: Units,
    worst: Floats,
    best: Floats,
    limits: tuple[float, float],
    inference: Inference,
    bets: tuple[float, ...] | None = None,
) -> Callable[[float], stats.Interval]:
    lows, highs = units.means(worst), units.means(best)
    return lambda scale: stats.mean_interval(
        lows,
        *limits,
        best=highs,
        counts=np.full(len(lows), scale),
        planned=units.planned_at(scale),
        bets=bets,
        confidence=inference.confidence,
    )


def _estimate(units: Units, seen: Floats, worst: Floats, best: Floats) -> float | None:
    """The observed mean, kept within what the missing cases leave possible."""
    if np.isnan(seen).all():
        return None
    observed = np.nanmean(units.means(seen))
    return float(np.clip(observed, units.means(worst).mean(), units.means(best).mean()))


def _scaled(counts: list[int], n: int, scale: float) -> list[int]:
    """The counts and their total, in the same proportions."""
    scaled = [round(count * scale) for count in counts]
    return [*scaled, max(round(n * scale), sum(scaled))]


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
