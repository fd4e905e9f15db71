"""What the pages look a run's cases up by: its lists, moves and texts, packed to be kept."""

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
from oloproof.report.plot import Confusions, confusion_tables
from oloproof.report.view import MAX_ROWS, Summary, movement

_BLOCK = 100
_STATES = ("passed", "failed", "missing")

Regraded = dict[str, dict[str, tuple[Verdict, ...]]]
Move = tuple[tuple[str, ...], str]
"""The criteria on which a case moved, and how it did."""


class Overview(Record, frozen=True):
    """What the pages need of a decided run. Its large parts are decoded only when asked for."""

    summary: Summary
    lists: dict[tuple[str, str], memoryview]
    """Packed positions, by a list's name and a criterion, or by a filter's name and its value."""
    moves: dict[str, Raw]
    regraded: dict[int, Raw]
    """In blocks of cases, so that showing one case decodes little."""
    confusions: Raw

    def positions(self, name: str, value: str = "") -> Sequence[int]:
        return self.lists.get((name, value), memoryview(b"")).cast("I")

    def choices(self, name: str) -> list[str]:
        """The values that a filter such as `slice` can take."""
        return [value for known, value in self.lists if known == name]

    def moves_in(self, name: str, positions: Sequence[int]) -> dict[int, Move]:
        """How each of these cases moved, as far as the list with this name says."""
        known = msgpack.decode(self.moves[name], type=dict[int, Raw]) if name in self.moves else {}
        return {
            n: msgpack.decode(known[n], type=Move) if n in known else ((), "") for n in positions
        }

    def confusion_tables(self) -> list[Confusions]:
        return msgpack.decode(self.confusions, type=list[Confusions])

    def regraded_near(self, position: int) -> Regraded:
        """The baseline's verdicts under the run's grading, for this case and its neighbours."""
        block = self.regraded.get(position // _BLOCK)
        return msgpack.decode(block, type=Regraded) if block else {}


def build_overview(result: Result, summary: Summary) -> Overview:
    run = result.run
    positions = {record.id: position for position, record in enumerate(run.cases)}
    lists = _case_lists(result, summary, positions)
    moves = {
        name: {positions[move.after.id]: (move.criteria, movement(move)) for move in found.cases}
        for name, found in summary.lists.items()
        if name not in _STATES
    }
    regraded: dict[int, Regraded] = defaultdict(dict)
    for case_id, verdicts in run.alignment.regraded.items() if run.alignment else ():
        regraded[positions.get(case_id, 0) // _BLOCK][case_id] = verdicts
    return Overview(
        summary=replace(summary.without_cases(), changes=summary.changes[:MAX_ROWS]),
        lists={key: memoryview(array("I", found).tobytes()) for key, found in lists.items()},
        moves={name: Raw(msgpack.encode(found)) for name, found in moves.items()},
        regraded={number: Raw(msgpack.encode(block)) for number, block in regraded.items()},
        confusions=Raw(msgpack.encode(list(confusion_tables(result)))),
    )


def _case_lists(
    result: Result, summary: Summary, positions: dict[str, int]
) -> dict[tuple[str, str], list[int]]:
    lists: dict[tuple[str, str], list[int]] = defaultdict(list)
    for name, found in summary.lists.items():
        for move in found.cases:
            for criterion in ("",) if name in _STATES else ("", *move.criteria):
                lists[name, criterion].append(positions[move.after.id])
    for cause, records in result.missing_causes.items():
        lists["cause", cause] = [positions[record.id] for record in records]
    for name in result.slices:
        lists["slice", name] = []
    criteria = [metric.id for metric in result.run.metrics if metric.id == metric.source]
    keys = {name.partition("=")[0] for name in result.slices}
    for position in sorted(position for state in _STATES for position in lists[state, ""]):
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
    for attempt in record.all_attempts:
        failures = [attempt.execution.failure, *(v.failure for v in attempt.verdicts.values())]
        values += [attempt.execution.output, *(str(failure) for failure in failures if failure)]
    return [value for value in values if value is not ABSENT]
