"""Record a file by reference, and read it back only while it is what was recorded.

A record may come from anyone's run file. So only a regular file of the recorded size is
opened, and no error says anything about what was found instead.
"""

import hashlib
import os
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import get_args

from oloproof.media.errors import MediaChangedError
from oloproof.media.headers import header_facts
from oloproof.model.errors import MissingEvidenceError
from oloproof.model.locations import path_of, uri_of
from oloproof.model.media import (
    HEAD_BYTES,
    UNKNOWN_TYPE,
    MediaItem,
    MediaRole,
    format_named,
    format_of,
)

_CLOCK_TICK_NS = 50_000_000
_MAX_REMEMBERED = 100_000
_checked_at: dict[tuple[str | int, ...], int] = {}
"""When a digest last matched, by the file's identity and the time of its last change."""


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
    facts = header_facts(path, found) if found else None
    kind = facts.kind if facts else claimed.kind if claimed else "image"
    mime_type = claimed.mime_type if claimed else UNKNOWN_TYPE
    if claimed is found and found:
        mime_type = f"{kind}/{mime_type.partition('/')[2]}"
    label = os.fsencode(path.name if name is None else str(name)).decode(errors="replace")
    return MediaItem(kind, mime_type, uri_of(path), sha256, size, role, label, *(facts or ())[1:])


def read_media(item: MediaItem) -> bytes:
    """The file's bytes. Changed bytes stop the run; a vanished file makes the case missing."""
    with _located(item) as (path, status), path.open("rb") as file:
        data = file.read(item.size)
    _accept(item, status, hashlib.sha256(data).hexdigest())
    return data


def checked_path(item: MediaItem) -> Path:
    """Like `read_media`, for a file that should not be whole in memory."""
    # File times are coarse: a second write within the tick of the first would not show.
    return _check(item, settled_ns=_CLOCK_TICK_NS)


def confirm(item: MediaItem) -> None:
    """Raise as `read_media` would, without a second read of a file that was just checked."""
    _check(item, settled_ns=0)


def changed(item: MediaItem) -> MediaChangedError:
    # A job's log is published, and locations leave the machine only under `egress`.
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
