"""What the pages need to know about a decided run, small enough to read for every page."""

from array import array
from collections import defaultdict
from collections.abc import Sequence
from unicodedata import normalize

from msgspec import Raw, msgpack
from msgspec.structs import replace

from oloproof.model.case import CaseRecord, Verdict
from oloproof.model.result import Result
from oloproof.model.run import Run
from oloproof.model.values import ABSENT, Record, texts_in
from oloproof.report.view import MAX_ROWS, Summary, movement, summarise

STATES = ("passed", "failed", "missing")

Moves = dict[int, tuple[tuple[str, ...], str]]
"""By position, the criteria on which a case moved, and how it did."""


class Overview(Record, frozen=True):
    """Its large parts are decoded only when a page asks for them."""

    summary: Summary
    lists: dict[tuple[str, str], memoryview]
    """Packed positions, by a list's name and a criterion, or by a filter's name and its value."""
    moves: dict[str, Raw]
    regraded: Raw

    def positions(self, name: str, value: str = "") -> Sequence[int]:
        return self.lists.get((name, value), memoryview(b"")).cast("I")

    def choices(self, name: str) -> list[str]:
        """The values that a filter such as `slice` can take."""
        return [value for known, value in self.lists if known == name]

    def moves_in(self, name: str) -> Moves:
        return msgpack.decode(self.moves[name], type=Moves) if name in self.moves else {}

    def regraded_verdicts(self, case_id: str) -> dict[str, tuple[Verdict, ...]]:
        """By criterion, the verdicts on the baseline's outputs under the run's grading."""
        found = msgpack.decode(self.regraded, type=dict[str, Raw]).get(case_id)
        return msgpack.decode(found, type=dict[str, tuple[Verdict, ...]]) if found else {}


def build_overview(result: Result, notes: list[str]) -> Overview:
    run, summary = result.run, summarise(result, limit=None)
    positions = {record.id: position for position, record in enumerate(run.cases)}
    lists = _case_lists(result, summary, positions)
    moves = {
        name: {positions[move.after.id]: (move.criteria, movement(move)) for move in found.cases}
        for name, found in summary.lists.items()
        if name not in STATES
    }
    return Overview(
        summary=replace(
            summary.without_cases(),
            notes=[*summary.notes, *notes],
            changes=summary.changes[:MAX_ROWS],
        ),
        lists={key: memoryview(array("I", found).tobytes()) for key, found in lists.items()},
        moves={name: Raw(msgpack.encode(found)) for name, found in moves.items()},
        regraded=Raw(msgpack.encode(run.alignment.regraded if run.alignment else {})),
    )


def _case_lists(
    result: Result, summary: Summary, positions: dict[str, int]
) -> dict[tuple[str, str], list[int]]:
    lists: dict[tuple[str, str], list[int]] = defaultdict(list)
    for name, found in summary.lists.items():
        for move in found.cases:
            for criterion in ("",) if name in STATES else ("", *move.criteria):
                lists[name, criterion].append(positions[move.after.id])
    for cause, records in result.missing_causes.items():
        lists["cause", cause] = [positions[record.id] for record in records]
    for name in result.slices:
        lists["slice", name] = []
    criteria = [metric.id for metric in result.run.metrics if metric.id == metric.source]
    keys = {name.partition("=")[0] for name in result.slices}
    for position in sorted(position for state in STATES for position in lists[state, ""]):
        record = result.run.cases[position]
        for key in keys:
            if (name := f"{key}={record.slice_value(key)}") in result.slices:
                lists["slice", name].append(position)
        for criterion in criteria:
            if criterion not in record.excluded:
                lists["", criterion].append(position)
                lists[record.state_on(criterion), criterion].append(position)
    return lists


def search_texts(run: Run) -> list[str]:
    return [folded("\0".join(texts_in(_searched(record)))) for record in run.cases]


def folded(text: str) -> str:
    """The form in which texts are compared: no letter case, and one way to write each accent."""
    return normalize("NFKC", text).casefold()


def _searched(record: CaseRecord) -> list[object]:
    values: list[object] = [record.id]
    if record.case:
        values += [record.case.input, record.case.expected]
    for attempt in (*record.attempts, *record.confirmations):
        failures = [attempt.execution.failure, *(v.failure for v in attempt.verdicts.values())]
        values += [attempt.execution.output, *(str(failure) for failure in failures if failure)]
    return [value for value in values if value is not ABSENT]
