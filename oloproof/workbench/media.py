"""Serve a case's files, as they were recorded or converted to what a browser can show."""

import subprocess
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory

from starlette.requests import Request
from starlette.responses import FileResponse, PlainTextResponse, Response

from oloproof.files import media_root
from oloproof.media.files import CorruptMediaError, checked_path, media_file, require_ffmpeg
from oloproof.media_formats import FORMATS, UNKNOWN_TYPE
from oloproof.model.case import CaseRecord, MediaItem, MediaKind
from oloproof.model.errors import ConfigError, MediaChangedError, MissingEvidenceError
from oloproof.model.run import Run
from oloproof.model.values import digest, lookup, texts_in
from oloproof.suite.suite import read_config

FILE_PATHS = (
    "/runs/{run}/cases/{position:int}/media/{attempt:int}/{index:int}",
    "/runs/{run}/cases/{position:int}/references/{sha256}",
)
_CONVERSION_LIMIT_S = 120
_SVG = "image/svg+xml"
_SUBTYPES = {known.mime_type.partition("/")[2] for known in FORMATS}
_REFERENCE_KINDS: dict[str, MediaKind] = {
    "image_matches_reference": "image",
    "video_matches_reference": "video",
}


def references(record: CaseRecord, run: Run) -> dict[str, MediaKind]:
    """The kind of each file that a case's output was compared with, by its sha256."""
    found = {}
    for metric in run.metrics:
        kind = _REFERENCE_KINDS.get(metric.settings.get("type", ""))
        if kind is None or metric.id in record.excluded:
            continue
        if shared := metric.settings.get("reference_file"):
            found[shared] = kind
        elif record.case:
            name = lookup(record.case.expected, metric.settings.get("reference_field"))
            if own := record.reference_files.get(digest(_path(str(name)))):
                found[own] = kind
        else:
            found |= dict.fromkeys(record.reference_files.values(), kind)
    return found


def why_gone(item: MediaItem, config: Path) -> str:
    """Why a recorded file can no longer be shown. Empty if it can."""
    try:
        with media_root(config.absolute().parent):
            checked_path(item)
    except MediaChangedError:
        return "the file has changed since the run, so its sha256 no longer matches."
    except MissingEvidenceError as error:
        return f"{error.failure.summary}."
    return ""


def file_response(request: Request, record: CaseRecord, run: Run, config: Path) -> Response:
    """Answer a request at one of `FILE_PATHS`. With `?converted`, the file is converted first."""
    with media_root(config.absolute().parent):
        item = _requested(request, record, run, config)
        if isinstance(item, Response):
            return item
        if why := why_gone(item, config):
            return PlainTextResponse(why, 409)
        if "converted" not in request.query_params:
            return FileResponse(checked_path(item), media_type=_served_type(item))
        try:
            return _converted(item)
        except CorruptMediaError as error:
            return PlainTextResponse(f"the file {error}.", 422)
        except (ConfigError, MissingEvidenceError) as error:
            return PlainTextResponse(f"this browser cannot decode it unconverted. {error}", 422)


def _requested(
    request: Request, record: CaseRecord, run: Run, config: Path
) -> MediaItem | Response:
    place = request.path_params
    if place.get("sha256") in references(record, run):
        gone = PlainTextResponse("the reference has changed or vanished since the run.", 409)
        return _find_reference(place["sha256"], record, config) or gone
    with suppress(LookupError):
        attempt = (*record.attempts, *record.confirmations)[place["attempt"]]
        return attempt.execution.media[place["index"]]  # type: ignore[no-any-return]
    return PlainTextResponse("the case recorded no such file.", 404)


def _find_reference(sha256: str, record: CaseRecord, config: Path) -> MediaItem | None:
    """A run keeps only a reference's digest. Its path is in the case or in the suite."""
    texts = texts_in(record.case.expected) if record.case and record.reference_files else []
    names = [text for text in texts if record.reference_files.get(digest(_path(text))) == sha256]
    if not names:
        with suppress(ConfigError):
            names = texts_in(lookup(read_config(config)[1].data, "evaluators.*.reference_file"))
    for name in names:
        with suppress(OSError, ValueError):
            if (item := media_file(config.parent / _path(name))).sha256 == sha256:
                return item
    return None


def _path(written: str) -> str:
    return written.strip().replace("\\", "/")


def _served_type(item: MediaItem) -> str:
    """A record can claim any type, so only known media types are believed."""
    kind, _, subtype = item.mime_type.partition("/")
    if kind in ("image", "audio", "video") and subtype in _SUBTYPES:
        return item.mime_type
    # An <img> runs no script in an SVG, and shows other formats whatever their type is said to be.
    return _SVG if item.mime_type == _SVG or item.name.lower().endswith(".svg") else UNKNOWN_TYPE


def _converted(item: MediaItem) -> Response:
    from oloproof.media.frames import image_for_model

    if item.kind == "image":
        kind, data = image_for_model(item, mime_types=["image/png"], max_bytes=2**26, max_side=4096)
        return Response(data, media_type=kind)
    return FileResponse(Path(_as_webm(item).name, "converted"), media_type=f"{item.kind}/webm")


@lru_cache(16)
def _as_webm(item: MediaItem) -> "TemporaryDirectory[str]":
    """A folder with the file as WebM. The folder is deleted when it leaves the cache."""
    require_ffmpeg()
    from oloproof.media.frames import playable_format
    from oloproof.media.probe import damaged, source

    path, folder = checked_path(item), TemporaryDirectory()
    found = playable_format(path)
    quick = {"vcodec": "libvpx", "deadline": "realtime", "cpu-used": 8, "crf": 10, "b:v": "6M"}
    plain = {"f": "webm", "pix_fmt": "yuv420p", "acodec": "libopus", "ac": 2, "sn": None}
    command = source(path, found).output(str(Path(folder.name, "converted")), **quick, **plain)
    try:
        arguments = command.compile(["ffmpeg", "-nostdin"])
        subprocess.run(arguments, capture_output=True, timeout=_CONVERSION_LIMIT_S, check=True)
    except subprocess.TimeoutExpired:
        raise ConfigError(f"Converting it took over {_CONVERSION_LIMIT_S} seconds.") from None
    except subprocess.CalledProcessError:
        raise damaged(found) from None
    return folder
