"""Take frames from video, and convert media into what a model accepts."""

import io
import wave
from bisect import bisect_right
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from oloproof.features import require_extra
from oloproof.media.files import CorruptMediaError, checked_path, read_media
from oloproof.media.probe import (
    MAX_DURATION_S,
    check_ending,
    damaged,
    middles,
    piped,
    probe,
    read_timeline,
    source,
)
from oloproof.media_formats import HEAD_BYTES, Format, format_of
from oloproof.model.case import MediaItem
from oloproof.model.errors import MissingEvidenceError

SPEECH_RATE = 16_000
_SMALLEST_SIDE = 16
_JUST_BEFORE_S = 0.0005


class Frame(NamedTuple):
    time_s: float
    """When it first appears, counted from the first frame."""
    jpeg: bytes


def playable_format(path: Path) -> Format:
    """The format of an audio or video file. Raises CorruptMediaError for any other."""
    with path.open("rb") as file:
        found = format_of(file.read(HEAD_BYTES))
    if found is None or found.kind == "image":
        raise CorruptMediaError("is not audio or video in a known format")
    check_ending(path, found)
    return found


def video_frames(
    item: MediaItem, when: int | Sequence[float], max_side: int | None = None
) -> list[Frame]:
    """What is on screen at the given seconds, or in the middle of each of `when` equal parts.

    A time past the end gives the last frame, and no frame is returned twice.
    """
    path = checked_path(item)
    found = playable_format(path)
    tracks = probe(path, found)
    if not (size := tracks.picture):
        raise CorruptMediaError("holds no video")
    starts, duration_s = read_timeline(path, found, tracks)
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


def image_for_model(
    item: MediaItem, *, mime_types: Collection[str], max_bytes: int, max_side: int
) -> tuple[str, bytes]:
    """Return a MIME type and bytes: the original if it fits, or else a converted, smaller copy.

    Models' servers ignore orientation and drop transparency, so such images are always converted.
    """
    require_extra("media")
    from PIL import ExifTags, Image

    from oloproof.media.images import decode_image, flattened, opened_image

    data = read_media(item)
    found = format_of(data[:HEAD_BYTES])
    if found is None or found.kind != "image":
        raise CorruptMediaError("is not an image in a known format")
    image, size = decode_image(data, found, max_side)
    with opened_image(io.BytesIO(data), found) as original:
        plain = (
            original.mode in ("RGB", "RGBA", "L", "P", "1")
            and original.getexif().get(ExifTags.Base.Orientation, 1) == 1
            and not getattr(original, "is_animated", False)
            and (image.mode == "RGB" or image.getchannel("A").getextrema()[0] == 255)
        )
    if plain and found.mime_type in mime_types and len(data) <= max_bytes and max(size) <= max_side:
        return found.mime_type, data
    image, side = flattened(image), min(max_side, max(size))
    image.info.clear()
    lossless_first = ("jpeg", "png") if found.name == "jpeg" else ("png", "jpeg")
    while True:
        image.thumbnail((side, side), Image.Resampling.LANCZOS)
        for name in (name for name in lossless_first if f"image/{name}" in mime_types):
            image.save(encoded := io.BytesIO(), name, quality=90)
            if encoded.tell() <= max_bytes:
                return f"image/{name}", encoded.getvalue()
        if (side := side * 3 // 4) < _SMALLEST_SIDE:
            raise MissingEvidenceError("MediaError", "an image cannot be made to fit the model")


def audio_as_wav(item: MediaItem) -> bytes:
    """The sound of an audio file or a video: mono, 16 bits, 16 kHz."""
    path = checked_path(item)
    found = playable_format(path)
    samples = b""
    if probe(path, found).sound:
        pcm = {"f": "s16le", "ac": 1, "ar": SPEECH_RATE, "t": MAX_DURATION_S}
        with piped(source(path, found)["a:0"], found, **pcm) as output:
            samples = output.read()
    if not samples:
        raise CorruptMediaError("holds no sound")
    # Add the header here: writing to a pipe, ffmpeg can only put placeholders for the sizes.
    with wave.open(encoded := io.BytesIO(), "wb") as writer:
        writer.setparams((1, 2, SPEECH_RATE, 0, "NONE", ""))
        writer.writeframes(samples)
    return encoded.getvalue()
