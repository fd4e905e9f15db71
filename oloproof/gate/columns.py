"""Lay a run and its baseline out as arrays: a row for each case, and a column for each call."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from oloproof.model.case import Attempt, CaseRecord, Verdict
from oloproof.model.policy import Scope
from oloproof.model.run import Alignment, Metric, Run, unit_of

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]

_NO_VERDICT = Verdict("missing")


@dataclass(frozen=True)
class Side:
    """One run's values for one metric."""

    values: Floats
    """NaN where a call gave no evidence, or was not made."""
    calls: Integers
    """How many of each row's calls were due."""

    @cached_property
    def observed(self) -> Integers:
        return np.asarray((~np.isnan(self.values)).sum(axis=1))

    @cached_property
    def passes(self) -> Integers:
        return np.asarray((self.values == 1).sum(axis=1))

    @property
    def incomplete(self) -> Mask:
        return self.observed < self.calls


@dataclass(frozen=True)
class Column:
    after: Side
    before: Side
    included: Mask
    """The metric applies to the case."""
    paired: Mask
    """The baseline has the case, and either graded it the same way or is missing it."""


class PairedRuns:
    """A candidate beside its baseline, if it has one."""

    def __init__(self, run: Run, baseline: Run | None) -> None:
        self.run, self.baseline = run, baseline
        self.metrics = {metric.id: metric for metric in run.metrics}
        known = run.alignment
        applies = known and baseline and known.baseline_id == baseline.id
        self.alignment = known if known and applies else Alignment(None)
        self._outdated = set(self.alignment.outdated)
        self._columns: dict[str, Column] = {}
        self._slices: dict[str, tuple[dict[Any, int], Integers]] = {}

    @cached_property
    def counterparts(self) -> list[CaseRecord | None]:
        """For each case, the baseline's case with the same id and input."""
        cases = self.baseline.cases if self.baseline else ()
        by_id = {record.id: record for record in cases if record.id not in self._outdated}
        pairs = ((record, by_id.get(record.id)) for record in self.run.cases)
        return [old if old and new.same_input(old) else None for new, old in pairs]

    @cached_property
    def in_baseline(self) -> Mask:
        """The baseline has a case of this id, edited since or not."""
        ids = {record.id for record in self.baseline.cases} if self.baseline else set()
        return self.having_ids(ids) | self.outdated

    @cached_property
    def outdated(self) -> Mask:
        """The base branch changed or added the case after the baseline was recorded."""
        return self.having_ids(self._outdated)

    @cached_property
    def units(self) -> Integers:
        """The number of each case's unit of evidence."""
        return _numbered(map(unit_of, self.run.cases))[1]

    @cached_property
    def sampled(self) -> Mask:
        """False for the cases that an early stop never reached. They are not missing."""
        stopped = self.run.status == "stopped_early"
        return np.array([bool(record.attempts) or not stopped for record in self.run.cases])

    def having_ids(self, ids: set[str]) -> Mask:
        return np.array([record.id in ids for record in self.run.cases])

    def within(self, scope: Scope) -> Mask:
        if scope is None:
            return np.ones(len(self.run.cases), dtype=np.bool_)
        numbers, by_case = self._slicing(scope[0])
        return np.asarray(by_case == numbers.get(scope[1], -1))

    def slice_values(self, key: str) -> list[str]:
        return [value for value in self._slicing(key)[0] if value is not None]

    def _slicing(self, key: str) -> tuple[dict[Any, int], Integers]:
        if key not in self._slices:
            self._slices[key] = _numbered(record.slice_value(key) for record in self.run.cases)
        return self._slices[key]

    def column(self, metric_id: str) -> Column:
        if metric_id not in self._columns:
            self._columns[metric_id] = self._build(self.metrics[metric_id])
        return self._columns[metric_id]

    def baseline_case(self, index: int) -> CaseRecord | None:
        """The baseline's record of a case, with its verdicts under the candidate's grading."""
        if (old := self.counterparts[index]) is None:
            return None
        criteria = [name for name, metric in self.metrics.items() if name == metric.source]
        found = {name: self._baseline_verdicts(index, old, name) for name in criteria}
        attempts = tuple(
            attempt
            if attempt.execution.failure
            else Attempt(attempt.execution, {name: v[call] for name, v in found.items() if v})
            for call, attempt in enumerate(old.attempts)
        )
        labels = self.run.cases[index].labels
        return replace(old, attempts=attempts, confirmations=(), labels=labels)

    def _build(self, metric: Metric) -> Column:
        cases = self.run.cases
        included = np.array([metric.source not in record.excluded for record in cases])
        if metric.kind == "recall" and (label := metric.settings.get("label_digest")):
            # One label's recall is the pass rate of that label's cases.
            included &= np.array([record.labels.get(metric.source) == label for record in cases])
        if metric.kind == "preference":
            return self._preferences(metric, included)
        after = _side((values_of(record.attempts, metric) for record in cases), self.run)
        if self.baseline is None:
            nothing = Side(np.full((len(cases), 1), np.nan), np.ones_like(after.calls))
            return Column(after, nothing, included, np.zeros_like(included))
        rows = [
            self._baseline_row(index, old, metric) if old else None
            for index, old in enumerate(self.counterparts)
        ]
        paired = np.array([row is not None for row in rows]) | self.outdated
        before = _side((row or () for row in rows), self.baseline)
        return Column(after, before, included, included & paired)

    def _preferences(self, metric: Metric, included: Mask) -> Column:
        """Lay out a pairwise judge's wins and losses as changes from a baseline of zero."""
        rows, before = [], np.full((len(included), self.run.replicates), np.nan)
        for index, (new, old) in enumerate(zip(self.run.cases, self.counterparts, strict=True)):
            answers = {attempt.execution.digest for attempt in old.attempts} - {""} if old else ()
            verdicts = [
                attempt.verdicts.get(metric.source, _NO_VERDICT) for attempt in new.attempts
            ]
            # A verdict against another baseline's answer says nothing about this one.
            rows.append([v.value if v.facts.get("against") in answers else None for v in verdicts])
            if answers:
                before[index] = 0
        paired = included & (np.array([bool(old) for old in self.counterparts]) | self.outdated)
        zeros = Side(
            before, np.array([len(old.attempts) if old else 1 for old in self.counterparts])
        )
        return Column(_side(rows, self.run), zeros, paired, paired)

    def _baseline_row(
        self, index: int, old: CaseRecord, metric: Metric
    ) -> Sequence[float | None] | None:
        """The baseline's values for a case, or None if it cannot be measured the same way."""
        if metric.graded:
            if (verdicts := self._baseline_verdicts(index, old, metric.source)) is not None:
                return tuple([verdict.value for verdict in verdicts])
        elif self._baseline_sources[metric.source]:
            return values_of(old.attempts, metric)
        answered = any(not attempt.execution.failure for attempt in old.attempts)
        return None if answered else ()

    def _baseline_verdicts(
        self, index: int, old: CaseRecord, criterion: str
    ) -> Sequence[Verdict] | None:
        new = self.run.cases[index]
        if regraded := self.alignment.regraded.get(new.id, {}).get(criterion):
            return regraded
        name = self._baseline_sources[criterion]
        if name and old.graded_like(new, name):
            return [attempt.verdicts.get(name, _NO_VERDICT) for attempt in old.attempts]
        if criterion in self._revised and old.graded_like(new, criterion):
            return [_across_revisions(attempt, new, criterion) for attempt in old.attempts]
        return None

    @cached_property
    def _baseline_sources(self) -> dict[str, str | None]:
        """What the baseline calls each of the candidate's criteria and measures."""
        assert self.baseline
        sources = {metric.source: metric for metric in self.run.metrics}
        return {
            source: self.baseline.source_like(self.metrics.get(source, metric))
            for source, metric in sources.items()
        }

    @cached_property
    def _revised(self) -> set[str]:
        """The criteria whose settings are the baseline's, but whose built-in code was fixed."""
        assert self.baseline
        pairs = ((old, self.metrics.get(old.id)) for old in self.baseline.metrics)
        return {
            old.id
            for old, new in pairs
            if new and new.version == old.version and not new.edited_files(old)
        }


def _across_revisions(attempt: Attempt, new: CaseRecord, criterion: str) -> Verdict:
    """Judge a baseline's answer that a fixed evaluator could not read, as when it is withheld.

    An answer that the candidate repeats takes the candidate's verdict. Otherwise an old pass
    stands and an old failure is unknown, so that the fix can never show as a gain.
    """
    for own in new.attempts:
        if own.execution.digest == attempt.execution.digest and criterion in own.verdicts:
            return own.verdicts[criterion]
    verdict = attempt.verdicts.get(criterion, _NO_VERDICT)
    return _NO_VERDICT if verdict.outcome == "failed" else verdict


def values_of(attempts: Sequence[Attempt], metric: Metric) -> list[float | None]:
    if metric.graded:
        return [attempt.verdicts.get(metric.source, _NO_VERDICT).value for attempt in attempts]
    return [attempt.execution.measures.get(metric.source) for attempt in attempts]


def _side(rows: Iterable[Sequence[float | None]], run: Run) -> Side:
    width = run.replicates
    cells: list[float | None] = []
    lengths = []
    for row in rows:
        cells += row if len(row) == width else [*row, *[None] * width][:width]
        lengths.append(len(row))
    made = np.clip(lengths, 1, width) if run.auto else np.full(len(lengths), width)
    return Side(np.array(cells, dtype=np.float64).reshape(-1, width), made)


def _numbered(keys: Iterable[Any]) -> tuple[dict[Any, int], Integers]:
    """Give equal keys the same number, counting from 0."""
    numbers: dict[Any, int] = {}
    by_position = [numbers.setdefault(key, len(numbers)) for key in keys]
    return numbers, np.array(by_position, dtype=np.int64)


def case_means(values: Floats) -> Floats:
    """Average each row over its observed calls."""
    return divide(np.nansum(values, axis=1), (~np.isnan(values)).sum(axis=1))


def divide(totals: NDArray[Any], counts: NDArray[Any]) -> Floats:
    """Divide, with NaN where the count is zero."""
    out = np.full(len(totals), np.nan)
    return np.asarray(np.divide(totals, counts, out=out, where=counts.astype(bool)))
