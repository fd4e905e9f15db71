"""Recognise media formats by their leading bytes, also inside base64 text."""

import base64
import re
import string
from typing import Any, NamedTuple

import msgspec

from oloproof.model.case import MediaKind

UNKNOWN_TYPE = "application/octet-stream"
HEAD_BYTES = 4096


class Format(NamedTuple):
    name: str
    kind: MediaKind
    """The usual one. A container such as MP4 or Ogg may hold either audio or video."""
    mime_type: str
    signature: bytes
    other_names: str = ""
    """Further extensions and MIME subtypes."""


# An ID3 tag may also open FLAC or AAC, so `format_of` looks behind it when it can.
FORMATS = (
    Format("png", "image", "image/png", rb"\x89PNG\r\n\x1a\n", "apng"),
    Format("jpeg", "image", "image/jpeg", rb"\xff\xd8\xff", "jpg jfif pjpeg"),
    Format("webp", "image", "image/webp", rb"RIFF....WEBP"),
    Format("gif", "image", "image/gif", rb"GIF8[79]a"),
    Format("avif", "image", "image/avif", rb"....ftypavi[fs]"),
    Format("tiff", "image", "image/tiff", rb"II\*\0|MM\0\*", "tif"),
    Format("bmp", "image", "image/bmp", rb"BM....\0\0\0\0"),
    Format("wav", "audio", "audio/wav", rb"RIFF....WAVE", "wave vnd.wave"),
    Format("flac", "audio", "audio/flac", rb"fLaC"),
    Format("mp3", "audio", "audio/mpeg", rb"ID3[\2-\4]\0|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]", "mpeg"),
    Format("aac", "audio", "audio/aac", rb"\xff[\xf1\xf9]"),
    Format("ogg", "audio", "audio/ogg", rb"OggS\0", "oga ogv opus"),
    Format("mov", "video", "video/quicktime", rb"....ftypqt  |\0...(moov|wide)", "quicktime"),
    Format("mp4", "video", "video/mp4", rb"\0\0..ftyp(?!hei|hev|m[is]f1)", "m4a m4v"),
    Format("webm", "video", "video/webm", rb"\x1a\x45\xdf\xa3.{0,60}webm", "weba"),
    Format("mkv", "video", "video/x-matroska", rb"\x1a\x45\xdf\xa3", "matroska mka"),
)
_BY_NAME = {name: known for known in FORMATS for name in (known.name, *known.other_names.split())}


def format_named(name: str) -> Format | None:
    """The format meant by its name, an extension or a MIME type."""
    return _BY_NAME.get(name.strip().lower().rpartition("/")[2].lstrip(".").removeprefix("x-"))


def id3_length(head: bytes) -> int:
    if not head.startswith(b"ID3"):
        return 0
    return 10 + sum(byte << shift for byte, shift in zip(head[6:10], (21, 14, 7, 0), strict=False))


def format_of(head: bytes) -> Format | None:
    """The format that a file's leading bytes show."""
    for start in (head[id3_length(head) :], head):
        for known in FORMATS:
            if re.match(known.signature, start, re.DOTALL):
                return known
    return None


# Backslashes are for JSON's escapes, which are still there in an excerpt of a reply. Base64 may
# be wrapped in lines of 60 to 76 digits, which an excerpt has joined with spaces.
_BASE64 = (
    r"(?:(?:[\w+/-]{60,76}(?:\r?\n| ))+(?:[\w+/-]{1,76}(?![\w+/-]| \w))?|[\w+/\\-]{40,})={0,2}"
)
_INLINE = re.compile(
    rf"(?P<data_url>data:(?:image|audio|video)\\?/[^,\s]{{1,80}};base64,){_BASE64}"
    rf"|(?<![\w+/\\-]){_BASE64}",
    re.ASCII,
)
_DIGITS = (string.ascii_letters + string.digits + "_+/\\-").encode()
_MARK_DIGITS = bytes.maketrans(_DIGITS, b"=" * len(_DIGITS))
_OMITTED = "[media omitted]"


def format_of_base64(text: str) -> Format | None:
    """The format of the file that `text` encodes. A path or an id that starts alike has none."""
    digits = re.sub(r"\\[nr]|[^\w+/-]", "", text[: 2 * HEAD_BYTES], flags=re.ASCII)
    if re.search("[+/]", digits) and re.search("[-_]", digits):
        return None  # Base64 uses one pair of signs or the other.
    head = base64.urlsafe_b64decode(digits[: len(digits) // 4 * 4])
    known = format_of(head)
    if known is None or not re.search(rb"[\0-\x08]", head):
        return None  # Every real header holds small numbers, which text does not.
    if known.name == "jpeg":
        return known if re.search(rb"(?s)\xff(\xdb\0|[\xe0-\xef]..[A-Za-z]{3})", head) else None
    # MP3 and AAC start with only two bytes, so look for them again at the next frame.
    return known if head[0] != 0xFF or head.count(head[:2]) > 1 else None


def without_media(value: Any) -> Any:
    """A JSON value, less any data URL or base64 that holds a media file."""
    if not isinstance(value, str | dict | list):
        return value
    # Look for 40 base64 digits in a row first, which is forty times faster than the pattern.
    text = value.encode(errors="replace") if isinstance(value, str) else msgspec.json.encode(value)
    if b"=" * 40 not in text.translate(_MARK_DIGITS):
        return value
    if isinstance(value, dict):
        return {key: without_media(child) for key, child in value.items()}
    if isinstance(value, list):
        return [without_media(child) for child in value]
    return _INLINE.sub(_omit, value)


def _omit(match: re.Match[str]) -> str:
    if not (match["data_url"] or format_of_base64(match[0])):
        return match[0]
    return _OMITTED + match[0][len(match[0].rstrip()) :]
