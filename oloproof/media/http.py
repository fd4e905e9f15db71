"""Send a case's files to an HTTP system, and record the files in its reply."""

import asyncio
import base64
import copy
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import unquote_to_bytes

import httpx
from msgspec.structs import replace

from oloproof.files import MB, ProjectFiles, uri_of
from oloproof.http_client import Client, Reply, ReplyReader
from oloproof.media.files import media_file, read_media
from oloproof.media_formats import (
    HEAD_BYTES,
    UNKNOWN_TYPE,
    format_named,
    format_of,
    format_of_base64,
)
from oloproof.model.case import Case, MediaItem
from oloproof.model.errors import ConfigError, MissingEvidenceError, suggest
from oloproof.model.values import ABSENT, lookup, paths_in
from oloproof.systems.base import SystemContext
from oloproof.systems.request import RequestBuilder, Upload
from oloproof.systems.settings import MediaSettings

MAX_UPLOAD_BYTES = 256 * MB
_KEY = "system.http.media.inputs"


class Uploads:
    """The files that the cases name as inputs. Making one checks that they all exist."""

    def __init__(self, settings: MediaSettings, files: ProjectFiles, cases: Sequence[Case]) -> None:
        self._settings, self._files = settings, files
        for path in settings.inputs:
            if all(lookup({"input": case.input}, path) is ABSENT for case in cases):
                known = dict.fromkeys(p for c in cases[:1000] for p in paths_in({"input": c.input}))
                raise ConfigError(f"{_KEY}: no case has `{path}`. {suggest(path, known, 'values')}")
        for case in cases:
            for holder, key in self._places({"input": case.input}):
                self._check(case, holder[key])

    def _path(self, written: str) -> Path:
        return self._files.path(written.strip().replace("\\", "/"))

    def _check(self, case: Case, written: Any) -> None:
        if not (isinstance(written, str) and len(written) < 4096 and self._path(written).is_file()):
            raise ConfigError(
                f"{_KEY}: case `{case.id}` names `{str(written)[:200]}`, which is not a file. "
                "Paths in a suite are relative to its config file."
            )
        if self._path(written).stat().st_size > MAX_UPLOAD_BYTES:
            raise ConfigError(
                f"{_KEY}: case `{case.id}` names a file of more than {MAX_UPLOAD_BYTES // MB} MB. "
                "Give the system a URL to fetch it from instead."
            )

    def _places(self, document: dict[str, Any]) -> Iterator[tuple[Any, Any]]:
        """The container and key of each path to send."""
        for path in self._settings.inputs:
            parent, _, key = path.rpartition(".")
            holder, value = lookup(document, parent), lookup(document, path)
            if isinstance(value, list):
                yield from ((value, index) for index in range(len(value)))
            elif value not in (ABSENT, None, ""):
                yield holder, int(key) if isinstance(holder, list) else key

    def load(self, case: Case) -> tuple[Case, list[MediaItem]]:
        """The case with each file's content in place of its path, and the files' records."""
        document, items = {"input": copy.deepcopy(case.input)}, []
        for holder, key in list(self._places(document)):
            try:
                items.append(media_file(self._path(holder[key]), role="input"))
            except OSError:
                raise MissingEvidenceError("MediaError", "an input file cannot be read") from None
            holder[key] = self._content(items[-1])
        return replace(case, input=document["input"]), items

    def _content(self, item: MediaItem) -> str | Upload:
        if self._settings.send_as in ("multipart", "body"):
            return Upload(item.name, read_media(item), item.mime_type)
        text = base64.b64encode(read_media(item)).decode()
        return (
            text if self._settings.send_as == "base64" else f"data:{item.mime_type};base64,{text}"
        )


_MEDIA_TYPES = ("image/", "audio/", "video/", UNKNOWN_TYPE)


class Spooled(bytes):
    """An empty body that stands for one which went straight to `path`."""

    path: Path


def is_media(content_type: str, head: bytes) -> bool:
    # Take a body that starts like JSON for JSON: many servers label everything octet-stream.
    if content_type.startswith(UNKNOWN_TYPE) and head.lstrip()[:1] in (b"{", b"["):
        return False
    return content_type.lower().startswith(_MEDIA_TYPES) or bool(format_of(head[:HEAD_BYTES]))


class MediaFolder:
    """Keeps received files under their digests, in a folder for each version of the system."""

    def __init__(self, root: Path) -> None:
        self._root = root
        try:
            with suppress(FileExistsError):
                root.mkdir(parents=True)
                (root / ".gitignore").write_text("*\n")
            self._incoming = Path(tempfile.mkdtemp(prefix=".incoming-", dir=root))
        except OSError as error:
            raise ConfigError(
                f"{root}: cannot be written ({error.strerror}). "
                "Set system.http.media.folder to another place."
            ) from None

    def close(self) -> None:
        shutil.rmtree(self._incoming, ignore_errors=True)

    def new_path(self) -> Path:
        return self._incoming / uuid.uuid4().hex

    def keep(self, data: bytes, claimed_type: str, version: str, name: str) -> MediaItem:
        claimed = format_named(claimed_type)
        path = self.new_path().with_suffix(f".{claimed.name}" if claimed else "")
        with _saving():
            if isinstance(data, Spooled):
                data.path.rename(path)
            else:
                path.write_bytes(data)
            item = media_file(path, name=name)
            known = format_named(item.mime_type)
            folder = self._root / (re.sub(r"[^\w.+-]|^\.", "_", version, flags=re.ASCII))
            folder.mkdir(exist_ok=True)
            home = path.replace(folder / f"{item.sha256[:32]}.{known.name if known else 'bin'}")
        return replace(item, uri=uri_of(home))


class SpoolingClient(Client):
    """Writes a body that is media to disk as it arrives, so a long video is never in memory."""

    def __init__(self, peer: str, folder: MediaFolder, max_file_bytes: int, **options: Any) -> None:
        super().__init__(peer, **options)
        self._folder, self._max_file_bytes = folder, max_file_bytes

    def _reader(self, until: bytes | None) -> ReplyReader:
        return _Spooler(self._peer, self._max_bytes, until, self._folder, self._max_file_bytes)


class _Spooler(ReplyReader):
    def __init__(
        self, peer: str, max_bytes: int, until: bytes | None, folder: MediaFolder, max_file: int
    ) -> None:
        super().__init__(peer, max_bytes, until)
        self._folder, self._max_file_bytes = folder, max_file
        self._file: BinaryIO | None = None

    def add(self, piece: bytes) -> bool:
        reply = self.reply
        may_start = not (self._file or self._body) and 200 <= reply.status < 300
        with _saving():
            if may_start and is_media(reply.content_type, piece):
                self._file = self._folder.new_path().open("wb")
            if not self._file:
                return super().add(piece)
            if self._file.tell() + len(piece) > self._max_file_bytes:
                summary = f"system's media is larger than {self._max_file_bytes:,} bytes"
                raise MissingEvidenceError("ReplyError", summary)
            self._file.write(piece)
        return False

    def finish(self) -> Reply:
        if not self._file:
            return super().finish()
        with _saving():
            self._file.close()
        self.reply.body = spooled = Spooled()
        spooled.path = Path(self._file.name)
        return self.reply

    def discard(self) -> None:
        if self._file:
            with suppress(OSError):
                self._file.close()
            Path(self._file.name).unlink(missing_ok=True)


@contextmanager
def _saving() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        summary = f"a reply's media cannot be saved ({error.strerror})"
        raise MissingEvidenceError("MediaError", summary) from None


MAX_FILES_PER_REPLY = 100
_MAX_REDIRECTS = 3
_BASE64 = re.compile(r"[\w+/\r\n-]+={0,2}", re.ASCII)


class HttpMedia:
    """What an HTTP system with `media` adds to each call: uploads before, and recording after."""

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
        # A leading slash marks a link, unless the text is base64: a JPEG's starts with one too.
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
        return httpx.Request("GET", url, headers={"accept": "*/*"})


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
