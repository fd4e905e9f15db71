"""The pull request comment: may this merge and why, what moved, and what to do."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from oloproof.model.case import Attempt, CaseRecord
from oloproof.model.result import CaseMove, Result
from oloproof.model.run import Metric
from oloproof.model.values import ABSENT, as_text, lookup
from oloproof.report import wording
from oloproof.report.advice import Remedies
from oloproof.report.escape import (
    code,
    code_block,
    differing_parts,
    markdown_table,
    shorten,
    unquote,
)
from oloproof.report.figures import counted, listing
from oloproof.report.plot import axis_text, plot_text
from oloproof.report.view import (
    Figure,
    Row,
    Ruling,
    Summary,
    movement,
    summarise,
    telling_attempt,
    unlisted_failures,
)

MAX_BYTES = 65_000
"""GitHub takes 65,535 in a comment or a check run. The rest is room for a marker."""
_ROWS_TO_TRY = (50, 20, 10, 3, 1)
_FEW_ROWS = 10
_SLICE_ROWS = 20
_CELL = 160
_STATES = {
    "PASS": "✅ PASS",
    "FAIL": "❌ FAIL",
    "INSUFFICIENT_EVIDENCE": "🟡 Not enough evidence",
    "MANUAL_REVIEW": "👀 Needs review",
}


@dataclass(frozen=True)
class Framing(Remedies):
    """What only the front knows. Each text is Markdown, with user text already in code spans."""

    after: str = "Candidate"
    compared: str = ""
    """Which two things these are. Default: the systems' versions."""
    notes: tuple[str, ...] = ()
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
        "BLOCK": _blocked(advisory),
        "UNDECIDED": "Nothing was decided",
    }[result.gate]
    return f"{verdict}: {unquote(wording.cause(result), quote)}"


def comment(result: Result, framing: Framing, max_bytes: int = MAX_BYTES) -> str:
    """The comment, with its tables cut until it fits. The verdict is never cut."""
    summary = summarise(result, framing)
    sign = {1: "❌", 3: "🟡", 4: "👀", 5: "⚠️"}.get(result.exit_code)
    sign = sign or {"ALLOW": "✅", "WARN": "⚠️"}.get(result.gate, "ℹ️")
    title = framing.title or f"{sign} {headline(result, code, framing.advisory)}"
    top = unquote(f"### {title}\n\n{_opening(result, summary, framing)}", code)
    for rows in _ROWS_TO_TRY:
        text = unquote("\n\n".join([top, *_body(result, summary, framing, rows)]), code) + "\n"
        if len(text.encode()) <= max_bytes:
            return text
    return top + "\n"


def error_comment(message: str, exit_code: int, framing: Framing) -> str:
    title = framing.title or f"⚠️ {_blocked(framing.advisory)}: {error_cause(exit_code)}"
    parts = [f"### {title}", code_block(shorten(message, 8000)), "Nothing was decided."]
    return "\n\n".join([*parts, _footer(f"exit {exit_code}", framing)]) + "\n"


def error_cause(exit_code: int) -> str:
    return "the configuration needs fixing" if exit_code == 2 else "the run could not finish"


def _blocked(advisory: bool) -> str:
    return "Would be blocked (advisory)" if advisory else "Merge blocked"


def _opening(result: Result, summary: Summary, framing: Framing) -> str:
    run, baseline = result.run, result.baseline
    compared = framing.compared or f"Candidate {code(run.system.version)}" + (
        f" against baseline {code(baseline.system.version)}" if baseline else ""
    )
    paired = max((change.paired for change in result.differences.values()), default=0)
    size = counted(paired, "paired case") if paired else counted(len(run.cases), "case")
    counts = [f"{found.count:,} {found.label}" for found in summary.lists.values() if found.is_news]
    return f"{compared}, {size}{': ' if counts else ''}{listing(counts)}."


def _body(result: Result, summary: Summary, framing: Framing, rows: int) -> Iterator[str]:
    """Everything under the opening line. A table of cases has at most `rows` rows."""
    metrics = summary.rows
    if len(metrics) > rows * 3:
        metrics = sorted(metrics, key=lambda row: not any(r.blocks for r in _rulings(row)))
    yield _intervals(metrics[: rows * 3], len(metrics), summary, framing, bool(summary.rulings))
    if lines := list(filter(None, [*summary.trends[:rows], " ".join(summary.small_print)])):
        yield f"<sub>{'<br>'.join(lines)}</sub>"
    yield from [*framing.notes, *summary.notes][: rows * 3]
    if (steps := summary.steps[:rows]) and not framing.title:
        listed = "".join(f"\n- {step}" for step in steps)
        yield f"**Next:** {steps[0]}" if len(steps) == 1 else f"**Next:**{listed}"
    if summary.changes:
        yield _changes(summary, rows * 3)
    sections = [section for section in _case_sections(summary, rows) if section[1]]
    for number, (title, moves, room) in enumerate(sections):
        is_the_cause = number == 0 and result.exit_code == 1 and len(moves) <= _FEW_ROWS
        yield _folded(title, _cases(moves, result, framing, room), is_the_cause)
    if summary.missing:
        yield _missing(summary, rows, len(result.missing_causes))
    if summary.slices:
        slices = summary.slices[: min(rows, _SLICE_ROWS)]
        yield _folded("By slice", _intervals(slices, summary.slice_rows, summary, framing, False))
    if summary.rulings:
        yield _rules(summary, rows * 3)
    if framing.reproduce:
        yield _folded("Reproduce this decision", code_block(framing.reproduce, "sh"))
    verdict = "" if framing.title else f" · {result.gate}, exit {result.exit_code}"
    yield _footer(code(result.run.project) + verdict, framing)


def _footer(ending: str, framing: Framing) -> str:
    return f"<sub>{' · '.join(['Oloproof', ending, *framing.links])}</sub>"


def _folded(title: str, body: str, start_open: bool = False) -> str:
    """A section that opens on a click. GitHub reads its title as HTML, so it holds no user text."""
    tag = "<details open>" if start_open else "<details>"
    return f"{tag}<summary>{title}</summary>\n\n{body}\n\n</details>"


def _table(columns: dict[str, list[str]], total: int) -> str:
    """A table of the columns that hold something, and a count of the rows that it leaves out."""
    kept = {name: cells for name, cells in columns.items() if any(cells)}
    lines = [[unquote(cell, code) for cell in line] for line in zip(*kept.values(), strict=True)]
    more = f"\n\n…and {total - len(lines):,} more." if total > len(lines) else ""
    return markdown_table(list(kept), lines) + more


def _intervals(rows: list[Row], total: int, summary: Summary, framing: Framing, ruled: bool) -> str:
    interval = summary.interval_title.lower()
    columns = {"Metric": [_metric_cell(row) for row in rows]}
    if summary.compared:
        columns[framing.before] = [_figure_cell(row.before) for row in rows]
        columns[framing.after] = [_figure_cell(row.level) for row in rows]
        columns[f"Change, {interval}"] = [_figure_cell(row.change) for row in rows]
    else:
        columns[f"{framing.after}, {interval}"] = [_figure_cell(row.level) for row in rows]
    plots = [(row.change or row.level).plot if row.shares_axis else None for row in rows]
    if first := next(filter(None, plots), None):
        axis = _unbroken(f"`{axis_text(first)}`")
        columns[axis] = [f"`{plot_text(plot)}`" if plot else "" for plot in plots]
    if ruled:
        columns["Decision"] = [
            "<br>".join(dict.fromkeys(map(_verdict, _rulings(r)))) or "No rule" for r in rows
        ]
    return _table(columns, total)


def _metric_cell(row: Row) -> str:
    under = code(row.scope) if row.scope else row.badge
    return code(row.metric) + (f"<br><sub>{under}</sub>" if under else "")


def _figure_cell(figure: Figure | None) -> str:
    if figure is None or not figure.estimate:
        return "–"
    return _unbroken(f"**{figure.estimate}**<br><sub>{figure.interval.replace('%', '')}</sub>")


def _unbroken(text: str) -> str:
    """Use no-break spaces, so that a narrow column never splits a number from its unit."""
    return text.replace(" ", "\xa0")


def _rulings(row: Row) -> list[Ruling]:
    rulings = [*(row.change.rulings if row.change else ()), *row.level.rulings]
    return sorted(rulings, key=lambda ruling: (not ruling.blocks, ruling.state == "PASS"))


def _verdict(ruling: Ruling) -> str:
    state = f"**{_STATES[ruling.state]}**" if ruling.blocks else _STATES[ruling.state]
    return f"{state}{f' ({ruling.aside})' if ruling.aside else ''}: {ruling.finding}"


def _case_sections(summary: Summary, rows: int) -> Iterator[tuple[str, Sequence[CaseMove], int]]:
    """Each list's title, cases and room. Old failures show only if they count against a rule."""
    for name, found in summary.lists.items():
        cases = counted(found.count, "case")
        if name == "failed" and (summary.failures_matter or not summary.compared):
            rest = unlisted_failures(summary)
            noun = "case" if len(rest) == found.count else "other case"
            yield f"{counted(len(rest), noun)} failed", rest, rows
        elif name == "flaky" and not found.is_news:
            yield f"Noise: {counted(found.count, 'flaky case')}", found.cases, min(rows, _FEW_ROWS)
        elif title := _TITLES.get(name.partition("/")[0]):
            yield title.format(cases=cases, s="es" if found.count == 1 else ""), found.cases, rows


_TITLES = {
    "broke": "{cases} broke",
    "worsened": "{cases} got worse, the largest fall first",
    "unconfirmed": "{cases} may have broken, in too few calls to be sure",
    "flaky": "{cases} passed only some replicates, the largest fall first",
    "fixed": "{cases} now pass{s}",
}


def _cases(moves: Sequence[CaseMove], result: Result, framing: Framing, rows: int) -> str:
    shown, run = moves[:rows], result.run
    sides = framing.before, framing.after[:1].lower() + framing.after[1:]
    columns = {
        "Case": [code(move.after.id, 80) for move in shown],
        "On": ["<br>".join(map(code, move.criteria[:5])) for move in shown],
        "Score" if shown[0].values else "Passed": [movement(move, *sides) for move in shown],
    }
    if "raw_inputs" not in run.withheld:
        columns["Input"] = [_input(move.after) for move in shown]
    old, new = zip(*(_outputs(move, run.metrics) for move in shown), strict=True)
    if result.baseline and "raw_outputs" not in result.baseline.withheld:
        columns[framing.before] = list(old)
    if "raw_outputs" not in run.withheld:
        columns[framing.after] = list(new)
    columns["Why"] = [_reasons(_attempt(move.after, move), move) for move in shown]
    hidden = {"raw_inputs", "raw_outputs"} & set(run.withheld)
    note = "\n\nCase content is withheld by `egress`." if hidden else ""
    return _table(columns, len(moves)) + note


def _input(record: CaseRecord) -> str:
    value = record.case.input if record.case else ""
    if isinstance(value, dict) and len(value) == 1:
        (value,) = value.values()
    return code(as_text(value), _CELL)


def _attempt(record: CaseRecord | None, move: CaseMove, usual: bool = False) -> Attempt | None:
    if record is None or not record.attempts:
        return None
    return record.attempts[telling_attempt(record, move.criteria, usual)]


def _outputs(move: CaseMove, metrics: Sequence[Metric]) -> tuple[str, str]:
    """The cells for the output before and after: the graded field alone, if there is just one."""
    old, new = _attempt(move.before, move, usual=True), _attempt(move.after, move)
    outputs = [attempt.execution.output for attempt in (old, new) if attempt]
    fields = {metric.settings.get("field") for metric in metrics if metric.id in move.criteria}
    if len(fields) == 1 and (field := fields.pop()):
        parts = [lookup(output, field) for output in outputs]
        outputs = outputs if ABSENT in parts else parts
    texts = list(map(as_text, outputs)) or [""]
    before, after = differing_parts(texts[0], texts[-1], _CELL)
    return code(before) if old else "", code(after) if new else ""


def _reasons(attempt: Attempt | None, move: CaseMove) -> str:
    verdicts = [attempt.verdicts.get(name) for name in move.criteria[:5]] if attempt else []
    reasons = [v.reason or v.rationale for v in verdicts if v and v.outcome != "passed"]
    return "<br>".join(code(reason, _CELL) for reason in reasons if reason)


def _missing(summary: Summary, rows: int, total: int) -> str:
    causes = summary.missing[:rows]
    columns = {
        "Cause": [
            code(c.cause) + (f"<br>{code(c.detail, _CELL)}" if c.detail else "") for c in causes
        ],
        "Cases": [f"{cause.count:,}" for cause in causes],
        "Which": [listing([code(name, 80) for name in c.ids], total=c.count) for c in causes],
    }
    return _folded("Missing cases, by cause", _table(columns, total), summary.exit_code == 3)


def _changes(summary: Summary, rows: int) -> str:
    changes = summary.changes[:rows]
    columns = {
        "What": [f"{change.subject} {code(change.id, 80)}" for change in changes],
        "Change": [c.action + (f": {code(c.detail)}" if c.detail else "") for c in changes],
        "Weakens the measure": ["**Yes**" if change.weakens else "No" for change in changes],
    }
    title = f"{counted(summary.change_count, 'change')} to the suite or policy"
    return _folded(title, _table(columns, summary.change_count), changes[0].weakens)


def _rules(summary: Summary, rows: int) -> str:
    rulings = summary.rulings[:rows]
    columns = {
        "Rule": [code(ruling.rule) for ruling in rulings],
        "Kind": [ruling.kind for ruling in rulings],
        "State": [ruling.state for ruling in rulings],
        "Reason": [f"`{ruling.reason}`" for ruling in rulings],
        "Cases": [ruling.tally for ruling in rulings],
    }
    reading = (
        "The range under each figure is where the true value plausibly lies. A rule on a range "
        "passes or fails only when all of it is on one side of the limit."
    )
    body = f"{_table(columns, len(summary.rulings))}\n\n{reading}"
    return _folded("Rules, and how to read the table", body)
