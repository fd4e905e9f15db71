"""List and download artifacts."""

import asyncio
import io
import zipfile
import zlib
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import cache, partial
from hashlib import sha256
from typing import NamedTuple

import httpx
import msgspec
from github.Artifact import Artifact as Listed
from github.PaginatedList import PaginatedList

from oloproof.github.rest import PAGE, GitHubError, Rest, rate_limit_wait, refusal, retryable
from oloproof.model.errors import MissingEvidenceError
from oloproof.model.files import MB
from oloproof.model.record import Record
from oloproof.net.client import Client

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


def pages_named(rest: Rest, name: str) -> Iterator[list[Artifact]]:
    """Across the repository, roughly newest first."""
    return _pages(rest, rest.repo.get_artifacts(name=name))


def of_run(rest: Rest, run_id: int) -> dict[str, Artifact]:
    """By name. A re-run may have added a second of a name; the newest counts."""
    # A lazy run's own `get_artifacts` lacks its URL, and fetching the run costs a request.
    url = f"{rest.repo.url}/actions/runs/{run_id}/artifacts"
    pages = _pages(
        rest, PaginatedList(Listed, rest.github.requester, url, None, list_item="artifacts")
    )
    found = sorted((a for page in pages for a in page if not a.expired), key=lambda a: a.created)
    return {artifact.name: artifact for artifact in found}


def _pages(rest: Rest, listing: PaginatedList[Listed]) -> Iterator[list[Artifact]]:
    for number in range(MAX_PAGES):
        page = rest.call("list artifacts", _READ, partial(listing.get_page, number))
        yield [msgspec.convert(artifact.raw_data, Artifact) for artifact in page]
        if len(page) < PAGE:
            return


@cache
def run_facts(rest: Rest, run_id: int) -> RunFacts:
    def request() -> RunFacts:
        run = rest.repo.get_workflow_run(run_id)
        return RunFacts(run_id, run.event, run.path.partition("@")[0])

    return rest.call("read a workflow run", _READ, request)


def unfinished_runs(rest: Rest, sha: str) -> list[RunFacts]:
    runs = rest.repo.get_workflow_runs(head_sha=sha)
    page = rest.call("list workflow runs", _READ, lambda: runs.get_page(0))
    return [
        RunFacts(r.id, r.event, r.path.partition("@")[0]) for r in page if r.status != "completed"
    ]


def download(rest: Rest, artifact: Artifact) -> dict[str, bytes]:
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


async def _fetch(rest: Rest, artifact: Artifact, what: str) -> bytes:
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
