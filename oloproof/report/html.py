"""The offline report, and the templates that it shares with the workbench."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup, escape

from oloproof.model.result import CaseMove, Result
from oloproof.report.figures import counted
from oloproof.report.html_case import CaseView, case_view
from oloproof.report.html_summary import QUOTE, summarise

TEMPLATES = Path(__file__).parent / "templates"
MAX_LISTED = 100
MAX_REPORTED_TEXT = 1500


class Listed(NamedTuple):
    criteria: tuple[str, ...]
    after: CaseView
    before: CaseView | None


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
        "prose": _prose,
        "ticked": lambda message: _prose(message, "`"),
        "counted": counted,
        "number": "{:,}".format,
        "moment": lambda stamp: stamp[:16].replace("T", " ") + " UTC",
    }
    return templates


def report_html(result: Result) -> str:
    """One file with no script, no outside asset and no media. It shows all that `result` holds."""
    run, baseline = result.run, result.baseline

    def listed(move: CaseMove) -> Listed:
        before = None
        if baseline and move.before:
            before = case_view(move.before, baseline, MAX_REPORTED_TEXT, move.criteria)
        after = case_view(move.after, run, MAX_REPORTED_TEXT, move.criteria)
        return Listed(move.criteria, after, before)

    groups = [
        (title, len(moves), [listed(move) for move in moves[:MAX_LISTED]])
        for title, moves in _groups(result)
        if moves
    ]
    page = environment().get_template("report.html")
    return page.render(run=run, baseline=baseline, summary=summarise(result), groups=groups)


def _groups(result: Result) -> Iterator[tuple[str, Sequence[CaseMove]]]:
    """Each case is in one group, unless it broke on one criterion and was fixed on another."""
    moved = {move.after.id for move in (*result.broke, *result.fixed, *result.flaky)}
    rest: dict[str, list[CaseMove]] = {"failed": [], "missing": [], "passed": []}
    for record in result.run.cases:
        if record.id not in moved and (record.attempts or result.run.status != "stopped_early"):
            rest[record.state].append(CaseMove((), record))
    yield "Broke", result.broke
    yield "Failed", rest["failed"]
    yield "Flaky", result.flaky
    yield "Missing", rest["missing"]
    yield "Fixed", result.fixed
    yield "Passed", rest["passed"]


def _prose(sentence: str, quote: str = QUOTE) -> Markup:
    parts = enumerate(sentence.split(quote))
    code = Markup("<code>{}</code>")
    return Markup().join(code.format(part) if n % 2 else escape(part) for n, part in parts)
