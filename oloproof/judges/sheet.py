"""The spreadsheet that people label in: blind on the way out, forgiving on the way back."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import webencodings

from oloproof.files import MB, ProjectFiles, write_file
from oloproof.judges.files import LabelRow, labels_file, read_rows
from oloproof.judges.labels import draw_sample, merge_labels, new_label, open_sample, read_labels
from oloproof.model.errors import ConfigError
from oloproof.model.run import Run
from oloproof.model.validation import Draw, Label
from oloproof.model.values import ABSENT, as_text
from oloproof.secrets import excerpt
from oloproof.suite.csv import table_rows

MAX_SHEET_BYTES = 256 * MB
_MAX_CELL = 32_000
"""Excel spills a cell of more than 32,767 characters over the rows below it."""
_FORMULA = re.compile(r"^(?=[\t\r]|\s*[=+\-@＝＋－＠])")
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]")
# A spreadsheet saves TRUE and FALSE in its own language.
_YES = "true yes y 1 1.0 pass passed wahr vrai verdadero verdadeiro vero waar"
_NO = "false no n 0 0.0 fail failed falsch faux falso onwaar"
_ANSWERS = dict.fromkeys(_YES.split(), True) | dict.fromkeys(_NO.split(), False)


def export_sheet(root: Path, run: Run, criterion: str, size: int, out: Path) -> tuple[int, int]:
    """Returns how many outputs the sheet has, and how many of them are labelled already."""
    if not draw_sample(run, criterion, 1):
        raise ConfigError(
            f"{run.id} has no outputs to label. Name a run in which the system answered."
        )
    if {"raw_inputs", "raw_outputs"} & set(run.withheld):
        raise ConfigError(
            f"The content of {run.id} was withheld by `egress`, so there is nothing to show. "
            "Export on the machine that made the run, or run the suite here."
        )
    labels = read_labels(root, criterion)
    if out.is_file():
        _refuse_to_lose(out, labels)
    draws = open_sample(root, run, criterion, size)
    rows = [
        {"criterion": criterion, **_shown(run, draw)}
        | {"passed": labels[draw.key].passed if draw.key in labels else "", "key": draw.key}
        for draw in draws
    ]
    columns = [name for name in rows[0] if name != "media" or any(row[name] for row in rows)]
    writer = csv.writer(sheet := io.StringIO())
    writer.writerows([columns, *([_cell(row[name]) for name in columns] for row in rows)])
    # Without the byte-order mark, Excel reads UTF-8 as a legacy encoding.
    write_file(out, sheet.getvalue().encode("utf-8-sig"))
    return len(draws), sum(draw.key in labels for draw in draws)


def import_sheet(root: Path, criteria: Sequence[str], path: Path, by: str) -> tuple[int, int, int]:
    """All or nothing. Returns how many rows are labelled, changed something, and are blank."""
    files = ProjectFiles(root)
    drawn = {name: read_rows(LabelRow, files, labels_file(name)) for name in criteria}
    answers: dict[str, dict[str, bool]] = defaultdict(dict)
    blank = 0
    for place, row in _rows(path):
        key, passed = row["key"].lower(), _answer(row, place)
        if passed is None:
            blank += bool(key)
            continue
        named = row.get("criterion", "").lstrip("'")
        owners = [name for name in criteria if key in drawn[name]]
        if named in criteria or len(owners) > 1:
            owners = [name for name in owners if name == named]
        if not owners:
            raise ConfigError(
                f"{place}: this row is not from a sample of this suite, and only random samples "
                "count. Leave `key` and `criterion` as `oloproof labels export` wrote them, and "
                "import in the folder that exported the sheet."
            )
        if answers[owners[0]].setdefault(key, passed) != passed:
            raise ConfigError(
                f"{place}: an earlier row labels this output the other way. Keep one."
            )
    if not answers:
        raise ConfigError(f"{path}: no row is labelled. Write true or false under `passed`.")
    changed = sum(
        merge_labels(root, None, name, [new_label(*a, by) for a in found.items()], made_now=True)
        for name, found in answers.items()
    )
    return sum(map(len, answers.values())), changed, blank


def _shown(run: Run, draw: Draw) -> dict[str, Any]:
    record = run.cases[draw.position]
    case, execution = record.case, record.attempts[draw.replicate].execution
    assert case
    return {
        "case": record.id,
        "input": case.input,
        "expected": "" if case.expected is ABSENT else case.expected,
        "output": execution.output,
        "media": "\n".join(f"{item.role}: {item.uri or 'withheld'}" for item in execution.media),
    }


def _cell(value: Any) -> str:
    text = _FORMULA.sub("'", _CONTROL.sub("\ufffd", as_text(value)))
    cut = " [cut: see the rest with `oloproof inspect`]"
    return text if len(text) <= _MAX_CELL else text[:_MAX_CELL] + cut


def _rows(path: Path) -> list[tuple[str, dict[str, str]]]:
    data = ProjectFiles(Path.cwd()).read_bytes(path, MAX_SHEET_BYTES)
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise ConfigError(f"{path}: this is a workbook. Save it as CSV.")
    # The columns that are read back are ASCII, so they survive any legacy encoding.
    text: str = webencodings.decode(data, "utf-8", "replace")[0]
    rows = table_rows(text, str(path), lambda column: column.lower() == "key", "a `key` column")
    return [
        (f"{path}:{line}", {name.lower(): cell.strip() for name, cell in row.items()})
        for line, row in rows
    ]


def _answer(row: dict[str, str], place: str) -> bool | None:
    if "passed" not in row:
        raise ConfigError(f"{place}: there is no `passed` column. Put it back.")
    if row["passed"] and row["passed"].lower() not in _ANSWERS:
        raise ConfigError(
            f"{place}: `passed` is `{excerpt(row['passed'], 40)}`. Write true or false, yes or "
            "no, or 1 or 0."
        )
    return _ANSWERS.get(row["passed"].lower())


def _refuse_to_lose(out: Path, labels: dict[str, Label]) -> None:
    """An existing file is replaced only if it is a sheet whose labels are all safe."""
    saved = {key: label.passed for key, label in labels.items()}
    try:
        rows = _rows(out) if out.stat().st_size else []
        safe = all(_answer(row, place) in (None, saved.get(row["key"])) for place, row in rows)
    except ConfigError:
        safe = False
    if not safe:
        raise ConfigError(
            f"{out} exists, and holds work that would be lost. Import it first with `oloproof "
            "labels import`, or choose another --out."
        )
