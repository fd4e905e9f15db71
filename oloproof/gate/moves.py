"""Find the cases that a person should look at: broken, fixed, flaky, worsened and missing."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from oloproof.gate.columns import Integers, Mask, PairedRuns, case_means, values_of
from oloproof.gate.metrics import METRIC_KINDS, outside_range
from oloproof.model.case import CaseRecord
from oloproof.model.policy import Policy
from oloproof.model.result import CaseMove, Passes
from oloproof.model.run import Metric

FALSE_BREAK_CHANCE = 0.0125
"""Under `auto`, the most chance that any unchanged case of a criterion is confirmed as broken."""
_SHARE_FOR_RELIABLE = 0.8
"""The part of that chance that goes to a baseline record with no failure."""


class Tally(NamedTuple):
    """For each case, how many calls passed, were observed, and were due."""

    passes: Integers
    observed: Integers
    calls: Integers


class Moves(NamedTuple):
    """How each case moved on one pass-or-fail criterion."""

    broke: Mask
    could_have_broken: Mask
    """Those that broke, and those that would have if their missing calls had failed."""
    unconfirmed: Mask
    fixed: Mask
    flaky: Mask
    after: Tally
    """Every call to each case, those that confirm included."""
    needed: Integers
    """Under `auto`, how many failures with no pass would confirm a suspect as broken."""


def moves_on(runs: PairedRuns, criterion: str) -> Moves:
    """Sort the cases by how they moved.

    With a fixed number of calls, a case broke if it always passed and now fails, or mostly passed
    and now always fails. Under `auto`, only the second counts, once enough calls confirm it.
    """
    column = runs.column(criterion)
    before, after = column.before, all_calls(runs, criterion)
    known = column.paired & (before.observed > 0)
    always = known & (before.passes == before.observed)
    stopped_passing = known & (2 * before.passes > before.observed) & (after.passes == 0)
    fails, passes_all = after.passes < after.observed, after.passes == after.calls
    needed = np.zeros_like(after.calls)
    if runs.run.auto:
        for at in np.flatnonzero(stopped_passing).tolist():
            record = int(before.passes[at]), int(before.observed[at])
            needed[at] = failures_to_confirm(*record, cases=len(known))
        broke, possible = stopped_passing & (after.observed >= needed), stopped_passing
        unconfirmed = possible & fails & ~broke
        fixed = known & (before.passes == 0) & passes_all
        varies = (after.passes + before.passes * known > 0) & (fails | (known & ~always))
    else:
        broke = (always & fails) | (stopped_passing & (after.observed == after.calls))
        possible, unconfirmed = (always & ~passes_all) | stopped_passing, np.zeros_like(known)
        fixed = known & ~always & passes_all
        fixed |= known & (before.passes == 0) & (2 * after.passes > after.calls)
        varies = fails & (after.passes > 0)
    flaky = varies & (after.observed > 0) & ~(broke | unconfirmed | fixed)
    return Moves(broke, possible, unconfirmed, fixed, flaky, after, needed)


def all_calls(runs: PairedRuns, criterion: str) -> Tally:
    """Count each case's calls in the candidate, those that confirm included."""
    side, metric = runs.column(criterion).after, runs.metrics[criterion]
    tally = Tally(side.passes.copy(), side.observed.copy(), side.calls.copy())
    for index, record in enumerate(runs.run.cases if runs.run.auto else ()):
        if values := values_of(record.confirmations, metric):
            tally.passes[index] += values.count(1)
            tally.observed[index] += len(values) - values.count(None)
            tally.calls[index] += len(values)
    return tally


@cache
def failures_to_confirm(passes: int, calls: int, cases: int) -> int:
    """Count the failures in a row that confirm a break, after `passes` of `calls` on the baseline.

    An unchanged case shows that record and then those failures with a chance that is highest
    when its pass rate is its overall share of passes. Keeping that highest chance small, summed
    over the cases and the possible records, gives a guarantee that holds however flaky it is.
    """
    share = (
        _SHARE_FOR_RELIABLE if passes == calls else (1 - _SHARE_FOR_RELIABLE) / ((calls - 1) // 2)
    )
    allowed = math.log(FALSE_BREAK_CHANCE * share / cases) - math.log(math.comb(calls, passes))

    def is_enough(failures: int) -> bool:
        total = calls + failures
        rate = passes / total
        return passes * math.log(rate) + (total - passes) * math.log1p(-rate) <= allowed

    return 1 + bisect_left(range(1, 10**9), True, key=is_enough)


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
