"""Draw the outputs that people label, and keep their labels.

`root` is the suite's folder. Labels are kept in `judges/<criterion>/labels.jsonl` under it, one
for each output. Every change is written at once, under a lock that other processes respect.
All of these block, and raise ConfigError with a message for the user.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock
from msgspec.structs import replace

from oloproof.files import ProjectFiles, write_file
from oloproof.judges.files import LabelRow, encode_rows, labels_file, read_rows, unit_of
from oloproof.model.case import CaseRecord, Execution
from oloproof.model.errors import ConfigError, suggest
from oloproof.model.run import Metric, Run, SuiteDefinition
from oloproof.model.validation import Draw, Label
from oloproof.model.values import digest
from oloproof.secrets import excerpt
from oloproof.store import connect, store_folder


def judged_metric(outline: SuiteDefinition, criterion: str) -> Metric:
    judges = {metric.id: metric for metric in outline.metrics if metric.judged}
    if criterion not in judges:
        remedy = suggest(criterion, judges, "criteria with a `rubric_judge`")
        raise ConfigError(f"No judge grades `{criterion}`. {remedy}")
    return judges[criterion]


def label_key(record: CaseRecord, execution: Execution) -> str:
    content = record.input_digest, record.reference_digest, record.reference_files
    # It starts with letters, or a spreadsheet could take it for a number.
    return "out_" + digest(content, execution.digest)[:20]


def rank(unit: str) -> str:
    """A unit's place in every sample. There is no seed, so there is nothing to re-roll."""
    return digest("labels", unit)


def draw_sample(run: Run, criterion: str, size: int | None = None) -> list[Draw]:
    """The first `size` outputs (default: all) of a random order that no verdict influences.

    A larger sample starts with the smaller one, and every run draws the same cases. Each group,
    or case without one, gives one output. Label in this order: an output that is passed over
    counts against the judge, while those after the last label do not count at all.
    """
    judged_metric(run, criterion)
    if run.status == "interrupted" or run.lost_shards:
        raise ConfigError(
            f"{run.id} covers only part of the suite, so a sample of it would not be random. "
            "Finish the run with `oloproof run --reuse`, or merge all its shards."
        )
    order = sorted(
        (rank(unit_of(record.id, record.group_id)), rank(record.id), position)
        for position, record in enumerate(run.cases)
        if criterion not in record.excluded
    )
    draws: dict[str, Draw] = {}
    units = set()
    for unit, _, position in order:
        if len(draws) == size:
            break
        record = run.cases[position]
        answered = [i for i, a in enumerate(record.attempts) if not a.execution.failure]
        if answered and unit not in units:
            units.add(unit)
            key = label_key(record, record.attempts[answered[0]].execution)
            draws.setdefault(key, Draw(key, record.id, position, answered[0]))
    return list(draws.values())


def new_label(key: str, passed: bool, by: str) -> Label:
    """A label made now."""
    return Label(key, passed, by, datetime.now(UTC).isoformat(timespec="milliseconds"))


def read_labels(root: Path, criterion: str) -> dict[str, Label]:
    """By `Draw.key`, whichever run they were made on."""
    rows = read_rows(LabelRow, ProjectFiles(root), labels_file(criterion))
    return {k: Label(k, r.passed, r.by, r.at) for k, r in rows.items() if r.passed is not None}


def open_sample(root: Path, run: Run, criterion: str, size: int) -> list[Draw]:
    """Draw a sample and note it down, so that its labels can come back without the run."""
    draws = draw_sample(run, criterion, size)
    with _editing(root, criterion) as rows:
        _note(rows, run, draws)
    return draws


def save_label(root: Path, run: Run, criterion: str, key: str, passed: bool, by: str) -> Label:
    """Label one output of `draw_sample(run, criterion)`, replacing any earlier label on it."""
    label = new_label(key, passed, by)
    merge_labels(root, run, criterion, [label], made_now=True)
    return label


def remove_label(root: Path, criterion: str, key: str) -> None:
    """Undo a label. The output stays in the sample."""
    with _editing(root, criterion) as rows:
        if key in rows:
            rows[key] = replace(rows[key], passed=None, by="", at="")


def merge_labels(
    root: Path, run: Run | None, criterion: str, labels: Iterable[Label], made_now: bool = False
) -> int:
    """Take in labels made elsewhere, all or none, and return how many were new or different.

    Each must be on an output of `run`'s sample or of one noted earlier. The run's content may be
    withheld. Of two labels on an output the later holds, so merging again changes nothing.
    Labels `made_now` hold whatever another machine's clock said.
    """
    ordered = sorted(labels, key=lambda label: label.at)
    keys = {label.key for label in ordered}
    changed = set()
    with _editing(root, criterion) as rows:
        if run and (unnoted := keys - rows.keys()):
            draws = draw_sample(run, criterion)
            reached = max((n for n, draw in enumerate(draws, 1) if draw.key in unnoted), default=0)
            _note(rows, run, draws[:reached])
        if strays := keys - rows.keys():
            raise ConfigError(
                f"`{excerpt(min(strays), 60)}` is not in a sample of `{criterion}`, and only "
                "random samples count. Draw one with `oloproof labels export`."
            )
        for label in ordered:
            row = rows[label.key]
            if label.passed != row.passed and (made_now or label.at >= row.at):
                by = excerpt(label.by, 100)
                rows[label.key] = replace(row, passed=label.passed, by=by, at=label.at)
                changed.add(label.key)
    return len(changed)


def _note(rows: dict[str, LabelRow], run: Run, draws: Iterable[Draw]) -> None:
    for draw in draws:
        group = run.cases[draw.position].group_id
        row = LabelRow(case=draw.case_id, passed=None, key=draw.key, group=group, run=run.id)
        rows.setdefault(draw.key, row)


@contextmanager
def _editing(root: Path, criterion: str) -> Iterator[dict[str, LabelRow]]:
    files, name = ProjectFiles(root), labels_file(criterion)
    # The lock lives in the store's folder, which git ignores.
    connect(store_folder(root)).close()
    with FileLock(store_folder(root) / "labels.lock"):
        before = read_rows(LabelRow, files, name)
        rows = dict(before)
        yield rows
        if rows != before:
            ordered = sorted(rows.values(), key=lambda row: (rank(row.unit), row.run))
            write_file(files.path(name), encode_rows(LabelRow, {"criterion": criterion}, ordered))
