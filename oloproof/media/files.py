"""Record media files, and read them back against their digests.

A record may come from anyone's run file. So only a regular file of the recorded size is
opened, and no error says anything about what was found instead.
"""

import asyncio
import hashlib
import os
import shutil
import stat
import subprocess
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, get_args

from oloproof.features import fetch_ffmpeg, require_extra
from oloproof.files import path_of, uri_of
from oloproof.media_formats import HEAD_BYTES, UNKNOWN_TYPE, Format, format_named, format_of
from oloproof.model.case import MediaItem, MediaRole
from oloproof.model.errors import (
    ConfigError,
    MediaChangedError,
    MissingEvidenceError,
    OloproofError,
)

_fetching = threading.Lock()
_CLOCK_TICK_NS = 50_000_000
_MAX_REMEMBERED = 100_000
_checked_at: dict[tuple[str | int, ...], int] = {}
"""When a digest last matched, by the file's identity and the time of its last change."""


class CorruptMediaError(Exception):
    """The file cannot be decoded, which is the system's failure.

    The message completes "The file ..." and names no location.
    """


def require_ffmpeg() -> None:
    require_extra("media")
    with _fetching:
        if not shutil.which("ffprobe"):
            fetch_ffmpeg()
    if not (shutil.which("ffmpeg") and shutil.which("ffprobe")):
        raise ConfigError(
            "Reading audio and video needs ffmpeg and ffprobe, which are not on PATH. Install "
            "them with `sudo apt-get install ffmpeg`, `brew install ffmpeg` or "
            "`winget install ffmpeg`."
        )


@cache
def ffmpeg_version() -> str:
    """Such as `5.1.6-0+deb12u1`."""
    require_ffmpeg()
    banner = subprocess.run(["ffmpeg", "-version"], capture_output=True, check=False).stdout
    return "".join(banner.decode(errors="replace").split()[2:3]) or "unknown"


def media_file(
    path: str | os.PathLike[str], *, role: MediaRole = "output", name: str | None = None
) -> MediaItem:
    """Describe a local file for `current_case().media(...)`.

    A corrupt file is described too, so that a check can fail it.
    """
    if role not in get_args(MediaRole):
        raise ValueError(f"role must be 'input' or 'output', not {role!r}")
    path = Path(path)
    if not stat.S_ISREG(path.stat().st_mode):
        raise ValueError("media_file() takes a regular file, not a folder, a pipe or a device")
    with path.open("rb") as file:
        found = format_of(file.read(HEAD_BYTES))
        file.seek(0)
        sha256, size = hashlib.file_digest(file, "sha256").hexdigest(), file.tell()
    claimed = format_named(path.suffix) or found
    facts = _header_facts(path, found) if found else {}
    kind = facts.pop("kind", found.kind if found else claimed.kind if claimed else "image")
    mime_type = claimed.mime_type if claimed else UNKNOWN_TYPE
    if claimed is found and found:
        mime_type = f"{kind}/{mime_type.partition('/')[2]}"
    label = os.fsencode(path.name if name is None else str(name)).decode(errors="replace")
    return MediaItem(kind, mime_type, uri_of(path), sha256, size, role, label, **facts)


def read_media(item: MediaItem) -> bytes:
    """The file's bytes. Changed bytes stop the run; a vanished file makes the case missing."""
    with _located(item) as (path, status), path.open("rb") as file:
        data = file.read(item.size)
    _accept(item, status, hashlib.sha256(data).hexdigest())
    return data


def checked_path(item: MediaItem) -> Path:
    """Like `read_media`, for a file that should not be whole in memory."""
    # Hash a recent file again: a second write within one clock tick leaves its times unchanged.
    return _check(item, settled_ns=_CLOCK_TICK_NS)


def changed(item: MediaItem) -> MediaChangedError:
    # Name the digest in a job's log, which is published, since `egress` may withhold locations.
    place = f"sha256 {item.sha256[:12]}" if os.environ.get("GITHUB_ACTIONS") else item.uri
    return MediaChangedError(
        f"A recorded {item.role} file ({place}) has changed since it was recorded. Give each "
        "case, replicate and version a file of its own, leave it unchanged, and run again."
    )


def _check(item: MediaItem, settled_ns: int) -> Path:
    with _located(item) as (path, status):
        if _checked_at.get(_stamp(item, status), 0) < status.st_ctime_ns + settled_ns:
            with path.open("rb") as file:
                _accept(item, status, hashlib.file_digest(file, "sha256").hexdigest())
    return path


@contextmanager
def _located(item: MediaItem) -> Iterator[tuple[Path, os.stat_result]]:
    if not item.uri:
        raise MissingEvidenceError("MediaError", "a recorded file's location was withheld")
    try:
        path = path_of(item.uri)
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise FileNotFoundError
        if status.st_size != item.size:
            raise changed(item)
        yield path, status
    except (OSError, ValueError) as error:
        fault = "cannot be read" if isinstance(error, PermissionError) else "has vanished"
        raise MissingEvidenceError("MediaError", f"a recorded {item.role} file {fault}") from None


def _stamp(item: MediaItem, status: os.stat_result) -> tuple[str | int, ...]:
    return item.sha256, status.st_dev, status.st_ino, status.st_mtime_ns, status.st_ctime_ns


def _accept(item: MediaItem, status: os.stat_result, sha256: str) -> None:
    if sha256 != item.sha256:
        raise changed(item)
    if len(_checked_at) >= _MAX_REMEMBERED:
        _checked_at.clear()
    _checked_at[_stamp(item, status)] = time.time_ns()


def _header_facts(path: Path, found: Format) -> dict[str, Any]:
    """A file's kind, size and length. Empty if it is corrupt, or its reader is not installed."""
    from oloproof.media.probe import probe, read_wav

    try:
        if found.kind == "image":
            from oloproof.media.images import displayed_size, opened_image

            with path.open("rb") as file, opened_image(file, found) as image:
                return dict(zip(("width", "height"), displayed_size(image), strict=True))
        if found.name == "wav" and (duration_s := read_wav(path).duration_s):
            return {"duration_s": duration_s}
        tracks = probe(path, found)
    except (ImportError, CorruptMediaError, MissingEvidenceError, OloproofError):
        return {}
    width, height = tracks.picture or (None, None)
    kind = "video" if tracks.picture else "audio"
    return {"kind": kind, "width": width, "height": height, "duration_s": tracks.declared_s}


class RecordedFiles:
    """The files that one run has recorded."""

    def __init__(self) -> None:
        self._digests: dict[str, str] = {}

    async def confirm(self, items: Sequence[MediaItem]) -> None:
        """Check the files, and that no earlier case recorded other bytes under their paths."""
        for item in items:
            if self._digests.setdefault(item.uri, item.sha256) != item.sha256:
                raise changed(item)
        if items:
            await _confirm_all(items)


async def _confirm_all(items: Iterable[MediaItem]) -> None:
    """Raise as `read_media` would, without a second read of a file that was just checked."""
    await asyncio.to_thread(lambda: [_check(item, settled_ns=0) for item in items])


async def all_intact(items: Iterable[MediaItem]) -> bool:
    try:
        await _confirm_all(items)
    except (MediaChangedError, MissingEvidenceError):
        return False
    return True
