"""Lay runs out as arrays: a row a case, a column a call, NaN where evidence is missing."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oloproof.model.case import CaseRecord, Verdict
from oloproof.model.run import Metric, Run

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Row = Sequence[float | None]
Scope = tuple[str, str] | None


@dataclass(frozen=True)
class Column:
    after: Floats
    included: Mask
    """The case has a reference for this metric."""
    before: Floats
    paired: Mask
    """The baseline ran the same case, and was graded the same way or went missing."""
    outside: Mask
    """A value fell outside the declared range."""


class PairedRuns:
    """A candidate beside its baseline, if it has one."""

    def __init__(self, run: Run, baseline: Run | None) -> None:
        self.run, self.baseline = run, baseline
        self.metrics = {metric.id: metric for metric in run.metrics}
        self._columns: dict[str, Column] = {}
        self._slices: dict[str, NDArray[Any]] = {}
        aligned = baseline and run.alignment and run.alignment.baseline_id == baseline.id
        self._regraded = run.alignment.regraded if aligned and run.alignment else {}

    @cached_property
    def counterparts(self) -> list[CaseRecord | None]:
        """For each case, the baseline's case with the same id and input."""
        by_id = {record.id: record for record in self.baseline.cases} if self.baseline else {}
        pairs = ((record, by_id.get(record.id)) for record in self.run.cases)
        return [old if old and new.same_input(old) else None for new, old in pairs]

    @cached_property
    def in_baseline(self) -> Mask:
        """The baseline has a case of this id, edited since or not."""
        ids = {record.id for record in self.baseline.cases} if self.baseline else set()
        return np.array([record.id in ids for record in self.run.cases])

    @cached_property
    def groups(self) -> NDArray[np.int64]:
        """A number for each unit: a group, or a case that has none."""
        numbers: dict[str | int, int] = {}
        keys = (record.group_id or index for index, record in enumerate(self.run.cases))
        return np.array([numbers.setdefault(key, len(numbers)) for key in keys], dtype=np.int64)

    @cached_property
    def sampled(self) -> Mask:
        """Cases that an early stop never reached are not missing: they were not drawn."""
        stopped = self.run.status == "stopped_early"
        return np.array([bool(record.attempts) or not stopped for record in self.run.cases])

    def within(self, scope: Scope) -> Mask:
        if scope is None:
            return np.ones(len(self.run.cases), dtype=np.bool_)
        key, value = scope
        if key not in self._slices:
            values = [record.slice_value(key) for record in self.run.cases]
            self._slices[key] = np.array(values, dtype=object)
        return np.asarray(self._slices[key] == value)

    def column(self, metric_id: str) -> Column:
        if metric_id not in self._columns:
            self._columns[metric_id] = self._build(self.metrics[metric_id])
        return self._columns[metric_id]

    def _build(self, metric: Metric) -> Column:
        cases, source = self.run.cases, metric.source
        after, outside = _array(
            [_row(r, metric, source) for r in cases], self.run.replicates, metric
        )
        included = np.array([source not in record.excluded for record in cases])
        if self.baseline is None:
            return Column(
                after, included, np.full_like(after, np.nan), np.zeros_like(included), outside
            )
        old_source = self.baseline.source_like(self.metrics.get(source, metric))
        rows = [
            self._baseline_row(new, old, metric, old_source) if old else None
            for new, old in zip(cases, self.counterparts, strict=True)
        ]
        before, _ = _array([row or () for row in rows], self.baseline.replicates, metric)
        return Column(
            after, included, before, included & np.array([r is not None for r in rows]), outside
        )

    def _baseline_row(
        self, new: CaseRecord, old: CaseRecord, metric: Metric, old_source: str | None
    ) -> Row | None:
        if verdicts := self._regraded.get(new.id, {}).get(metric.source):
            return [verdict.value for verdict in verdicts]
        if old_source and (not metric.graded or old.graded_like(new, old_source)):
            return _row(old, metric, old_source)
        answered = any(not attempt.execution.failure for attempt in old.attempts)
        return None if answered else ()


_NO_VERDICT = Verdict("missing")


def _row(record: CaseRecord, metric: Metric, source: str) -> Row:
    if metric.graded:
        return [attempt.verdicts.get(source, _NO_VERDICT).value for attempt in record.attempts]
    return [attempt.execution.measures.get(source) for attempt in record.attempts]


def _array(rows: Sequence[Row], replicates: int, metric: Metric) -> tuple[Floats, Mask]:
    blank = [math.nan] * replicates
    values = np.array([row if len(row) == replicates else blank for row in rows], dtype=np.float64)
    # The guarantee rests on the declared range, so a value outside it is not evidence.
    outside = ((values < metric.low) | (values > metric.high)) & (metric.kind != "quantile")
    values[outside] = np.nan
    return values, np.asarray(outside.any(axis=1))


@dataclass(frozen=True)
class Units:
    groups: NDArray[np.int64]
    """The unit of each case, numbered from 0 without gaps."""
    planned: int | None
    """Under early stopping, the number of units that the whole suite has."""

    @property
    def count(self) -> int:
        return int(self.groups.max(initial=-1)) + 1

    @property
    def are_cases(self) -> bool:
        return self.count == len(self.groups)

    def means(self, per_case: Floats) -> Floats:
        """Each unit's mean over its cases that are not NaN."""
        seen = ~np.isnan(per_case)
        totals = np.bincount(self.groups[seen], per_case[seen], self.count)
        return _divide(totals, np.bincount(self.groups[seen], minlength=self.count))

    def planned_at(self, scale: float) -> int | None:
        return self.planned and max(self.planned, round(self.count * scale))


def case_means(values: Floats, missing_as: float | None = None) -> Floats:
    """Each case's mean over its replicates: the observed ones, or all with the missing filled."""
    absent = np.isnan(values)
    if missing_as is not None:
        return np.asarray(np.where(absent, missing_as, values).mean(axis=1))
    return _divide(np.nansum(values, axis=1), (~absent).sum(axis=1))


def _divide(totals: NDArray[Any], counts: NDArray[Any]) -> Floats:
    out = np.full(len(totals), np.nan)
    return np.asarray(np.divide(totals, counts, out=out, where=counts.astype(bool)))
