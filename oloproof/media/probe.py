"""Run ffprobe and ffmpeg on one file, to find its tracks and the times of its frames."""

import re
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import IO, Any, NamedTuple

from oloproof.media.files import CorruptMediaError, require_ffmpeg
from oloproof.media_formats import Format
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
