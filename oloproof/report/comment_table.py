"""The comment's table: a row for each metric, and for each slice that a rule looks at."""

from oloproof.model.result import Bounds, Decision, Measures, Result
from oloproof.model.run import Metric
from oloproof.report import wording
from oloproof.report.figures import Figures
from oloproof.report.inert import code, markdown_table
from oloproof.report.judges import judge_badge
from oloproof.report.plot import Axis
from oloproof.report.terminal import interval_title

Labels = tuple[str, str]
Row = tuple[Metric, str]
"""A metric and the name of a slice, which is empty for the whole suite."""

_STATES = {
    "PASS": "✅ PASS",
    "FAIL": "❌ FAIL",
    "INSUFFICIENT_EVIDENCE": "🟡 Not enough evidence",
    "MANUAL_REVIEW": "👀 Needs review",
}


def intervals_table(result: Result, labels: Labels, limit: int) -> str:
    ruled = dict.fromkeys((d.rule.metric, _slice_of(d)) for d in result.decisions)
    rows = [
        (metric, name)
        for metric in result.run.metrics
        for name in ["", *(name for ruled_id, name in ruled if ruled_id == metric.id and name)]
    ]
    if len(rows) > limit:
        blocking = {decision.rule.metric for decision in wording.concerns(result)}
        rows.sort(key=lambda row: row[0].id not in blocking)
    return _table(result, rows, labels, limit, with_decisions=bool(result.decisions))


def slices_table(result: Result, labels: Labels, limit: int) -> str:
    rows = [(metric, name) for metric in result.run.metrics for name in result.slices]
    return _table(result, rows, labels, limit, with_decisions=False)


def limited_table(header: list[str], rows: list[list[str]], total: int) -> str:
    more = f"\n\n…and {total - len(rows):,} more." if total > len(rows) else ""
    return markdown_table(header, rows) + more


def _slice_of(decision: Decision) -> str:
    return "=".join(decision.rule.scope or ())


def _measures(result: Result, name: str) -> Measures:
    return result.slices.get(name, Measures({})) if name else result


def _table(
    result: Result, rows: list[Row], labels: Labels, limit: int, with_decisions: bool
) -> str:
    title = interval_title(result)
    if result.baseline:
        changes = [_measures(result, s).differences.get(m.id) for m, s in rows if m.kind == "rate"]
        axis = Axis.of_changes(c for c in changes if c and c.estimate is not None)
        header = ["Metric", *labels, f"Change, {title.lower()}", axis.title]
    else:
        axis = Axis.of_rates()
        header = ["Metric", f"{labels[1]}, {title.lower()}", axis.title]
    cells = [_row(result, row, axis) for row in rows[:limit]]
    header.append("Decision")
    plotted = any(line[-2] for line in cells)
    kept = [*range(len(header) - 2), *[-2] * plotted, *[-1] * with_decisions]
    return limited_table(
        [header[i] for i in kept], [[line[i] for i in kept] for line in cells], len(rows)
    )


def _row(result: Result, row: Row, axis: Axis) -> list[str]:
    metric, name = row
    measures, figures = _measures(result, name), Figures(metric, minus="−")
    decisions = [d for d in result.decisions if (d.rule.metric, _slice_of(d)) == (metric.id, name)]

    def cell(bounds: Bounds | None) -> str:
        if bounds is None or bounds.estimate is None:
            return "–"
        estimate, interval = figures.estimate(bounds), figures.interval(bounds, with_unit=False)
        # No-break spaces, so that a narrow column never splits a number from its unit.
        return "**{}**<br><sub>{}</sub>".format(
            *(text.replace(" ", "\xa0") for text in (estimate, interval))
        )

    under = code(name) if name else judge_badge(result, metric.id)
    title = code(metric.id) + (f"<br><sub>{under}</sub>" if under else "")
    level, change = measures.metrics.get(metric.id), measures.differences.get(metric.id)
    if result.baseline:
        values = [cell(measures.baseline_metrics.get(metric.id)), cell(level), cell(change)]
        plot = axis.draw(change, 0) if change else ""
    else:
        limits = (d.rule.max if d.rule.min is None else d.rule.min for d in decisions)
        line = next((limit for limit in limits if limit is not None), None)
        values, plot = [cell(level)], axis.draw(level, line) if level else ""
    decisions.sort(key=wording.gravity)
    verdicts = "<br>".join(_verdict(decision, result) for decision in decisions)
    return [title, *values, plot if metric.kind == "rate" else "", verdicts or "No rule"]


def _verdict(decision: Decision, result: Result) -> str:
    state = _STATES[decision.state]
    if decision.effect == "block":
        state = f"**{state}**"
    elif decision.state != "PASS":
        state += " (accepted)" if decision.accepted_by else " (does not block)"
    return f"{state}: {wording.finding(decision, result)}"
