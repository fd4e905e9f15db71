"""Tell from a container's structure whether an audio or video file was cut short.

ffmpeg plays most cut files without complaint, so each container is checked here first.
"""

import re
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from oloproof.media.files import CorruptMediaError
from oloproof.media_formats import Format, id3_length

CUT_SHORT = "is cut short"
FINAL_S, QUIET = 0.01, 0.03
"""Sound has come to an end if its last 10 ms peak below 3% of full scale."""

_MAX_CHUNKS = 100_000
_PLACEHOLDER_SIZE = 0x7FFF_0000
"""A streaming writer cannot know a WAV's length, and puts 0 or at least this in its place."""
_UNCOMPRESSED = (1, 3, 6, 7, 0xFFFE)
_MPEG1_KILOBITS = (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320)
_MPEG2_KILOBITS = (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)
_MAX_OGG_PAGE = 65_307
_MATROSKA_SEGMENT = b"\x18\x53\x80\x67"


def check_ending(path: Path, found: Format) -> bool:
    """Return whether the file states its size or marks its end. Raise if it is cut short."""
    if found.name not in _CHECKS:
        return False
    with path.open("rb") as file:
        return _CHECKS[found.name](file, path.stat().st_size)


class Wav(NamedTuple):
    duration_s: float | None
    """Of the samples that are really there. None if they are compressed."""
    states_size: bool
    ends_quietly: bool | None
    """Known only for 16-bit samples."""


def read_wav(path: Path) -> Wav:
    with path.open("rb") as file:
        return _wav(file, path.stat().st_size)


def _wav(file: BinaryIO, size: int) -> Wav:
    finished = int.from_bytes(file.read(12)[4:8], "little") == size - 8
    encoding = rate = block = bits = 0
    for _ in range(_MAX_CHUNKS):
        header, start = file.read(8), file.tell()
        length = int.from_bytes(header[4:], "little")
        if len(header) < 8 or header.startswith(b"data"):
            break
        if header.startswith(b"fmt ") and len(fields := file.read(16)) == 16:
            encoding, _, rate, _, block, bits = struct.unpack("<HHIIHH", fields)
        file.seek(start + length + length % 2)
    streamed = length >= _PLACEHOLDER_SIZE or not (length or finished)
    if streamed:
        length = min(length or size, size - start)
    if not header.startswith(b"data") or length > size - start:
        raise CorruptMediaError(CUT_SHORT)
    if not (length and rate and block):
        raise CorruptMediaError("holds no sound")
    if encoding not in _UNCOMPRESSED:
        return Wav(None, not streamed, None)
    # A stream must end on a whole sample, or on the byte that pads it to an even size.
    if streamed and length % block > block % 2:
        raise CorruptMediaError(CUT_SHORT)
    file.seek(start + length - (final := min(length, round(rate * FINAL_S) * block)))
    samples = memoryview(file.read(final - final % 2)).cast("h")
    quiet = max(map(abs, samples), default=0) < QUIET * 2**15 if bits == 16 else None
    return Wav(length / (rate * block), not streamed, quiet)


def _ogg(file: BinaryIO, size: int) -> bool:
    """The last page must be complete, and marked as the end of its stream."""
    file.seek(max(size - _MAX_OGG_PAGE, 0))
    _, marker, rest = file.read().rpartition(b"OggS\0")
    page = marker + rest
    if marker and len(page) >= 27:
        body = 27 + page[26]
        if page[5] & 4 and len(page) >= body + sum(page[27:body]):
            return True
    raise CorruptMediaError(CUT_SHORT)


def _mp3(file: BinaryIO, size: int) -> bool:
    """It must end where a frame does, and have the size that its Xing header gives, if any."""
    start = position = file.seek(id3_length(file.read(10)))
    xing = re.search(rb"(?:Xing|Info)\0\0\0[\3\7\13\17]....(....)", file.read(60), re.DOTALL)
    stated = int.from_bytes(xing[1]) if xing else 0
    while length := _mp3_frame_length(file, position):
        position += length
    if max(position, start + stated) > size:
        raise CorruptMediaError(CUT_SHORT)
    file.seek(position)
    return bool(stated) or file.read(3) == b"TAG"  # An ID3v1 tag is written last.


def _mp3_frame_length(file: BinaryIO, position: int) -> int:
    """Zero at the end, or at anything that is neither a layer 3 frame nor an ID3 tag."""
    file.seek(position)
    header = file.read(10)
    if header[:1] == b"\xff" and len(header) < 4:
        return 4
    if len(header) < 3 or header[0] != 0xFF or header[1] & 0xE6 != 0xE2:
        return id3_length(header)
    version, speed, rate = header[1] >> 3 & 3, header[2] >> 4, header[2] >> 2 & 3
    if version == 1 or speed in (0, 15) or rate == 3:
        return 0
    hertz = (44_100, 48_000, 32_000)[rate] // (4, 0, 2, 1)[version]
    samples, kilobits = (1152, _MPEG1_KILOBITS) if version == 3 else (576, _MPEG2_KILOBITS)
    return samples * 125 * kilobits[speed - 1] // hertz + (header[2] >> 1 & 1)


def _mp4(file: BinaryIO, size: int) -> bool:
    """The index and the data must be whole. A fragmented file marks its end with `mfra`."""
    ends = dict(_boxes(file, size))
    # Other boxes may overrun: cameras append data of their own, which players ignore.
    needed = [ends.get(name, 0) for name in (b"moov", b"moof", b"mdat", b"mfra")]
    lacks_data = ends.get(b"mdat", 0) <= ends.get(b"moof", 0)
    if b"moov" not in ends or lacks_data or max(needed) > size:
        raise CorruptMediaError(CUT_SHORT)
    return b"moof" not in ends or b"mfra" in ends


def _boxes(file: BinaryIO, size: int) -> Iterator[tuple[bytes, int]]:
    """The name and the end of each top-level box, as ISO/IEC 14496-12 lays them out."""
    position = 0
    for _ in range(_MAX_CHUNKS):
        header = file.read(16)
        if len(header) < 8 or not header[4:8].isalnum():
            return
        length = int.from_bytes(header[:4])
        position += int.from_bytes(header[8:]) if length == 1 else length or size - position
        yield header[4:8], position
        file.seek(min(position, size))


def _matroska(file: BinaryIO, size: int) -> bool:
    """A streaming writer sets every bit of the segment's size, which means "unknown"."""
    head = file.read(256)
    start = head.find(_MATROSKA_SEGMENT) + len(_MATROSKA_SEGMENT)
    width = 9 - int.from_bytes(head[start : start + 1]).bit_length()
    unknown = (1 << 7 * width) - 1
    length = int.from_bytes(head[start : start + width]) & unknown
    if length != unknown and start + width + length > size:
        raise CorruptMediaError(CUT_SHORT)
    return length != unknown


_CHECKS: dict[str, Callable[[BinaryIO, int], bool]] = {
    "wav": lambda file, size: _wav(file, size).states_size,
    "ogg": _ogg,
    "mp3": _mp3,
    "mp4": _mp4,
    "mov": _mp4,
    "webm": _matroska,
    "mkv": _matroska,
}
