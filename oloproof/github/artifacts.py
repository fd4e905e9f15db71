"""List, download and upload artifacts.

The protocol has no public contract. Version 4 with block upload is the form that act takes too.
"""

import asyncio
import io
import json
import zipfile
import zlib
from base64 import b64encode, urlsafe_b64decode
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from functools import cache, partial
from hashlib import sha256
from typing import Any, NamedTuple

import httpx
import msgspec
from github.Artifact import Artifact as Listed
from github.PaginatedList import PaginatedList

from oloproof.files import MB, Content, chunks_of
from oloproof.github.client import (
    PAGE,
    GitHubClient,
    GitHubError,
    rate_limit_wait,
    refusal,
    retryable,
)
from oloproof.github.workflow import Workflow
from oloproof.http_client import Client, Reply
from oloproof.model.errors import MissingEvidenceError
from oloproof.model.values import Record, parse_json
from oloproof.secrets import register

MAX_ARCHIVE_BYTES = 512 * MB
MAX_UNPACKED_BYTES = 2048 * MB
MAX_PAGES = 30
_READ = "actions: read"


class Origin(Record, frozen=True):
    id: int | None = None
    repository_id: int | None = None
    head_repository_id: int | None = None
    head_branch: str | None = None
    head_sha: str | None = None


class Artifact(Record, frozen=True):
    id: int
    name: str
    size_in_bytes: int
    expired: bool
    created_at: datetime | None = None
    digest: str | None = None
    workflow_run: Origin | None = None

    @property
    def created(self) -> datetime:
        """Ids are not chronological, so this is what orders artifacts."""
        return self.created_at or datetime.min.replace(tzinfo=UTC)


class RunFacts(NamedTuple):
    id: int
    event: str
    path: str


def pages_named(rest: GitHubClient, name: str) -> Iterator[list[Artifact]]:
    """Across the repository, roughly newest first."""
    return _pages(rest, rest.repo.get_artifacts(name=name))


def of_run(rest: GitHubClient, run_id: int) -> dict[str, Artifact]:
    """By name. A re-run may have added a second of a name; the newest counts."""
    # A lazy run's own `get_artifacts` lacks its URL, and fetching the run costs a request.
    url = f"{rest.repo.url}/actions/runs/{run_id}/artifacts"
    pages = _pages(
        rest, PaginatedList(Listed, rest.github.requester, url, None, list_item="artifacts")
    )
    found = sorted((a for page in pages for a in page if not a.expired), key=lambda a: a.created)
    return {artifact.name: artifact for artifact in found}


def _pages(rest: GitHubClient, listing: PaginatedList[Listed]) -> Iterator[list[Artifact]]:
    for number in range(MAX_PAGES):
        page = rest.call("list artifacts", _READ, partial(listing.get_page, number))
        yield [msgspec.convert(artifact.raw_data, Artifact) for artifact in page]
        if len(page) < PAGE:
            return


@cache
def run_facts(rest: GitHubClient, run_id: int) -> RunFacts:
    def request() -> RunFacts:
        run = rest.repo.get_workflow_run(run_id)
        return RunFacts(run_id, run.event, run.path.partition("@")[0])

    return rest.call("read a workflow run", _READ, request)


def unfinished_runs(rest: GitHubClient, sha: str) -> list[RunFacts]:
    runs = rest.repo.get_workflow_runs(head_sha=sha)
    page = rest.call("list workflow runs", _READ, lambda: runs.get_page(0))
    return [
        RunFacts(r.id, r.event, r.path.partition("@")[0]) for r in page if r.status != "completed"
    ]


def download(rest: GitHubClient, artifact: Artifact) -> dict[str, bytes]:
    """The files in it, in memory. Nothing from an archive is written to disk."""
    what = f"artifact {artifact.id} ({artifact.name})"
    if artifact.size_in_bytes > MAX_ARCHIVE_BYTES:
        raise _too_large(what, MAX_ARCHIVE_BYTES)
    try:
        data = asyncio.run(_fetch(rest, artifact, what))
    except MissingEvidenceError as error:
        raise GitHubError(f"Could not download {what}: {error.failure.summary}.") from None
    if artifact.digest and artifact.digest != f"sha256:{sha256(data).hexdigest()}":
        raise GitHubError(f"The bytes of {what} do not match its digest. Re-run the job.")
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise _too_large(what, MAX_UNPACKED_BYTES)
            return {entry.filename: archive.read(entry) for entry in archive.infolist()}
    except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError):
        raise GitHubError(f"{what} is not a readable archive. Delete it, and re-run.") from None


def _too_large(what: str, limit: int) -> GitHubError:
    return GitHubError(
        f"{what} is larger than the limit of {limit // MB} MB. Delete it, and leave "
        "`raw_outputs` out of `egress` or split the suite."
    )


async def _fetch(rest: GitHubClient, artifact: Artifact, what: str) -> bytes:
    workflow = rest.workflow
    url = f"{workflow.api_url}/repos/{workflow.repository}/actions/artifacts/{artifact.id}/zip"
    headers = {"authorization": f"Bearer {rest.token}", "user-agent": "oloproof"}
    client = Client(
        "GitHub", timeout_s=300, retries=3, max_bytes=MAX_ARCHIVE_BYTES, retryable=retryable
    )
    async with client:
        reply = await client.send(httpx.Request("GET", url, headers=headers))
        limited = rate_limit_wait(reply.status, reply.headers, reply.describe()) is not None
        if reply.status in (401, 403, 404, 410) and not limited:
            raise refusal(reply.status, f"download {what}", _READ, reply.describe())
        if reply.status == 302:
            # The link is signed, and its host refuses a request that also carries our token.
            reply = await client.send(httpx.Request("GET", reply.headers["location"]))
    if reply.status != 200:
        raise GitHubError(f"Could not download {what}: HTTP {reply.status}. Re-run the job later.")
    return reply.body


_BLOCK_BYTES = 2 * MB
_SERVICE = "/twirp/github.actions.results.api.v1.ArtifactService/"


def pack(files: Mapping[str, Content]) -> bytes | None:
    """None if it would be too large to download again."""
    archive, unpacked = io.BytesIO(), 0
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as packed:
        for name, content in files.items():
            with packed.open(name, "w") as entry:
                for chunk in chunks_of(content):
                    if (unpacked := unpacked + len(chunk)) >= MAX_UNPACKED_BYTES:
                        return None
                    entry.write(chunk)
    return archive.getvalue() if archive.tell() <= MAX_ARCHIVE_BYTES else None


def upload(workflow: Workflow, name: str, archive: bytes) -> int:
    """Returns the artifact's id."""
    if not (workflow.runtime_token and workflow.results_url):
        raise GitHubError(
            f"Could not upload {name}: the runner gave no artifact service. GitHub Enterprise "
            "Server has none that this Action can use; set `baseline-url` there."
        )

    async def work() -> int:
        async with Client("GitHub", timeout_s=120, retries=3, retryable=retryable) as client:
            return await _Upload(workflow, name, client).send(archive)

    try:
        return asyncio.run(work())
    except MissingEvidenceError as error:
        raise GitHubError(f"Could not upload {name}: {error.failure.summary}.") from None


class _Upload:
    def __init__(self, workflow: Workflow, name: str, client: Client) -> None:
        self._workflow, self._name, self._client = workflow, name, client
        claims = json.loads(urlsafe_b64decode(workflow.runtime_token.split(".")[1] + "=="))
        scope = next(s for s in claims["scp"].split() if s.startswith("Actions.Results:"))
        _, run, job = scope.split(":")
        self._ids = {"workflow_run_backend_id": run, "workflow_job_run_backend_id": job}

    async def send(self, archive: bytes) -> int:
        url = httpx.URL(await self._create())
        register(url.params.get("sig", ""))
        blocks = []
        for number, start in enumerate(range(0, len(archive), _BLOCK_BYTES)):
            blocks.append(b64encode(f"block-{number:06}".encode()).decode())
            query = {"comp": "block", "blockid": blocks[-1]}
            await self._put(url, query, archive[start : start + _BLOCK_BYTES])
        listed = "".join(f"<Latest>{block}</Latest>" for block in blocks)
        block_list = f'<?xml version="1.0" encoding="utf-8"?><BlockList>{listed}</BlockList>'
        await self._put(url, {"comp": "blocklist"}, block_list.encode())
        digest = f"sha256:{sha256(archive).hexdigest()}"
        done = await self._ask(
            "FinalizeArtifact", name=self._name, size=str(len(archive)), hash=digest
        )
        return int(self._field(done, "artifact_id", "artifactId"))

    async def _create(self) -> str:
        reply = await self._ask("CreateArtifact", name=self._name, version=4)
        if reply.status == 409:
            listing = await self._ask("ListArtifacts", name_filter=self._name)
            if self._workflow.attempt == 1 and self._document(listing).get("artifacts"):
                raise GitHubError(
                    f"Another step of this run has already uploaded {self._name}. Give each "
                    "suite, and each job of a matrix, its own `name`."
                )
            # It is from an earlier attempt, or from a request of ours whose reply was lost.
            await self._ask("DeleteArtifact", name=self._name)
            reply = await self._ask("CreateArtifact", name=self._name, version=4)
        return str(self._field(reply, "signed_upload_url", "signedUploadUrl"))

    async def _ask(self, method: str, **fields: Any) -> Reply:
        url = httpx.URL(self._workflow.results_url).join(_SERVICE + method)
        headers = {"authorization": f"Bearer {self._workflow.runtime_token}"}
        return await self._client.send(
            httpx.Request("POST", url, headers=headers, json=self._ids | fields)
        )

    async def _put(self, url: httpx.URL, query: dict[str, str], content: bytes) -> None:
        # Appended as text: writing the signed part again could change its encoding.
        target = f"{url}&{httpx.QueryParams(query)}"
        reply = await self._client.send(httpx.Request("PUT", target, content=content))
        if reply.status >= 300:
            raise self._error(reply)

    def _document(self, reply: Reply) -> dict[str, Any]:
        document = parse_json(reply.body)
        if reply.status != 200 or not isinstance(document, dict):
            raise self._error(reply)
        return document

    def _field(self, reply: Reply, *spellings: str) -> Any:
        document = self._document(reply)
        found = [document[name] for name in spellings if name in document]
        if not (found and document.get("ok")):
            raise self._error(reply)
        return found[0]

    def _error(self, reply: Reply) -> GitHubError:
        full = b"insufficient usage" in reply.body
        remedy = "The account's artifact storage is full." if full else "Re-run the job later."
        return GitHubError(f"Could not upload {self._name}: {reply.describe()}. {remedy}")
