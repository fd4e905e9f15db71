"""The offline report, and the case views and templates that it shares with the workbench."""

from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup, escape

from oloproof.model.case import CaseRecord
from oloproof.model.result import CaseMove, Result
from oloproof.model.run import Egress, Run
from oloproof.model.values import ABSENT, as_json, as_text, parse_json
from oloproof.report.escape import unquote
from oloproof.report.figures import counted
from oloproof.report.view import movement, summarise, telling_attempt, unlisted_failures

Fields = list[tuple[str, str]]
Slots = dict[str, Fields]

MAX_TEXT = 200_000
_MAX_FIELDS = 40


class CaseView(NamedTuple):
    record: CaseRecord
    slots: Slots
    withheld: tuple[Egress, ...]
    attempt: int
    """The replicate to show where there is room for one: the first that went wrong."""
    path: str = ""
    """The case's address, when it is served."""
    remote: dict[str, str] = {}
    """Attributes that tell the page's script how to get the case from a collector."""


def case_view(
    record: CaseRecord,
    run: Run,
    limit: int = MAX_TEXT,
    criteria: tuple[str, ...] = (),
    usual: bool = False,
) -> CaseView:
    """`criteria` and `usual` choose the replicate, as in `telling_attempt`."""
    slots = content_slots(record, run, limit) | note_slots(record, limit)
    return CaseView(record, slots, run.withheld, telling_attempt(record, criteria, usual))


def content_slots(record: CaseRecord, run: Run, limit: int = MAX_TEXT) -> Slots:
    """What was asked and answered. Nothing here tells how it was graded."""
    values = {}
    if case := record.case:
        values = {"input": case.input, "expected": case.expected}
        values["metadata"] = case.metadata or ABSENT
    for number, attempt in enumerate(record.attempts):
        if "raw_outputs" not in run.withheld and not attempt.execution.failure:
            values[f"output/{number}"] = attempt.execution.output
    return {name: _cut(_fields(v), limit) for name, v in values.items() if v is not ABSENT}


def note_slots(record: CaseRecord, limit: int = MAX_TEXT) -> Slots:
    """What the evaluators said, and what went wrong."""
    notes: Slots = {}
    for number, attempt in enumerate(record.attempts):
        if failure := attempt.execution.failure:
            notes[f"error/{number}"] = [("", failure.detail)]
        for name, verdict in attempt.verdicts.items():
            notes[f"verdict/{number}/{name}"] = [
                ("", verdict.reason),
                ("", verdict.rationale),
                ("transcript", verdict.transcript),
                ("", verdict.failure.detail if verdict.failure else ""),
            ]
    said = {slot: [field for field in fields if field[1]] for slot, fields in notes.items()}
    return {slot: _cut(fields, limit) for slot, fields in said.items() if fields}


def _fields(value: Any) -> Fields:
    if isinstance(value, dict) and 0 < len(value) <= _MAX_FIELDS:
        return [(key[:200], _text(child)) for key, child in value.items()]
    return [("", _text(value))]


def _text(value: Any) -> str:
    """Text keeps its quotes where it could be taken for something else, such as "1" for 1."""
    if isinstance(value, str) and (not value.strip() or parse_json(value.encode()) is not ABSENT):
        return as_json(value)
    return as_text(value)


def _cut(fields: Fields, limit: int) -> Fields:
    if sum(len(text) for _, text in fields) <= limit:
        return fields
    share = limit // len(fields)
    return [
        (label, f"{text[:share]}… ({len(text) - share:,} more characters)")
        if len(text) > share
        else (label, text)
        for label, text in fields
    ]


TEMPLATES = Path(__file__).parent / "templates"
MAX_LISTED = 100
MAX_REPORTED_TEXT = 1500


class Listed(NamedTuple):
    criteria: tuple[str, ...]
    after: CaseView
    before: CaseView | None
    movement: str = ""


def environment(*folders: Path) -> Environment:
    templates = Environment(
        loader=FileSystemLoader([*folders, TEMPLATES]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.filters |= {
        "prose": lambda sentence: Markup(unquote(str(escape(sentence)), _code)),
        "ticked": lambda message: Markup(unquote(str(escape(message)), _code, mark="`")),
        "counted": counted,
        "number": "{:,}".format,
        "moment": lambda stamp: stamp[:16].replace("T", " ") + " UTC",
    }
    return templates


def report_html(result: Result) -> str:
    """One file with no script, no outside asset and no media. It shows all that `result` holds."""
    run, baseline, summary = result.run, result.baseline, summarise(result)

    def listed(move: CaseMove) -> Listed:
        before = None
        if baseline and move.before:
            before = case_view(move.before, baseline, MAX_REPORTED_TEXT, move.criteria, usual=True)
        after = case_view(move.after, run, MAX_REPORTED_TEXT, move.criteria)
        return Listed(move.criteria, after, before, movement(move))

    groups = []
    for found in summary.lists.values():
        moves = unlisted_failures(summary) if found.name == "failed" else found.cases
        if moves:
            groups.append((found, len(moves), [listed(move) for move in moves[:MAX_LISTED]]))
    page = environment().get_template("report.html")
    return page.render(run=run, baseline=baseline, summary=summary, groups=groups)


def _code(text: str) -> str:
    return f"<code>{text}</code>"
