"""The one view of a `Result`, which every renderer only lays out."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

from oloproof import features
from oloproof.gate.rule_kinds import compares
from oloproof.model.policy import Rule
from oloproof.model.result import Bounds, Decision, Measures, Result
from oloproof.model.run import Change, Metric
from oloproof.model.values import Record
from oloproof.report import wording
from oloproof.report.escape import plain, shorten
from oloproof.report.figures import Figures, tally
from oloproof.report.wording import interval_title

Limit = tuple[float, bool]
"""A value, and whether the bad side is above it."""


class Plot(Record, frozen=True):
    lower: float
    estimate: float
    upper: float
    ticks: list[tuple[float, str]]
    zero: float | None
    limits: list[Limit]


def limits_of(rule: Rule) -> list[Limit]:
    if rule.kind == "equivalence":
        return [(-(rule.margin or 0), False), (rule.margin or 0, True)]
    if rule.kind in ("superiority", "non_inferiority"):
        margin = rule.margin or 0
        return [(margin if rule.lower_is_better else -margin, rule.lower_is_better)]
    sides = (rule.min, False), (rule.max, True)
    return [(value, bad_above) for value, bad_above in sides if value is not None]


class Scale:
    """An axis with round ticks that covers `values`."""

    def __init__(self, metric: Metric, values: Iterable[float], of_changes: bool) -> None:
        self._is_rate, self._of_changes = metric.kind == "rate", of_changes
        finite = [value for value in values if math.isfinite(value)] or [0]
        low, high = min(finite), max(finite)
        if of_changes:
            high = max(high, -low)
            low = -high
        rough = (high - low or abs(high) or 1) / 4
        power = 10 ** math.floor(math.log10(rough))
        step = next(power * factor for factor in (1, 2, 2.5, 5, 10) if power * factor >= rough)
        first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
        if first == last:
            first, last = first - 1, last + 1
        self._ticks = [number * step for number in range(first, last + 1)]

    def plot(self, bounds: Bounds, limits: Iterable[Limit]) -> Plot | None:
        if bounds.estimate is None:
            return None
        return Plot(
            lower=self._place(bounds.lower),
            estimate=self._place(bounds.estimate),
            upper=self._place(bounds.upper),
            ticks=[(self._place(tick), self._label(tick)) for tick in self._ticks],
            zero=self._place(0) if self._of_changes else None,
            limits=[(self._place(value), bad_above) for value, bad_above in limits],
        )

    def _place(self, value: float) -> float:
        low, high = self._ticks[0], self._ticks[-1]
        return round(100 * min(max((value - low) / (high - low), 0), 1), 2)

    def _label(self, value: float) -> str:
        sign = "+" if self._of_changes and value else ""
        unit = "%" if self._is_rate and not self._of_changes else ""
        return f"{value * (100 if self._is_rate else 1):{sign}.8g}{unit}".replace("-", "−")


MAX_ROWS = 100
QUOTE = "\0"
"""Stands on both sides of a user's text within a sentence. `plain` leaves none inside it."""

_SEVERITY = ("FAIL", "MANUAL_REVIEW", "INSUFFICIENT_EVIDENCE", "PASS")


class Ruling(Record, frozen=True):
    rule: str
    state: str
    reason: str
    finding: str
    aside: str


class Row(Record, frozen=True):
    metric: str
    scope: str
    badge: str
    estimate: str
    interval: str
    tally: str
    levels: str
    """For a change: the level before and after."""
    plot: Plot | None
    state: str
    rulings: list[Ruling]


class Cause(Record, frozen=True):
    cause: str
    count: int
    ids: list[str]


class Summary(Record, frozen=True):
    gate: str
    exit_code: int
    cause: str
    notes: list[str]
    steps: list[str]
    interval_title: str
    states: dict[str, int]
    moves: dict[str, int]
    levels: list[Row]
    differences: list[Row]
    slices: list[Row]
    slice_rows: int
    changes: list[Change]
    change_count: int
    missing: list[Cause]


def quote(text: str) -> str:
    return QUOTE + plain(shorten(text, 300)) + QUOTE


def summarise(result: Result) -> Summary:
    run, compared = result.run, result.baseline is not None
    ruled = {(d.rule.metric, _scope(d)): None for d in result.decisions}
    places = [
        (metric, scope)
        for metric in run.metrics
        for scope in ["", *(scope for name, scope in ruled if name == metric.id and scope)]
    ]
    sliced = [(metric, scope) for metric in run.metrics for scope in result.slices]
    accept = f"A person must review this. If it is meant, run again with {quote('--accept')}."
    get_baseline = f"Record a baseline with {quote('oloproof run --out FILE')}, and compare."
    drawn = (r for r in run.cases if r.attempts or run.status != "stopped_early")
    return Summary(
        gate=result.gate,
        exit_code=result.exit_code,
        cause=wording.cause(result, quote),
        notes=[*wording.run_notes(result, quote), *features.hook("judge_notes")(result, quote)],
        steps=wording.next_steps(result, quote, accept, get_baseline),
        interval_title=interval_title(result),
        states=dict(Counter(record.state for record in drawn)),
        moves={"broke": len(result.broke), "fixed": len(result.fixed), "flaky": len(result.flaky)},
        levels=_rows(result, places, of_changes=False),
        differences=_rows(result, places, of_changes=True) if compared else [],
        slices=_rows(result, sliced[:MAX_ROWS], of_changes=compared),
        slice_rows=len(sliced),
        changes=sorted(result.changes, key=lambda change: not change.weakens)[:MAX_ROWS],
        change_count=len(result.changes),
        missing=[
            Cause(cause, len(records), [record.id for record in records[:3]])
            for cause, records in list(result.missing_causes.items())[:MAX_ROWS]
        ],
    )


def _scope(decision: Decision) -> str:
    return "=".join(decision.rule.scope or ())


def _rows(result: Result, places: Sequence[tuple[Metric, str]], of_changes: bool) -> list[Row]:
    found = []
    spans: dict[str, list[float]] = {}
    for metric, scope in places:
        measures = result.slices.get(scope, Measures({})) if scope else result
        bounds = (measures.differences if of_changes else measures.metrics).get(metric.id)
        decisions = [
            d
            for d in result.decisions
            if (d.rule.metric, _scope(d), compares(d.rule)) == (metric.id, scope, of_changes)
        ]
        limits = [limit for decision in decisions for limit in limits_of(decision.rule)]
        # Rates share one axis, so that the eye can compare them.
        span = spans.setdefault("" if metric.kind == "rate" else metric.id, [])
        if bounds and bounds.estimate is not None:
            span += [bounds.lower, bounds.estimate, bounds.upper, *(value for value, _ in limits)]
        found.append((metric, scope, measures, bounds, decisions, limits, span))
    rows = []
    for metric, scope, measures, bounds, decisions, limits, span in found:
        figures = Figures(metric, minus="−")
        sides = measures.baseline_metrics.get(metric.id), measures.metrics.get(metric.id)
        unlike = "timed in different jobs" if sides[0] else "graded differently"
        rows.append(
            Row(
                metric=metric.id,
                scope=scope,
                badge="" if scope else features.hook("judge_badge")(result, metric.id),
                estimate=_estimate(figures, bounds),
                interval=figures.interval(bounds) if bounds and bounds.estimate is not None else "",
                tally=tally(bounds) if bounds else f"Not compared: the two sides were {unlike}",
                levels=" → ".join(_estimate(figures, side) for side in sides) * of_changes,
                plot=Scale(metric, span, of_changes).plot(bounds, limits) if bounds else None,
                state=min((d.state for d in decisions), key=_SEVERITY.index, default=""),
                rulings=[_ruling(decision, result) for decision in decisions],
            )
        )
    return rows


def _estimate(figures: Figures, bounds: Bounds | None) -> str:
    return (bounds and figures.estimate(bounds)) or "–"


def _ruling(decision: Decision, result: Result) -> Ruling:
    tolerated = decision.state != "PASS" and decision.effect != "block"
    aside = "accepted" if decision.accepted_by else "does not block" * tolerated
    finding = wording.finding(decision, result)
    return Ruling(decision.rule.id, decision.state, decision.reason, finding, aside)
