"""Read Inspect's logs: `.eval` archives and JSON."""

import re
import struct
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Any, BinaryIO

import msgspec
import zstandard

from oloproof.files import MB
from oloproof.importers.formats import (
    MAX_RESULT_BYTES,
    Format,
    Part,
    ResultsFile,
    Row,
    Score,
    decode,
    parse_time,
    split_list,
)
from oloproof.model.values import ABSENT, as_text, digest, lookup

MAX_RATIO = 200
"""How many times its own size an archive may unpack to, once that is over 256 MB."""
_ZSTANDARD = 93
_GRADES = {"c": 1, "p": 0.5, "i": 0, "n": 0, "yes": 1, "no": 0, "true": 1, "false": 0}


class _Json(msgspec.Struct, gc=False):
    pass


class _Score(_Json):
    value: Any = None
    explanation: str | None = None


class _Given(_Json):
    metadata: dict[str, Any] | None = None


class _Event(_Json):
    event: str = ""
    type: Any = None
    name: Any = None
    sample: _Given | None = None


class _Message(_Json):
    content: Any = None


class _Choice(_Json):
    message: _Message


class _Output(_Json):
    choices: list[_Choice] = []


class _Error(_Json):
    message: str = ""


class _Sample(_Json):
    id: int | str
    epoch: int
    input: Any
    target: Any = ""
    choices: Any = None
    metadata: dict[str, Any] | None = None
    output: _Output | None = None
    scores: dict[str, _Score] | None = None
    error: _Error | None = None
    error_retries: list[_Json] | None = None
    events: list[_Event] = []


class _Spec(_Json):
    task: str
    model: str
    created: str | None = None
    task_args: dict[str, Any] = {}
    scorers: list[dict[str, Any]] | None = None


class _Totals(_Json):
    total_samples: int = 0


class _Log(_Json):
    status: str
    eval: _Spec
    results: _Totals | None = None
    invalidated: bool = False
    samples: list[_Sample] | None = None


def read(file: ResultsFile) -> Iterator[Row]:
    with file.path.open("rb") as stream:
        if stream.read(2) == b"PK":
            yield from _rows(file, *_open_archive(file, stream))
            return
    outline, pieces = split_list(file, "samples", depth=1)
    log = decode(outline, _Log)
    samples = (sample for piece in pieces for sample in decode(piece, list[_Sample]))
    yield from _rows(file, log, chain(log.samples or (), samples))


def _rows(file: ResultsFile, log: _Log, samples: Iterable[_Sample]) -> Iterator[Row]:
    if log.status != "success" or log.invalidated:
        state = "invalidated" if log.invalidated else log.status[:20]
        raise file.error(
            f"the evaluation did not finish (its status is `{state}`). Run it again, with "
            "`--no-fail-on-error` if one sample's error should not end it."
        )
    spec, count = log.eval, 0
    file.made = parse_time(spec.created)
    file.run_of = digest(spec.task, spec.model, spec.task_args)
    system = Part("model", spec.model), Part("arguments", "", digest(spec.task_args))
    scorers = [(each.get("name"), each.get("options")) for each in spec.scorers or ()]
    grading = digest(sorted(map(digest, scorers)))
    for sample in samples:
        count += 1
        yield _row(sample, file, spec.task, system, grading)
    if count < (total := log.results.total_samples if log.results else 0):
        raise file.error(
            f"holds {count:,} of its {total:,} samples. Run it again, without `--no-log-samples`."
        )


def _row(
    sample: _Sample, file: ResultsFile, task: str, system: tuple[Part, ...], grading: str
) -> Row:
    metadata, scorer = None, None
    for event in sample.events:
        if event.event == "sample_init" and event.sample:
            metadata = event.sample.metadata or {}  # As the dataset gave it, before any solver.
        elif event.type == "scorer":
            scorer = event.name
        elif event.event == "model" and isinstance(scorer, str):
            file.model_graded.add(scorer)
    asked = sample.input
    if isinstance(asked, list):
        asked = [{key: message.get(key) for key in ("role", "content")} for message in asked]
    if sample.choices:
        asked = {"question": asked, "choices": sample.choices}
    answers = sample.output.choices if sample.output else []
    return Row(
        # Inspect numbers samples by their position unless they have ids, so a number is no name.
        name=sample.id if isinstance(sample.id, str) else f"sample-{digest(asked)[:8]}",
        scores=dict(_scores(sample.scores or {}, file)),
        input=asked,
        expected=sample.target or ABSENT,
        checks=digest(grading, metadata),
        metadata=(sample.metadata or {}) if metadata is None else metadata,
        output=_text(answers[0].message.content) if answers else None,
        error=sample.error.message if sample.error else None,
        task=task,
        system=system,
        repeat=sample.epoch,
        retries=len(sample.error_retries or ()),
    )


def _text(content: Any) -> Any:
    if not isinstance(content, list):
        return content
    return "\n".join(as_text(part["text"]) for part in content if lookup(part, "type") == "text")


def _scores(scores: dict[str, _Score], file: ResultsFile) -> Iterator[tuple[str, Score]]:
    """A scorer that gives several values makes a metric of each, named SCORER.KEY."""
    for scorer, score in scores.items():
        why, by_model = score.explanation or "", scorer in file.model_graded
        by_model |= scorer.startswith("model_graded")
        values = score.value if isinstance(score.value, dict) else {"": score.value}
        for key, given in values.items():
            name, value = f"{scorer}.{key}".rstrip("."), _number(given)
            if by_model:
                file.model_graded.add(name)
            # Older versions score an answer as wrong when the grader gave no grade.
            if why.startswith("Grade not found in model output"):
                value = None
            if value == 1:
                yield name, Score(value)
            else:
                yield name, Score(value, rationale=why) if by_model else Score(value, why)
            if value is None and given is not None:
                file.left_out.add(name)


def _number(value: Any) -> float | None:
    try:
        return float(_GRADES.get(value.lower(), value) if isinstance(value, str) else value)
    except (TypeError, ValueError, OverflowError):
        return None


def _open_archive(file: ResultsFile, stream: BinaryIO) -> tuple[_Log, Iterator[_Sample]]:
    try:
        # A sample that was written again appears twice, and the later entry counts.
        entries = {entry.filename: entry for entry in zipfile.ZipFile(stream).infolist()}
    except (zipfile.BadZipFile, NotImplementedError):
        raise ValueError("the archive is cut off or damaged") from None
    samples = [entry for name, entry in entries.items() if name.startswith("samples/")]
    if "header.json" not in entries:
        if "_journal/start.json" in entries:
            raise file.error("the evaluation did not finish. Run it again.")
        raise file.error("an archive, but not an Inspect log. Unpack it, or save a table as CSV.")
    sizes = [entry.file_size for entry in (entries["header.json"], *samples)]
    allowed = max(256 * MB, MAX_RATIO * file.path.stat().st_size)
    if max(sizes) > MAX_RESULT_BYTES or sum(sizes) > allowed:
        raise file.error(
            f"would unpack to {sum(sizes) // MB:,} MB. The limits are {MAX_RESULT_BYTES // MB} MB "
            f"a sample and {MAX_RATIO} times the archive's size. Use `--log-format json`."
        )
    unpack = partial(_unpack, stream, zstandard.ZstdDecompressor())
    log = decode(unpack(entries["header.json"]), _Log)
    return log, (decode(unpack(entry), _Sample) for entry in samples)


def _unpack(
    stream: BinaryIO, unpacker: zstandard.ZstdDecompressor, entry: zipfile.ZipInfo
) -> bytes:
    """Read an entry, up to its stated size. `zipfile` knows Zstandard only from Python 3.14."""
    try:
        stream.seek(entry.header_offset + 26)
        stream.seek(sum(struct.unpack("<HH", stream.read(4))), 1)
        data, limit = stream.read(min(entry.compress_size, MAX_RESULT_BYTES)), entry.file_size + 1
        if entry.compress_type == _ZSTANDARD:
            data = unpacker.stream_reader(data, read_across_frames=True).read(limit)
        elif entry.compress_type == zipfile.ZIP_DEFLATED:
            data = zlib.decompressobj(-zlib.MAX_WBITS).decompress(data, limit)
    except (zstandard.ZstdError, zlib.error, struct.error):
        data = b""
    if len(data) != entry.file_size or zlib.crc32(data) != entry.CRC:
        raise ValueError("an entry of the archive is damaged")
    return data


FORMAT = Format(
    tool="Inspect",
    recognises=re.compile(r'(?s)PK[\3\5]|\{.*?"eval"\s*:\s*\{[^{]*"(task_id|run_id|task)"').match,
    read=read,
    repeats="run Inspect with `--epochs 5`",
    blind_spots="edits to a scorer's own code",
    usual_names=r"\.eval$|(^|/)logs/",
    command="inspect eval --no-fail-on-error --log-dir {folder}",
)
