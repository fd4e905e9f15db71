"""The run file: one JSON document holding all that a comparison needs."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec
from msgspec.structs import asdict, replace

from oloproof.model.errors import ConfigError
from oloproof.model.evidence import CaseRecord
from oloproof.model.files import MB, Content, ProjectFiles, chunks_of
from oloproof.model.run import Run
from oloproof.store.decoding import decode_cases

SCHEMA = "oloproof.run/v1"
MAX_RUN_FILE_BYTES = 4096 * MB
_CASES_A_CHUNK = 100


class _Envelope(msgspec.Struct):
    schema: str
    run: msgspec.Raw = msgspec.Raw(b"null")


class _RunWithRawCases(Run, frozen=True, kw_only=True):
    cases: tuple[msgspec.Raw, ...]  # type: ignore[assignment]


def encode_run(run: Run) -> Iterator[bytes]:
    """In chunks, so that the file is never whole in memory."""
    header = msgspec.json.encode({"schema": SCHEMA, "run": replace(run, cases=())})
    before, opening, after = header.partition(b'"cases":[')
    yield before + opening
    for start in range(0, len(run.cases), _CASES_A_CHUNK):
        cases = msgspec.json.encode(run.cases[start : start + _CASES_A_CHUNK])
        yield b"," * bool(start) + cases[1:-1]
    yield after


def decode_run(data: bytes, name: str, beside: Iterable[CaseRecord] = ()) -> Run:
    try:
        envelope = msgspec.json.decode(data, type=_Envelope)
        if envelope.schema != SCHEMA:
            raise ConfigError(
                f"{name}: its format is {envelope.schema[:60]!r}, and this version reads "
                f"{SCHEMA!r}. Pass a file written by `--out`, or upgrade Oloproof."
            )
        run = msgspec.json.decode(envelope.run, type=_RunWithRawCases)
        fields = asdict(run)
        fields["cases"] = decode_cases(run.cases, beside)
        return Run(**fields)
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError) as error:
        raise ConfigError(
            f"{name}: not a whole run file ({error}). Write it again with `oloproof run --out`."
        ) from None


def read_run(path: Path, beside: Iterable[CaseRecord] = ()) -> Run:
    data = ProjectFiles(Path.cwd()).read_bytes(path, MAX_RUN_FILE_BYTES)
    return decode_run(data, str(path), beside)


def write_file(path: Path, content: Content) -> None:
    """Replace `path` in one step, so that a kill never leaves half a file."""
    try:
        if path.exists() and not path.is_file():
            _write(path, content)  # A device or a pipe must not be replaced.
            return
        path = path.resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
        _write(partial, content)
        partial.replace(path)
    except OSError as error:
        raise ConfigError(
            f"{path}: cannot be written ({error.strerror}). Choose another path."
        ) from None


def _write(path: Path, content: Content) -> None:
    with path.open("wb") as file:
        file.writelines(chunks_of(content))
