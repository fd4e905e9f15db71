"""Measure a metric over a set of cases: its level, and its change from the baseline."""

from collections.abc import Callable
from functools import cache
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from msgspec.structs import replace

from oloproof.gate import classes, methods
from oloproof.gate.columns import Floats, Mask, PairedRuns, Side, case_means
from oloproof.gate.methods import Method, Observations, Selection
from oloproof.gate.rule_kinds import METRICS_WITH_ROUNDS
from oloproof.model.case import CaseRecord
from oloproof.model.policy import Inference, Policy, Rule, Scope
from oloproof.model.result import Difference, Estimate, Measures
from oloproof.model.run import CLASS_KINDS, LATENCY, Metric
from oloproof.stats import Interval

B = TypeVar("B", Estimate, Difference)


class MetricKind(NamedTuple):
    level: Callable[[Selection, Observations], Method]
    difference: Callable[[Selection, Observations, Observations], Method]
    lists_falls: bool = False
    """Each case has a number of its own, so reports list the cases that fell furthest."""


METRIC_KINDS = {
    "rate": MetricKind(methods.mean_level, methods.mean_difference),
    "score": MetricKind(methods.mean_level, methods.mean_difference, lists_falls=True),
    "preference": MetricKind(methods.mean_level, methods.mean_difference, lists_falls=True),
    "quantile": MetricKind(methods.quantile_level, methods.quantile_difference),
    **dict.fromkeys(CLASS_KINDS, MetricKind(classes.class_level, classes.class_difference)),
}


class Measured(NamedTuple, Generic[B]):
    bounds: B
    at_scale: Callable[[float], Interval]
    cases: int
    """How many cases the interval rests on, the missing included."""
    missing_share: float | None = None
    """The share of its calls that is missing, where that counts instead of the cases' share."""
    rounds: int = 1


class Measurer:
    """Measures the metrics of a pair of runs, over all their cases or `only` some."""

    def __init__(self, runs: PairedRuns, only: Mask | None = None) -> None:
        self.runs, self._only = runs, only
        # The report's tables and the rules usually ask for the same intervals.
        self.level = cache(self._level)
        self.difference = cache(self._difference)

    def measures(self, policy: Policy, scope: Scope = None) -> Measures:
        """Measure every metric, each in the way that its first rule decides it."""
        levels, baseline_levels, differences = {}, {}, {}
        for name, metric in self.runs.metrics.items():
            query = name, scope, policy.inference_for(name)
            levels[name] = self.level(*query).bounds
            if self.runs.baseline and self.comparable(name):
                if metric.kind != "preference":
                    baseline_levels[name] = self._baseline_level(*query)
                if self.timed_alike(name):
                    differences[name] = self.difference(*query).bounds
        return Measures(levels, baseline_levels, differences)

    def within(self, scope: Scope) -> Mask:
        chosen = self.runs.within(scope)
        return chosen if self._only is None else chosen & self._only

    def included(self, metric_id: str, scope: Scope) -> Mask:
        return self.runs.column(metric_id).included & self.within(scope)

    def comparable(self, metric_id: str, scope: Scope = None) -> bool:
        """Whether any case can be set beside the baseline under the same grading."""
        column, included = self.runs.column(metric_id), self.included(metric_id, scope)
        if column.before.observed[column.paired & included].any():
            return True
        # With no pair at all, the gap is the baseline's own only if the suite is unchanged.
        return bool(column.paired[included].all())

    def timed_alike(self, metric_id: str) -> bool:
        run, baseline = self.runs.run, self.runs.baseline
        if self.runs.metrics[metric_id].source != LATENCY:
            return True
        return baseline is not None and run.job is not None and run.job == baseline.job

    def _select(self, metric: Metric, inference: Inference, whole: Mask) -> tuple[Mask, Selection]:
        """Narrow `whole` to the cases that were drawn, and number their units."""
        if metric.kind not in METRICS_WITH_ROUNDS:
            inference = replace(inference, about="traffic")
        if inference.about == "these_cases":
            return whole, Selection(metric, inference, np.arange(whole.sum()), None)
        units, drawn = self.runs.units, whole & self.runs.sampled
        planned = len(np.unique(units[whole])) if self.runs.run.sequential else None
        numbers = np.unique(units[drawn], return_inverse=True)[1]
        return drawn, Selection(metric, inference, numbers, planned)

    def baseline_rounds(self, rule: Rule) -> int:
        """Count the whole rounds that the baseline has for a rule's cases."""
        column = self.runs.column(rule.metric)
        known = column.paired & self.within(rule.scope) & (column.before.observed > 0)
        return _whole_rounds(column.before, known)

    def _observe(
        self, selection: Selection, drawn: Mask, of_baseline: bool, most_rounds: int | None = None
    ) -> Observations:
        """Take one side's values for the cases drawn, from the calls that the interval may use."""
        runs, metric = self.runs, selection.metric
        column = runs.column(metric.id)
        side, run = (column.before, runs.baseline) if of_baseline else (column.after, runs.run)
        values = side.values[drawn]
        if selection.by_rounds:
            values = values[:, : _whole_rounds(side, drawn)][:, :most_rounds]
        elif run and run.auto:
            # Later rounds depend on the results, which a bound for a fixed size does not allow.
            values = values[:, :1]
        positions = np.flatnonzero(drawn)

        def true_labels() -> list[str]:
            return [runs.run.cases[at].labels.get(metric.source, "") for at in positions.tolist()]

        def record(row: int) -> CaseRecord:
            at = int(positions[row])
            return (runs.baseline_case(at) if of_baseline else None) or runs.run.cases[at]

        if selection.inference.relative and not metric.graded:
            return Observations(np.where(values < 0, np.nan, values), true_labels, record)
        if metric.kind != "quantile":
            # The guarantee rests on the declared range, so a value outside it is not evidence.
            within_range = np.clip(values, metric.low, metric.high)
            values = np.where(outside_range(values, metric), np.nan, within_range)
        return Observations(values, true_labels, record)

    def _level(self, metric_id: str, scope: Scope, inference: Inference) -> Measured[Estimate]:
        return self._level_of(metric_id, scope, inference, of_baseline=False)

    def _baseline_level(self, metric_id: str, scope: Scope, inference: Inference) -> Estimate:
        return self._level_of(metric_id, scope, inference, of_baseline=True).bounds

    def _level_of(
        self, metric_id: str, scope: Scope, inference: Inference, of_baseline: bool
    ) -> Measured[Estimate]:
        metric, column = self.runs.metrics[metric_id], self.runs.column(metric_id)
        within = self.within(scope)
        chosen = within & (column.paired if of_baseline else column.included)
        drawn, selection = self._select(metric, replace(inference, relative=False), chosen)
        # The baseline is shown on the rounds that are paired, so that the figures add up.
        side = self._observe(selection, drawn, of_baseline, _whole_rounds(column.after, drawn))
        method = METRIC_KINDS[metric.kind].level(selection, side)
        missing = int(np.isnan(side.values).any(axis=1).sum())
        estimate = Estimate(
            *_estimate_and_ends(method),
            missing=missing,
            excluded=0 if of_baseline else int((within & ~column.included).sum()),
            method=method.name,
            confidence=inference.confidence,
            observed=len(side.values) - missing,
            passed=int((side.values == 1).all(axis=1).sum()) if metric.kind == "rate" else None,
        )
        return _measured(estimate, method, selection, side.values)

    def _difference(
        self, metric_id: str, scope: Scope, inference: Inference
    ) -> Measured[Difference]:
        metric, column = self.runs.metrics[metric_id], self.runs.column(metric_id)
        within = self.within(scope)
        drawn, selection = self._select(metric, inference, column.paired & within)
        unknown = drawn & (column.before.observed == 0)
        if not selection.by_rounds:
            unknown[drawn] = np.isnan(self._observe(selection, drawn, True).values).all(axis=1)
        drawn, selection = self._select(metric, inference, column.paired & within & ~unknown)
        rounds = min(_whole_rounds(column.before, drawn), _whole_rounds(column.after, drawn))
        before = self._observe(selection, drawn, True, rounds)
        after = self._observe(selection, drawn, False, rounds)
        method = METRIC_KINDS[metric.kind].difference(selection, before, after)
        change = case_means(after.values) - case_means(before.values)
        missing = int(np.isnan(after.values).any(axis=1).sum())
        difference = Difference(
            *_estimate_and_ends(method),
            missing=missing,
            excluded=int((within & ~column.included).sum()),
            method=method.name,
            confidence=inference.confidence,
            paired=len(change) - missing,
            gained=int((change > 0).sum()),
            lost=int((change < 0).sum()),
            baseline_missing=int(unknown.sum()),
            unpaired=int((within & column.included & ~column.paired).sum()),
            relative=inference.relative,
        )
        return _measured(difference, method, selection, after.values)


def _whole_rounds(side: Side, cases: Mask) -> int:
    return int(side.calls[cases].min()) if cases.any() else 1


def _measured(bounds: B, method: Method, selection: Selection, values: Floats) -> Measured[B]:
    share = float(np.isnan(values).mean()) if selection.by_rounds and values.size else None
    return Measured(bounds, method.interval, len(values), share, values.shape[1])


def outside_range(values: Floats, metric: Metric) -> Mask:
    """Find the values that lie outside the declared range by more than rounding would."""
    slack = (metric.high - metric.low) * 1e-6
    outside = (values < metric.low - slack) | (values > metric.high + slack)
    return np.asarray(outside & (metric.kind != "quantile"))


def _estimate_and_ends(method: Method) -> tuple[float | None, float, float]:
    lower, upper = method.interval(1)
    estimate = method.estimate
    return None if estimate is None else min(max(estimate, lower), upper), lower, upper
