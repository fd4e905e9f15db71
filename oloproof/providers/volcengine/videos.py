"""Tell from its bytes whether a file is a video that the service takes."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from oloproof.model.errors import ConfigError
from oloproof.model.files import MB
from oloproof.model.media import HEAD_BYTES, format_of

MAX_BYTES = 50 * MB
_MAX_BOXES = 100_000
_CONVERT = "Convert it, for example with `ffmpeg -i INPUT video.mp4`."
_LOOKALIKES = {b"qt": "a QuickTime movie", b"3g": "a 3GP video"}
"""They share MP4's layout, and differ in the brand that opens the file."""


class _Box(NamedTuple):
    kind: bytes
    start: int
    end: int


def read_video(path: Path) -> bytes:
    """The file's bytes, or a ConfigError that says why they cannot be submitted."""
    try:
        # Asked before opening, which would wait for ever on a pipe.
        facts = path.stat()
        if not stat.S_ISREG(facts.st_mode):
            raise ConfigError(f"{path}: not a file. Give each video its own --file.")
        if facts.st_size > MAX_BYTES:
            raise ConfigError(
                f"{path}: {facts.st_size:,} bytes is over the limit of 50 MB ({MAX_BYTES:,} "
                "bytes). Shorten it, or lower its bit rate."
            )
        data = path.read_bytes()
    except OSError as error:
        raise ConfigError(f"{path}: cannot be read ({error.strerror}). Check the path.") from None
    if fault := _fault(data):
        raise ConfigError(f"{path}: {fault}")
    return data


def upload_name(path: Path) -> str:
    """Without its folder, and ending in .mp4 in case the service goes by the name."""
    name = os.fsencode(path.name).decode(errors="replace")
    return name if name.lower().endswith(".mp4") else f"{name}.mp4"


def _fault(data: bytes) -> str | None:
    if not data:
        return "the file is empty. Export or copy it again."
    if data.startswith(b"version https://git-lfs"):
        return "a Git LFS pointer, not the video. Fetch it with `git lfs pull`."
    if data[4:8] != b"ftyp":
        known = format_of(data[:HEAD_BYTES])
        return f"not an MP4{f' (its bytes say {known.mime_type})' if known else ''}. {_CONVERT}"
    if lookalike := _LOOKALIKES.get(data[8:10]):
        return f"not an MP4 (its bytes say {lookalike}). {_CONVERT}"
    boxes = list(_boxes(data, _Box(b"", 0, len(data))))
    # Other boxes may overrun: cameras append data of their own, which players ignore.
    needed = [box for box in boxes if box.kind in (b"moov", b"moof", b"mdat")]
    if {b"moov", b"mdat"} - {box.kind for box in needed} or needed[-1].end > len(data):
        return "an incomplete MP4, or no video at all. Export or copy it again."
    handlers = [box for box in boxes if box.kind == b"moov"][:1]
    for kind in (b"trak", b"mdia", b"hdlr"):
        handlers = [box for outer in handlers for box in _boxes(data, outer) if box.kind == kind]
    if not any(data[box.start + 8 : box.start + 12] == b"vide" for box in handlers):
        return "an MP4 with no video track. Give a file that has a picture."
    return None


def _boxes(data: bytes, outer: _Box) -> Iterator[_Box]:
    """The boxes directly inside `outer`, laid out as in ISO/IEC 14496-12."""
    at = outer.start
    for _ in range(_MAX_BOXES):
        if at + 8 > min(outer.end, len(data)):
            return
        size, start = int.from_bytes(data[at : at + 4]), at + 8
        if size == 1:
            size, start = int.from_bytes(data[start : start + 8]), start + 8
        end = at + size if size else outer.end
        if end < start:
            return
        yield _Box(data[at + 4 : at + 8], start, end)
        at = end
