from typing import Literal

from oloproof.model.record import Record

MediaKind = Literal["image", "audio", "video"]
MediaRole = Literal["input", "output"]


class MediaItem(Record, frozen=True):
    """A `media/v1` record: a file known by reference. Its bytes are never stored."""

    kind: MediaKind
    mime_type: str
    uri: str
    """Relative to the project when the file is inside it; empty when withheld."""
    sha256: str
    size: int
    role: MediaRole
    name: str
    width: int | None = None
    height: int | None = None
    duration_s: float | None = None
