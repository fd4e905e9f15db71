"""Upload an artifact, by the protocol that `actions/upload-artifact` speaks.

The protocol has no public contract. Version 4 with block upload is the form that act takes too.
"""

import asyncio
import io
import json
import zipfile
from base64 import b64encode, urlsafe_b64decode
from collections.abc import Mapping
from hashlib import sha256
from typing import Any

import httpx

from oloproof.github.artifacts import MAX_ARCHIVE_BYTES, MAX_UNPACKED_BYTES
from oloproof.github.rest import GitHubError, retryable
from oloproof.github.workflow import Workflow
from oloproof.model.errors import MissingEvidenceError
from oloproof.model.files import MB, Content, chunks_of
from oloproof.model.values import parse_json
from oloproof.net.client import Client, Reply
from oloproof.privacy.secrets import register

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
