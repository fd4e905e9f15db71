"""What `push`, `pull` and `collect` exchange with a workspace."""

import re
from hashlib import sha256
from typing import Literal, TypeVar

import msgspec

from oloproof.model.errors import ConfigError
from oloproof.model.evidence import CaseRecord
from oloproof.model.files import MB
from oloproof.model.record import Record
from oloproof.model.run import Run
from oloproof.privacy.secrets import excerpt
from oloproof.report.html_case import content_slots, note_slots

API = "/api/v1"
MAX_PUSH_BYTES = 512 * MB
Part = Literal["content", "notes"]
T = TypeVar("T")

_ORIGIN = re.compile(r"(https?)://([a-z0-9._-]+|\[[0-9a-f:]+\])(?::(\d{1,5}))?/?")
_LOOPBACK = re.compile(r"localhost|127(\.\d+){3}|\[::1\]")


class Push(Record, frozen=True):
    run: Run
    seals: list[tuple[str, str]]
    """For each case, the sha256 of the content and of the notes that a collector will serve."""


class Receipt(Record, frozen=True):
    stored_run: str


class Collector(Record, frozen=True):
    url: str
    projects: list[str]


class Trust(Record, frozen=True):
    """Whose tickets a collector is to honour."""

    origin: str
    public_key: dict[str, str]
    """A JSON Web Key."""


class WorkspaceLabel(Record, frozen=True):
    run: str
    criterion: str
    key: str
    passed: bool | None
    """None once the label is undone."""
    by: str
    at: str


def document(part: Part, record: CaseRecord, run: Run) -> bytes:
    """The notes are apart, so that a blind reviewer's browser never holds them."""
    slots = content_slots(record, run) if part == "content" else note_slots(record)
    return msgspec.json.encode(slots, order="sorted")


def seal(record: CaseRecord, run: Run) -> tuple[str, str]:
    content, notes = document("content", record, run), document("notes", record, run)
    return sha256(content).hexdigest(), sha256(notes).hexdigest()


def decode(data: bytes, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(data, type=kind)
    except (ValueError, RecursionError) as error:
        raise ConfigError(
            f"The message is not one that this version reads ({excerpt(str(error), 120)}). Check "
            "the workspace's address, and use one version of Oloproof on both sides."
        ) from None


def origin(url: str, option: str) -> str:
    """The address as a browser writes it in an Origin header."""
    match = _ORIGIN.fullmatch(url.strip().lower())
    if not match or int(match[3] or 0) > 65535:
        raise ConfigError(f"{option} takes an address with no path, such as https://evals.example.")
    scheme, host, port = match.groups()
    if scheme == "http" and not _LOOPBACK.fullmatch(host):
        raise ConfigError(
            f"{option} must be an https:// address unless it is on loopback: tokens and tickets "
            "would travel in the clear, and browsers check a sha256 only on secure pages."
        )
    usual = port in (None, "443" if scheme == "https" else "80")
    return f"{scheme}://{host}" + ("" if usual else f":{port}")
