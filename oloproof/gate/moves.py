"""Find the cases a person should look at: broken, fixed, flaky and missing."""

from collections import defaultdict
from collections.abc import Callable

import numpy as np

from oloproof.gate.columns import Column, Mask, Table
from oloproof.gate.units import case_means
from oloproof.model.evidence import CaseRecord
from oloproof.model.result import CaseMove


def broke(column: Column) -> Mask:
    return np.asarray(
        column.paired & (case_means(column.before) == 1) & (case_means(column.after) == 0)
    )


def fixed(column: Column) -> Mask:
    return np.asarray(
        column.paired & (case_means(column.before) == 0) & (case_means(column.after) == 1)
    )


def flaky(column: Column) -> Mask:
    return np.asarray((column.after == 0).any(axis=1) & (column.after == 1).any(axis=1))


def cases_that(moved: Callable[[Column], Mask], table: Table) -> tuple[CaseMove, ...]:
    criteria: dict[int, list[str]] = defaultdict(list)
    for metric in table.metrics.values():
        if metric.kind == "rate":
            for index in np.flatnonzero(moved(table.column(metric.id))).tolist():
                criteria[index].append(metric.id)
    return tuple(
        CaseMove(tuple(criteria[index]), table.run.cases[index], table.counterparts[index])
        for index in sorted(criteria)
    )


def missing_by_cause(table: Table) -> dict[str, tuple[CaseRecord, ...]]:
    """Most common cause first."""
    causes: dict[str, dict[int, None]] = defaultdict(dict)
    for metric in table.metrics.values():
        column = table.column(metric.id)
        absent = np.isnan(column.after).any(axis=1) & column.included & table.sampled
        for index in np.flatnonzero(absent).tolist():
            record = table.run.cases[index]
            failure = record.first_failure(metric.source)
            if failure:
                cause = failure.cause
            elif record.attempts:
                cause = f"`{metric.source}` is absent, or outside its range"
            else:
                cause = "its shard was lost" if table.run.lost_shards else "never called"
            causes[cause][index] = None
    ordered = sorted(causes.items(), key=lambda item: -len(item[1]))
    return {cause: tuple(table.run.cases[index] for index in found) for cause, found in ordered}
