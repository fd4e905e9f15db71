"""Measure a metric over a set of cases: its level, and its change from the baseline."""

from collections.abc import Callable
from functools import cache
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from oloproof.gate.columns import Floats, Mask, PairedRuns, Scope, Units, case_means
from oloproof.gate.methods import (
    Method,
    mean_difference_method,
    mean_method,
    quantile_difference_method,
    quantile_method,
)
from oloproof.model.policy import Inference, Policy
from oloproof.model.result import Difference, Estimate, Measures
from oloproof.model.run import LATENCY
from oloproof.stats import Interval

B = TypeVar("B", Estimate, Difference)


class Measured(NamedTuple, Generic[B]):
    bounds: B
    at_scale: Callable[[float], Interval]
    cases: int
    """How many cases the interval rests on, the missing included."""


class Measurer:
    def __init__(self, table: PairedRuns) -> None:
        self.table = table
        # The report's tables and the rules usually ask for the same intervals.
        self.level = cache(self._level)
        self.difference = cache(self._difference)

    def measures(self, policy: Policy, scope: Scope = None) -> Measures:
        asked = [(name, scope, policy.inference_for(name)) for name in self.table.metrics]
        compared = [q for q in asked if self.table.baseline and self.comparable(q[0])]
        return Measures(
            metrics={query[0]: self.level(*query).bounds for query in asked},
            baseline_metrics={query[0]: self._baseline_level(*query) for query in compared},
            differences={
                query[0]: self.difference(*query).bounds
                for query in compared
                if self.timed_alike(query[0])
            },
        )

    def comparable(self, metric_id: str, scope: Scope = None) -> bool:
        """Whether any case can be set beside the baseline under the same grading."""
        column, within = self.table.column(metric_id), self.table.within(scope)
        paired, included = column.paired & within, column.included & within
        if not np.isnan(column.before[paired]).all():
            return True
        # Nothing to compare with. That is the baseline's own gap unless the suite changed.
        return bool(paired.sum() == included.sum())

    def unpairable_share(self, metric_id: str, scope: Scope) -> float:
        """Of the cases that the baseline has, those that edits have made incomparable."""
        column = self.table.column(metric_id)
        shared = column.included & self.table.within(scope) & self.table.in_baseline
        return int((shared & ~column.paired).sum()) / max(int(shared.sum()), 1)

    def leaves_range(self, metric_id: str, scope: Scope) -> bool:
        return bool((self.table.column(metric_id).outside & self.table.within(scope)).any())

    def timed_alike(self, metric_id: str) -> bool:
        run, baseline = self.table.run, self.table.baseline
        if self.table.metrics[metric_id].source != LATENCY:
            return True
        return baseline is not None and run.job is not None and run.job == baseline.job

    def failures(self, metric_id: str, scope: Scope, regressions: bool) -> tuple[int, int]:
        """Cases known to fail some replicate, and those that do or still could."""
        column = self.table.column(metric_id)
        chosen = column.included & self.table.within(scope)
        if regressions:
            chosen &= column.paired & (case_means(column.before) == 1)
        values = column.after[chosen]
        return int((values == 0).any(axis=1).sum()), int((values != 1).any(axis=1).sum())

    def _units(self, whole: Mask) -> tuple[Mask, Units]:
        groups, drawn = self.table.groups, whole & self.table.sampled
        planned = len(np.unique(groups[whole])) if self.table.run.sequential else None
        return drawn, Units(np.unique(groups[drawn], return_inverse=True)[1], planned)

    def _level(self, metric_id: str, scope: Scope, inference: Inference) -> Measured[Estimate]:
        column, within = self.table.column(metric_id), self.table.within(scope)
        excluded = int((within & ~column.included).sum())
        return self._level_of(
            metric_id, column.after, column.included & within, excluded, inference
        )

    def _baseline_level(self, metric_id: str, scope: Scope, inference: Inference) -> Estimate:
        column = self.table.column(metric_id)
        chosen = column.paired & self.table.within(scope)
        return self._level_of(metric_id, column.before, chosen, 0, inference).bounds

    def _level_of(
        self, metric_id: str, values: Floats, chosen: Mask, excluded: int, inference: Inference
    ) -> Measured[Estimate]:
        metric = self.table.metrics[metric_id]
        drawn, units = self._units(chosen)
        values = values[drawn]
        if metric.quantile:
            method = quantile_method(metric.quantile, values, units, inference.confidence)
        else:
            method = mean_method(metric, values, units, inference)
        missing = int(np.isnan(values).any(axis=1).sum())
        estimate = Estimate(
            *_interval_fields(method),
            missing=missing,
            excluded=excluded,
            method=method.name,
            confidence=inference.confidence,
            observed=len(values) - missing,
            passed=int((values == 1).all(axis=1).sum()) if metric.kind == "rate" else None,
        )
        return Measured(estimate, method.interval, len(values))

    def _difference(
        self, metric_id: str, scope: Scope, inference: Inference
    ) -> Measured[Difference]:
        metric, column = self.table.metrics[metric_id], self.table.column(metric_id)
        within = self.table.within(scope)
        no_baseline = np.isnan(column.before).all(axis=1)
        drawn, units = self._units(column.paired & within & ~no_baseline)
        before, after = column.before[drawn], column.after[drawn]
        if metric.quantile:
            confidence = inference.confidence
            method = quantile_difference_method(metric.quantile, before, after, units, confidence)
        else:
            method = mean_difference_method(metric, before, after, units, inference)
        change = case_means(after) - case_means(before)
        missing = int(np.isnan(after).any(axis=1).sum())
        difference = Difference(
            *_interval_fields(method),
            missing=missing,
            excluded=int((within & ~column.included).sum()),
            method=method.name,
            confidence=inference.confidence,
            paired=len(after) - missing,
            gained=int((change > 0).sum()),
            lost=int((change < 0).sum()),
            baseline_missing=int((column.paired & within & no_baseline & self.table.sampled).sum()),
            unpaired=int((within & column.included & ~column.paired).sum()),
        )
        return Measured(difference, method.interval, len(after))


def _interval_fields(method: Method) -> tuple[float | None, float, float]:
    lower, upper = method.interval(1)
    estimate = method.estimate
    return None if estimate is None else min(max(estimate, lower), upper), lower, upper
