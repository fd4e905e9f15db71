"""The spreadsheet that people label in. It never shows the judge's verdict."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import webencodings
from msgspec.structs import replace

from oloproof.files import MB, ProjectFiles, write_file
from oloproof.judges.files import consensus, history_of, judges_of, read_label_rows, standing
from oloproof.judges.labels import (
    draw_sample,
    judged_metric,
    label_name,
    label_text,
    new_label,
    pair_of,
    parse_label,
    save_labels,
)
from oloproof.model.case import CaseRecord
from oloproof.model.errors import ConfigError
from oloproof.model.run import Metric, Run
from oloproof.model.validation import Draw, Label, Value
from oloproof.model.values import ABSENT, as_text
from oloproof.suite.csv import table_rows

MAX_SHEET_BYTES = 256 * MB
_MAX_CELL = 32_000
"""Excel spills a cell of more than 32,767 characters over the rows below it."""
_FORMULA = re.compile(r"^(?=[\t\r]|\s*[=+\-@＝＋－＠])")
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]")
_DISPUTED = "disputed"
_AS_OF = " as of "


class _Output(NamedTuple):
    """A drawn output, and all that people have said about it."""

    metric: Metric
    key: str
    case: str
    history: list[Label]

    @property
    def current(self) -> dict[str, Label]:
        return standing(self.history).get(self.key, {})

    @property
    def text(self) -> str:
        """The label that holds, as a sheet shows it. It is empty if there is none."""
        value = consensus(self.current.values(), self.metric.kind == "score")
        if value is None:
            return _DISPUTED if self.current else ""
        return self.text_of(value)

    def text_of(self, value: Value | None) -> str:
        return "" if value is None else label_text(self.metric, self.key, value)


def _outputs(root: Path, metric: Metric) -> dict[str, _Output]:
    rows = read_label_rows(metric, ProjectFiles(root))
    outputs = {row.key: _Output(metric, row.key, row.case, []) for row in rows}
    for label in history_of(rows):
        outputs[label.key].history.append(label)
    return outputs


def export_sheet(
    root: Path, run: Run, criterion: str, size: int, out: Path, baseline: Run | None = None
) -> tuple[int, int]:
    """Write a sample, and return how many outputs it has and how many are labelled already."""
    metric, draws = judged_metric(run, criterion), draw_sample(run, criterion, size)
    if not draws:
        wanted = "in which the system answered"
        if metric.kind == "preference":
            wanted = "that was made with --baseline, and whose outputs differ from the baseline's"
        raise ConfigError(f"{run.id} has no outputs to label. Name a run {wanted}.")
    for source, needed in ((run, {"raw_inputs", "raw_outputs"}), (baseline, {"raw_outputs"})):
        if source and needed & set(source.withheld):
            raise ConfigError(
                f"The content of {source.id} was withheld by `egress`, so there is nothing to "
                "show. Export on the machine that made the run, or run the suite here."
            )
    if out.is_file():
        _refuse_to_lose(out, [_outputs(root, judge) for judge in judges_of(run).values()])
    old = {record.id: record for record in baseline.cases} if baseline else {}
    contents = [_content(run.cases[d.position], old.get(d.case_id), d) for d in draws]
    save_labels(root, criterion, (), run.id, draws)
    outputs = _outputs(root, metric)
    rows = [
        {"criterion": criterion, **content, **_label_cells(outputs[draw.key])}
        for draw, content in zip(draws, contents, strict=True)
    ]
    unused = [name for name in ("media", "exported") if not any(row[name] for row in rows)]
    columns = [name for name in rows[0] if name not in unused]
    writer = csv.writer(sheet := io.StringIO())
    writer.writerows([columns, *([_cell(row[name]) for name in columns] for row in rows)])
    # Without the byte-order mark, Excel reads UTF-8 as a legacy encoding.
    write_file(out, sheet.getvalue().encode("utf-8-sig"))
    return len(draws), sum(bool(row[label_name(metric)]) for row in rows)


def _content(record: CaseRecord, old: CaseRecord | None, draw: Draw) -> dict[str, Any]:
    """The cells that show a drawn output and its case."""
    shown = {"output": record.attempts[draw.replicate].execution}
    if draw.against:
        if (pair := pair_of(record, old, draw)) is None:
            raise ConfigError(
                f"The output that case `{record.id}` was compared with is not at hand. Name the "
                "baseline that the run was made with, using --baseline."
            )
        shown = dict(zip("AB", pair, strict=True))
    media = (
        f"{name if item.role == 'output' else item.role}: {item.uri or 'withheld'}"
        for name, execution in shown.items()
        for item in execution.media
    )
    assert record.case
    return {
        "case": record.id,
        "input": record.case.input,
        "expected": "" if record.case.expected is ABSENT else record.case.expected,
        **{name: execution.output for name, execution in shown.items()},
        "media": "\n".join(dict.fromkeys(media)),
    }


def _label_cells(output: _Output) -> dict[str, str]:
    """The label, the key, and `exported`, by which an import tells which cells were changed."""
    text = output.text
    return {
        label_name(output.metric): "" if text == _DISPUTED else text,
        "key": output.key,
        "exported": f"{text or 'blank'}{_AS_OF}{output.history[-1].at}" if output.history else "",
    }


def _cell(value: Any) -> str:
    text = _FORMULA.sub("'", _CONTROL.sub("\ufffd", as_text(value)))
    cut = " [cut: see the rest with `oloproof inspect`]"
    return text if len(text) <= _MAX_CELL else text[:_MAX_CELL] + cut


class _Cell(NamedTuple):
    """A row's label."""

    output: _Output
    value: Value
    exported: str
    """The text that the cell held when the sheet was written."""
    as_of: str
    """The time of the last label that the sheet knew of."""

    @property
    def text(self) -> str:
        return self.output.text_of(self.value)


@dataclass
class Imported:
    labelled: int = 0
    changed: int = 0
    blank: int = 0
    conflicts: list[str] = field(default_factory=list)
    """A sentence for each cell that differs from a label made after the sheet was exported."""


def import_sheet(root: Path, metrics: Sequence[Metric], path: Path, by: str) -> Imported:
    """Take in the cells that were changed since the export. A sheet with a mistake adds none."""
    cells, blank = _read_cells(path, [_outputs(root, metric) for metric in metrics])
    if not cells:
        columns = " or ".join(dict.fromkeys(f"`{label_name(metric)}`" for metric in metrics))
        raise ConfigError(f"{path}: no row is labelled. Fill in the column {columns}.")
    imported = Imported(labelled=len(cells), blank=blank)
    labels: dict[str, list[Label]] = defaultdict(list)
    for cell in cells:
        label, conflict = _merge(cell, by)
        if label:
            labels[cell.output.metric.id].append(replace(label, from_sheet=True))
        if conflict:
            imported.conflicts.append(f"{cell.output.case}: {conflict}.")
    for criterion, found in labels.items():
        imported.changed += save_labels(root, criterion, found, made_now=True)
    return imported


def _merge(cell: _Cell, by: str) -> tuple[Label | None, str]:
    """The label that a cell adds, if any, and its conflict with a later label, if any."""
    output, now = cell.output, cell.output.text
    # This person may have imported the sheet before. What it said then is not a change.
    imports = [x for x in output.history if x.from_sheet and x.by == by and x.at > cell.as_of]
    before = output.text_of(imports[-1].value) if imports else cell.exported
    own = output.current.get(by)
    clash = (
        f"the sheet has {cell.text}, but since it was exported the label became {now or 'blank'}"
    )
    if cell.text == before:
        return None, "" if now == before else f"{clash}, which stays"
    if own and cell.text == now == output.text_of(own.value):
        return None, ""
    if now in (before, cell.text, "") or (own and own.from_sheet and own.at > cell.as_of):
        # Whoever changes a label that the sheet showed has it in view, and so overrules it.
        settles = bool(cell.exported) and now in (before, cell.exported)
        return new_label(output.key, cell.value, by, settles), ""
    if own and own.at > cell.as_of:
        return None, f"{clash}; your later label stays"
    return new_label(output.key, cell.value, by), f"{clash}; both labels are kept"


def _read_cells(path: Path, drawn: Sequence[dict[str, _Output]]) -> tuple[list[_Cell], int]:
    """The labelled rows, and the number of blank ones. `drawn` has each criterion's outputs."""
    cells: dict[tuple[str, str], _Cell] = {}
    blank = 0
    for line, row in _rows(path):
        try:
            cell = _read_cell(row, drawn)
        except ConfigError as error:
            raise ConfigError(f"{path}:{line}: {error}") from None
        if cell is None:
            blank += bool(row["key"])
        elif cells.setdefault((cell.output.metric.id, cell.output.key), cell).value != cell.value:
            raise ConfigError(
                f"{path}:{line}: an earlier row labels this output another way. Keep one."
            )
    return list(cells.values()), blank


def _read_cell(row: dict[str, str], drawn: Sequence[dict[str, _Output]]) -> _Cell | None:
    key = row["key"].lower()
    matches = [outputs[key] for outputs in drawn if key in outputs]
    # A legacy encoding may garble the criterion's name, so it is read only to tell two apart.
    if len(matches) > 1:
        named = row.get("criterion", "").lstrip("'")
        matches = [output for output in matches if output.metric.id == named]
    if len(matches) != 1:
        if not any(row.get(name) for name in ("passed", "score", "winner")):
            return None
        raise ConfigError(
            "this row is not from a sample of this suite, and only random samples count. Leave "
            "`key` and `criterion` as `oloproof labels export` wrote them, and import in the "
            "folder that exported the sheet."
        )
    (output,) = matches
    column = label_name(output.metric)
    if column not in row:
        raise ConfigError(f"there is no `{column}` column. Put it back.")
    if not row[column]:
        return None
    exported, _, as_of = row.get("exported", "").lstrip("'").partition(_AS_OF)
    value = parse_label(output.metric, key, row[column].lstrip("'"))
    return _Cell(output, value, exported.removeprefix("blank"), as_of)


def _rows(path: Path) -> list[tuple[int, dict[str, str]]]:
    data = ProjectFiles(Path.cwd()).read_bytes(path, MAX_SHEET_BYTES)
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise ConfigError(f"{path}: this is a workbook. Save it as CSV.")
    # The columns that are read back are ASCII, so they survive any legacy encoding.
    text: str = webencodings.decode(data, "utf-8", "replace")[0]
    rows = table_rows(text, str(path), lambda column: column.lower() == "key", "a `key` column")
    return [(line, {name.lower(): c.strip() for name, c in row.items()}) for line, row in rows]


def _refuse_to_lose(out: Path, drawn: Sequence[dict[str, _Output]]) -> None:
    """Let an existing file be replaced only if it is a sheet whose labels are all recorded."""
    try:
        cells = _read_cells(out, drawn)[0] if out.stat().st_size else []
        safe = all(
            cell.text == cell.exported or cell.value in (x.value for x in cell.output.history)
            for cell in cells
        )
    except ConfigError:
        safe = False
    if not safe:
        raise ConfigError(
            f"{out} exists, and holds work that would be lost. Import it first with `oloproof "
            "labels import`, or choose another --out."
        )
