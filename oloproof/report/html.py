"""The offline report, and the views of a case that it shares with the workbench.

A case's content becomes labelled lines: conversations read as turns, tool calls as calls, and
retrieved passages in rank order. Where two answers differ, the words are marked.
"""

import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup, escape
from msgspec.structs import replace

from oloproof.model.case import Attempt, CaseRecord
from oloproof.model.result import CaseMove, Result
from oloproof.model.run import Egress, Metric, Run
from oloproof.model.values import ABSENT, as_json, as_text, lookup, parse_json, texts_in
from oloproof.report.escape import common_length, unquote
from oloproof.report.figures import counted
from oloproof.report.plot import confusion_tables, history_charts, history_of
from oloproof.report.view import movement, summarise, telling_attempt, unlisted_failures

TEMPLATES = Path(__file__).parent / "templates"
MAX_LISTED = 100
MAX_TEXT = 200_000
MAX_REPORTED_TEXT = 1500
_MAX_KEYS = 40
_MAX_LINES = 200
_MAX_WORDS_COMPARED = 600
_CONTEXT = 80
_WORD = re.compile(r"[^\W\u3000-\u9fff]+|\s+|.")


class Line(NamedTuple):
    label: str
    text: str
    style: str = ""
    """Classes for the page: `turn`, `call`, `passage` or `passage relevant`."""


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
    preferences: frozenset[str] = frozenset()
    """The criteria whose score says which side won."""

    @property
    def attempts(self) -> tuple[Attempt, ...]:
        return self.record.all_attempts


def case_view(
    record: CaseRecord,
    run: Run,
    limit: int = MAX_TEXT,
    criteria: tuple[str, ...] = (),
    usual: bool = False,
) -> CaseView:
    """`criteria` and `usual` choose the replicate, as in `telling_attempt`."""
    slots = content_slots(record, run) | note_slots(record)
    attempt = telling_attempt(record, criteria, usual)
    return CaseView(record, slots, run.withheld, attempt, limit, preferences=_preferences(run))


def _preferences(run: Run) -> frozenset[str]:
    return frozenset(metric.id for metric in run.metrics if metric.kind == "preference")


def without_preferences(old: CaseRecord, run: Run) -> CaseRecord:
    """A baseline's case without `run`'s preferences, which belong to the candidate's side."""
    names = _preferences(run)
    attempts = (
        replace(attempt, verdicts={k: v for k, v in attempt.verdicts.items() if k not in names})
        for attempt in old.attempts
    )
    return replace(old, attempts=tuple(attempts))


def content_slots(record: CaseRecord, run: Run) -> Slots:
    """What was asked and answered. Nothing here tells how it was graded."""
    slots, case, asked = {}, record.case, ABSENT
    if case:
        values = {"input": case.input, "expected": case.expected}
        values["metadata"] = case.metadata or ABSENT
        slots = {name: lines_of(value) for name, value in values.items() if value is not ABSENT}
        if turns := (run.system_settings or {}).get("http.turns"):
            asked = lookup(values, turns)
    for number, attempt in enumerate(record.all_attempts):
        if "raw_outputs" not in run.withheld and not attempt.execution.failure:
            output = attempt.execution.output
            rankings = rankings_in(output, case.expected if case else ABSENT, run.metrics)
            slots[f"output/{number}"] = lines_of(conversation(asked, output), rankings)
    return slots


def note_slots(record: CaseRecord) -> Slots:
    """What the evaluators said, and what went wrong."""
    notes: Slots = {}
    for number, attempt in enumerate(record.all_attempts):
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
            old = without_preferences(move.before, run)
            before = case_view(old, baseline, MAX_REPORTED_TEXT, move.criteria, usual=True)
        after = case_view(move.after, run, MAX_REPORTED_TEXT, move.criteria)
        return Listed(move.criteria, after, before, movement(move))

    groups = []
    for found in summary.lists.values():
        moves = unlisted_failures(summary) if found.name == "failed" else found.cases
        if moves:
            groups.append((found, len(moves), [listed(move) for move in moves[:MAX_LISTED]]))
    page = environment().get_template("report.html")
    history = history_of(run, baseline)
    return page.render(
        run=run,
        baseline=baseline,
        summary=summary,
        groups=groups,
        points=history.points,
        charts=history_charts(history, run),
        confusions=confusion_tables(result),
    )


def _code(text: str) -> str:
    return f"<code>{text}</code>"


Rankings = dict[str, list[bool]]
"""By the path of each retrieved list, whether each of its passages is relevant."""


def rankings_in(output: Any, expected: Any, metrics: Sequence[Metric]) -> Rankings:
    """Find the lists that the suite's `retrieval` evaluators read."""
    rankings = {}
    for settings in (m.settings for m in metrics if m.settings.get("type") == "retrieval"):
        field = settings.get("field") or ""
        ids, wanted = lookup(output, field), lookup(expected, settings.get("expected_field", field))
        if isinstance(wanted, str) and isinstance(in_cell := parse_json(wanted.encode()), list):
            wanted = in_cell
        if isinstance(wanted, dict):
            wanted = [name for name, grade in wanted.items() if grade]
        if isinstance(ids, list):
            relevant = set() if wanted is ABSENT else set(texts_in(wanted))
            rankings[field.partition("*")[0].rstrip(".")] = [as_text(i) in relevant for i in ids]
    return rankings


def lines_of(value: Any, rankings: Rankings | None = None) -> list[Line]:
    lines = list(_lines("", value, rankings or {}))
    return lines if 0 < len(lines) <= _MAX_LINES else [Line("", _text(value))]


def _lines(path: str, value: Any, rankings: Rankings) -> Iterator[Line]:
    """An object takes a line for each key. What lies deeper stays JSON unless it has a shape."""
    if isinstance(value, list) and value and len(rankings.get(path, ())) == len(value):
        for rank, (passage, relevant) in enumerate(zip(value, rankings[path], strict=True), 1):
            label, style = f"{path} {rank}".strip(), "passage relevant" if relevant else "passage"
            text = " · ".join(texts_in(passage))
            yield Line(f"{label} · relevant" if relevant else label, text, style)
    elif call := _call(value):
        yield call
    elif _is_message(value):
        yield from _message(value)
    elif isinstance(value, dict | list) and 0 < len(value) <= _MAX_LINES:
        children = value.items() if isinstance(value, dict) else enumerate(value)
        lines = [
            line
            for key, child in children
            for line in _lines(f"{path}.{key}" if path else str(key), child, rankings)
        ]
        is_record = not path and isinstance(value, dict) and len(value) <= _MAX_KEYS
        shaped = any(line.style for line in lines)
        yield from lines if is_record or shaped else [Line(path[:200], _text(value))]
    else:
        yield Line(path[:200], _text(value))


def _call(value: Any) -> Line | None:
    """A tool call in OpenAI's, Anthropic's or the plain form, as `name(arguments)`."""
    if not isinstance(value, dict):
        return None
    call = value["function"] if isinstance(value.get("function"), dict) else value
    arguments = call.get("input" if call.get("type") == "tool_use" else "arguments", ABSENT)
    if not isinstance(call.get("name"), str) or arguments is ABSENT:
        return None
    parsed = parse_json(arguments.encode()) if isinstance(arguments, str) else arguments
    if isinstance(parsed, dict):
        arguments = ", ".join(f"{key}={as_json(parsed[key])}" for key in sorted(parsed))
    return Line("call", f"{call['name']}({as_text(arguments)})", "call")


def _is_message(value: Any) -> bool:
    has_role = isinstance(value, dict) and isinstance(value.get("role"), str)
    return has_role and ("content" in value or "tool_calls" in value)


def _message(message: dict[str, Any]) -> Iterator[Line]:
    """A turn's text and calls. Any other key that holds something gets a line too."""
    for key, value in message.items():
        if key in ("role", "id", "type", "tool_call_id") or value in (None, []):
            continue
        for part in value if isinstance(value, list) else [value]:
            text = part.get("text", part) if isinstance(part, dict) else part
            label = message["role"] if key == "content" else f"{message['role']}.{key}"
            yield _call(part) or Line(label[:200], as_text(text), "turn")


def conversation(asked: Any, output: Any) -> Any:
    """A conversation's output with the user's turns set between the replies, if they fit."""
    replies = output.get("turns") if isinstance(output, dict) else None
    if not (isinstance(asked, list) and isinstance(replies, list) and len(asked) == len(replies)):
        return output
    turns = [
        text if _is_message(text) else {"role": role, "content": text}
        for pair in zip(asked, replies, strict=True)
        for role, text in zip(("user", "assistant"), pair, strict=True)
    ]
    return {"turns": turns} | {k: v for k, v in output.items() if k not in ("turns", "last")}


def _text(value: Any) -> str:
    """Text keeps its quotes where it could be taken for something else, such as "1" for 1."""
    if isinstance(value, str) and (not value.strip() or parse_json(value.encode()) is not ABSENT):
        return as_json(value)
    return as_text(value)


Span = tuple[str, bool]
"""A stretch of text, and whether the other side differs there."""


def compared(
    lines: Sequence[Line], others: Sequence[Line] | None, limit: int
) -> Iterator[tuple[Line, list[Span]]]:
    """Each line with its text in spans, cut to its share of `limit` around the differences.

    A line is set beside the other side's line of the same label, taken in order.
    """
    long = sum(len(line.text) for line in lines) > limit
    share = max(limit // len(lines), 4 * _CONTEXT) if long else limit
    waiting = list(others or ())
    for line in lines:
        if others is None:
            spans = [(line.text, False)]
        elif line.style.startswith("passage"):  # One that only changed its rank is not marked.
            spans = [(line.text, all(line.text != other.text for other in others))]
        elif twin := next((other for other in waiting if other.label == line.label), None):
            waiting.remove(twin)
            spans = _differences(line.text, twin.text)
        else:
            spans = [(line.text, True)]
        yield line, _cut(spans, share)


def _differences(text: str, other: str) -> list[Span]:
    """Mark the words that differ. An empty marked span stands where the other side has more."""
    if text == other:
        return [(text, False)]
    own, theirs = _WORD.findall(text), _WORD.findall(other)
    start = common_length(own, theirs)
    tail = common_length(own[start:][::-1], theirs[start:][::-1])
    middle, their_middle = own[start : len(own) - tail], theirs[start : len(theirs) - tail]
    spans = [("".join(middle), True)]
    if len(middle) + len(their_middle) <= _MAX_WORDS_COMPARED:
        steps = SequenceMatcher(None, middle, their_middle, autojunk=False).get_opcodes()
        spans = [("".join(middle[first:last]), tag != "equal") for tag, first, last, _, _ in steps]
    return [
        ("".join(own[:start]), False),
        *_joined(spans),
        ("".join(own[len(own) - tail :]), False),
    ]


def _joined(spans: list[Span]) -> list[Span]:
    """Make one mark of those that only spaces part."""
    stretches = groupby(spans, key=lambda span: span[1] or span[0].isspace())
    return [("".join(text for text, _ in stretch), differs) for differs, stretch in stretches]


def _cut(spans: list[Span], limit: int) -> list[Span]:
    """Drop the middle of what is the same on both sides first, and then the end."""
    if sum(len(text) for text, _ in spans) <= limit:
        return spans
    kept: list[Span] = []
    for number, (text, differs) in enumerate(spans, 1):
        if not differs and number < len(spans) and len(text) > 2.5 * _CONTEXT:
            left_out = len(text) - 2 * _CONTEXT
            text = f"{text[:_CONTEXT]}… ({left_out:,} characters) …{text[-_CONTEXT:]}"
        if len(text) > limit:
            rest = len(text) - limit + sum(len(later) for later, _ in spans[number:])
            return [*kept, (text[:limit], differs), (f"… ({rest:,} more characters)", False)]
        kept.append((text, differs))
        limit -= len(text)
    return kept
