"""Look into an audio or video file: its tracks, the times of its frames, and whether it is whole.

ffmpeg plays most cut files without complaint, so each container's ending is checked by hand.
"""

import re
import struct
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import IO, Any, BinaryIO, NamedTuple

from oloproof.media.files import CorruptMediaError, require_ffmpeg
from oloproof.media_formats import Format, id3_length
from oloproof.model.errors import MissingEvidenceError

MAX_FRAME_PIXELS = 40_000_000
MAX_DURATION_S = 6 * 3600
TOO_LONG = f"is longer than {MAX_DURATION_S:,} s, the most that is decoded"
TIME_LIMIT_S = 1800
_DISCARDED = 4
"""The flag of a packet that is decoded but not shown."""
_HARMLESS = re.compile(
    # MP3s joined end to end have tags between their frames, which players skip.
    rb"Header missing|Last message repeated|non monotonically increasing dts"
)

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


class Tracks(NamedTuple):
    picture: tuple[int, int] | None
    """Width and height as displayed."""
    sound: tuple[int, int] | None
    """Sample rate and channels."""
    declared_s: float | None
    theora_s: float = 0
    """A Theora track's length. ffmpeg drops the empty packets by which it repeats a frame."""


class Timeline(NamedTuple):
    starts: list[float]
    """Of each frame, in order, on the file's own clock."""
    duration_s: float


def _confined(found: Format) -> dict[str, Any]:
    """Options that fix the demuxer, so that a playlist cannot make ffmpeg open other files."""
    demuxer = "matroska" if found.name == "mkv" else found.name
    return {"f": demuxer, "protocol_whitelist": "file", "max_pixels": MAX_FRAME_PIXELS}


def source(path: Path, found: Format, **options: Any) -> Any:
    import ffmpeg

    return ffmpeg.input(f"file:{path.absolute()}", **_confined(found), **options)


def damaged(found: Format) -> CorruptMediaError:
    return CorruptMediaError(f"is a damaged or incomplete {found.name} file")


def probe(path: Path, found: Format) -> Tracks:
    require_ffmpeg()
    import ffmpeg

    try:
        report = ffmpeg.probe(f"file:{path.absolute()}", v="error", **_confined(found))
    except ffmpeg.Error as error:
        if b"file:" not in error.stderr:
            raise _did_not_finish("ffprobe") from None
        raise damaged(found) from None
    streams = [s for s in report["streams"] if not s["disposition"]["attached_pic"]]
    video, audio = (
        next((s for s in streams if s.get("codec_type") == kind), None)
        for kind in ("video", "audio")
    )
    sound = audio and (int(audio["sample_rate"]), int(audio["channels"]))
    if not (video or sound) or (sound and not all(sound)):
        raise damaged(found)
    declared = (video or {}).get("duration") or report["format"].get("duration")
    declared_s = float(declared) if declared else None
    if video and video.get("codec_name") == "theora":
        # Matroska gives a track's length only in a tag, as HH:MM:SS.
        parts = (video.get("duration") or video.get("tags", {}).get("DURATION", "0")).split(":")
        length = sum(float(part) * 60**power for power, part in enumerate(reversed(parts)))
        return Tracks(_displayed(video), sound, declared_s, length)
    return Tracks(video and _displayed(video), sound, declared_s)


def read_timeline(path: Path, found: Format, tracks: Tracks) -> Timeline:
    """List the packets' times, since a header's duration may be absent or be the sound's."""
    starts, last_s, tick = [], 0.0, 0.0
    with piped(source(path, found)["V:0"], found, c="copy", f="framecrc") as listing:
        for line in listing:
            if line.startswith(b"#tb"):
                tick = float(Fraction(line.split()[-1].decode()))
            elif not line.startswith(b"#"):
                _, _, start, length, *rest = line.replace(b",", b" ").split()
                if not any(f[:2] == b"F=" and int(f[2:], 16) & _DISCARDED for f in rest):
                    starts.append(int(start) * tick)
                    last_s = int(length) * tick
    if not starts:
        raise CorruptMediaError("holds no frames")
    # Where frames are stored out of order, only the last packet's duration is a frame's own.
    duration_s = max(max(starts) + last_s - min(starts), tracks.theora_s)
    if duration_s > MAX_DURATION_S:
        raise CorruptMediaError(TOO_LONG)
    return Timeline(sorted(starts), round(duration_s, 6))


def middles(duration_s: float, parts: int) -> list[float]:
    """The time in the middle of each of `parts` equal stretches."""
    return [duration_s * (part + 0.5) / parts for part in range(parts)]


def _did_not_finish(program: str) -> MissingEvidenceError:
    """Report missing evidence: a crash says nothing about the file, so it is no verdict."""
    return MissingEvidenceError("MediaError", f"{program} crashed, was stopped or ran out of time")


def _displayed(video: dict[str, Any]) -> tuple[int, int]:
    width, height = video["width"], video["height"]
    # ffprobe gives no size for a frame that it refused to decode.
    if not 0 < width * height <= MAX_FRAME_PIXELS:
        raise CorruptMediaError(
            f"has damaged frames, or more than {MAX_FRAME_PIXELS:,} pixels in one"
        )
    pixel_shape = Fraction(video.get("sample_aspect_ratio", "1:1").replace(":", "/"))
    width = max(round(width * (pixel_shape or 1)), 1)
    rotation = sum(side.get("rotation", 0) for side in video.get("side_data_list", ()))
    return (height, width) if rotation % 180 == 90 else (width, height)


@contextmanager
def piped(stream: Any, found: Format, **output: Any) -> Iterator[IO[bytes]]:
    """Yield ffmpeg's output, which must be read to its end. A complaint makes the file corrupt."""
    command = stream.output("pipe:", **output).compile(["ffmpeg", "-nostdin", "-v", "error"])
    with (
        tempfile.TemporaryFile() as log,
        # Keep Ctrl-C from reaching ffmpeg, whose complaint would make a good file look corrupt.
        subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=log, start_new_session=True
        ) as run,
    ):
        assert run.stdout
        deadline = threading.Timer(TIME_LIMIT_S, run.kill)
        deadline.start()
        try:
            yield run.stdout
            run.wait()
        finally:
            deadline.cancel()
            run.kill()
        log.seek(0)
        complaints = log.read(1 << 16).splitlines()
    if run.returncode < 0 or (run.returncode and not complaints):
        raise _did_not_finish("ffmpeg")
    if any(re.search(rb"(?i)decoder.* not found|no decoder found", line) for line in complaints):
        raise MissingEvidenceError("MediaError", "this ffmpeg has no decoder for a recorded file")
    if found.name == "mp3":
        complaints = [line for line in complaints if not re.search(rb"Error.* decod", line)]
    if run.returncode or not all(map(_HARMLESS.search, complaints)):
        raise damaged(found)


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
