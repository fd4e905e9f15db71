"""The run file: one JSON document that holds all that a comparison needs."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec
from msgspec.structs import asdict, replace

from oloproof.egress import restrict
from oloproof.files import MB, ProjectFiles, write_file
from oloproof.model.case import CaseRecord
from oloproof.model.errors import ConfigError
from oloproof.model.run import Run

decode_case = msgspec.json.Decoder(CaseRecord).decode
_encode = msgspec.json.Encoder().encode


def decode_cases(
    stored: Iterable[bytes | msgspec.Raw], beside: Iterable[CaseRecord] = ()
) -> tuple[CaseRecord, ...]:
    """`beside` are the cases that these will be compared with, which mostly ask the same."""
    twins = {record.id: record for record in beside}
    records: list[CaseRecord] = []
    try:
        for record in map(decode_case, stored):
            records.append(_sharing(record, twins.get(record.id)))
    except msgspec.ValidationError as error:
        raise msgspec.ValidationError(f"in `$.cases[{len(records)}]`: {error}") from None
    return tuple(records)


def _sharing(record: CaseRecord, twin: CaseRecord | None) -> CaseRecord:
    # As JSON, since Python takes 1, 1.0 and true for equal.
    if twin is None or _encode(asked := _question(twin)) != _encode(_question(record)):
        return record
    return replace(record, **asked)


def _question(record: CaseRecord) -> dict[str, object]:
    return {
        "id": record.id,
        "input_digest": record.input_digest,
        "reference_digest": record.reference_digest,
        "case": record.case,
    }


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


def save_run(run: Run, path: Path) -> None:
    """A run file is made to travel, so it keeps to the suite's `egress` if there is one."""
    write_file(path, encode_run(run if run.egress is None else restrict(run, run.egress)))
