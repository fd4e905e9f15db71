"""Find a media file's tracks, size and length."""

import re
import struct
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import IO, Any, BinaryIO, NamedTuple

import ffmpeg

from oloproof.media.files import CorruptMediaError, require_ffmpeg
from oloproof.media_formats import Format, id3_length
from oloproof.model.case import MediaKind
from oloproof.model.errors import MissingEvidenceError

CUT_SHORT = "is cut short"
_PLACEHOLDER_SIZE = 0x7FFF_0000
"""A streaming writer cannot know the length, and puts 0 or at least this in its place."""
_UNCOMPRESSED = (1, 3, 6, 7, 0xFFFE)
_MPEG1_KILOBITS = (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320)
_MPEG2_KILOBITS = (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)
_MAX_OGG_PAGE = 65_307
_MAX_CHUNKS = 100_000


def require_whole(path: Path, found: Format) -> None:
    if found.name == "wav":
        wav_duration(path)
    elif is_whole := _WHOLE.get(found.name):
        with path.open("rb") as file:
            if not is_whole(file, path.stat().st_size):
                raise CorruptMediaError(CUT_SHORT)


def wav_duration(path: Path) -> float | None:
    """The length of the samples that are really there. None if they are compressed."""
    size, encoding, bytes_per_second = path.stat().st_size, 0, 0
    with path.open("rb") as file:
        finished = int.from_bytes(file.read(12)[4:8], "little") == size - 8
        for _ in range(_MAX_CHUNKS):
            header, start = file.read(8), file.tell()
            length = int.from_bytes(header[4:], "little")
            if len(header) < 8:
                break
            if header.startswith(b"fmt ") and len(fields := file.read(14)) == 14:
                encoding, _, rate, _, block = struct.unpack("<HHIIH", fields)
                bytes_per_second = rate * block
            elif header.startswith(b"data"):
                if length >= _PLACEHOLDER_SIZE or not (length or finished):
                    length = min(length or size, size - start)
                if length > size - start:
                    break
                if not length or not bytes_per_second:
                    raise CorruptMediaError("holds no sound")
                return length / bytes_per_second if encoding in _UNCOMPRESSED else None
            file.seek(start + length + length % 2)
    raise CorruptMediaError(CUT_SHORT)


def _ogg_is_whole(file: BinaryIO, size: int) -> bool:
    """The last page is complete and marked as the end of its stream."""
    file.seek(max(size - _MAX_OGG_PAGE, 0))
    tail = file.read()
    if (start := tail.rfind(b"OggS\0")) < 0 or len(page := tail[start:]) < 27:
        return False
    body = 27 + page[26]
    return bool(page[5] & 4) and len(page) >= body + sum(page[27:body])


def _mp3_is_whole(file: BinaryIO, size: int) -> bool:
    """It is as long as its Xing header says, if it has one, and ends where a frame does."""
    start = file.seek(id3_length(file.read(10)))
    xing = re.search(rb"(?:Xing|Info)\0\0\0[\3\7\13\17]....(....)", file.read(60), re.DOTALL)
    position = start
    while length := _mp3_frame_length(file, position):
        position += length
    return position <= size and not (xing and int.from_bytes(xing[1]) > size - start)


def _mp3_frame_length(file: BinaryIO, position: int) -> int:
    """Zero at the end, or at anything that is neither a layer 3 frame nor an ID3 tag."""
    file.seek(position)
    header = file.read(10)
    if len(header) < 3 or header[0] != 0xFF or header[1] & 0xE6 != 0xE2:
        return id3_length(header)
    version, speed, rate = header[1] >> 3 & 3, header[2] >> 4, header[2] >> 2 & 3
    if version == 1 or speed in (0, 15) or rate == 3:
        return 0
    hertz = (44_100, 48_000, 32_000)[rate] // (4, 0, 2, 1)[version]
    samples, kilobits = (1152, _MPEG1_KILOBITS) if version == 3 else (576, _MPEG2_KILOBITS)
    return samples * 125 * kilobits[speed - 1] // hertz + (header[2] >> 1 & 1)


def _boxes_are_whole(file: BinaryIO, size: int) -> bool:
    position = 0
    for _ in range(_MAX_CHUNKS):
        file.seek(position)
        header = file.read(16)
        length = int.from_bytes(header[:4])
        # Zero means "to the end", and what is not a box is padding that players skip.
        if not length or not header[4:8].isalnum():
            break
        position += int.from_bytes(header[8:]) if length == 1 else length
    return position <= size


_WHOLE = {
    "ogg": _ogg_is_whole,
    "mp3": _mp3_is_whole,
    "mp4": _boxes_are_whole,
    "mov": _boxes_are_whole,
}


MAX_FRAME_PIXELS = 40_000_000
MAX_DURATION_S = 6 * 3600
TIME_LIMIT_S = 1800
_HARMLESS = re.compile(
    # MP3s joined end to end have tags between their frames, which players skip.
    rb"Header missing|Last message repeated|non monotonically increasing dts"
)


class Tracks(NamedTuple):
    picture: tuple[int, int] | None
    """Width and height as displayed."""
    sound: tuple[int, int] | None
    """Sample rate and channels."""
    declared_s: float | None

    @property
    def kind(self) -> MediaKind:
        return "video" if self.picture else "audio"


def _confined(found: Format) -> dict[str, Any]:
    """Naming the demuxer keeps a playlist from being one, whatever the file is called."""
    demuxer = "matroska" if found.name == "mkv" else found.name
    return {"f": demuxer, "protocol_whitelist": "file", "max_pixels": MAX_FRAME_PIXELS}


def source(path: Path, found: Format, **options: Any) -> Any:
    return ffmpeg.input(f"file:{path.absolute()}", **_confined(found), **options)


def damaged(found: Format) -> CorruptMediaError:
    return CorruptMediaError(f"is a damaged or incomplete {found.name} file")


def probe(path: Path, found: Format) -> Tracks:
    require_ffmpeg()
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
    return Tracks(video and _displayed(video), sound, float(declared) if declared else None)


def _did_not_finish(program: str) -> MissingEvidenceError:
    """It says nothing about the file, so it must not become a verdict that is cached."""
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
    """ffmpeg's output, to be read to its end. Any complaint makes the file corrupt."""
    command = stream.output("pipe:", **output).compile(["ffmpeg", "-nostdin", "-v", "error"])
    with (
        tempfile.TemporaryFile() as log,
        # A session of its own, or Ctrl-C would make a good file look corrupt.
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
