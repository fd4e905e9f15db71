"""A home for the bytes that a service sends: a folder per version, a file per digest."""

import re
import shutil
import tempfile
import uuid
from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import httpx
from msgspec.structs import replace

from oloproof.media.reading import media_file
from oloproof.model.errors import ConfigError, MissingEvidenceError
from oloproof.model.locations import uri_of
from oloproof.model.media import HEAD_BYTES, UNKNOWN_TYPE, MediaItem, format_named, format_of
from oloproof.net.client import Client

_MEDIA_TYPES = ("image/", "audio/", "video/", UNKNOWN_TYPE)


class Spooled(bytes):
    """An empty body that stands for one which went straight to `path`."""

    path: Path


def is_media(content_type: str, head: bytes) -> bool:
    # Many servers label every body as octet-stream, even JSON.
    if content_type.startswith(UNKNOWN_TYPE) and head.lstrip()[:1] in (b"{", b"["):
        return False
    return content_type.lower().startswith(_MEDIA_TYPES) or bool(format_of(head[:HEAD_BYTES]))


class MediaFolder:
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
        try:
            if isinstance(data, Spooled):
                data.path.rename(path)
            else:
                path.write_bytes(data)
            item = media_file(path, name=name)
            known = format_named(item.mime_type)
            folder = self._root / (re.sub(r"[^\w.+-]|^\.", "_", version, flags=re.ASCII))
            folder.mkdir(exist_ok=True)
            home = path.replace(folder / f"{item.sha256[:32]}.{known.name if known else 'bin'}")
        except OSError as error:
            summary = f"a reply's media cannot be saved ({error.strerror})"
            raise MissingEvidenceError("MediaError", summary) from None
        return replace(item, uri=uri_of(home))


class SpoolingClient(Client):
    """Writes a body that is media to disk as it arrives, so a long video is never in memory."""

    def __init__(self, peer: str, folder: MediaFolder, max_file_bytes: int, **options: Any) -> None:
        super().__init__(peer, **options)
        self._folder, self._max_file_bytes = folder, max_file_bytes

    async def _read(self, response: httpx.Response, until: bytes | None) -> bytes:
        chunks = response.aiter_bytes()
        head = await anext(chunks, b"")

        async def whole() -> AsyncIterator[bytes]:
            yield head
            async for chunk in chunks:
                yield chunk

        content_type = response.headers.get("content-type", "")
        if not (response.is_success and is_media(content_type, head)):
            typed = {"content-type": content_type}
            unread = httpx.Response(response.status_code, headers=typed, content=whole())
            return await super()._read(unread, until)
        spooled = Spooled()
        spooled.path = self._folder.new_path()
        try:
            with spooled.path.open("wb") as file:
                async for chunk in whole():
                    if file.tell() + len(chunk) > self._max_file_bytes:
                        summary = f"system's media is larger than {self._max_file_bytes:,} bytes"
                        raise MissingEvidenceError("ReplyError", summary)
                    file.write(chunk)
        except BaseException:
            spooled.path.unlink(missing_ok=True)
            raise
        return spooled
