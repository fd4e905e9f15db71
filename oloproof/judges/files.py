"""The label and validation files that users commit: a header line, then one record a line.

A validation file holds only the judge's verdicts. They meet the labels each time the suite is
loaded, so no stored figure can disagree with its evidence.

Version 2 of both formats only adds fields, and lets several lines of labels share a key. A file
of version 1 is therefore read as it is, and becomes version 2 when it is next written.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar, cast

import msgspec
from msgspec.structs import replace

from oloproof.files import MB, ProjectFiles
from oloproof.model.errors import ConfigError
from oloproof.model.run import Metric, SuiteDefinition
from oloproof.model.validation import JudgeKind, Label, LabelledVerdict, Validation, Value
from oloproof.model.values import Record, as_json, digest

FOLDER = "judges"
MAX_FILE_BYTES = 16 * MB


class LabelRow(Record, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """A label or an undo or, without `at` and a value, an output that is only drawn so far."""

    case: str
    passed: bool | None
    score: float | None = None
    by: str = ""
    at: str = ""
    key: str
    group: str | None = None
    run: str
    """The run that the output was drawn from."""
    weight: float = 1.0
    settles: bool = False
    from_sheet: bool = False

    @property
    def unit(self) -> str:
        return unit_of(self.case, self.group)

    @property
    def label(self) -> Label | None:
        value = self.score if self.passed is None else self.passed
        if value is None and not self.at:
            return None
        return Label(self.key, value, self.by, self.at, self.settles, self.from_sheet)


class VerdictRow(Record, frozen=True, forbid_unknown_fields=True):
    case: str
    judge_passed: bool | None
    key: str
    judge_score: float | None = None
    weight: float = 1.0
    known_bad: bool = False

    @property
    def verdict(self) -> Value | None:
        return self.judge_score if self.judge_passed is None else self.judge_passed


class _Header(Record, frozen=True):
    schema: str


Row = TypeVar("Row", LabelRow, VerdictRow)
_SCHEMAS = {LabelRow: "oloproof.labels", VerdictRow: "oloproof.validation"}


def as_fields(value: Value | None) -> tuple[bool | None, float | None]:
    """A value as a row holds it: either a pass or failure, or a score."""
    return (value, None) if isinstance(value, bool) else (None, value)


def judges_of(outline: SuiteDefinition) -> dict[str, Metric]:
    """The metrics that a judge gives itself, without those derived from them."""
    return {m.id: m for m in outline.metrics if m.judged and m.id == m.source}


def unit_of(case_id: str, group_id: str | None) -> str:
    return f"group {group_id}" if group_id else f"case {case_id}"


def key_prefix(metric: Metric) -> str:
    """How the keys of a metric's labels start, so that no label passes to another scale."""
    if metric.kind == "score":
        return f"score_{metric.low:g}_{metric.high:g}_"
    return "pair_" if metric.kind == "preference" else "out_"


def labels_file(criterion: str) -> str:
    return f"{_folder(criterion)}/labels.jsonl"


def validation_file(metric: Metric) -> str:
    return f"{_folder(metric.id)}/validation-{metric.version[:16]}.jsonl"


def _folder(criterion: str) -> str:
    safe = re.sub(r"[^A-Za-z0-9_-]+", "_", criterion)[:80]
    return f"{FOLDER}/{safe}" + ("" if safe == criterion else f"-{digest(criterion)[:8]}")


def read_rows(kind: type[Row], files: ProjectFiles, name: str) -> list[Row]:
    """A file's distinct rows. A file that is not there has none."""
    text = files.read_text(name, MAX_FILE_BYTES) if files.exists(name) else ""
    lines = [(n, line) for n, line in enumerate(text.split("\n"), 1) if line.strip()]
    rows: dict[Any, Row] = {}
    for number, line in lines:
        try:
            if number == lines[0][0]:
                _check_header(kind, line)
                continue
            row = msgspec.json.decode(line, type=kind)
            if not 0 < row.weight <= 1:
                raise ValueError("`weight` must be above 0 and at most 1")
            if rows.setdefault(row.key if kind is VerdictRow else row, row) != row:
                raise ValueError("an earlier line has the same key")
        except (ValueError, RecursionError) as error:
            raise ConfigError(
                f"{files.label(name)}:{number}: cannot be read ({str(error)[:200]}). Mend or "
                "remove the line, or restore the file from version control."
            ) from None
    return list(rows.values())


def _check_header(kind: type[Row], line: str) -> None:
    schema = msgspec.json.decode(line, type=_Header).schema
    if schema not in (f"{_SCHEMAS[kind]}/v1", f"{_SCHEMAS[kind]}/v2"):
        raise ValueError(f"its format is {schema[:60]!r}, not '{_SCHEMAS[kind]}/v2'")


def encode_rows(kind: type[Row], header: dict[str, Any], rows: Iterable[Row]) -> bytes:
    lines = [{"schema": f"{_SCHEMAS[kind]}/v2", **header}, *rows]
    return "".join(as_json(line) + "\n" for line in lines).encode()


def history_of(rows: Iterable[LabelRow]) -> list[Label]:
    """Every label and undo, oldest first."""
    return sorted(filter(None, (row.label for row in rows)), key=lambda label: label.at)


def standing(history: Iterable[Label]) -> dict[str, dict[str, Label]]:
    """Each person's current label, by the output's key and then by person."""
    latest = {(label.key, label.by): label for label in sorted(history, key=lambda x: x.at)}
    found: dict[str, dict[str, Label]] = defaultdict(dict)
    for (key, person), label in latest.items():
        if label.value is not None:
            found[key][person] = label
    return dict(found)


def consensus(labels: Iterable[Label], scored: bool = False) -> Value | None:
    """What people's current labels on one output come to: the majority's, or the mean score.

    Labels from before one that `settles` do not count. With no majority, the result is None.
    """
    labels = list(labels)
    since = max((label.at for label in labels if label.settles), default="")
    values = [label.value for label in labels if label.at >= since and label.value is not None]
    if not values:
        return None
    if scored:
        return sum(values) / len(values)
    value, votes = Counter(values).most_common(1)[0]
    return value if 2 * votes > len(values) else None


def agreed_labels(metric: Metric, rows: Iterable[LabelRow]) -> dict[str, Value | None]:
    """The consensus on each labelled output, by key."""
    current = standing(history_of(rows))
    return {key: consensus(by.values(), metric.kind == "score") for key, by in current.items()}


def read_label_rows(metric: Metric, files: ProjectFiles) -> list[LabelRow]:
    """The rows that are on this metric's scale."""
    rows = read_rows(LabelRow, files, labels_file(metric.id))
    return [row for row in rows if row.key.startswith(key_prefix(metric))]


def read_validation(metric: Metric, files: ProjectFiles) -> Validation:
    def on_scale(value: Value | None) -> Value | None:
        return value if value is not None and metric.low <= value <= metric.high else None

    rows = read_label_rows(metric, files)
    labels, units = agreed_labels(metric, rows), {row.key: row.unit for row in rows}
    verdicts = read_rows(VerdictRow, files, validation_file(metric))
    # A verdict whose label was deleted stays, as skipped, so deleting never helps the judge.
    comparisons = tuple(
        LabelledVerdict(
            row.key,
            units.get(row.key) or unit_of(row.case, None),
            on_scale(labels.get(row.key)),
            on_scale(row.verdict),
            row.weight,
        )
        for row in verdicts
        if not row.known_bad
    )
    return Validation(
        comparisons,
        uncompared=len(labels.keys() - {row.key for row in verdicts}),
        known_bad=tuple(row.verdict for row in verdicts if row.known_bad),
        kind=cast(JudgeKind, metric.kind),
        low=metric.low,
        high=metric.high,
    )


def with_validations(metrics: Sequence[Metric], files: ProjectFiles) -> tuple[Metric, ...]:
    """The metrics, with the validation that `files` hold for each judge's version.

    A metric that is derived from a judge is judged too, and shares its validation.
    """
    judges = {
        metric.id: read_validation(metric, files)
        if files.exists(validation_file(metric))
        else metric.validation
        for metric in metrics
        if metric.judged and metric.id == metric.source
    }
    return tuple(
        replace(metric, judged=True, validation=judges[metric.source])
        if metric.source in judges
        else metric
        for metric in metrics
    )
