"""Decode images, and compare how they look."""

import io
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import IO, Any

from PIL import ExifTags, Image, ImageFile, ImageOps, ImageSequence

from oloproof.media.files import CorruptMediaError
from oloproof.media.probe import CUT_SHORT, middles
from oloproof.media_formats import Format

MAX_PIXELS = 80_000_000
MAX_ANIMATION_PIXELS = 2_000_000_000
_TOO_LARGE = f"has more than {MAX_PIXELS:,} pixels, the most that is decoded"
HASH_SIDE = 32
"""The size that the perceptual hash works at."""
_COLOUR_GRID = 4
_SAME_SHADE = 8


@contextmanager
def opened_image(file: IO[bytes], found: Format) -> Iterator[ImageFile.ImageFile]:
    try:
        image = Image.open(file, formats=[found.name.upper()])
        if image.width * image.height > MAX_PIXELS:
            raise CorruptMediaError(_TOO_LARGE)
        yield image
    except Image.DecompressionBombError:
        raise CorruptMediaError(_TOO_LARGE) from None
    except (CorruptMediaError, MemoryError):
        raise
    except Exception:  # Pillow's decoders raise nearly every built-in error.
        raise CorruptMediaError(f"is a damaged or incomplete {found.name} file") from None


def displayed_size(image: Image.Image) -> tuple[int, int]:
    # A PNG's own getexif() would decode the whole image, and a TIFF opens already turned.
    exif = Image.Image.getexif(image) if image.format != "TIFF" else {}
    sideways = exif.get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
    return (image.height, image.width) if sideways else image.size


def decode_image(data: bytes, found: Format, side: int) -> tuple[Image.Image, tuple[int, int]]:
    """The first frame in RGB or RGBA, and its full size. It may be reduced, but not below `side`.

    Every frame is decoded, so that damage anywhere is noticed.
    """
    _require_ending(data, found)
    with opened_image(io.BytesIO(data), found) as image:
        size = displayed_size(image)
        image.draft(None, (side, side))
        image.decodermaxblock = len(data)  # Decode in one call, since each waits for the GIL.
        first = ImageOps.exif_transpose(image)
        # The further pictures of a JPEG are previews and gain maps.
        later = ImageSequence.Iterator(image) if found.name != "jpeg" else ()
        for count, frame in enumerate(later, 1):
            pixels = frame.width * frame.height
            if pixels > MAX_PIXELS or count * pixels > MAX_ANIMATION_PIXELS:
                raise CorruptMediaError(f"has more than {MAX_ANIMATION_PIXELS:,} pixels in all")
            frame.load()
        return _in_srgb(first), size if found.name == "jpeg" else first.size


def later_frames(data: bytes, found: Format, count: int) -> Iterator[Image.Image]:
    """What an animation shows in the middle of each of `count` equal parts. A still has none."""
    if found.name == "jpeg":
        return
    with opened_image(io.BytesIO(data), found) as image:
        if not getattr(image, "is_animated", False):
            return
        # Converting loads the frame, which is when WebP gives its duration.
        lengths = [f.convert("L").info.get("duration") or 1 for f in ImageSequence.Iterator(image)]
        ends = list(accumulate(lengths))
        for moment in middles(ends[-1], count):
            image.seek(bisect_right(ends, moment))
            yield _in_srgb(ImageOps.exif_transpose(image))


def flattened(image: Image.Image) -> Image.Image:
    """Put a transparent image on white, or on black if white would hide all of it."""
    if image.mode != "RGBA":
        return image
    on_white, on_black = (
        Image.alpha_composite(Image.new("RGBA", image.size, colour), image).convert("RGB")
        for colour in ("white", "black")
    )
    return on_black if is_flat(on_white) and not is_flat(on_black) else on_white


def is_flat(image: Image.Image) -> bool:
    darkest, lightest = image.convert("L").getextrema()
    return bool(lightest - darkest <= 4)  # type: ignore[operator]


def _require_ending(data: bytes, found: Format) -> None:
    """Look for the format's end marker, since Pillow decodes some cut files without an error."""
    file = io.BytesIO(data)
    with opened_image(file, found) as image:
        if found.name == "jpeg" and data.rfind(b"\xff\xd9", file.tell()) < 0:
            raise CorruptMediaError(CUT_SHORT)
        if found.name == "gif" and not data.rstrip(b"\0\r\n").endswith(b"\0;"):
            raise CorruptMediaError(CUT_SHORT)
        if found.name == "png" and data.rfind(b"IEND\xaeB`\x82") < 0:
            raise CorruptMediaError(CUT_SHORT)
        image.verify()


def _in_srgb(image: Image.Image) -> Image.Image:
    profile = image.info.get("icc_profile")
    if image.mode.startswith("I") or image.mode == "F":
        # Converting would clip these, not scale them.
        scale = 255 if image.mode == "F" else 1 / 257
        image = image.convert("F").point(lambda value: value * scale + 0.5).convert("L")
    if image.mode != "CMYK":
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    if profile and (transform := _transform(profile, image.mode)):
        image = transform.apply(image)
    return image.convert("RGB") if image.mode == "CMYK" else image


@lru_cache(8)
def _transform(profile: bytes, mode: str) -> Any:
    from PIL import ImageCms

    try:
        target = "RGB" if mode == "CMYK" else mode
        srgb, shareable = ImageCms.createProfile("sRGB"), ImageCms.Flags.NOCACHE
        return ImageCms.buildTransform(io.BytesIO(profile), srgb, mode, target, flags=shareable)
    except ImageCms.PyCMSError:
        return None  # Viewers ignore a profile that they cannot use.


class ImageFingerprint:
    """A small copy of a picture, which is compared by its perceptual hash and its colours."""

    def __init__(self, picture: Image.Image) -> None:
        self._small = flattened(
            picture.resize((HASH_SIDE, HASH_SIDE), Image.Resampling.LANCZOS, reducing_gap=2)
        )

    @cached_property
    def _hash(self) -> int:
        from imagehash import phash

        return int(str(phash(self._small)), 16)

    @cached_property
    def _colours(self) -> bytes:
        return self._small.reduce(HASH_SIDE // _COLOUR_GRID).tobytes()

    def difference(
        self, reference: "ImageFingerprint", max_distance: int, max_colour: int | None
    ) -> str | None:
        """How it differs, as the end of a sentence, if it does by more than the limits."""
        flat = is_flat(self._small)
        if flat != is_flat(reference._small):
            return (
                "is blank, and the reference is not"
                if flat
                else "is not blank, and the reference is"
            )
        if flat:
            # Compare blanks by colour alone, since their hash is made of rounding errors.
            max_colour = _SAME_SHADE if max_colour is None else min(max_colour, _SAME_SHADE)
        elif (bits := (self._hash ^ reference._hash).bit_count()) > max_distance:
            return f"is {bits} bits from the reference, above max_distance {max_distance}"
        if max_colour is None:
            return None
        cells = zip(self._colours, reference._colours, strict=True)
        if (levels := max(abs(ours - theirs) for ours, theirs in cells)) <= max_colour:
            return None
        limit = "the limit for blanks," if flat else "max_colour_distance"
        return f"differs from the reference in colour by {levels}, above {limit} {max_colour}"
