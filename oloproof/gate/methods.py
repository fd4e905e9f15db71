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
from oloproof.stats.quantile import confidence_for_each_side, difference_of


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

    def has_one_value_a_unit(self, *sides: Floats) -> bool:
        return self.unit_count == len(self.units) and all(side.shape[1] == 1 for side in sides)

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
    records: Callable[[], list[CaseRecord]]
    """The same cases in full, for a metric that needs more than a number from each verdict."""


def mean_level(selection: Selection, side: Observations) -> Method:
    metric, values = selection.metric, side.values
    worst, best = (np.where(np.isnan(values), end, values) for end in (metric.low, metric.high))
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
    metric, old, new = selection.metric, case_means(before.values), after.values
    worst, best = (
        np.where(np.isnan(new), end, new) - old[:, None] for end in (metric.low, metric.high)
    )
    estimate = _estimate(selection, case_means(new) - old, worst, best)
    span = metric.high if metric.kind == "preference" else metric.high - metric.low
    name = selection.inference.difference_method
    if metric.kind == "rate" and name == "bounded_paired_difference@1":
        interval = _bounded_mean(selection, worst, best, (-span, span), stats.EVEN_BETS)
        return Method(name, estimate, interval)
    if metric.kind != "rate" or not _is_exact(selection, before.values, new):
        interval = _bounded_mean(selection, worst, best, (-span, span))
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


def _is_exact(selection: Selection, *sides: Floats) -> bool:
    """Whether there is one result for each independent case, in a number fixed beforehand."""
    return selection.has_one_value_a_unit(*sides) and not selection.planned


def _name(selection: Selection, quantity: str) -> str:
    return f"{'sequential_betting' if selection.planned else 'gaffke'}_{quantity}@1"


def _bounded_mean(
    selection: Selection,
    worst: Floats,
    best: Floats,
    limits: tuple[float, float],
    bets: tuple[float, ...] | None = None,
) -> Callable[[float], Interval]:
    """Bound a mean, given each call's value with anything missing at its worst and its best."""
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
    estimate = None if old.estimate is None or new.estimate is None else new.estimate - old.estimate
    return Method(
        new.name.replace("@", "_difference@"),
        estimate,
        lambda scale: difference_of(old.interval(scale), new.interval(scale)),
    )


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
