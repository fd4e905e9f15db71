"""The offline report, and the case views and templates that it shares with the workbench."""

from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup, escape

from oloproof.model.case import Attempt, CaseRecord
from oloproof.model.result import CaseMove, Result
from oloproof.model.run import Egress, Run
from oloproof.model.values import ABSENT, lookup
from oloproof.report.content import Line, compared, conversation, lines_of, rankings_in
from oloproof.report.escape import unquote
from oloproof.report.figures import counted
from oloproof.report.view import movement, summarise, telling_attempt, unlisted_failures

TEMPLATES = Path(__file__).parent / "templates"
MAX_LISTED = 100
MAX_TEXT = 200_000
MAX_REPORTED_TEXT = 1500

Slots = dict[str, list[Line]]
"""A case's content by name: `input`, `output/0`, `verdict/0/CRITERION` and so on."""


class CaseView(NamedTuple):
    record: CaseRecord
    slots: Slots
    withheld: tuple[Egress, ...]
    attempt: int
    """The replicate to show where there is room for one."""
    limit: int = MAX_TEXT
    """About how many characters of a slot the page shows."""
    path: str = ""
    """The case's address, when it is served."""
    remote: dict[str, str] = {}
    """Attributes that tell the page's script how to get the case from a collector."""

    @property
    def attempts(self) -> tuple[Attempt, ...]:
        return _calls(self.record)


def _calls(record: CaseRecord) -> tuple[Attempt, ...]:
    """The replicates, and then the calls that were made to confirm a break."""
    return record.attempts + record.confirmations


def case_view(
    record: CaseRecord,
    run: Run,
    limit: int = MAX_TEXT,
    criteria: tuple[str, ...] = (),
    usual: bool = False,
) -> CaseView:
    """`criteria` and `usual` choose the replicate, as in `telling_attempt`."""
    slots = content_slots(record, run) | note_slots(record)
    return CaseView(record, slots, run.withheld, telling_attempt(record, criteria, usual), limit)


def content_slots(record: CaseRecord, run: Run) -> Slots:
    """What was asked and answered. Nothing here tells how it was graded."""
    slots, case, asked = {}, record.case, ABSENT
    if case:
        values = {"input": case.input, "expected": case.expected}
        values["metadata"] = case.metadata or ABSENT
        slots = {name: lines_of(value) for name, value in values.items() if value is not ABSENT}
        if turns := (run.system_settings or {}).get("http.turns"):
            asked = lookup(values, turns)
    for number, attempt in enumerate(_calls(record)):
        if "raw_outputs" not in run.withheld and not attempt.execution.failure:
            output = attempt.execution.output
            rankings = rankings_in(output, case.expected if case else ABSENT, run.metrics)
            slots[f"output/{number}"] = lines_of(conversation(asked, output), rankings)
    return slots


def note_slots(record: CaseRecord) -> Slots:
    """What the evaluators said, and what went wrong."""
    notes: Slots = {}
    for number, attempt in enumerate(_calls(record)):
        if failure := attempt.execution.failure:
            notes[f"error/{number}"] = [Line("", failure.detail)]
        for name, verdict in attempt.verdicts.items():
            notes[f"verdict/{number}/{name}"] = [
                Line("", verdict.reason),
                Line("", verdict.rationale),
                Line("transcript", verdict.transcript),
                Line("", verdict.failure.detail if verdict.failure else ""),
            ]
    said = {slot: [line for line in lines if line.text] for slot, lines in notes.items()}
    return {slot: lines for slot, lines in said.items() if lines}


class Listed(NamedTuple):
    """A case in a list, beside the baseline's."""

    criteria: tuple[str, ...]
    after: CaseView
    before: CaseView | None
    movement: str = ""


def environment(*folders: Path) -> Environment:
    """The templates in `folders`, and the shared ones."""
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
        "compared": compared,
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
