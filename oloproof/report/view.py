"""The one view of a `Result`, which every report and page only lays out."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from oloproof import features
from oloproof.gate.rule_kinds import compares
from oloproof.model.case import CaseRecord
from oloproof.model.result import CaseMove, Decision, Difference, Estimate, Measures, Result
from oloproof.model.run import Change, Metric
from oloproof.model.values import ABSENT, Record, as_json
from oloproof.report import wording
from oloproof.report.advice import COMMAND_LINE, FIX_FAILURES, Remedies, next_steps
from oloproof.report.escape import differing_parts, quote
from oloproof.report.figures import Figures, is_relative, is_share, tally
from oloproof.report.notes import approximate_metrics, notes, small_print, trends
from oloproof.report.plot import Limit, Plot, Scale, limits_of

MAX_ROWS = 100
_REFERENCE_SHOWN = 80

Place = tuple[Metric, str]
"""A metric and the name of a slice, which is empty for the whole suite."""


class Ruling(Record, frozen=True):
    """One rule's decision, in words."""

    rule: str
    metric: str
    kind: str
    state: str
    reason: str
    blocks: bool
    finding: str
    aside: str
    """Why a rule that did not pass does not block."""
    tally: str


class Figure(Record, frozen=True):
    """An interval, with the rulings that rest on it, gravest first."""

    estimate: str
    """Empty when nothing was observed."""
    interval: str
    tally: str
    plot: Plot | None = None
    state: str = ""
    rulings: list[Ruling] = []


class Row(Record, frozen=True):
    """A metric over the whole suite or a slice. With no baseline, it has only a `level`."""

    metric: str
    level: Figure
    before: Figure | None = None
    change: Figure | None = None
    scope: str = ""
    badge: str = ""
    shares_axis: bool = True
    """It is drawn on the one axis that all shares of cases have."""


class CaseList(Record, frozen=True):
    name: str
    """broke, worsened/METRIC, unconfirmed, failed, missing, flaky, fixed or passed."""
    label: str
    """A word or two, for a heading or a tile."""
    count: int
    cases: Sequence[CaseMove]
    is_news: bool
    """Whether its count belongs beside the verdict. Noise and old failures do not."""


class Cause(Record, frozen=True):
    """Why some cases are missing, with the first few of them and the first one's error."""

    cause: str
    count: int
    ids: list[str]
    detail: str


class Summary(Record, frozen=True):
    """In its sentences, users' text is marked by `escape.quote`."""

    gate: str
    exit_code: int
    verdict: str
    cause: str
    """Follows the verdict, after a colon."""
    notes: list[str]
    trends: list[str]
    small_print: list[str]
    steps: list[str]
    compared: bool
    interval_title: str
    rulings: list[Ruling]
    rows: list[Row]
    slices: list[Row]
    """Worst first."""
    slice_rows: int
    lists: dict[str, CaseList]
    """Each case that was drawn is in one of missing, failed and passed, and may be in others."""
    changes: list[Change]
    """Those that weaken the measure come first."""
    change_count: int
    weakening_count: int
    missing: list[Cause]

    @property
    def failures_matter(self) -> bool:
        """Whether the cases that failed, newly or not, are why a rule did not pass."""
        on_levels = (ruling for row in self.rows for ruling in row.level.rulings)
        unpassed = any(ruling.state != "PASS" for ruling in on_levels)
        return unpassed or any(FIX_FAILURES in step for step in self.steps)

    def without_cases(self) -> "Summary":
        """A small copy to store. Its lists keep their counts."""
        lists = {name: replace(found, cases=()) for name, found in self.lists.items()}
        return replace(self, lists=lists)


def summarise(
    result: Result, remedies: Remedies = COMMAND_LINE, limit: int | None = MAX_ROWS
) -> Summary:
    """`limit` bounds the slice rows, changes and causes. The case lists are whole."""
    ruled = dict.fromkeys((d.rule.metric, wording.scope_of(d.rule)) for d in result.decisions)
    places = [
        (metric, scope)
        for metric in result.run.metrics
        for scope in ["", *(scope for name, scope in ruled if name == metric.id and scope)]
    ]
    sliced = [(metric, scope) for scope in result.slices for metric in result.run.metrics]
    sliced.sort(key=lambda place: _merit(result, place))
    levels = {bounds.confidence for bounds in result.metrics.values()}
    return Summary(
        gate=result.gate,
        exit_code=result.exit_code,
        verdict=wording.VERDICTS[result.gate],
        cause=wording.cause(result),
        notes=notes(result, remedies),
        trends=trends(result),
        small_print=small_print(result),
        steps=next_steps(result, remedies),
        compared=result.baseline is not None,
        interval_title=f"{levels.pop() * 100:g}% interval" if len(levels) == 1 else "Interval",
        rulings=[_ruling(decision, result) for decision in result.decisions],
        rows=_rows(result, places),
        slices=_rows(result, sliced[:limit]),
        slice_rows=len(sliced),
        lists={found.name: found for found in case_lists(result)},
        changes=_changes(result, limit),
        change_count=len(result.changes),
        weakening_count=sum(change.weakens for change in result.changes),
        missing=[_cause(*found) for found in list(result.missing_causes.items())[:limit]],
    )


def _ruling(decision: Decision, result: Result) -> Ruling:
    rule, blocks, aside = decision.rule, decision.effect == "block", ""
    if decision.state != "PASS" and not blocks:
        aside = "accepted" if decision.accepted_by else "does not block"
        aside = "overridden" if decision.override else aside
    return Ruling(
        rule=rule.id,
        metric=rule.metric,
        kind=rule.kind,
        state=decision.state,
        reason=decision.reason,
        blocks=blocks,
        finding=wording.finding(decision, result),
        aside=aside,
        tally=tally(decision.bounds) if decision.bounds else "",
    )


def _measures(result: Result, scope: str) -> Measures:
    return result.slices.get(scope, Measures({})) if scope else result


def _merit(result: Result, place: Place) -> float:
    """How well a slice did on a metric, on a scale that all metrics share. Lower is worse."""
    metric, scope = place
    measures, overall = _measures(result, scope), result.metrics[metric.id].estimate or 0
    bounds = (measures.differences if result.baseline else measures.metrics).get(metric.id)
    if bounds is None or bounds.estimate is None:
        return float("inf")
    gap = bounds.estimate if result.baseline else bounds.estimate - overall
    span = abs(overall) if metric.kind == "quantile" else metric.high - metric.low
    return (-gap if wording.lower_is_better(result, metric) else gap) / (span or 1)


def _rows(result: Result, places: Sequence[Place]) -> list[Row]:
    levels = _figures(result, places, of_changes=False)
    changes = _figures(result, places, of_changes=True)
    rows = []
    for (metric, scope), level, change in zip(places, levels, changes, strict=True):
        badge = "" if scope else _badge(result, metric)
        difference = _measures(result, scope).differences.get(metric.id)
        shares_axis = is_share(metric) and not (difference and difference.relative)
        row = Row(metric.id, level, scope=scope, badge=badge, shares_axis=shares_axis)
        if result.baseline:
            before = _measures(result, scope).baseline_metrics.get(metric.id)
            if not change.tally:
                why = "timed in different jobs" if before else "graded differently"
                change = replace(change, tally=f"not compared; the two sides were {why}")
            row = replace(row, before=_figure(metric, before), change=change)
        rows.append(row)
    return rows


def _badge(result: Result, metric: Metric) -> str:
    """A few words of caution to stand beside a metric's name."""
    rough = "approximate" if metric.id in approximate_metrics(result) else ""
    return ", ".join(filter(None, [features.hook("judge_badge")(result, metric.id), rough]))


def _figure(metric: Metric, bounds: Estimate | Difference | None) -> Figure:
    if bounds is None:
        return Figure("", "", "")
    figures, cases = Figures(metric, minus="−"), tally(bounds)
    if metric.kind == "preference":
        if isinstance(bounds, Estimate):
            return Figure("", "", "a preference has only a change from the baseline")
        cases = f"{bounds.gained} won · {bounds.lost} lost · {cases}"
    return Figure(figures.estimate(bounds), figures.interval(bounds), cases)


def _figures(result: Result, places: Sequence[Place], of_changes: bool) -> Iterator[Figure]:
    """Each place's level or change. Shares have one axis, so that the eye can compare them."""
    ruled: dict[tuple[str, str], list[Decision]] = defaultdict(list)
    for decision in wording.gravest_first(result.decisions):
        if of_changes == bool(result.baseline and compares(decision.rule)):
            ruled[decision.rule.metric, wording.scope_of(decision.rule)].append(decision)
    found: list[tuple[Figure, Scale, Estimate | Difference | None, list[Limit]]] = []
    scales: dict[str, Scale] = {}
    for metric, scope in places:
        measures, decisions = _measures(result, scope), ruled[metric.id, scope]
        bounds = (measures.differences if of_changes else measures.metrics).get(metric.id)
        figure = replace(
            _figure(metric, bounds),
            state=decisions[0].state if decisions else "",
            rulings=[_ruling(decision, result) for decision in decisions],
        )
        if bounds is None or not figure.estimate:
            found.append((figure, Scale(metric, (), of_changes), None, []))
            continue
        rules = [decision.rule for decision in decisions if compares(decision.rule) == of_changes]
        limits = [limit for rule in rules for limit in limits_of(rule, bounds)]
        axis = "" if is_share(metric) and not is_relative(bounds) else metric.id
        units = replace(metric, kind="rate") if is_relative(bounds) else metric
        scale = scales.setdefault(axis, Scale(units, (), of_changes))
        scale.cover([bounds.lower, bounds.upper, bounds.estimate or 0, *(v for v, _ in limits)])
        found.append((figure, scale, bounds, limits))
    for figure, scale, bounds, limits in found:
        yield replace(figure, plot=bounds and scale.plot(bounds, limits))


def case_lists(result: Result) -> Iterator[CaseList]:
    """The lists that apply to this result, in the order in which they deserve attention."""
    missing = {record.id for records in result.missing_causes.values() for record in records}
    states: dict[str, list[CaseMove]] = {"failed": [], "missing": [], "passed": []}
    for record in result.run.cases:
        failed_on = _failed_criteria(record)
        if record.id in missing:
            states["missing"].append(CaseMove(failed_on, record))
        elif record.attempts:
            states["failed" if failed_on else "passed"].append(CaseMove(failed_on, record))

    def listed(name: str, cases: Sequence[CaseMove], news: bool, label: str = "") -> CaseList:
        return CaseList(name, label or name, len(cases), cases, news and bool(cases))

    doubted = {d.rule.metric for d in result.decisions if d.state != "PASS" or wording.is_loss(d)}
    if result.baseline:
        yield listed("broke", result.broke, True)
    for metric, falls in result.worsened.items():
        has_scores = wording.metric_of(result, metric).kind != "preference"
        moves = falls if has_scores else [replace(move, values=None) for move in falls]
        if moves:
            yield listed(
                f"worsened/{metric}", moves, metric in doubted, f"worse on {quote(metric)}"
            )
    if result.unconfirmed:
        yield listed("unconfirmed", result.unconfirmed, bool(doubted))
    yield listed("failed", states["failed"], False)
    yield listed("missing", states["missing"], True)
    if result.flaky:
        rates = {metric.id for metric in result.run.metrics if metric.kind == "rate"}
        flaky = sorted(result.flaky, key=_change_in_passes)
        yield listed(
            "flaky", flaky, not result.run.auto or bool(doubted & rates and not result.broke)
        )
    if result.baseline:
        yield listed("fixed", result.fixed, not result.run.auto)
    yield listed("passed", states["passed"], False)


def _change_in_passes(move: CaseMove) -> float:
    if not (move.passes and all(side.calls for side in move.passes)):
        return 0
    before, after = (side.passed / side.calls for side in move.passes)
    return after - before


def _failed_criteria(record: CaseRecord) -> tuple[str, ...]:
    verdicts = (pair for attempt in record.attempts for pair in attempt.verdicts.items())
    return tuple({name: None for name, verdict in verdicts if verdict.outcome == "failed"})


def _changes(result: Result, limit: int | None) -> list[Change]:
    """The first changes. An edited reference shows both values, if `egress` has left them."""
    changes = sorted(result.changes, key=lambda change: not change.weakens)[:limit]
    edited = {c.id for c in changes if (c.subject, c.action) == ("case", "edited")}
    if not (edited and result.baseline):
        return changes
    old, new = (
        {r.id: r.case.expected for r in run.cases if r.id in edited and r.case}
        for run in (result.baseline, result.run)
    )
    for number, change in enumerate(changes):
        values = old.get(change.id, ABSENT), new.get(change.id, ABSENT)
        if change.subject == "case" and ABSENT not in values and values[0] != values[1]:
            before, after = differing_parts(
                as_json(values[0]), as_json(values[1]), _REFERENCE_SHOWN
            )
            inputs = "input, and " if change.detail == "input" else ""
            changes[number] = replace(change, detail=f"{inputs}reference: {before} → {after}")
    return changes


def _cause(cause: str, records: Sequence[CaseRecord]) -> Cause:
    failure = records[0].first_failure()
    ids = [record.id for record in records[:5]]
    return Cause(cause, len(records), ids, failure.detail if failure else "")


def unlisted_failures(summary: Summary) -> list[CaseMove]:
    """The failed cases that no more telling list holds."""
    telling = (summary.lists.get(name) for name in ("broke", "unconfirmed", "flaky"))
    listed = {move.after.id for found in telling if found for move in found.cases}
    return [move for move in summary.lists["failed"].cases if move.after.id not in listed]


def movement(move: CaseMove, before: str = "baseline", after: str = "candidate") -> str:
    """How a case moved: its two scores, or its record if either side had several calls."""
    if move.values:
        return "{:.4g} → {:.4g}".format(*move.values)
    if not move.passes or max(side.calls for side in move.passes) < 2:
        return ""
    sides = zip((before, after), move.passes, strict=True)
    return ", ".join(f"{name} {side.passed} of {side.calls}" for name, side in sides if side.calls)


def telling_attempt(record: CaseRecord, criteria: Sequence[str] = (), usual: bool = False) -> int:
    """The replicate to show where there is room for one.

    That is the first that failed on `criteria` (default: any), unless the `usual` one is asked
    for. Next come the median on the first criterion, and the first whose call went wrong.
    """
    graded, erred = [], []
    for number, attempt in enumerate(record.attempts):
        verdicts = [v for name, v in attempt.verdicts.items() if name in criteria or not criteria]
        if not usual and any(verdict.outcome == "failed" for verdict in verdicts):
            return number
        if criteria and verdicts and verdicts[0].value is not None:
            graded.append((verdicts[0].value, number))
        if attempt.execution.failure:
            erred.append(number)
    return sorted(graded)[len(graded) // 2][1] if graded else next(iter(erred), 0)
