"""What a file's header claims, for its record. Checks decode the file instead."""

from pathlib import Path
from typing import NamedTuple

from oloproof.media.containers import wav_duration
from oloproof.media.errors import CorruptMediaError
from oloproof.model.errors import MissingEvidenceError, OloproofError
from oloproof.model.media import Format, MediaKind


class HeaderFacts(NamedTuple):
    kind: MediaKind
    width: int | None = None
    height: int | None = None
    duration_s: float | None = None


def header_facts(path: Path, found: Format) -> HeaderFacts:
    """Only the kind, if the file is corrupt or the tool that reads it is not installed."""
    try:
        if found.kind == "image":
            from oloproof.media.images import displayed_size, opened_image

            with path.open("rb") as file, opened_image(file, found) as image:
                return HeaderFacts("image", *displayed_size(image))
        if found.name == "wav" and (duration_s := wav_duration(path)):
            return HeaderFacts("audio", duration_s=duration_s)
        from oloproof.media.tracks import probe

        tracks = probe(path, found)
        width, height = tracks.picture or (None, None)
        return HeaderFacts(tracks.kind, width, height, tracks.declared_s)
    except (ImportError, CorruptMediaError, MissingEvidenceError, OloproofError):
        return HeaderFacts(found.kind)
