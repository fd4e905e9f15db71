"""Put a recorded file into a form that a model accepts."""

import io
import wave
from collections.abc import Collection

from oloproof.media.errors import CorruptMediaError
from oloproof.media.frames import playable_format
from oloproof.media.programs import require_ffmpeg
from oloproof.media.reading import checked_path, read_media
from oloproof.model.errors import MissingEvidenceError
from oloproof.model.extras import require_extra
from oloproof.model.media import HEAD_BYTES, MediaItem, format_of

SPEECH_RATE = 16_000
_SMALLEST_SIDE = 16


def image_for_model(
    item: MediaItem, *, mime_types: Collection[str], max_bytes: int, max_side: int
) -> tuple[str, bytes]:
    """Its MIME type and bytes: as it is when it fits, else as a viewer shows it, scaled down.

    Models' servers ignore orientation and drop transparency, so those never fit.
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
    require_ffmpeg()
    from oloproof.media.tracks import MAX_DURATION_S, piped, probe, source

    path = checked_path(item)
    found = playable_format(path)
    samples = b""
    if probe(path, found).sound:
        pcm = {"f": "s16le", "ac": 1, "ar": SPEECH_RATE, "t": MAX_DURATION_S}
        with piped(source(path, found)["a:0"], found, **pcm) as output:
            samples = output.read()
    if not samples:
        raise CorruptMediaError("holds no sound")
    # Written here, because into a pipe ffmpeg can only put placeholders for the sizes.
    with wave.open(encoded := io.BytesIO(), "wb") as writer:
        writer.setparams((1, 2, SPEECH_RATE, 0, "NONE", ""))
        writer.writeframes(samples)
    return encoded.getvalue()
