"""Take real frames from a video, by their timestamps."""

from array import array
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

from oloproof.media.containers import require_whole
from oloproof.media.errors import CorruptMediaError
from oloproof.media.programs import require_ffmpeg
from oloproof.media.reading import checked_path
from oloproof.model.media import HEAD_BYTES, Format, MediaItem, format_of

_DISCARDED = 4
_JUST_BEFORE_S = 0.0005


class Frame(NamedTuple):
    time_s: float
    """When it first appears, counted from the first frame."""
    jpeg: bytes


class Timeline(NamedTuple):
    starts: Sequence[float]
    """Of each frame, in order, on the file's own clock."""
    duration_s: float


def middles(duration_s: float, parts: int) -> list[float]:
    return [duration_s * (part + 0.5) / parts for part in range(parts)]


def playable_format(path: Path) -> Format:
    with path.open("rb") as file:
        found = format_of(file.read(HEAD_BYTES))
    if found is None or found.kind == "image":
        raise CorruptMediaError("is not audio or video in a known format")
    require_whole(path, found)
    return found


def read_timeline(path: Path, found: Format) -> Timeline:
    """From the packets, because a header's duration may be absent or be that of the sound."""
    from oloproof.media.tracks import MAX_DURATION_S, piped, source

    with piped(source(path, found)["V:0"], found, c="copy", f="framecrc") as listing:
        starts, end = _frame_times(listing)
    if not starts:
        raise CorruptMediaError("holds no frames")
    if end - starts[0] > MAX_DURATION_S:
        raise CorruptMediaError(f"is longer than {MAX_DURATION_S:,} s, the most that is decoded")
    return Timeline(starts, round(end - starts[0], 6))


def _frame_times(listing: Iterable[bytes]) -> tuple[list[float], float]:
    starts, last_s, tick = array("d"), 0.0, 0.0
    for line in listing:
        if line.startswith(b"#tb"):
            tick = float(Fraction(line.split()[-1].decode()))
        elif not line.startswith(b"#"):
            _, _, start, length, *rest = line.replace(b",", b" ").split()
            if not any(field[:2] == b"F=" and int(field[2:], 16) & _DISCARDED for field in rest):
                starts.append(int(start) * tick)
                last_s = int(length) * tick
    # Where frames are stored out of order, only the last packet's duration is a frame's own.
    return sorted(starts), max(starts, default=0) + last_s


def video_frames(
    item: MediaItem, when: int | Sequence[float], max_side: int | None = None
) -> list[Frame]:
    """What is on screen at the given seconds, or in the middle of each of `when` equal parts.

    A time past the end gives the last frame, and no frame is returned twice.
    """
    require_ffmpeg()
    from oloproof.media.tracks import damaged, piped, probe, source

    path = checked_path(item)
    found = playable_format(path)
    if not (size := probe(path, found).picture):
        raise CorruptMediaError("holds no video")
    starts, duration_s = read_timeline(path, found)
    shrink = min(1, (max_side or max(size)) / max(size))
    width, height = (max(round(side * shrink), 1) for side in size)

    def frame_at(start: float) -> Frame:
        # Seeking gives the first frame at or after a time, so aim a hair before this one.
        seek = {"ss": f"{start - _JUST_BEFORE_S:.6f}"} if start > starts[0] else {}
        picture = source(path, found, **seek)["V:0"].filter("scale", width, height)
        jpeg = {"f": "mjpeg", "pix_fmt": "yuvj420p", "q:v": 3, "frames:v": 1}
        with piped(picture.filter("setsar", 1), found, **jpeg) as output:
            frame = Frame(round(start - starts[0], 3), output.read())
        if not frame.jpeg:
            raise damaged(found)
        return frame

    times = middles(duration_s, when) if isinstance(when, int) else when
    shown = [starts[bisect_right(starts, starts[0] + max(t, 0) + 1e-6) - 1] for t in times]
    return [frame_at(start) for start in dict.fromkeys(shown)]
