"""Carry a history from one baseline to the next, and keep the mark for `against: best`.

The mark is the per-case values of one run. A run that was picked for scoring well is likely to
have been lucky, and innocent changes would then fall short of it for ever. So a baseline that
beats the mark only shows that the branch has risen, and the baseline after it sets the new mark.

A mark holds no outputs, so it cannot be graded again. After an edit to a reference or an
evaluator, it stays for each case on which the edit leaves the baseline's result as it was.
"""

import math
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping
from statistics import fmean
from typing import NamedTuple

from msgspec.structs import replace

from oloproof.gate.columns import PairedRuns, values_of
from oloproof.gate.suite_changes import suite_changes
from oloproof.model.case import MISSING, Attempt, CaseRecord, Execution, Verdict
from oloproof.model.history import MAX_POINTS, History, Level, Mark, Point, Values
from oloproof.model.policy import Override, Rule
from oloproof.model.result import Result
from oloproof.model.run import Alignment, Metric, Run

_SHOWN = 2.58
"""The lead, in standard errors, that chance alone gives one run in 200."""
_BEYOND_LUCK = 3.5
_MAX_REASON = 500

Rows = dict[str, Values]
"""By case id."""


class _Inherited(NamedTuple):
    """What a rule takes over from the baseline, across any edits to the suite."""

    baseline: Run
    former: Metric
    """The baseline's form of the rule's metric."""
    mark: Mark | None
    kept: set[str]
    """The cases that keep their mark."""


def mark_for(baseline: Run, rule: Rule) -> Mark | None:
    marks = baseline.history.marks if baseline.history else ()
    fitting = [m for m in marks if (m.metric, m.scope, m.lower_is_better) == _key(rule)]
    return max(fitting, key=lambda mark: mark.firm == _is_firm(rule), default=None)


def against_best(runs: PairedRuns, rule: Rule) -> PairedRuns:
    """Pair the candidate with the mark instead of its baseline. It is good for this rule alone."""
    if not (inherited := _inherited(runs, rule)):
        return runs
    baseline, former, _, kept = inherited
    metric = runs.metrics[rule.metric]
    if (best := best_baseline(baseline, replace(rule, metric=former.id), kept)) is baseline:
        return runs
    # The baseline's new verdicts would take the place of the mark's, so those stand in for them.
    alignment, regraded = runs.alignment, runs.alignment.regraded.copy()
    for marked, own in zip(best.cases, baseline.cases, strict=True):
        if marked is not own and metric.source in regraded.get(own.id, ()):
            verdicts = (a.verdicts.get(former.source, MISSING) for a in marked.attempts)
            regraded[own.id] = {metric.source: tuple(verdicts)}
    return PairedRuns(replace(runs.run, alignment=replace(alignment, regraded=regraded)), best)


def best_baseline(baseline: Run, rule: Rule, only: Container[str] | None = None) -> Run:
    """`baseline` with the mark's values in place of its own, for every case or `only` some."""
    mark = mark_for(baseline, rule)
    metric = next((metric for metric in baseline.metrics if metric.id == rule.metric), None)
    if not (mark and metric and mark.values) or mark.rising:
        return baseline
    marked = {case: values for case, values in mark.values.items() if only is None or case in only}
    cases = tuple(
        _with_values(record, metric, marked[record.id]) if record.id in marked else record
        for record in baseline.cases
    )
    # The two runs may have made different numbers of calls, as cases do under `auto`.
    calls = {len(record.attempts) for record in cases if record.attempts}
    auto = baseline.auto or len(calls) > 1
    # A renamed metric is paired with the first that has its settings, so this one goes first.
    metrics = tuple(sorted(baseline.metrics, key=lambda other: other is not metric))
    return replace(baseline, cases=cases, metrics=metrics, replicates=max(calls), auto=auto)


def _with_values(record: CaseRecord, metric: Metric, values: Values) -> CaseRecord:
    media = record.attempts[0].execution.media if record.attempts else ()

    def attempt(value: float | None) -> Attempt:
        if value is None:
            return Attempt(Execution(media=media))
        if not metric.graded:
            return Attempt(Execution(media=media, measures={metric.source: value}))
        if metric.kind == "rate":
            verdict = Verdict("passed" if value else "failed")
        else:
            verdict = Verdict("scored", value)
        return Attempt(Execution(media=media), {metric.source: verdict})

    # Repeat the calls of a mark that was set when far fewer were needed, as before the system
    # grew noisy. A comparison ends with the baseline's rounds, so nothing could pass otherwise.
    if len(record.attempts) > 1.5 * len(values):
        values *= math.ceil(len(record.attempts) / len(values))
    return replace(record, attempts=tuple(map(attempt, values)), confirmations=())


def extend_history(
    result: Result,
    previous: Run | None,
    overrides: Mapping[str, Override],
    alignment: Alignment | None = None,
) -> Run:
    """The result's run, carrying the history of `previous` with itself as the newest point.

    `alignment`, by default the run's own, holds the verdicts of `previous` graded again.
    """
    run, rules = result.run, result.run.policy.rules
    estimates = {rule.metric: result.metrics[rule.metric] for rule in rules}
    point = Point(
        run.id,
        run.created_at,
        run.commit,
        run.system.version,
        levels={
            name: Level(*(_finite(value) for value in (level.estimate, level.lower, level.upper)))
            for name, level in estimates.items()
        },
        overrides={
            rule: replace(given, reason=given.reason[:_MAX_REASON])
            for rule, given in overrides.items()
        },
        changes=_summary_of_changes(previous, run) if previous else (),
    )
    marks = next_marks(run, previous, alignment or run.alignment, overrides)
    earlier = previous.history.points if previous and previous.history else ()
    return replace(run, history=History((*earlier, point)[-MAX_POINTS:], marks))


def next_marks(
    run: Run, previous: Run | None, alignment: Alignment | None, overridden: Container[str] = ()
) -> tuple[Mark, ...]:
    """The marks that `run` carries as the baseline after `previous`."""
    runs = PairedRuns(replace(run, alignment=alignment), previous)
    rules, marks = run.policy.rules, []
    for key in dict.fromkeys(map(_key, rules)):
        sharing = [rule for rule in rules if _key(rule) == key]
        # Only a rule that the mark decides can lower it. If there is none, any of them can.
        guarding = [rule for rule in sharing if rule.against == "best"] or sharing
        if not (metric := runs.metrics[key[0]]).can_have_mark:
            continue
        for firm in sorted({_is_firm(rule) for rule in guarding}):
            group = [rule for rule in guarding if _is_firm(rule) == firm]
            reset = any(rule.id in overridden for rule in group)
            mark = _next_mark(PairedRuns(run, None) if reset else runs, group[0], metric)
            marks.append(replace(mark, firm=firm))
    return tuple(marks)


def _next_mark(runs: PairedRuns, rule: Rule, metric: Metric) -> Mark:
    """Move the baseline's mark on to the run."""
    run = runs.run
    own = Mark(rule.metric, rule.scope, rule.lower_is_better, run.id, run.commit)
    if not ((inherited := _inherited(runs, rule)) and inherited.kept):
        return own
    previous, former, mark, kept = inherited
    last_run = replace(own, run_id=previous.id, commit=previous.commit)
    mark = mark or last_run
    now = _rows(run, rule, metric)
    last = now | {c: values for c, values in _rows(previous, rule, former).items() if c in kept}
    best = last | {c: values for c, values in mark.values.items() if c in kept}
    if mark.rising and _lead(last, now, rule) > _BEYOND_LUCK:
        mark, best = last_run, last  # The rise was real, and has been lost again already.
    elif mark.rising and _lead(now, best, rule) >= 0:
        mark, best = own, now
    lead = _lead(now, best, rule)
    return replace(
        mark,
        metric=rule.metric,
        best=_mean(best, now),
        present=_mean(now, now),
        slid=lead < -_SHOWN,
        rising=lead > _SHOWN,
        values={case: values for case, values in best.items() if values != now.get(case)},
    )


def _key(rule: Rule) -> tuple[str, tuple[str, str] | None, bool]:
    """What a mark is of. The rule's id is no part of it, so renaming a rule keeps the mark."""
    return rule.metric, rule.scope, rule.lower_is_better


def _is_firm(rule: Rule) -> bool:
    return rule.against == "best" and not rule.overridable


def _inherited(runs: PairedRuns, rule: Rule) -> _Inherited | None:
    baseline, metric = runs.baseline, runs.metrics[rule.metric]
    if not (baseline and (former := _former(baseline, runs.run, metric))):
        return None
    mark = mark_for(baseline, replace(rule, metric=former.id))
    same, edited = _same_results(runs, metric, former)
    dropped = _widening_the_gap(same, edited, mark) if mark else ()
    return _Inherited(baseline, former, mark, same.difference(dropped))


def _former(baseline: Run, run: Run, metric: Metric) -> Metric | None:
    """The baseline's form of a metric that may be renamed or edited, if it has the same scale.

    It is known by its name, or else by its settings, or else by the id of a rule on it.
    """

    def scale(of: Metric) -> object:
        return of.kind, (of.low, of.high) if of.graded else of.source

    names, versions = {new.id for new in run.metrics}, {new.version for new in run.metrics}
    rules = {rule.id for rule in run.policy.rules if rule.metric == metric.id}
    ruled = {rule.metric for rule in baseline.policy.rules if rule.id in rules}
    gone = [old for old in baseline.metrics if old.id not in names]
    found = (
        [old for old in baseline.metrics if old.id == metric.id]
        or [old for old in (*gone, *baseline.metrics) if old.version == metric.version]
        or [old for old in gone if old.id in ruled and old.version not in versions]
    )
    return next((old for old in found if scale(old) == scale(metric)), None)


def _same_results(runs: PairedRuns, metric: Metric, former: Metric) -> tuple[set[str], Rows]:
    """Name the cases that were not edited, and those whose result an edit leaves as it was.

    The baseline's outputs show that once they are graded again. Where they cannot be, the run's
    own results must equal the baseline's. Also give the baseline's values on each edited case.
    """
    same: set[str] = set()
    edited: Rows = {}
    same_code = (former.version, former.revision) == (metric.version, metric.revision)
    same_grading = same_code and not former.edited_files(metric)
    for at, (new, old) in enumerate(zip(runs.run.cases, runs.counterparts, strict=True)):
        if old is None or metric.source in new.excluded:
            continue
        if same_grading and new.same_reference(old):
            same.add(new.id)
        elif was := _observed(values_of(old.attempts, former)):
            edited[new.id], column = tuple(was), runs.column(metric.id)
            again = (column.before if column.paired[at] else column.after).values[at].tolist()
            now = [value for value in again if not math.isnan(value)]
            if now and math.isclose(fmean(was), fmean(now)):
                same.add(new.id)
    return same, edited


def _widening_the_gap(same: set[str], edited: Rows, mark: Mark) -> Iterator[str]:
    """Name the worst of the `same` cases, until the rest leave the gap to the mark no wider.

    On a noisy system, a stricter evaluator leaves alone the very cases on which the baseline was
    unlucky.
    """
    shortfalls = {
        case: (fmean(best) - fmean(_observed(was))) * (-1 if mark.lower_is_better else 1)
        for case, was in edited.items()
        if (best := _observed(mark.values.get(case, ())))
    }
    remaining = sorted(same & shortfalls.keys(), key=lambda case: (shortfalls[case], case))
    excess = sum(shortfalls[case] for case in remaining) - max(sum(shortfalls.values()), 0)
    while excess > 1e-9:
        yield (worst := remaining.pop())
        excess -= shortfalls[worst]


def _rows(run: Run, rule: Rule, metric: Metric) -> Rows:
    """The values of the rule's cases, leaving out those that have none."""
    scope = rule.scope
    cases = (r for r in run.cases if scope is None or r.slice_value(scope[0]) == scope[1])
    rows = {record.id: tuple(values_of(record.attempts, metric)) for record in cases}
    return {case: values for case, values in rows.items() if _observed(values)}


def _lead(one: Rows, other: Rows, rule: Rule) -> float:
    """How much better `one` is than `other` on the cases that both have, in standard errors.

    The variance is that of shuffling each case's calls between the two runs, as in the
    Cochran-Mantel-Haenszel test. With one call a case, that is McNemar's test.
    """
    total = variance = 0.0
    for case, values in one.items():
        if case in other and len({*values, *other[case]}) > 1:
            ours, theirs = _observed(values), _observed(other[case])
            pooled = [*ours, *theirs]
            centre = fmean(pooled)
            spread = sum((value - centre) ** 2 for value in pooled) / (len(pooled) - 1)
            total += fmean(ours) - fmean(theirs)
            variance += spread * (1 / len(ours) + 1 / len(theirs))
    lead = total / math.sqrt(variance) if variance else 0.0
    return -lead if rule.lower_is_better else lead


def _mean(rows: Rows, among: Rows) -> float | None:
    return fmean(fmean(_observed(rows[case])) for case in among) if among else None


def _observed(values: Iterable[float | None]) -> list[float]:
    return [value for value in values if value is not None]


def _finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None


def _summary_of_changes(previous: Run, run: Run) -> tuple[str, ...]:
    counts = Counter((change.subject, change.action) for change in suite_changes(previous, run))
    return tuple(
        f"{count:,} {subject}{'' if count == 1 else 's'} {action}"
        for (subject, action), count in counts.items()
    )
