"""The folded sections of the comment."""

from collections.abc import Iterator, Sequence

from oloproof.model.evidence import Attempt, CaseRecord
from oloproof.model.result import CaseMove, Result
from oloproof.model.values import as_text
from oloproof.report.comment_table import Labels, limited_table, slices_table
from oloproof.report.figures import counted, tally
from oloproof.report.inert import code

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
