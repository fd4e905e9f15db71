"""Choose the interval method that fits a set of cases, and bind their values to it."""

import dataclasses
import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from oloproof import stats
from oloproof.gate.columns import Floats, Integers, Mask, case_means, divide
from oloproof.model.case import CaseRecord
from oloproof.model.policy import Inference
from oloproof.model.run import Metric
from oloproof.stats import Interval
from oloproof.stats.common import last_negative
from oloproof.stats.quantile import confidence_for_each_side, difference_of

_MAX_DOUBLINGS = 10.0
"""A ratio beyond about a thousand, either way, is reported as unbounded."""


class Method(NamedTuple):
    name: str
    estimate: float | None
    interval: Callable[[float], Interval]
    """Takes a scale: 1 for the data seen, 2 for twice as much that looks the same."""


@dataclass(frozen=True)
class Selection:
    """The cases that one interval rests on."""

    metric: Metric
    inference: Inference
    units: Integers
    """The unit of each case, numbered from 0 without gaps."""
    planned: int | None
    """Under early stopping, how many units the whole suite has."""

    @cached_property
    def unit_count(self) -> int:
        return int(self.units.max(initial=-1)) + 1

    @property
    def by_rounds(self) -> bool:
        """The claim is about the listed cases, so each round of calls adds evidence."""
        return self.inference.about == "these_cases"

    def has_one_value_a_unit(self, *sides: Floats) -> bool:
        single = all(side.shape[1] == 1 for side in sides)
        return single and self.unit_count == len(self.units) and not self.by_rounds

    def unit_means(self, per_case: Floats) -> Floats:
        """Average each unit's cases that are not NaN."""
        seen = ~np.isnan(per_case)
        totals = np.bincount(self.units[seen], per_case[seen], self.unit_count)
        return divide(totals, np.bincount(self.units[seen], minlength=self.unit_count))

    def planned_at(self, scale: float) -> int | None:
        return self.planned and max(self.planned, round(self.unit_count * scale))


class Observations(NamedTuple):
    """One run's side of a selection."""

    values: Floats
    """A row for each case and a column for each call, NaN where evidence is missing."""
    true_labels: Callable[[], list[str]]
    """For class metrics: the digest of each row's true label."""
    record: Callable[[int], CaseRecord]
    """One row's case in full, for a metric that needs more than a number from a verdict."""


def mean_level(selection: Selection, side: Observations) -> Method:
    metric, values = selection.metric, side.values
    worst, best = _filled(values, metric.low), _filled(values, metric.high)
    estimate = _estimate(selection, case_means(values), worst, best)
    if metric.kind != "rate" or not _is_exact(selection, values):
        interval = _bounded_mean(selection, worst, best, (metric.low, metric.high))
        return Method(_name(selection, "mean"), estimate, interval)
    counts = [int(worst.sum()), int((best - worst).sum())]

    def exact(scale: float) -> Interval:
        passed, missing, n = _scaled(counts, len(worst), scale)
        confidence = selection.inference.confidence
        return stats.rate_interval(passed, n, missing=missing, confidence=confidence)

    return Method("clopper_pearson@1", estimate, exact)


def mean_difference(selection: Selection, before: Observations, after: Observations) -> Method:
    """Bound the change in a mean. Each case has at least one observation on the baseline."""
    if selection.inference.relative:
        return _relative_change(selection, before.values, after.values)
    metric, old, new = selection.metric, _baseline_values(selection, before.values), after.values
    worst = _filled(new, metric.low) - _filled(old, metric.high)
    best = _filled(new, metric.high) - _filled(old, metric.low)
    estimate = _estimate(selection, case_means(new) - case_means(old), worst, best)
    name = selection.inference.difference_method
    if metric.kind == "rate" and name == "bounded_paired_difference@1" and not selection.by_rounds:
        interval = _bounded_mean(
            selection, worst, best, (-metric.span, metric.span), stats.EVEN_BETS
        )
        return Method(name, estimate, interval)
    if metric.kind != "rate" or not _is_exact(selection, before.values, new):
        interval = _bounded_mean(selection, worst, best, (-metric.span, metric.span))
        return Method(_name(selection, "difference"), estimate, interval)
    absent = worst < best
    cells = [worst > 0, best < 0, absent & (best > 0), absent & (worst < 0)]
    counts = [int(cell.sum()) for cell in cells]

    def exact(scale: float) -> Interval:
        gained, lost, could_gain, could_lose, n = _scaled(counts, len(worst), scale)
        confidence = selection.inference.confidence
        return stats.paired_rate_interval(
            gained, lost, n, could_gain=could_gain, could_lose=could_lose, confidence=confidence
        )

    return Method(name, estimate, exact)


def _baseline_values(selection: Selection, values: Floats) -> Floats:
    """Keep each round apart, to pair it with the candidate's, or else average each case."""
    return values if selection.by_rounds else case_means(values)[:, None]


def _filled(values: Floats, missing_as: float) -> Floats:
    return np.where(np.isnan(values), missing_as, values)


def _relative_change(selection: Selection, before: Floats, after: Floats) -> Method:
    """Bound the ratio of the candidate to the baseline, less one.

    A ratio is ruled out when the candidate is shown to differ from the baseline times that ratio.
    A cost or a time is usually tiny beside its declared range, which would swamp the interval. So
    for those, each case counts by its own ratio, as a doubling or a halving at most. The interval
    is then stretched to hold the ratio of the means, so that a few huge rises cannot pass.
    """
    metric, old = selection.metric, _baseline_values(selection, before)
    name = _name(selection, "ratio")
    seen = ~np.isnan(case_means(after) + case_means(old))
    if not seen.any():
        return Method(name, None, lambda _: Interval(-1, math.inf))
    tiny = 1e-300
    means = [max(float(case_means(side)[seen].mean()), tiny) for side in (old, after)]
    observed = min(max(math.log2(means[1]) - math.log2(means[0]), -_MAX_DOUBLINGS), _MAX_DOUBLINGS)
    doublings = np.log2(np.maximum(after, tiny)) - np.log2(np.maximum(old, tiny))

    def excess_over(log_ratio: float, scale: float) -> Interval:
        if not metric.graded:
            excess = np.clip(doublings - log_ratio, -1, 1)
            return _bounded_mean(selection, _filled(excess, -1), _filled(excess, 1), (-1, 1))(scale)
        ratio, low, high = 2**log_ratio, metric.low, metric.high
        worst = _filled(after, low) - ratio * _filled(old, high)
        best = _filled(after, high) - ratio * _filled(old, low)
        return _bounded_mean(selection, worst, best, (low - ratio * high, high - ratio * low))(
            scale
        )

    def interval(scale: float) -> Interval:
        lower = last_negative(
            lambda x: -excess_over(x, scale).lower, -_MAX_DOUBLINGS, observed, 2e-4
        )
        upper = -last_negative(
            lambda x: excess_over(-x, scale).upper, -_MAX_DOUBLINGS, -observed, 2e-4
        )
        return Interval(
            2**lower - 1 if lower > -_MAX_DOUBLINGS else -1.0,
            2**upper - 1 if upper < _MAX_DOUBLINGS else math.inf,
        )

    return Method(name, 2**observed - 1, interval)


def _is_exact(selection: Selection, *sides: Floats) -> bool:
    """Whether there is one result for each independent case, in a number fixed beforehand."""
    return selection.has_one_value_a_unit(*sides) and not selection.planned


def _name(selection: Selection, quantity: str) -> str:
    if selection.by_rounds:
        return f"rounds_{quantity}@1"
    return f"{'sequential_betting' if selection.planned else 'gaffke'}_{quantity}@1"


def _bounded_mean(
    selection: Selection,
    worst: Floats,
    best: Floats,
    limits: tuple[float, float],
    bets: tuple[float, ...] | None = None,
) -> Callable[[float], Interval]:
    """Bound a mean, given each call's value with anything missing at its worst and its best."""
    if selection.by_rounds:
        paired, confidence = limits[0] < 0 < limits[1], selection.inference.confidence
        return lambda scale: stats.rounds_interval(
            worst, best, *limits, paired=paired, scale=scale, confidence=confidence
        )
    lows, highs = (selection.unit_means(values.mean(axis=1)) for values in (worst, best))
    return lambda scale: stats.mean_interval(
        lows,
        *limits,
        best=highs,
        counts=np.full(len(lows), scale),
        planned=selection.planned_at(scale),
        bets=bets,
        confidence=selection.inference.confidence,
    )


def _estimate(selection: Selection, seen: Floats, worst: Floats, best: Floats) -> float | None:
    """The observed mean, kept within what the missing calls leave possible."""
    if np.isnan(seen).all():
        return None
    least, most = (selection.unit_means(values.mean(axis=1)).mean() for values in (worst, best))
    return float(np.clip(np.nanmean(selection.unit_means(seen)), least, most))


def _scaled(counts: list[int], n: int, scale: float) -> list[int]:
    """Multiply the counts and their total, keeping their proportions."""
    scaled = [round(count * scale) for count in counts]
    return [*scaled, max(round(n * scale), sum(scaled))]


def quantile_level(selection: Selection, side: Observations) -> Method:
    quantile, values = selection.metric.quantile, side.values
    assert quantile
    if not selection.has_one_value_a_unit(values):
        return _quantile_of_related_calls(selection, quantile, values)
    seen = np.sort(values[~np.isnan(values)])

    def interval(scale: float) -> Interval:
        ranks = (np.arange(round(len(seen) * scale)) / scale).astype(int)
        return stats.quantile_interval(
            seen[np.minimum(ranks, len(seen) - 1)],
            quantile,
            missing=round((len(values) - len(seen)) * scale),
            planned=selection.planned_at(scale),
            confidence=selection.inference.confidence,
        )

    estimate = stats.quantile_estimate(seen, quantile) if len(seen) else None
    prefix = "sequential_" if selection.planned else ""
    return Method(f"{prefix}order_statistics@1", estimate, interval)


def quantile_difference(selection: Selection, before: Observations, after: Observations) -> Method:
    """Bound the change in a quantile by one bound from each side, at half the error each."""
    inference = selection.inference
    each = replace(inference, confidence=confidence_for_each_side(inference.confidence))
    stricter = dataclasses.replace(selection, inference=each)
    old, new = quantile_level(stricter, before), quantile_level(stricter, after)
    change = _ratio_of if inference.relative else difference_of
    estimate = None
    if old.estimate is not None and new.estimate is not None:
        points = Interval(old.estimate, old.estimate), Interval(new.estimate, new.estimate)
        estimate = change(*points).lower
    return Method(
        new.name.replace("@", "_ratio@" if inference.relative else "_difference@"),
        estimate,
        lambda scale: change(old.interval(scale), new.interval(scale)),
    )


def _ratio_of(old: Interval, new: Interval) -> Interval:
    lowest = max(new.lower, 0) / old.upper if old.upper > 0 else 1
    return Interval(lowest - 1, new.upper / old.lower - 1 if old.lower > 0 else math.inf)


def _quantile_of_related_calls(selection: Selection, quantile: float, values: Floats) -> Method:
    """Bound a quantile of replicates or groups, which order statistics would count as new cases.

    The share of calls at or below a value is a bounded mean, so its interval says whether that
    value is surely above the quantile, or surely below.
    """
    name, absent = _name(selection, "quantile"), np.isnan(values)
    candidates = np.unique(values[~absent])
    indexes, last = range(len(candidates)), len(candidates) - 1
    if not len(candidates):
        return Method(name, None, lambda _: Interval(-math.inf, math.inf))

    def share_up_to(index: int) -> float:
        return float(selection.unit_means((values <= candidates[index]).mean(axis=1)).mean())

    def interval(scale: float) -> Interval:
        def share(below: Mask) -> Interval:
            fewest, most = below.astype(float), (below | absent).astype(float)
            return _bounded_mean(selection, fewest, most, (0, 1))(scale)

        high = bisect_left(indexes, quantile, key=lambda i: share(values <= candidates[i]).lower)
        low = bisect_left(indexes, quantile, key=lambda i: share(values <= candidates[i]).upper)
        unbounded = low == 0 and share(np.zeros_like(absent)).upper >= quantile
        return Interval(
            -math.inf if unbounded else float(candidates[min(low, last)]),
            math.inf if high > last else float(candidates[high]),
        )

    middle = bisect_left(indexes, quantile * share_up_to(last) - 1e-12, key=share_up_to)
    return Method(name, float(candidates[middle]), interval)
