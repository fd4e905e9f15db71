"""Run ffprobe and ffmpeg on one local file, and on nothing else."""

import re
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import IO, Any, NamedTuple

import ffmpeg

from oloproof.media.errors import CorruptMediaError
from oloproof.media.programs import require_ffmpeg
from oloproof.model.errors import MissingEvidenceError
from oloproof.model.media import Format, MediaKind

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
