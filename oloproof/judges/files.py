"""The label and validation files that users commit: a header line, then one output a line.

A validation file holds only the judge's verdicts. They meet the labels each time the suite is
loaded, so there is no stored figure that could disagree with its evidence.
"""

import re
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from oloproof.files import MB, ProjectFiles
from oloproof.model.errors import ConfigError
from oloproof.model.run import Metric
from oloproof.model.validation import LabelledVerdict, Validation
from oloproof.model.values import Record, as_json, digest

FOLDER = "judges"
MAX_FILE_BYTES = 16 * MB


class LabelRow(Record, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """An output that was drawn. `passed` is None until someone labels it."""

    case: str
    passed: bool | None
    by: str = ""
    at: str = ""
    key: str
    group: str | None = None
    run: str
    """The run that it was first drawn from."""

    @property
    def unit(self) -> str:
        return unit_of(self.case, self.group)


class VerdictRow(Record, frozen=True, forbid_unknown_fields=True):
    case: str
    judge_passed: bool | None
    key: str


class _Header(Record, frozen=True):
    schema: str


Row = TypeVar("Row", LabelRow, VerdictRow)
_SCHEMAS = {LabelRow: "oloproof.labels/v1", VerdictRow: "oloproof.validation/v1"}


def unit_of(case_id: str, group_id: str | None) -> str:
    return f"group {group_id}" if group_id else f"case {case_id}"


def labels_file(criterion: str) -> str:
    return f"{_folder(criterion)}/labels.jsonl"


def validation_file(metric: Metric) -> str:
    return f"{_folder(metric.id)}/validation-{metric.version[:16]}.jsonl"


def _folder(criterion: str) -> str:
    safe = re.sub(r"[^A-Za-z0-9_-]+", "_", criterion)[:80]
    return f"{FOLDER}/{safe}" + ("" if safe == criterion else f"-{digest(criterion)[:8]}")


def with_validations(metrics: Sequence[Metric], files: ProjectFiles) -> tuple[Metric, ...]:
    """Each judged metric with the validation that `files` hold for its version, if any."""
    return tuple(
        replace(metric, validation=read_validation(metric, files))
        if metric.judged and files.exists(validation_file(metric))
        else metric
        for metric in metrics
    )


def read_validation(metric: Metric, files: ProjectFiles) -> Validation:
    labels = read_rows(LabelRow, files, labels_file(metric.id))
    verdicts = read_rows(VerdictRow, files, validation_file(metric))
    comparisons = []
    for key, row in verdicts.items():
        # Deleting a label that went against the judge does not take it out of the count.
        unit = labels[key].unit if key in labels else unit_of(row.case, None)
        label = labels[key].passed if key in labels else None
        comparisons.append(LabelledVerdict(key, unit, label, row.judge_passed))
    uncompared = sum(row.passed is not None and key not in verdicts for key, row in labels.items())
    return Validation(tuple(comparisons), uncompared)


def read_rows(kind: type[Row], files: ProjectFiles, name: str) -> dict[str, Row]:
    """By key. A file that is not there has no rows."""
    text = files.read_text(name, MAX_FILE_BYTES) if files.exists(name) else ""
    lines = [(n, line) for n, line in enumerate(text.split("\n"), 1) if line.strip()]
    rows: dict[str, Row] = {}
    for number, line in lines:
        try:
            if number == lines[0][0]:
                if (schema := msgspec.json.decode(line, type=_Header).schema) != _SCHEMAS[kind]:
                    raise ValueError(f"its format is {schema[:60]!r}, not {_SCHEMAS[kind]!r}")
                continue
            row = msgspec.json.decode(line, type=kind)
            if rows.setdefault(row.key, row) != row:
                raise ValueError("an earlier line has the same key")
        except (ValueError, RecursionError) as error:
            raise ConfigError(
                f"{files.label(name)}:{number}: cannot be read ({str(error)[:200]}). Mend or "
                "remove the line, or restore the file from version control."
            ) from None
    return rows


def encode_rows(kind: type[Row], header: dict[str, Any], rows: Iterable[Row]) -> bytes:
    lines = [{"schema": _SCHEMAS[kind], **header}, *rows]
    return "".join(as_json(line) + "\n" for line in lines).encode()
