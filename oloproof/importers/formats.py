"""What each format's reader provides, how files reach their reader, and what reports say of it."""

import glob
import json
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec
import webencodings

from oloproof.files import MB, ProjectFiles
from oloproof.importers import FORMATS
from oloproof.model.errors import ConfigError
from oloproof.model.result import Result
from oloproof.model.values import ABSENT, Record
from oloproof.report.escape import quote
from oloproof.report.figures import counted, listing

MAX_FILES = 1000
MAX_FILE_BYTES = 4096 * MB
MAX_WHOLE_BYTES = 512 * MB
"""The most that is held in memory at once. Files that can be read in pieces may be larger."""
MAX_RESULT_BYTES = 128 * MB
PASSED = "passed"
DEFAULT_POLICY = "the default policy"
_CHUNK = 4 * MB

T = TypeVar("T")


class Score(Record, frozen=True):
    value: float | None
    """True or 1 for a pass, False or 0 for a failure, and None if grading gave no result."""
    reason: str = ""
    rationale: str = ""
    """A reason that a model wrote, which `egress` treats separately."""


class Part(NamedTuple):
    """One of the things that make up a system under test, such as its provider or its prompt."""

    kind: str
    label: str
    """What the user calls it. If it is empty or shared, its position names it."""
    identity: str = ""


class Row(Record, frozen=True):
    """One result: one try at one test, by one system."""

    name: str
    """Stays the same when tests are reordered."""
    scores: dict[str, Score] = {}
    """By metric. `passed` is the tool's own overall verdict, if it gives one."""
    input: Any = ABSENT
    expected: Any = ABSENT
    checks: str = ""
    """A digest of all else that decides the verdict, so that an edit to it needs review."""
    metadata: dict[str, Any] = {}
    output: Any = None
    error: str | None = None
    skipped: bool = False
    task: str = ""
    system: tuple[Part, ...] = ()
    repeat: int | None = None
    """Which repeat it is, if the file says. Rows that are alike in this too are copies."""
    retries: int = 0
    group_id: str | None = None


@dataclass
class ResultsFile:
    """What is known of one file. Its reader fills this in while it gives the rows."""

    path: Path
    made: datetime | None = None
    run_of: str = ""
    """What was run, if a second file for the same thing can only be from another time."""
    systems: list[tuple[Part, ...]] = field(default_factory=list)
    """In the tool's own order, if the rows may come in another."""
    gated: list[str] = field(default_factory=list)
    """The metrics that the default policy holds. Empty for all of them."""
    model_graded: set[str] = field(default_factory=set)
    lower_is_better: set[str] = field(default_factory=set)
    left_out: set[str] = field(default_factory=set)
    cached: int = 0
    unchecked: int = 0

    def error(self, problem: str) -> ConfigError:
        return ConfigError(f"{label(self.path)}: {problem}")

    def lines(self) -> Iterator[bytes]:
        with self.path.open("rb") as stream:
            yield from iter(lambda: stream.readline(MAX_RESULT_BYTES), b"")


class Format(NamedTuple):
    tool: str
    recognises: Callable[[str], object]
    """Takes the start of a file, as text."""
    read: Callable[[ResultsFile], Iterable[Row]]
    repeats: str
    """How to get several results for each test."""
    blind_spots: str
    """The changes to a suite that its results do not show."""
    usual_names: str = ""
    """A pattern for its files' names, by which `init` chooses `command`."""
    command: str = ""
    scores_vary: bool = False
    """Each test has its own metrics. Otherwise a score that a row lacks is missing."""


@cache
def all_formats() -> dict[str, Format]:
    found = [import_module(f"{__package__}.{name}").FORMAT for name in FORMATS]
    return {each.tool: each for each in found}


def label(path: Path) -> str:
    return ProjectFiles(Path.cwd()).label(path)


def find_files(patterns: Sequence[str], root: Path) -> list[Path]:
    """The files that the patterns match. Each pattern must match at least one."""
    found: dict[Path, None] = {}
    for pattern in patterns:
        text = pattern.strip().replace("\\", "/")
        # Unlike `Path.glob`, this takes absolute patterns too.
        matches = glob.glob(text, root_dir=root, recursive=True)  # noqa: PTH207
        names = [text] if (root / text).is_file() else matches
        if not (files := [root / name for name in sorted(names) if (root / name).is_file()]):
            remedy = "Did the tool run, and write its results there?"
            if text and (root / text).is_dir():
                remedy = f"It is a folder: name its files, as in `{text.rstrip('/')}/*.eval`."
            raise ConfigError(f"`{pattern}`: there is no such results file. {remedy}")
        found |= dict.fromkeys(path.resolve() for path in files)
    if len(found) > MAX_FILES:
        raise ConfigError(f"`results` matches more than {MAX_FILES:,} files. Narrow the pattern.")
    return list(found)


def recognise(file: ResultsFile) -> Format:
    if file.path.stat().st_size > MAX_FILE_BYTES:
        raise file.error(f"larger than the limit of {MAX_FILE_BYTES // MB:,} MB. Split the run.")
    with file.path.open("rb") as stream:
        head = webencodings.decode(stream.read(MB), "utf-8")[0].lstrip()
    if not head:
        raise file.error("the file is empty. Did the tool finish? Run it again.")
    return next(each for each in all_formats().values() if each.recognises(head))


def read_whole(file: ResultsFile) -> bytes:
    return ProjectFiles(Path.cwd()).read_bytes(file.path, MAX_WHOLE_BYTES)


def decode(data: bytes, shape: type[T]) -> T:
    """Parse JSON as tools write it, where NaN counts as null. Raises ValueError."""
    try:
        return msgspec.json.decode(data, type=shape)
    except msgspec.ValidationError:
        raise
    except (msgspec.DecodeError, UnicodeDecodeError):
        # Python's parser also takes NaN, half a surrogate pair, a byte-order mark and UTF-16.
        value = json.loads(data, parse_constant=lambda _: None)
        clean = json.dumps(value, ensure_ascii=False).encode(errors="replace")
        return msgspec.json.decode(clean, type=shape)


def json_lines(lines: Iterable[bytes]) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each line that is not blank, with its number."""
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                yield number, decode(line, dict[str, Any])
        except ValueError:
            raise ValueError(f"line {number} is not one whole JSON object") from None


def split_list(file: ResultsFile, key: str, depth: int) -> tuple[bytes, Iterator[bytes]]:
    """Take the list of objects under `key` out of a JSON file, so that it can be read in pieces.

    Returns the document with that list emptied, and the pieces, each a JSON list. It relies on
    the two-space indentation that the tools write. Any other file is returned whole.
    """
    indent = b"\n" + b"  " * depth
    opening, closing = indent + f'"{key}": [\n'.encode(), indent + b"]"
    start = _find(file.path, opening, 0)
    if start is None:
        return read_whole(file), iter(())
    start += len(opening)
    if (end := _find(file.path, closing, start - 1)) is None:
        raise ValueError(f"the list `{key}` does not end")
    if (rest := file.path.stat().st_size - end) + start > MAX_WHOLE_BYTES:
        return read_whole(file), iter(())

    def pieces(left: int) -> Iterator[bytes]:
        with file.path.open("rb") as stream:
            stream.seek(start)
            pending = b""
            while left > 0 and (chunk := stream.read(min(left, max(_CHUNK, len(pending))))):
                left -= len(chunk)
                done, boundary, pending = (pending + chunk).rpartition(indent + b"  },")
                if boundary:
                    yield b"[%b}]" % done
                if len(pending) > MAX_RESULT_BYTES:
                    raise ValueError(f"one result is larger than {MAX_RESULT_BYTES // MB} MB")
            yield b"[%b]" % pending

    with file.path.open("rb") as stream:
        head = stream.read(start)
        stream.seek(end)
        return head + stream.read(rest), pieces(end - start)


def _find(path: Path, text: bytes, position: int) -> int | None:
    with path.open("rb") as stream:
        while stream.seek(position) >= 0 and len(chunk := stream.read(_CHUNK)) >= len(text):
            if (found := chunk.find(text)) >= 0:
                return position + found
            position += len(chunk) - len(text) + 1
    return None


def parse_time(text: str | None) -> datetime | None:
    try:
        return datetime.fromisoformat(text or "")
    except ValueError:
        return None


def notes(result: Result) -> Iterator[str]:
    """What a reader must know to trust a decision on imported results."""
    imported, rules = result.run.imported, result.run.policy.rules
    assert imported

    def named(names: Iterable[str]) -> str:
        return listing([quote(name) for name in dict.fromkeys(names)], 3)

    if rules and all(rule.place == DEFAULT_POLICY for rule in rules):
        each = ", for each variant" if any(rule.scope for rule in rules) else ""
        yield (
            f"There is no policy file, so the default decides on {named(r.metric for r in rules)}"
            f"{each}: no case may do worse, unless the loss is shown to be under 5 points."
        )
    if imported.model_graded:
        yield f"A model graded {named(imported.model_graded)}. Oloproof has not validated it."
    if skipped := imported.skipped:
        yield f"{counted(len(skipped), 'test')} skipped, and not counted: {named(skipped)}."
    if imported.unchecked:
        yield f"{counted(imported.unchecked, 'result')} passed with no assertion to fail."
    if imported.cached:
        yield f"{counted(imported.cached, 'answer')} came from the tool's cache, not the system."
    if imported.left_out:
        yield (
            f"Not measured, since the values are not numbers from 0 to 1: "
            f"{named(imported.left_out)}. Give a range under {quote('scores')} to add one."
        )


def small_print(result: Result) -> Iterator[str]:
    imported, found = result.run.imported, _format_of(result)
    assert imported
    yield f"Read from {found.tool} results, which do not show {found.blind_spots}."
    if imported.folded:
        yield (
            f"{counted(imported.folded, 'case')} had more repeats than the others. Those were "
            "combined, and count as a pass only if all of them passed."
        )


def repeat_advice(result: Result) -> str:
    before, option, after = _format_of(result).repeats.split("`")
    return (
        f"To tell a real drop from noise, {before}{quote(option)}{after}, "
        "both on the base branch and here."
    )


def _format_of(result: Result) -> Format:
    """The last format stands in for one that this version does not know."""
    formats, imported = all_formats(), result.run.imported
    return formats.get(imported.tool if imported else "") or [*formats.values()][-1]


def workflow_command(pattern: str) -> str:
    """A shell command that probably writes these results, for a new workflow to start from."""
    found = next(f for f in all_formats().values() if re.search(f.usual_names, pattern))
    folder = re.split(r"[*?\[]", pattern)[0].rpartition("/")[0] or "."
    # Quote all but the wildcards, which the shell must expand.
    old = "*".join(shlex.quote(part) if part else "" for part in pattern.split("*"))
    command = found.command.format(file=shlex.quote(pattern), folder=shlex.quote(folder))
    return f"rm -f -- {old}\n{command}"
