"""The pages of runs and cases."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from starlette.requests import Request
from starlette.responses import FileResponse, PlainTextResponse, RedirectResponse, Response

from oloproof.files import media_root
from oloproof.media.files import checked_path
from oloproof.media_formats import FORMATS, UNKNOWN_TYPE
from oloproof.model.case import CaseRecord, MediaItem
from oloproof.model.errors import MediaChangedError, MissingEvidenceError
from oloproof.model.values import ABSENT, texts_in
from oloproof.report.html import MAX_REPORTED_TEXT, MAX_TEXT, CaseView, Listed, case_view
from oloproof.workbench.library import PREVIEWED, NotFoundError
from oloproof.workbench.site import NotReadyError, Visit

CASES_PER_PAGE = 50
_MAX_SEARCH = 200
_FILTERS = ("show", "criterion", "slice")


def cases(visit: Visit) -> Response:
    library, run, page = visit.site.library, visit.run, visit.number("page", 1, 10**9)
    positions, words = _filtered(visit), visit.asked("q").strip()[:_MAX_SEARCH]
    # One case more than fits tells whether there is a next page.
    start, stop = (page - 1) * CASES_PER_PAGE, page * CASES_PER_PAGE + 1
    if words:
        allowed = positions if isinstance(positions, range) else set(positions)
        with library.store_of(run.id) as store:
            found = store.mentioning(run.id, words)
            matches = (pair for pair in found if pair[0] in allowed and _says(pair[1], words))
            records = dict(islice(matches, start, stop))
    else:
        records = library.cases(run.id, positions[start:stop])
    overview = None
    with suppress(NotReadyError):
        overview = visit.overview(wait_s=0)
    shown = islice(records.items(), CASES_PER_PAGE)
    return visit.page(
        "cases.html",
        rows={position: case_view(record, run, limit=2000) for position, record in shown},
        overview=overview,
        criteria=[metric.id for metric in run.metrics if metric.id == metric.source],
        filters={name: visit.asked(name) for name in _FILTERS},
        words=words,
        page=page,
        start=start,
        total=None if words else len(positions),
        more=len(records) > CASES_PER_PAGE,
    )


def case(visit: Visit) -> Response:
    position = visit.request.path_params["position"]
    record, positions = visit.site.library.case(visit.run.id, position), _filtered(visit)
    earlier, later = bisect_left(positions, position), bisect_right(positions, position)
    return visit.page(
        "case.html",
        view=visit.view(visit.run, position, record),
        before=counterpart(visit, position, record, MAX_TEXT),
        filters={name: visit.asked(name) for name in _FILTERS},
        previous=positions[earlier - 1] if earlier else None,
        next=positions[later] if later < len(positions) else None,
        rank=later,
        total=len(positions),
    )


def case_by_id(visit: Visit) -> Response:
    with visit.site.library.store_of(visit.run.id) as store:
        position = store.position_of(visit.run.id, visit.asked("id"))
    if position is None:
        raise NotFoundError("This run has no such case.")
    return RedirectResponse(visit.link(f"/cases/{position}"), 303)


def counterpart(visit: Visit, position: int, record: CaseRecord, limit: int) -> CaseView | None:
    """The baseline's case with the same id and input."""
    if (baseline := visit.baseline) is None:
        return None
    with visit.site.library.store_of(baseline.id) as store:
        found = store.position_of(baseline.id, record.id, likely=position)
    if found is None or not record.same_input(old := visit.site.library.case(baseline.id, found)):
        return None
    return visit.view(baseline, found, old, limit)


def _filtered(visit: Visit) -> Sequence[int]:
    show, criterion, scope = map(visit.asked, _FILTERS)
    groups = [f"{show}/{criterion}" if criterion else show] * bool(show)
    groups += [f"slice/{scope}"] * bool(scope)
    if not groups and not criterion:
        return range(visit.site.library.size(visit.run.id))
    overview = visit.overview()
    chosen = [overview.positions(group) for group in groups]
    if criterion and not show:
        states = (overview.positions(f"{s}/{criterion}") for s in ("passed", "failed", "missing"))
        chosen.append(sorted(position for found in states for position in found))
    return sorted(set(chosen[0]).intersection(chosen[1])) if len(chosen) > 1 else chosen[0]


def _says(record: CaseRecord, words: str) -> bool:
    """The store also finds the words in keys and digests, which nobody searches for."""
    values = [record.id, *(attempt.execution.output for attempt in record.attempts)]
    if record.case:
        values += [record.case.input, record.case.expected]
    texts = texts_in([value for value in values if value is not ABSENT])
    return words.lower() in "\0".join(texts).lower()


RUNS_PER_PAGE = 25


def runs(visit: Visit) -> Response:
    library, page = visit.site.library, visit.number("page", 1, 10**6)
    ids, policy = library.run_ids(), library.policy()
    rows = []
    for header in map(library.header, ids[(page - 1) * RUNS_PER_PAGE : page * RUNS_PER_PAGE]):
        # A run that was made against a baseline must not look allowed for want of it.
        against = header.alignment and header.alignment.baseline_id
        baseline = library.header(against) if against and against in ids else None
        finished = header.status != "running"
        overview = library.overview(header, baseline, policy, 0) if finished else None
        rows.append((header, baseline, overview and overview.summary))
    response = visit.page("runs.html", rows=rows, page=page, more=len(ids) > page * RUNS_PER_PAGE)
    if not rows or not all(summary for *_, summary in rows):
        response.headers["Refresh"] = "2"
    return response


def run(visit: Visit) -> Response:
    library, overview = visit.site.library, visit.overview()
    failed = dict.fromkeys(overview.positions("failed")[:PREVIEWED], ())
    chosen = overview.broke if visit.baseline else failed
    previewed = {}
    for position, record in library.cases(visit.run.id, chosen).items():
        criteria = chosen[position]
        after = visit.view(visit.run, position, record, MAX_REPORTED_TEXT, criteria)
        before = counterpart(visit, position, record, MAX_REPORTED_TEXT)
        previewed[position] = Listed(criteria, after, before)
    return visit.page(
        "run.html",
        summary=overview.summary,
        previewed=previewed,
        baselines=library.baselines_for(visit.run),
    )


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
