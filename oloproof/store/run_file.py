"""The run file: one JSON document holding all that a comparison needs."""

import os
from pathlib import Path

import msgspec

from oloproof.model.errors import ConfigError
from oloproof.model.files import MB, ProjectFiles
from oloproof.model.run import Run

SCHEMA = "oloproof.run/v1"
MAX_RUN_FILE_BYTES = 4096 * MB


class _Envelope(msgspec.Struct):
    schema: str
    run: msgspec.Raw = msgspec.Raw(b"null")


def encode_run(run: Run) -> bytes:
    return msgspec.json.encode({"schema": SCHEMA, "run": run})


def decode_run(data: bytes, name: str) -> Run:
    try:
        envelope = msgspec.json.decode(data, type=_Envelope)
        if envelope.schema != SCHEMA:
            raise ConfigError(
                f"{name}: its format is {envelope.schema[:60]!r}, and this version reads "
                f"{SCHEMA!r}. Pass a file written by `--out`, or upgrade Oloproof."
            )
        return msgspec.json.decode(envelope.run, type=Run)
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError) as error:
        raise ConfigError(
            f"{name}: not a whole run file ({error}). Write it again with `oloproof run --out`."
        ) from None


def read_run(path: Path) -> Run:
    return decode_run(ProjectFiles(Path.cwd()).read_bytes(path, MAX_RUN_FILE_BYTES), str(path))


def write_file(path: Path, data: bytes) -> None:
    """Replace `path` in one step, so that a kill never leaves half a file."""
    try:
        if path.exists() and not path.is_file():
            path.write_bytes(data)  # A device or a pipe must not be replaced.
            return
        path = path.resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
        partial.write_bytes(data)
        partial.replace(path)
    except OSError as error:
        raise ConfigError(
            f"{path}: cannot be written ({error.strerror}). Choose another path."
        ) from None
