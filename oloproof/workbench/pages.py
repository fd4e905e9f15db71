"""The pages of runs and cases, and a case's files, converted if a browser needs that."""

import math
import subprocess
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from os.path import commonprefix
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import replace
from starlette.background import BackgroundTask
from starlette.requests import Request
from starlette.responses import FileResponse, PlainTextResponse, RedirectResponse, Response

from oloproof.files import media_root
from oloproof.gate.columns import PairedRuns
from oloproof.media.files import CorruptMediaError, checked_path, media_file, require_ffmpeg
from oloproof.media_formats import FORMATS, UNKNOWN_TYPE
from oloproof.model.case import CaseRecord, MediaItem, MediaKind
from oloproof.model.errors import (
    ConfigError,
    MediaChangedError,
    MissingEvidenceError,
    OloproofError,
)
from oloproof.model.run import Alignment, Run
from oloproof.model.values import digest, lookup, texts_in
from oloproof.report.escape import shorten
from oloproof.report.html import (
    MAX_REPORTED_TEXT,
    MAX_TEXT,
    CaseView,
    Listed,
    case_view,
    without_preferences,
)
from oloproof.report.plot import history_charts, history_of
from oloproof.report.view import telling_attempt
from oloproof.suite.suite import read_config
from oloproof.workbench.library import NotFoundError, NotReadyError
from oloproof.workbench.overview import folded
from oloproof.workbench.site import Visit

RUNS_PER_PAGE = 25
ROWS_PER_PAGE = 50
PREVIEWED = 10
_FILTERS = ("show", "criterion", "slice", "cause", "q", "true", "answer")


def runs(visit: Visit) -> Response:
    library, rows = visit.site.library, []
    page = visit.page_of(library.run_ids(), RUNS_PER_PAGE)
    headers = {} if page.items else {"Refresh": "2"}
    with library.pause:
        for run in map(library.header, page.items):
            baseline, summary, problem = library.own_baseline(run), None, ""
            try:
                summary = library.overview(run, baseline, wait_s=0).summary
            except NotReadyError:
                headers = {"Refresh": "2"}
            except OloproofError as error:
                problem = str(error)
            rows.append((run, baseline, summary, problem))
        response = visit.page("runs.html", rows=rows, page=page)
    response.headers.update(headers)
    return response


def run(visit: Visit) -> Response:
    """The decision, with the first cases that broke or fell, or else the first that failed."""
    library, overview = visit.site.library, visit.overview
    summary = overview.summary
    telling = [name for name in overview.moves if name not in ("fixed", "flaky")]
    names, previews = [name for name in telling if summary.lists[name].count] or ["failed"], []
    for name in names:
        first = overview.positions(name)[: math.ceil(PREVIEWED / len(names))]
        moves, listed = overview.moves_in(name, first), {}
        for position, record in library.cases(visit.run.id, first).items():
            criteria, movement = moves[position]
            after = visit.view(visit.run, position, record, criteria)
            before = _before(visit, position, record, criteria)
            listed[position] = Listed(criteria, after, before, movement)
        previews.append((summary.lists[name], listed))
    return visit.page(
        "run.html",
        summary=replace(summary, slices=summary.slices[:PREVIEWED]),
        previews=previews,
        baselines=library.baselines_for(visit.run),
    )


def slices(visit: Visit) -> Response:
    summary = visit.overview.summary
    page = visit.page_of(summary.slices, ROWS_PER_PAGE)
    return visit.page("slices.html", summary=summary, page=page)


def history(visit: Visit) -> Response:
    found = history_of(visit.run, visit.baseline)
    if not found.points:
        raise NotFoundError("This run has no history. Each baseline carries that of those before.")
    return visit.page(
        "history.html",
        points=found.points,
        charts=history_charts(found, visit.run),
        at_hand=set(visit.site.library.run_ids()),
    )


def cases(visit: Visit) -> Response:
    library, run = visit.site.library, visit.run
    page, overview = visit.page_of(_filtered(visit), ROWS_PER_PAGE), None
    with suppress(NotReadyError):
        overview = visit.overview
    moves = overview.moves_in(visit.asked("show"), page.items) if overview else {}
    chosen = (visit.asked("criterion"),) if visit.asked("criterion") else ()
    records, rows = library.cases(run.id, page.items), {}
    for position, record in records.items():
        criteria, movement = moves.get(position, ((), ""))
        view = case_view(record, run, MAX_REPORTED_TEXT, chosen or criteria)
        rows[position] = Listed(chosen or criteria, view, None, movement)
    return visit.page(
        "cases.html",
        page=page,
        rows=rows,
        names=_told_apart([record.id for record in records.values()]),
        overview=overview,
        criteria=[metric.id for metric in run.metrics if metric.id == metric.source],
        filters={name: visit.asked(name) for name in _FILTERS},
    )


def _told_apart(ids: Sequence[str], width: int = 24) -> dict[str, str]:
    """Shorten each long id to the part in which it differs from the one most like it.

    Ids that would then look alike stay whole.
    """
    names = {}
    for name in ids:
        starts = (commonprefix([name, other]) for other in ids if other != name)  # noqa: RUF071
        shared = max(map(len, starts), default=0)
        start = min(shared - width // 2, len(name) - width)
        names[name] = shorten("…" + name[start + 1 :] if start > 0 else name, width)
    counts = Counter(names.values())
    return {name: short if counts[short] == 1 else name for name, short in names.items()}


def case(visit: Visit) -> Response:
    position, overview = visit.request.path_params["position"], visit.overview
    record, positions = visit.site.library.case(visit.run.id, position), list(_filtered(visit))
    rank = positions.index(position) if position in positions else None
    moved = [name for name in overview.moves if position in overview.positions(name)]
    lists = overview.summary.lists
    story = [(lists[name], *overview.moves_in(name, [position])[position]) for name in moved]
    criteria = story[0][1] if story else ()
    return visit.page(
        "case.html",
        view=visit.view(visit.run, position, record, criteria, MAX_TEXT),
        before=_before(visit, position, record, criteria, MAX_TEXT),
        story=story,
        filters={name: visit.asked(name) for name in _FILTERS},
        positions=positions,
        rank=rank,
    )


def case_by_id(visit: Visit) -> Response:
    position = visit.site.library.position_of(visit.run, visit.asked("id"))
    if position is None:
        raise NotFoundError("This run has no such case.")
    return RedirectResponse(visit.link(f"/cases/{position}"), 303)


def _before(
    visit: Visit,
    position: int,
    record: CaseRecord,
    criteria: tuple[str, ...],
    limit: int = MAX_REPORTED_TEXT,
) -> CaseView | None:
    """The baseline's case with the same id and input, graded as the run was."""
    library, baseline = visit.site.library, visit.baseline
    if baseline is None or (found := library.position_of(baseline, record.id, position)) is None:
        return None
    if not record.same_input(old := library.case(baseline.id, found)):
        return None
    regraded = visit.overview.regraded_near(position)
    run = replace(visit.run, cases=(record,), alignment=Alignment(baseline.id, regraded))
    graded = PairedRuns(run, replace(baseline, cases=(old,))).baseline_case(0) or old
    graded, old = (without_preferences(case, run) for case in (graded, old))
    # A collector has only the baseline's own reasons, which do not belong to the new verdicts.
    view = visit.view(baseline, found, graded, criteria, limit, graded.attempts != old.attempts)
    return view._replace(attempt=telling_attempt(graded, criteria, usual=True))


def _filtered(visit: Visit) -> Sequence[int]:
    """The positions of the cases that pass every filter in the address."""
    library = visit.site.library
    show, criterion, words = map(visit.asked, ("show", "criterion", "q"))
    lists: list[Sequence[int]] = []
    if true := visit.asked("true"):
        tables = {table.criterion: table.cases for table in visit.overview.confusion_tables()}
        lists.append(tables.get(criterion, {}).get(true, {}).get(visit.asked("answer"), []))
    if show or criterion:
        lists.append(visit.overview.positions(show, criterion))
    for name in filter(visit.asked, ("slice", "cause")):
        lists.append(visit.overview.positions(name, visit.asked(name)))
    if wanted := folded(words.strip()):
        lists.append([n for n, text in enumerate(library.texts(visit.run)) if wanted in text])
    positions, *others = lists or [range(library.size(visit.run.id))]
    for allowed in map(set, others):
        positions = [position for position in positions if position in allowed]
    return positions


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
        attempt = record.all_attempts[place["attempt"]]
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
    # The reply holds the folder until it is sent. The cache may drop it sooner, as when two
    # requests convert one file at once.
    folder = _as_webm(item)
    path, holding = Path(folder.name, "converted"), BackgroundTask(lambda: folder)
    return FileResponse(path, media_type=f"{item.kind}/webm", background=holding)


@lru_cache(16)
def _as_webm(item: MediaItem) -> "TemporaryDirectory[str]":
    """A folder with the file as WebM. The folder is deleted once nothing holds it."""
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
