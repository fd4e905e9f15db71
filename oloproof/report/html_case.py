"""A case's content as labelled text, by the slot of the page that each piece fills."""

from typing import Any, NamedTuple

from oloproof.model.evidence import CaseRecord
from oloproof.model.run import Egress, Run
from oloproof.model.values import ABSENT, as_json, as_text, parse_json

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
    record: CaseRecord, run: Run, limit: int = MAX_TEXT, criteria: tuple[str, ...] = ()
) -> CaseView:
    slots = content_slots(record, run, limit) | note_slots(record, limit)
    wrong = (
        number
        for number, attempt in enumerate(record.attempts)
        if any(
            verdict.outcome == "failed" and (name in criteria or not criteria)
            for name, verdict in attempt.verdicts.items()
        )
    )
    erred = (n for n, attempt in enumerate(record.attempts) if attempt.execution.failure)
    return CaseView(record, slots, run.withheld, next(wrong, next(erred, 0)))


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
