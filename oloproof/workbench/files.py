"""Serve a file that a run recorded, named by its place in the record and never by a path."""

from pathlib import Path

from starlette.requests import Request
from starlette.responses import FileResponse, PlainTextResponse, Response

from oloproof.media.errors import MediaChangedError
from oloproof.media.reading import checked_path
from oloproof.model.errors import MissingEvidenceError
from oloproof.model.evidence import CaseRecord
from oloproof.model.locations import media_root
from oloproof.model.media import FORMATS, UNKNOWN_TYPE, MediaItem

MEDIA_PATH = "/runs/{run}/cases/{position:int}/media/{attempt:int}/{index:int}"
_SVG = "image/svg+xml"
_SUBTYPES = {known.mime_type.partition("/")[2] for known in FORMATS}


def shown_type(item: MediaItem) -> str:
    """A record can claim any type, and `text/html` must never be believed."""
    kind, _, subtype = item.mime_type.partition("/")
    if kind in ("image", "audio", "video") and subtype in _SUBTYPES:
        return item.mime_type
    # An <img> runs no script, and shows other formats whatever their type is said to be.
    return _SVG if item.mime_type == _SVG or item.name.lower().endswith(".svg") else UNKNOWN_TYPE


def locate(item: MediaItem, root: Path) -> Path | str:
    """The file, or why it cannot be shown."""
    try:
        with media_root(root):
            return checked_path(item)
    except MediaChangedError:
        return "the file has changed since the run, so its sha256 no longer matches."
    except MissingEvidenceError as error:
        return f"{error.failure.summary}."


def media_response(request: Request, record: CaseRecord, root: Path) -> Response:
    try:
        attempt = record.attempts[request.path_params["attempt"]]
        item = attempt.execution.media[request.path_params["index"]]
    except IndexError:
        return PlainTextResponse("the case recorded no such file.", 404)
    found = locate(item, root)
    if isinstance(found, str):
        return PlainTextResponse(found, 409)
    return FileResponse(found, media_type=shown_type(item))
