"""List, download and upload artifacts.

The upload protocol has no public contract. This speaks its version 4, with block upload, which
is the form that act's artifact server takes too.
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
from github.WorkflowRun import WorkflowRun
from pydantic.alias_generators import to_camel

from oloproof.files import MB, Content, chunks_of
from oloproof.github.client import (
    PAGE,
    GitHubClient,
    GitHubError,
    Workflow,
    rate_limit_wait,
    refusal,
    retryable,
)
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

    def is_from(self, repository_id: int) -> bool:
        """Whether the repository's own run made it. A fork's runs store theirs there too."""
        origin = self.workflow_run or Origin()
        return origin.repository_id == origin.head_repository_id == repository_id

    @property
    def created(self) -> datetime:
        """The key to sort artifacts by. Their ids are not chronological."""
        return self.created_at or datetime.min.replace(tzinfo=UTC)


class RunFacts(NamedTuple):
    id: int
    event: str
    path: str
    """Of the workflow's file."""
    finished: bool
    attempts: int
    created_at: datetime
    sha: str
    branch: str | None
    tree: str | None
    """The id of the commit's files, which an empty or a reworded commit leaves as it is."""


def pages_named(rest: GitHubClient, name: str) -> Iterator[list[Artifact]]:
    """List the repository's artifacts of one name, roughly newest first."""
    return _pages(rest, rest.repo.get_artifacts(name=name))


def of_run(rest: GitHubClient, run_id: int) -> dict[str, Artifact]:
    """A run's artifacts by name. If a re-run added a second of a name, the newest counts."""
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
    run = rest.repo.get_workflow_run(run_id)
    return rest.call("read a workflow run", _READ, lambda: _facts(run))


def runs_on(rest: GitHubClient, sha: str) -> list[RunFacts]:
    return _newest_runs(rest, rest.repo.get_workflow_runs(head_sha=sha))


def runs_on_same_files(rest: GitHubClient, sha: str, branch: str | None) -> list[RunFacts]:
    """The newest runs on a commit, and on the commits of its branch that have the same files.

    These include commits that a forced push has replaced.
    """
    runs: list[RunFacts] = []
    if branch:  # PyGithub takes a branch's name too, although its annotation does not say so.
        runs = _newest_runs(rest, rest.repo.get_workflow_runs(branch=branch))  # type: ignore[arg-type]
    if not (trees := {run.tree for run in runs if run.sha == sha and run.tree}):
        return runs_on(rest, sha)
    return [run for run in runs if run.tree in trees]


def _newest_runs(rest: GitHubClient, runs: PaginatedList[WorkflowRun]) -> list[RunFacts]:
    return rest.call("list workflow runs", _READ, lambda: list(map(_facts, runs.get_page(0))))


def _facts(run: WorkflowRun) -> RunFacts:
    path, finished = run.path.partition("@")[0], run.status == "completed"
    commit = run.head_sha, run.head_branch, run.head_commit.tree_id if run.head_commit else None
    return RunFacts(run.id, run.event, path, finished, run.run_attempt, run.created_at, *commit)


def download(rest: GitHubClient, artifact: Artifact) -> dict[str, bytes]:
    """Read an artifact's files into memory. Nothing from an archive is written to disk."""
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
    headers = {"authorization": f"Bearer {rest.token}"}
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
UPLOAD_RETRIES = 9
"""With pauses that double from one second, each request is tried for about a minute and a half."""
_SERVICE = "/twirp/github.actions.results.api.v1.ArtifactService/"


def pack(files: Mapping[str, Content]) -> bytes | None:
    """Zip the files, or return None if the archive would be too large to download again."""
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
    """Upload the archive, replacing an earlier attempt's, and return the artifact's id."""
    if not (workflow.runtime_token and workflow.results_url):
        raise GitHubError(
            f"Could not upload {name}: the runner gave no artifact service. GitHub Enterprise "
            "Server has none that this Action can use; set `baseline-url` there."
        )

    async def work() -> int:
        async with Client(
            "GitHub", timeout_s=120, retries=UPLOAD_RETRIES, first_pause_s=1, retryable=retryable
        ) as client:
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
        return int(self._field(done, "artifact_id"))

    async def _create(self) -> str:
        reply = await self._ask("CreateArtifact", name=self._name, version=4)
        if reply.status == 409:
            listing = await self._ask("ListArtifacts", name_filter=self._name)
            existing = self._document(listing).get("artifacts")
            if existing and self._workflow.attempt == 1:
                raise GitHubError(
                    f"Another step of this run has already uploaded {self._name}. Give each "
                    "suite, and each job of a matrix, its own `name`."
                )
            # With none listed, the name is held by a request of ours whose reply was lost.
            for artifact in existing or [self._ids]:
                await self._delete(artifact)
            reply = await self._ask("CreateArtifact", name=self._name, version=4)
        return str(self._field(reply, "signed_upload_url"))

    async def _delete(self, artifact: dict[str, Any]) -> None:
        """Delete a listed artifact. The request must name the job that created it."""
        owner = {key: _either_case(artifact, key) for key in self._ids}
        reply = await self._ask("DeleteArtifact", name=self._name, **owner)
        if reply.status != 404:  # A repeated request finds it gone already.
            self._field(reply, "ok")

    async def _ask(self, method: str, **fields: Any) -> Reply:
        url = httpx.URL(self._workflow.results_url).join(_SERVICE + method)
        headers = {"authorization": f"Bearer {self._workflow.runtime_token}"}
        return await self._client.send(
            httpx.Request("POST", url, headers=headers, json=self._ids | fields)
        )

    async def _put(self, url: httpx.URL, query: dict[str, str], content: bytes) -> None:
        # The query is appended as text, since encoding the signature again could change it.
        target = f"{url}&{httpx.QueryParams(query)}"
        headers = {"x-ms-blob-content-type": "application/zip"}
        request = httpx.Request("PUT", target, headers=headers, content=content)
        reply = await self._client.send(request)
        if reply.status >= 300:
            raise self._error(reply)

    def _document(self, reply: Reply) -> dict[str, Any]:
        document = parse_json(reply.body)
        if reply.status != 200 or not isinstance(document, dict):
            raise self._error(reply)
        return document

    def _field(self, reply: Reply, name: str) -> Any:
        document = self._document(reply)
        if not document.get("ok") or (value := _either_case(document, name)) is None:
            raise self._error(reply)
        return value

    def _error(self, reply: Reply) -> GitHubError:
        full = b"insufficient usage" in reply.body
        remedy = "The account's artifact storage is full." if full else "Re-run the job later."
        return GitHubError(f"Could not upload {self._name}: {reply.describe()}. {remedy}")


def _either_case(document: dict[str, Any], name: str) -> Any:
    """Read a field of a reply, which may be spelt in snake case or in camel case."""
    return document.get(name, document.get(to_camel(name)))
