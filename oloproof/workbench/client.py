"""How `push`, `pull` and collectors talk to a workspace."""

import os
import re
from collections import defaultdict
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Literal, TypeVar

import httpx
import msgspec

from oloproof.egress import egress_of, is_content, restrict, restrict_result
from oloproof.engine.comparison import compare_runs, remembered_baseline
from oloproof.engine.loop import run_to_end
from oloproof.engine.stored_runs import Deciding, decide_stored
from oloproof.files import MB
from oloproof.http_client import Client, Reply
from oloproof.judges.labels import save_labels
from oloproof.model.case import CaseRecord
from oloproof.model.errors import ConfigError, MissingEvidenceError, OloproofError
from oloproof.model.result import Result
from oloproof.model.run import Egress, Observer, Run
from oloproof.model.validation import Draw, Label
from oloproof.model.values import Record
from oloproof.report.html import content_slots, note_slots
from oloproof.report.view import Row, Ruling, summarise
from oloproof.secrets import excerpt, register
from oloproof.settings import validate
from oloproof.store import open_store
from oloproof.suite.config import Config
from oloproof.suite.suite import read_config

API = "/api/v1"
MAX_PUSH_BYTES = 512 * MB
Part = Literal["content", "notes"]
T = TypeVar("T")

_ORIGIN = re.compile(r"(https?)://([a-z0-9._-]+|\[[0-9a-f:]+\])(?::(\d{1,5}))?/?")
_LOOPBACK = re.compile(r"localhost|127(\.\d+){3}|\[::1\]")
_REFUSALS = {
    401: "OLOPROOF_TOKEN is wrong or revoked, or was made for another workspace. On the server, "
    "run `oloproof workspace add NAME` with the same --data as `workspace serve`.",
    413: "a proxy refused the size of the request. Raise its limit (nginx: client_max_body_size).",
    502: "a proxy answered that it cannot reach the workspace. Is the workspace running?",
}


class Decided(Record, frozen=True):
    """The fields of a `Summary` that state the decision. They hold no case's content."""

    gate: str
    exit_code: int
    verdict: str
    cause: str
    steps: list[str]
    rulings: list[Ruling]
    rows: list[Row]


class Push(Record, frozen=True):
    run: Run
    seals: list[tuple[str, str]]
    """For each case, the sha256 of the content and of the notes that a collector will serve."""
    decided: Decided | None = None
    """Sent if a metric reads numbers in the outputs, which the workspace may not receive."""


class Receipt(Record, frozen=True):
    stored_run: str
    lacking_baseline: str | None = None
    """The id of the run's baseline, if the workspace does not have it."""


class Collector(Record, frozen=True):
    url: str
    projects: list[str]


class Trust(Record, frozen=True):
    """Whose tickets a collector is to honour."""

    origin: str
    public_key: dict[str, str]
    """A JSON Web Key."""
    others: list[str] = []
    """The other collectors that serve the same projects."""


class LabelBatch(Record, frozen=True):
    """The labels and undos that were made on one run."""

    criterion: str
    run: str
    drawn: list[Draw]
    """The run's sample, as far as the last labelled output."""
    labels: list[Label]


def document(part: Part, record: CaseRecord, run: Run) -> bytes:
    """One part of a case, as a collector serves it. A blind review never fetches the notes."""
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


class WorkspaceClient:
    def __init__(self, url: str) -> None:
        self.origin = origin(url, "--workspace")
        self._token = os.environ.get("OLOPROOF_TOKEN", "").strip()
        register(self._token)
        if not (self._token.isascii() and self._token.isprintable() and self._token):
            raise ConfigError(
                "Set OLOPROOF_TOKEN to your token. `oloproof workspace add NAME` makes one, on "
                "the machine that serves the workspace."
            )

    def push(self, run: Run, config: Path) -> tuple[tuple[Egress, ...], str | None]:
        """Send a run as `oloproof gate` would decide it, and its baseline if that is needed.

        Returns what was withheld, and the id of a baseline that neither side has. Of the run's
        `egress` and the suite's, the stricter holds.
        """
        allowed, baseline = set(egress_of(run, ())), _stored(remembered_baseline(run), config)
        settings, result = _settings(config) if config.is_file() else None, None
        if settings and settings.project == run.project:
            allowed &= set(settings.egress or ())
            with suppress(ConfigError):  # The present policy may not fit an older run.
                result = decide_stored(run, None, Deciding(config, Observer()), gating=False)
        result = result or compare_runs(run, baseline)
        withheld, lacking = self._push(result.run, allowed, _decided(result, allowed))
        if lacking and baseline:
            allowed &= set(egress_of(baseline, ()))
            self._push(baseline, allowed, _decided(compare_runs(baseline, None), allowed))
            return withheld, None
        return withheld, lacking

    def pull(self, config: Path) -> dict[str, int]:
        """Add the workspace's labels and undos to the project. Returns how many, by criterion."""
        root, query = config.absolute().parent, {"project": _settings(config).project}
        changed: dict[str, int] = defaultdict(int)
        for batch in decode(self._send("/labels", query=query), list[LabelBatch]):
            name = batch.criterion
            changed[name] += save_labels(root, name, batch.labels, batch.run, batch.drawn)
        return changed

    def announce(self, collector: Collector) -> Trust:
        return decode(self._send("/collectors", msgspec.json.encode(collector)), Trust)

    def _push(
        self, run: Run, allowed: set[Egress], decided: Decided | None
    ) -> tuple[tuple[Egress, ...], str | None]:
        sent = restrict(run, allowed)
        body = msgspec.json.encode(Push(sent, [seal(case, run) for case in run.cases], decided))
        if len(body) > MAX_PUSH_BYTES:
            raise ConfigError(
                f"{run.id} is over the limit of {MAX_PUSH_BYTES // MB} MB for a push. "
                "Withhold more under `egress`, and let `oloproof collect` serve the content."
            )
        return sent.withheld, decode(self._send("/runs", body), Receipt).lacking_baseline

    def _send(
        self, path: str, body: bytes | None = None, query: dict[str, str] | None = None
    ) -> bytes:
        request = httpx.Request(
            "GET" if body is None else "POST",
            self.origin + API + path,
            params=query,
            content=body,
            headers={"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"},
        )

        async def exchange() -> Reply:
            limit = MAX_PUSH_BYTES
            async with Client("workspace", timeout_s=600, max_bytes=limit) as client:
                return await client.send(request)

        try:
            reply = run_to_end(exchange())
        except MissingEvidenceError as error:
            remedy = "Is the workspace running?"
            if "CERTIFICATE_VERIFY_FAILED" in str(error) or "certificate" in str(error):
                remedy = (
                    "Its certificate is not trusted. If your own authority issued it, set "
                    "SSL_CERT_FILE to that authority's PEM file."
                )
            raise OloproofError(f"{self.origin}: {error}. {remedy}") from None
        if reply.status == 200:
            return reply.body
        said = excerpt(reply.text, 400) if reply.content_type == "text/plain" else reply.describe()
        said = _REFUSALS.get(reply.status, said)
        raise (ConfigError if reply.status < 500 else OloproofError)(f"{self.origin}: {said}")


def _decided(result: Result, allowed: set[Egress]) -> Decided | None:
    """The decision to send with a run, if the workspace may lack the evidence to repeat it."""
    run = result.run
    measured = any(not metric.graded and is_content(metric.source) for metric in run.metrics)
    lacks_baseline = remembered_baseline(run) and not result.baseline
    if not measured or lacks_baseline:
        return None
    summary = summarise(restrict_result(result, allowed))
    return msgspec.convert(summary, Decided, from_attributes=True)


def _stored(run_id: str | None, config: Path) -> Run | None:
    """The run with this id, if the project's store has it."""
    with suppress(ConfigError), open_store(config) as store:
        return store.load(run_id) if run_id and store.has_run(run_id) else None
    return None


def _settings(config: Path) -> Config:
    return validate(Config, read_config(config)[1])
