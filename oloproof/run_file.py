"""The run file: one JSON document that holds all that a comparison needs."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import msgspec
from msgspec.structs import asdict, replace

from oloproof.egress import restrict
from oloproof.files import MB, ProjectFiles, check_output, write_file
from oloproof.model.case import Attempt, CaseRecord, Failure, Usage, Verdict
from oloproof.model.errors import ConfigError
from oloproof.model.run import Run

SCHEMA = "oloproof.run/v2"
MAX_RUN_FILE_BYTES = 4096 * MB

_SCHEMA_1 = "oloproof.run/v1"
_CASES_PER_CHUNK = 100
_SUPERSEDED = b'{"superseded":true,'

decode_case = msgspec.json.Decoder(CaseRecord).decode
_encode = msgspec.json.Encoder().encode


class _Envelope(msgspec.Struct):
    schema: str
    run: msgspec.Raw = msgspec.Raw(b"null")
    superseded: bool = False
    """A later run was to replace this file, and did not."""


class _RunWithRawCases(Run, frozen=True, kw_only=True):
    cases: tuple[msgspec.Raw, ...]  # type: ignore[assignment]


def save_run(run: Run, path: Path) -> None:
    """Write a run file. It is made to travel, so it keeps to the suite's `egress`."""
    write_file(path, encode_run(run if run.egress is None else restrict(run, run.egress)))


def encode_run(run: Run) -> Iterator[bytes]:
    """The file's content in chunks, so that it is never whole in memory."""
    header = _encode({"schema": SCHEMA, "run": replace(run, cases=())})
    before, opening, after = header.partition(b'"cases":[')
    yield before + opening
    for start in range(0, len(run.cases), _CASES_PER_CHUNK):
        if start:
            yield b","
        yield _encode(run.cases[start : start + _CASES_PER_CHUNK])[1:-1]
    yield after


def claim_run_file(path: Path, others: Iterable[object]) -> None:
    """Check that a new run may be written to `path`, and mark any run there as superseded.

    If the new run then fails, the old one still serves as a baseline, but cannot be taken for it.
    """
    check_output(path, "run file", others)
    data = path.read_bytes() if path.is_file() else b""
    if data.strip() and not data.startswith(_SUPERSEDED):
        write_file(path, iter([_SUPERSEDED, data.partition(b"{")[2]]))


def read_run(
    path: Path, beside: Iterable[CaseRecord] = (), warn: Callable[[str], None] | None = None
) -> Run:
    data = ProjectFiles(Path.cwd()).read_bytes(path, MAX_RUN_FILE_BYTES)
    return decode_run(data, str(path), beside, warn)


def decode_run(
    data: bytes,
    name: str,
    beside: Iterable[CaseRecord] = (),
    warn: Callable[[str], None] | None = None,
) -> Run:
    """Read a run file of any version. A superseded one is refused, unless `warn` is given."""
    try:
        envelope = msgspec.json.decode(data, type=_Envelope)
        if envelope.schema not in (SCHEMA, _SCHEMA_1):
            raise ConfigError(
                f"{name}: its format is {envelope.schema[:60]!r}, and this version reads "
                f"{SCHEMA!r}. Pass a file written by `--out`, or upgrade Oloproof."
            )
        fields = asdict(msgspec.json.decode(envelope.run, type=_RunWithRawCases))
        fields["cases"] = decode_cases(fields["cases"], beside)
        run = Run(**fields)
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError) as error:
        raise ConfigError(
            f"{name}: not a whole run file ({error}). Write it again with `oloproof run --out`."
        ) from None
    if envelope.superseded:
        problem = f"{name} holds the earlier run {run.id}: the run that was to replace it failed."
        if warn is None:
            raise ConfigError(f"{problem} It can only be a baseline. Run again.")
        warn(problem)
    if envelope.schema == _SCHEMA_1:
        return replace(run, cases=tuple(upgrade_case(record, run) for record in run.cases))
    return run


def decode_cases(
    stored: Iterable[bytes | msgspec.Raw], beside: Iterable[CaseRecord] = ()
) -> tuple[CaseRecord, ...]:
    """Decode cases. Content that equals that of a case in `beside` is held in memory once."""
    twins = {record.id: record for record in beside}
    records: list[CaseRecord] = []
    try:
        for record in map(decode_case, stored):
            twin = twins.get(record.id)
            # Compared as JSON, since Python takes 1, 1.0 and true for equal.
            if twin and _encode(content := _content(twin)) == _encode(_content(record)):
                records.append(replace(record, **content))
            else:
                records.append(record)
    except msgspec.ValidationError as error:
        raise msgspec.ValidationError(f"in `$.cases[{len(records)}]`: {error}") from None
    return tuple(records)


def _content(record: CaseRecord) -> dict[str, object]:
    return {key: getattr(record, key) for key in ("id", "input_digest", "reference_digest", "case")}


def upgrade_case(record: CaseRecord, run: Run) -> CaseRecord:
    """Bring a case of `run` from version 1 of the formats to version 2.

    Token counts move from a verdict's facts to its usage. A judge's verdict on an output that
    was scrubbed becomes missing, because version 1 showed the judge the scrubbed text.
    """
    judged = {metric.id for metric in run.metrics if metric.judged}

    def upgrade(attempt: Attempt) -> Attempt:
        verdicts = {name: _with_usage(verdict) for name, verdict in attempt.verdicts.items()}
        if was_masked(attempt):
            failure = Failure("MaskedOutput", "an earlier release showed the judge masked text")
            for name in judged & verdicts.keys():
                verdicts[name] = replace(verdicts[name], outcome="missing", failure=failure)
        return Attempt(attempt.execution, verdicts)

    if not any(metric.judged or metric.served_by for metric in run.metrics):
        return record
    return replace(record, attempts=tuple(map(upgrade, record.attempts)))


def was_masked(attempt: Attempt) -> bool:
    """Whether text was removed from the output. The bytes of a recorded file do not count."""
    execution = attempt.execution
    return execution.scrubbed and not any(item.role == "output" for item in execution.media)


def _with_usage(verdict: Verdict) -> Verdict:
    tokens = {name: int(n) for name, n in verdict.facts.items() if name.endswith("_tokens")}
    if not tokens:
        return verdict
    facts = {name: value for name, value in verdict.facts.items() if name not in tokens}
    return replace(verdict, facts=facts, usage=Usage(calls=1, **tokens))
