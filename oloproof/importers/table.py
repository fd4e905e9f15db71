"""Read a plain table of ids and scores: CSV, TSV, JSONL or a JSON list."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from oloproof.files import ProjectFiles
from oloproof.importers.formats import (
    MAX_WHOLE_BYTES,
    PASSED,
    Format,
    Part,
    ResultsFile,
    Row,
    Score,
    decode,
    json_lines,
    label,
)
from oloproof.model.errors import ConfigError
from oloproof.model.values import ABSENT, as_text
from oloproof.suite.csv import named_rows, text_lines

_ROLES = {
    "id": ("id", "case_id", "test_id", "sample_id", "case", "test", "name"),
    PASSED: ("passed", "pass"),
    "input": ("input", "question", "prompt"),
    "expected": ("expected", "reference", "target"),
    "output": ("output", "response", "prediction", "answer"),
    "reason": ("reason", "explanation"),
    "error": ("error",),
    "skipped": ("skipped", "skip"),
    "repeat": ("replicate", "repeat", "epoch", "trial"),
    "task": ("task",),
    "group_id": ("group_id",),
}
"""The columns with a meaning of their own, each with the names that it may have."""
_SYSTEM_COLUMNS = ("model", "provider", "system", "variant")
_WORDS = {
    **dict.fromkeys(("true", "yes", "pass", "passed", "ok", "success", "correct"), 1.0),
    **dict.fromkeys(("false", "no", "fail", "failed", "failure", "incorrect"), 0.0),
}
_SKIPS = {"skip", "skipped"}
_NO_VALUE = ("", "null", "none", "nan", "n/a", "na", "#n/a", "-", "error", "timeout", *_SKIPS)
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|\.\d+)(e[+-]?\d+)?(?P<percent>\s*%)?")


def read(file: ResultsFile) -> Iterator[Row]:
    name = label(file.path)
    lines = [(line, _flat(row)) for line, row in _lines(file.path, name)]
    columns = list(dict.fromkeys(column for _, cells in lines for column in cells))
    roles = {
        role: next((column for column in names if column in columns), "")
        for role, names in _ROLES.items()
    }
    ids = [as_text(cells.get(roles["id"])) for _, cells in lines]
    systems = [c for c in _SYSTEM_COLUMNS if c in columns and _tells_apart(c, ids, lines)]
    others = [c for c in columns if c not in (*roles.values(), *systems)]
    metrics = {c: c.removeprefix("scores.") for c in others if _holds_scores(c, lines)}
    declared = [metrics[c] for c in metrics if c == "score" or c.startswith("scores.")]
    if roles[PASSED]:
        metrics[roles[PASSED]] = PASSED
        declared.insert(0, PASSED)
    file.gated = declared
    roles = {role: column for role, column in roles.items() if column}
    notes = [column for column in others if column not in metrics]
    lines.reverse()
    while lines:
        line, cells = lines.pop()
        found = {role: cells[c] for role, c in roles.items() if cells.get(c) not in (None, "")}
        if "id" not in found:
            raise ConfigError(f"{name}:{line}: this result has no `id`. Give each one its own.")
        reason, error = as_text(found.get("reason", "")), found.get("error", False)
        scores = {}
        for column, metric in metrics.items():
            if (value := _number(cells.get(column))) is ABSENT or (
                metric == PASSED and value not in (0, 1, None)
            ):
                wanted = "true or false" if metric == PASSED else "a number, true or false"
                raise ConfigError(f"{name}:{line}: `{column}` is not {wanted}. Fix or empty it.")
            scores[metric] = Score(value, "" if value == 1 else reason)
        blank = [column for column, metric in metrics.items() if scores[metric].value is None]
        words = [_word(cells[column]) for column in (*blank, "status") if column in cells]
        failed = error and _word(error) not in ("false", "0", "no", "none", "null", "nan")
        failed = failed or "error" in words or "timeout" in words
        yield Row(
            name=as_text(found["id"]),
            scores=scores,
            input=found.get("input", ABSENT),
            expected=found.get("expected", ABSENT),
            metadata={
                c.removeprefix("metadata."): cells[c] for c in notes if cells.get(c, "") != ""
            },
            output=found.get("output"),
            error=as_text(error or "") if failed else None,
            skipped=_number(found.get("skipped")) == 1 or not _SKIPS.isdisjoint(words),
            task=as_text(found.get("task", "")),
            system=tuple([Part(column, as_text(cells.get(column, ""))) for column in systems]),
            group_id=as_text(found["group_id"]) if "group_id" in found else None,
        )


def _lines(path: Path, name: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each row with its line, or in a JSON list with its position."""
    text = ProjectFiles(Path.cwd()).read_text(path, MAX_WHOLE_BYTES)
    if text.lstrip().startswith("["):
        return enumerate(decode(text.encode(), list[dict[str, Any]]), 1)
    if text.lstrip().startswith("{"):
        return json_lines(text.encode().splitlines())

    def is_id(heading: str) -> bool:
        return _column(heading) in _ROLES["id"]

    lines = list(text_lines(text, name, is_id))
    if not text.endswith(("\n", "\r")) and len(lines[-1][1]) < len(lines[0][1]):
        raise ValueError("the last row is shorter than the header")
    return named_rows(lines, name, is_id, "an `id` column")


@lru_cache(1000)
def _column(heading: str) -> str:
    return heading.strip().lower().replace(" ", "_")


def _flat(row: dict[str, Any]) -> dict[str, Any]:
    """A row by column, where the keys of `scores` and `metadata` are columns too."""
    cells: dict[str, Any] = {}
    for heading, value in row.items():
        if (column := _column(heading)) in ("scores", "metadata") and isinstance(value, dict):
            cells |= {f"{column}.{key}": child for key, child in value.items()}
        else:
            cells[column] = value
    return cells


def _tells_apart(column: str, ids: list[str], lines: list[tuple[int, dict[str, Any]]]) -> bool:
    """Whether some id has results under more than one value of the column."""
    values = (as_text(cells.get(column)) for _, cells in lines)
    return len(set(zip(ids, values, strict=True))) > len(set(ids))


def _holds_scores(column: str, lines: list[tuple[int, dict[str, Any]]]) -> bool:
    """Whether a column is named as a score, or most of its values read as one."""
    if column == "score" or column.startswith(("scores.", "metadata.")):
        return not column.startswith("metadata.")
    kinds = Counter(type(_number(cells.get(column))) for _, cells in lines)
    return kinds[float] > kinds[type(ABSENT)]


def _word(cell: Any) -> str:
    return "?" if isinstance(cell, (dict, list)) else str(cell).strip().lower()


def _number(cell: Any) -> Any:
    """A cell as a number; None if it says that there is none, and ABSENT if it is other text."""
    return _parse_number(_word(cell))


@lru_cache(1000)
def _parse_number(word: str) -> Any:
    if found := _NUMBER.fullmatch(word):
        number = float(word.rstrip("% ").replace(",", ".")) / (100 if found["percent"] else 1)
        return number if math.isfinite(number) else ABSENT
    return None if word in _NO_VALUE else _WORDS.get(word, ABSENT)


FORMAT = Format(
    tool="tabular",
    recognises=bool,
    read=read,
    repeats="write five rows for each `id`, each from a call of its own",
    blind_spots="edits to how the scores are worked out, or whether a model gave them",
    command="python evaluate.py {file}",
)
