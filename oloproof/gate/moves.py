"""Find the cases that a person should look at: broken, fixed, flaky, worsened and missing."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from oloproof.gate.columns import Mask, PairedRuns, Side, case_means
from oloproof.gate.metrics import METRIC_KINDS, outside_range
from oloproof.model.case import CaseRecord
from oloproof.model.policy import Policy
from oloproof.model.result import CaseMove, Passes
from oloproof.model.run import Metric


class Moves(NamedTuple):
    """How each case moved on one pass-or-fail criterion."""

    broke: Mask
    could_have_broken: Mask
    """Those that broke, and those that would have if their missing calls had failed."""
    fixed: Mask
    flaky: Mask
    after: Side


def moves_on(runs: PairedRuns, criterion: str) -> Moves:
    """A case broke if it always passed and now fails, or mostly passed and now always fails."""
    column = runs.column(criterion)
    before, after = column.before, column.after
    known = column.paired & (before.observed > 0)
    always = known & (before.passes == before.observed)
    mostly = known & (2 * before.passes > before.observed)
    fails = after.passes < after.observed
    broke = (always & fails) | (mostly & (after.passes == 0) & ~after.incomplete)
    possible = (always & (after.passes < after.calls)) | (mostly & (after.passes == 0))
    mended = (after.passes == after.calls) | (
        (before.passes == 0) & (2 * after.passes > after.calls)
    )
    fixed = known & ~always & mended
    return Moves(broke, possible, fixed, fails & (after.passes > 0) & ~broke & ~fixed, after)


def list_moves(runs: PairedRuns) -> Callable[[str], tuple[CaseMove, ...]]:
    """Return a function that lists the cases of one kind of move, such as `broke`."""
    moves = {name: moves_on(runs, name) for name, m in runs.metrics.items() if m.kind == "rate"}

    def move_of(index: int, criteria: list[str]) -> CaseMove:
        sides = runs.column(criteria[0]).before, moves[criteria[0]].after
        before, after = (Passes(int(s.passes[index]), int(s.observed[index])) for s in sides)
        record = runs.run.cases[index]
        return CaseMove(tuple(criteria), record, runs.baseline_case(index), (before, after))

    def cases_that(kind: str) -> tuple[CaseMove, ...]:
        criteria: dict[int, list[str]] = defaultdict(list)
        for name, found in moves.items():
            for index in np.flatnonzero(getattr(found, kind)).tolist():
                criteria[index].append(name)
        return tuple(move_of(index, criteria[index]) for index in sorted(criteria))

    return cases_that


def direction_of(metric: Metric, policy: Policy) -> int:
    """1 if higher is better, -1 if lower is, and 0 if nothing says."""
    rules = [r for r in policy.rules if r.metric == metric.id and r.kind != "equivalence"]
    if metric.lower_is_better or (rules and rules[0].lower_is_better):
        return -1
    return int(metric.graded or bool(rules))


def worsened(runs: PairedRuns, policy: Policy) -> dict[str, tuple[CaseMove, ...]]:
    """By scored metric, list the cases that got worse, the largest fall first."""
    found = {}
    for name, metric in runs.metrics.items():
        if runs.baseline and METRIC_KINDS[metric.kind].lists_falls:
            column = runs.column(name)
            before, after = case_means(column.before.values), case_means(column.after.values)
            gains = np.round((after - before) * direction_of(metric, policy), 12)
            fell = np.flatnonzero(column.paired & (gains < 0))
            found[name] = tuple(
                CaseMove(
                    (metric.source,),
                    runs.run.cases[index],
                    runs.baseline_case(index),
                    values=(float(before[index]), float(after[index])),
                )
                for index in fell[np.argsort(gains[fell], kind="stable")].tolist()
            )
    return found


def missing_by_cause(runs: PairedRuns) -> dict[str, tuple[CaseRecord, ...]]:
    """List the cases that lack evidence under their causes, the most common cause first."""
    run = runs.run
    causes: dict[str, dict[int, None]] = defaultdict(dict)
    for metric in run.metrics:
        column = runs.column(metric.id)
        absent = column.after.incomplete | outside_range(column.after.values, metric).any(axis=1)
        for index in np.flatnonzero(absent & column.included & runs.sampled).tolist():
            record = run.cases[index]
            if failure := record.first_failure(metric.source):
                cause = failure.cause
            elif record.attempts:
                cause = f"`{metric.source}` is absent, or outside its range"
            else:
                cause = "its shard was lost" if run.lost_shards else "never called"
            causes[cause][index] = None
    ordered = sorted(causes.items(), key=lambda item: -len(item[1]))
    return {cause: tuple(run.cases[index] for index in found) for cause, found in ordered}
