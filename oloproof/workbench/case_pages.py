"""The filtered list of a run's cases, and one case in full."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice

from starlette.responses import RedirectResponse, Response

from oloproof.model.evidence import CaseRecord
from oloproof.model.values import ABSENT, texts_in
from oloproof.report.html_case import MAX_TEXT, CaseView, case_view
from oloproof.workbench.library import NotFoundError
from oloproof.workbench.visit import NotReadyError, Visit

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
