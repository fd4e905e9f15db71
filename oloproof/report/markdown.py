"""The pull request comment: may this merge and why, what moved, and what to do."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from oloproof import features
from oloproof.model.case import Attempt, CaseRecord
from oloproof.model.result import Bounds, CaseMove, Decision, Measures, Result
from oloproof.model.run import Metric
from oloproof.model.values import as_text
from oloproof.report import wording
from oloproof.report.escape import code, code_block, markdown_table, shorten
from oloproof.report.figures import Figures, counted, tally
from oloproof.report.wording import interval_title

_WIDTH = 15
_REACHES = (0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75, 1.0)
_NO_BREAK_SPACE = "\xa0"


class Axis:
    def __init__(self, low: float, high: float, labels: tuple[str, str, str]) -> None:
        self._low, self._high, self._labels = low, high, labels

    @classmethod
    def of_changes(cls, changes: Iterable[Bounds]) -> "Axis":
        furthest = max((abs(end) for c in changes for end in (c.lower, c.upper)), default=0)
        reach = next((reach for reach in _REACHES if reach >= furthest), 1.0)
        return cls(-reach, reach, (f"−{reach * 100:g}", "0", f"+{reach * 100:g}"))

    @classmethod
    def of_rates(cls) -> "Axis":
        return cls(0, 1, ("0", "", "100%"))

    @property
    def title(self) -> str:
        left, middle, right = self._labels
        half = _WIDTH // 2
        return f"`{left:<{half}}{middle:1}{right:>{half}}`".replace(" ", _NO_BREAK_SPACE)

    def draw(self, bounds: Bounds, line: float | None) -> str:
        """`line` is what the interval is read against: no change, or a threshold."""
        if bounds.estimate is None:
            return ""
        cells = ["·"] * _WIDTH
        first, last = self._cell(bounds.lower), self._cell(bounds.upper)
        cells[first : last + 1] = "─" * (last + 1 - first)
        if line is not None:
            cells[self._cell(line)] = "┼" if first < self._cell(line) < last else "┊"
        cells[first], cells[last] = "├", "┤"
        cells[self._cell(bounds.estimate)] = "●"
        return f"`{''.join(cells)}`"

    def _cell(self, value: float) -> int:
        share = (value - self._low) / (self._high - self._low)
        return round(min(max(share, 0), 1) * (_WIDTH - 1))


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

    under = code(name) if name else features.hook("judge_badge")(result, metric.id)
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


_CELL = 160


def folded(summary: str, body: str, start_open: bool = False) -> str:
    return f"<details{' open' * start_open}><summary>{summary}</summary>\n\n{body}\n\n</details>"


def detail_sections(result: Result, labels: Labels, rows: int) -> Iterator[str]:
    """Each table has at most `rows` rows."""
    if result.changes:
        yield _changes(result, rows)
    for title, moves in [
        ("broke", result.broke),
        ("failed", _other_failures(result)),
        ("passed only some replicates", result.flaky),
        ("now pass" if len(result.fixed) > 1 else "now passes", result.fixed),
    ]:
        if moves:
            table = _cases(moves, result, labels, rows)
            yield folded(f"{counted(len(moves), 'case')} {title}", table)
    if result.missing_causes:
        yield _missing(result, rows)
    if result.slices:
        yield folded("By slice", slices_table(result, labels, rows * 3))
    if result.decisions:
        yield _rules(result, rows * 3)


def _other_failures(result: Result) -> list[CaseMove]:
    """Cases that count against a rule on the run itself, and that no other section lists."""
    floors = {
        d.rule.metric
        for d in result.decisions
        if d.state != "PASS" and d.rule.kind in ("interval_threshold", "observed_count")
    }
    if result.baseline and not floors:
        return []
    listed = {move.after.id for move in (*result.broke, *result.flaky)}
    moves = []
    for record in result.run.cases:
        verdicts = record.attempts[0].verdicts if record.attempts else {}
        failed = tuple(name for name, verdict in verdicts.items() if verdict.outcome == "failed")
        if failed and record.id not in listed:
            moves.append(CaseMove(failed, record))
    return moves


def _cases(moves: Sequence[CaseMove], result: Result, labels: Labels, rows: int) -> str:
    shown = moves[:rows]
    columns = {
        "Case": [code(move.after.id, 80) for move in shown],
        "On": ["<br>".join(map(code, move.criteria[:5])) for move in shown],
    }
    if "raw_inputs" not in result.run.withheld:
        columns["Input"] = [_input(move.after) for move in shown]
    has_before = result.baseline and "raw_outputs" not in result.baseline.withheld
    if has_before and all(move.before for move in shown):
        columns[labels[0]] = [_output(move.before, move) for move in shown]
    if "raw_outputs" not in result.run.withheld:
        columns[f"{labels[1]} "] = [_output(move.after, move) for move in shown]
    if any(reasons := [_reason(move) for move in shown]):
        columns["Why"] = reasons
    lines = [list(line) for line in zip(*columns.values(), strict=True)]
    hidden = {"raw_inputs", "raw_outputs"} & set(result.run.withheld)
    note = "\n\nCase content is withheld by `egress`." if hidden else ""
    return limited_table([name.strip() for name in columns], lines, len(moves)) + note


def _input(record: CaseRecord) -> str:
    value = record.case.input if record.case else ""
    if isinstance(value, dict) and len(value) == 1:
        (value,) = value.values()
    return code(as_text(value), _CELL)


def _telling_attempt(record: CaseRecord, move: CaseMove) -> Attempt:
    """The replicate that failed, if one did."""

    def failed(attempt: Attempt) -> bool:
        verdict = attempt.verdicts.get(move.criteria[0])
        return verdict is not None and verdict.outcome == "failed"

    return next(filter(failed, record.attempts), record.attempts[0])


def _output(record: CaseRecord | None, move: CaseMove) -> str:
    assert record
    return code(as_text(_telling_attempt(record, move).execution.output), _CELL)


def _reason(move: CaseMove) -> str:
    verdicts = _telling_attempt(move.after, move).verdicts
    found = [verdicts[name] for name in move.criteria[:5] if name in verdicts]
    reasons = [v.reason or v.rationale for v in found if v.outcome == "failed"]
    return "<br>".join(code(reason, _CELL) for reason in reasons if reason)


def _missing(result: Result, rows: int) -> str:
    lines = []
    for cause, records in list(result.missing_causes.items())[:rows]:
        failure = records[0].first_failure()
        detail = f"<br>{code(failure.detail, _CELL)}" if failure and failure.detail else ""
        ids = ", ".join(code(record.id, 80) for record in records[:5]) + "…" * (len(records) > 5)
        lines.append([code(cause) + detail, f"{len(records):,}", ids])
    table = limited_table(["Cause", "Cases", "Which"], lines, len(result.missing_causes))
    return folded("Missing cases, by cause", table, start_open=result.exit_code == 3)


def _changes(result: Result, rows: int) -> str:
    ordered = sorted(result.changes, key=lambda change: not change.weakens)
    lines = [
        [
            f"{change.subject} {code(change.id, 80)}",
            change.action + (f": {code(change.detail)}" if change.detail else ""),
            "**Yes**" if change.weakens else "No",
        ]
        for change in ordered[: rows * 3]
    ]
    table = limited_table(["What", "Change", "Weakens the measure"], lines, len(ordered))
    summary = f"{counted(len(ordered), 'change')} to the suite or policy"
    return folded(summary, table, start_open=ordered[0].weakens)


def _rules(result: Result, rows: int) -> str:
    lines = [
        [
            code(d.rule.id),
            d.rule.kind,
            d.state,
            f"`{d.reason}`",
            tally(d.bounds) if d.bounds else "",
        ]
        for d in result.decisions[:rows]
    ]
    table = limited_table(
        ["Rule", "Kind", "State", "Reason", "Cases"], lines, len(result.decisions)
    )
    reading = (
        "The range under each figure is where the true value plausibly lies. A rule on a range "
        "passes or fails only when all of it is on one side of the limit."
    )
    return folded("Rules, and how to read the table", f"{table}\n\n{reading}")


MAX_BYTES = 65_000
"""GitHub takes 65,535 in a comment or a check run. The rest is room for a marker."""
_ROWS_TO_TRY = (50, 20, 10, 3, 1)


@dataclass(frozen=True)
class Framing:
    """What only the front knows. Each text is Markdown, with user text already in code spans."""

    before: str = "Baseline"
    after: str = "Candidate"
    compared: str = ""
    """Which two things these are. Default: the systems' versions."""
    notes: tuple[str, ...] = ()
    accept: str = "A person must review this. If it is meant, run again with `--accept`."
    get_baseline: str = "Record a baseline with `oloproof run --out FILE`, and pass `--baseline`."
    reproduce: str = ""
    """Shell commands."""
    links: tuple[str, ...] = ()
    advisory: bool = False
    title: str = ""
    """Replaces the verdict, for a run that gates nothing."""


def headline(result: Result, quote: wording.Quote, advisory: bool = False) -> str:
    verdict = {
        "ALLOW": "OK to merge",
        "WARN": "OK to merge, with a warning",
        "BLOCK": "Would be blocked (advisory)" if advisory else "Merge blocked",
        "UNDECIDED": "Nothing was decided",
    }[result.gate]
    return f"{verdict}: {wording.cause(result, quote)}"


def comment(result: Result, framing: Framing, max_bytes: int = MAX_BYTES) -> str:
    """Detail is trimmed until it fits. The verdict never is."""
    sign = {1: "❌", 3: "🟡", 4: "👀", 5: "⚠️"}.get(result.exit_code)
    sign = sign or {"ALLOW": "✅", "WARN": "⚠️"}.get(result.gate, "ℹ️")
    title = framing.title or f"{sign} {headline(result, code, framing.advisory)}"
    top = f"### {title}\n\n{_opening(result, framing)}"
    for rows in _ROWS_TO_TRY:
        text = "\n\n".join([top, *_body(result, framing, rows)]) + "\n"
        if len(text.encode()) <= max_bytes:
            return text
    return top + "\n"


def error_comment(message: str, exit_code: int, framing: Framing) -> str:
    verdict = "Would be blocked (advisory)" if framing.advisory else "Merge blocked"
    title = framing.title or f"⚠️ {verdict}: {error_cause(exit_code)}"
    parts = [f"### {title}", code_block(shorten(message, 8000)), "Nothing was decided."]
    return "\n\n".join([*parts, *_footer(f"exit {exit_code}", framing)]) + "\n"


def error_cause(exit_code: int) -> str:
    return "the configuration needs fixing" if exit_code == 2 else "the run could not finish"


def _opening(result: Result, framing: Framing) -> str:
    run, baseline = result.run, result.baseline
    compared = framing.compared or f"Candidate {code(run.system.version)}" + (
        f" against baseline {code(baseline.system.version)}" if baseline else ""
    )
    paired = max((change.paired for change in result.differences.values()), default=0)
    size = counted(paired, "paired case") if paired else counted(len(run.cases), "case")
    moves = (("broke", result.broke), ("fixed", result.fixed), ("flaky", result.flaky))
    counts = [f"{len(cases):,} {name}" for name, cases in moves if cases]
    if missing := {record.id for records in result.missing_causes.values() for record in records}:
        counts.append(f"{len(missing):,} missing")
    return f"{compared}, {size}{': ' if counts else ''}{', '.join(counts)}."


def _body(result: Result, framing: Framing, rows: int) -> list[str]:
    labels = framing.before, framing.after
    notes = [
        *framing.notes,
        *wording.run_notes(result, code),
        *features.hook("judge_notes")(result, code),
    ]
    parts = [intervals_table(result, labels, rows * 3), *notes[: rows * 3]]
    steps = wording.next_steps(result, code, framing.accept, framing.get_baseline)[:rows]
    if steps and not framing.title:
        listed = "".join(f"\n- {step}" for step in steps)
        parts.append(f"**Next:** {steps[0]}" if len(steps) == 1 else f"**Next:**{listed}")
    parts += detail_sections(result, labels, rows)
    if framing.reproduce:
        parts.append(folded("Reproduce this decision", code_block(framing.reproduce, "sh")))
    verdict = "" if framing.title else f" · {result.gate}, exit {result.exit_code}"
    return [*parts, *_footer(code(result.run.project) + verdict, framing)]


def _footer(ending: str, framing: Framing) -> list[str]:
    return [f"<sub>{' · '.join(['Oloproof', ending, *framing.links])}</sub>"]
