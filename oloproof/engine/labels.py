"""Label a judge's outputs and validate it: the calls behind the CLI and the review queue.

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

from oloproof.engine.sampling import draw_sample, rank
from oloproof.engine.validating import validate_judge
from oloproof.model.errors import ConfigError
from oloproof.model.files import ProjectFiles
from oloproof.model.labels import Draw, Label
from oloproof.model.run import Run
from oloproof.privacy.secrets import excerpt
from oloproof.store.database import connect
from oloproof.store.run_file import write_file
from oloproof.store.store import store_folder
from oloproof.suite.judge_files import LabelRow, encode_rows, labels_file, read_rows

__all__ = [
    "draw_sample",
    "merge_labels",
    "new_label",
    "open_sample",
    "read_labels",
    "remove_label",
    "save_label",
    "validate_judge",
]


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
