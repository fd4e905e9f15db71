"""Record the media in a system's reply: its body, base64, a data URL, or a link."""

import asyncio
import base64
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import unquote_to_bytes

import httpx

from oloproof.model.errors import MissingEvidenceError
from oloproof.model.evidence import Case
from oloproof.model.media import MediaItem, format_of_base64
from oloproof.model.values import lookup
from oloproof.net.client import Reply
from oloproof.systems.base import SystemContext
from oloproof.systems.http_request import RequestBuilder
from oloproof.systems.http_uploads import Uploads
from oloproof.systems.media_folder import MediaFolder, Spooled, SpoolingClient, is_media
from oloproof.systems.settings import MediaSettings

MAX_FILES_PER_REPLY = 100
_MAX_REDIRECTS = 3
_BASE64 = re.compile(r"[\w+/\r\n-]+={0,2}", re.ASCII)


class HttpMedia:
    def __init__(
        self,
        settings: MediaSettings,
        requests: RequestBuilder,
        context: SystemContext,
        client_options: dict[str, Any],
    ) -> None:
        self._settings, self._requests = settings, requests
        self._uploads = Uploads(settings, context.files, context.cases)
        self._folder = MediaFolder(context.files.path(settings.folder))
        context.cleanup.callback(self._folder.close)
        self.client = SpoolingClient("system", self._folder, settings.max_bytes, **client_options)

    async def load_inputs(self, case: Case) -> tuple[Case | None, list[MediaItem]]:
        if not self._settings.inputs:
            return None, []
        return await asyncio.to_thread(self._uploads.load, case)

    @staticmethod
    def is_file(reply: Reply) -> bool:
        return 200 <= reply.status < 300 and (
            isinstance(reply.body, Spooled) or is_media(reply.content_type, reply.body)
        )

    async def record(
        self, reply: Reply, output: Any, document: Any, version: str
    ) -> tuple[Any, list[MediaItem]]:
        """The reply's files, and the output with their digests in place of their bytes or links.

        A file that is absent is the system's answer, for a check to fail.
        """

        async def keep(data: bytes, claimed_type: str, name: str) -> MediaItem:
            return await asyncio.to_thread(self._folder.keep, data, claimed_type, version, name)

        if self.is_file(reply):
            item = await keep(reply.body, reply.content_type, "body")
            return f"sha256:{item.sha256}", [item]
        found = [pair for path in self._settings.outputs for pair in _texts_at(document, path)]
        if len(found) > MAX_FILES_PER_REPLY:
            raise _refused(f"holds more than {MAX_FILES_PER_REPLY} media files")
        items = [await keep(*await self._content(text.strip()), name) for name, text in found]
        digests = {text: f"sha256:{i.sha256}" for (_, text), i in zip(found, items, strict=True)}
        return _replaced(output, digests), items

    async def _content(self, text: str) -> tuple[bytes, str]:
        """The bytes that `text` stands for, and the type they claim."""
        if text[:5].lower() == "data:":
            header, _, payload = text[5:].partition(",")
            data = _decoded(payload) if header.endswith(";base64") else unquote_to_bytes(payload)
            return data, header.partition(";")[0]
        # A JPEG in base64 starts with a slash too.
        if re.match(r"(?i)https?://", text) or (text[0] == "/" and not format_of_base64(text)):
            reply = await self._fetch(text)
            return reply.body, reply.content_type
        if not _BASE64.fullmatch(text):
            raise _refused("names media that is not base64, a data URL or an http(s) URL")
        return _decoded(text), ""

    async def _fetch(self, link: str) -> Reply:
        url = self._requests.url
        for _ in range(_MAX_REDIRECTS + 1):
            try:
                url = url.join(link).copy_with(userinfo=b"")
            except (httpx.InvalidURL, ValueError):
                raise _refused("names media by a URL that is not valid") from None
            reply = await self.client.send(self._request_for(url))
            if reply.status == 200:
                return reply
            if not (300 <= reply.status < 400 and (link := reply.headers.get("location", ""))):
                break
        raise _refused(f"names media whose URL answers HTTP {reply.status}")

    def _request_for(self, url: httpx.URL) -> httpx.Request:
        own = self._requests.url
        if (url.scheme, url.netloc) == (own.scheme, own.netloc):
            return self._requests.to_own_origin("GET", url)
        names = url.host, url.netloc.decode()
        listed = any(fnmatchcase(name, host) for host in self._settings.hosts for name in names)
        if not listed or url.scheme not in ("http", "https"):
            detail = f"to allow it, add {url.netloc.decode()[:200]} to system.http.media.hosts"
            raise _refused("names media on a host that is not listed", detail)
        return httpx.Request("GET", url, headers={"accept": "*/*", "user-agent": "oloproof"})


def _refused(why: str, detail: str = "") -> MissingEvidenceError:
    return MissingEvidenceError("MediaError", f"system reply {why}", detail)


def _decoded(text: str) -> bytes:
    """Standard or URL-safe, padded or not. What cannot be decoded is an empty file, which fails."""
    try:
        return base64.urlsafe_b64decode(text + "==")
    except ValueError:
        return b""


def _texts_at(value: Any, path: str, prefix: str = "") -> Iterator[tuple[str, str]]:
    """`*` stands for every element of a list, and so does the end of the path."""
    first, star, rest = path.partition("*")
    value, name = lookup(value, first.strip(".")), f"{prefix}.{first.strip('.')}".strip(".")
    if isinstance(value, list):
        for index, child in enumerate(value):
            yield from _texts_at(child, rest, f"{name}.{index}")
    elif isinstance(value, str) and value.strip() and not star:
        yield name, value


def _replaced(value: Any, texts: dict[str, str]) -> Any:
    if isinstance(value, dict):
        return {key: _replaced(child, texts) for key, child in value.items()}
    if isinstance(value, list):
        return [_replaced(child, texts) for child in value]
    return texts.get(value, value) if isinstance(value, str) else value
