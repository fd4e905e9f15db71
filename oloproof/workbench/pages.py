"""The pages of runs and cases."""

from collections.abc import Sequence
from contextlib import suppress
from os.path import commonprefix

from msgspec.structs import replace
from starlette.responses import RedirectResponse, Response

from oloproof.gate.columns import PairedRuns
from oloproof.model.case import CaseRecord
from oloproof.model.run import Alignment
from oloproof.report.charts import history_charts, history_of
from oloproof.report.escape import shorten
from oloproof.report.html import MAX_REPORTED_TEXT, MAX_TEXT, CaseView, Listed, case_view
from oloproof.report.view import telling_attempt
from oloproof.workbench.library import NotFoundError, NotReadyError
from oloproof.workbench.overview import folded
from oloproof.workbench.site import Visit

RUNS_PER_PAGE = 25
ROWS_PER_PAGE = 50
PREVIEWED = 10
_FILTERS = ("show", "criterion", "slice", "cause", "q")


def runs(visit: Visit) -> Response:
    library, rows = visit.site.library, []
    page = visit.page_of(library.run_ids(), RUNS_PER_PAGE)
    for header in map(library.header, page.items):
        baseline, summary = library.own_baseline(header), None
        with suppress(NotReadyError):
            summary = library.overview(header, baseline, wait_s=0).summary
        rows.append((header, baseline, summary))
    response = visit.page("runs.html", rows=rows, page=page)
    if not rows or not all(summary for *_, summary in rows):
        response.headers["Refresh"] = "2"
    return response


def run(visit: Visit) -> Response:
    """The decision, with the first cases that broke or fell, or else the first that failed."""
    library, overview = visit.site.library, visit.overview
    summary = overview.summary
    telling = [name for name in overview.moves if name not in ("fixed", "flaky")]
    previews = []
    for name in [name for name in telling if summary.lists[name].count] or ["failed"]:
        moves, listed = overview.moves_in(name), {}
        first = overview.positions(name)[:PREVIEWED]
        for position, record in library.cases(visit.run.id, first).items():
            criteria, movement = moves.get(position, ((), ""))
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
        overview = library.overview(run, visit.baseline, wait_s=0)
    moves = overview.moves_in(visit.asked("show")) if overview else {}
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
        names=told_apart([record.id for record in records.values()]),
        overview=overview,
        criteria=[metric.id for metric in run.metrics if metric.id == metric.source],
        filters={name: visit.asked(name) for name in _FILTERS},
    )


def told_apart(ids: Sequence[str], width: int = 44) -> dict[str, str]:
    """Shorten each long id to the part in which it differs from the one most like it."""
    names = {}
    for name in ids:
        starts = (commonprefix([name, other]) for other in ids if other != name)  # noqa: RUF071
        shared = max(map(len, starts), default=0)
        start = min(shared - width // 2, len(name) - width)
        names[name] = shorten("…" + name[start + 1 :] if start > 0 else name, width)
    return names


def case(visit: Visit) -> Response:
    position, overview = visit.request.path_params["position"], visit.overview
    record, positions = visit.site.library.case(visit.run.id, position), list(_filtered(visit))
    rank = positions.index(position) if position in positions else None
    moved = [name for name in overview.moves if position in overview.positions(name)]
    story = [(overview.summary.lists[name], *overview.moves_in(name)[position]) for name in moved]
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
    position = visit.site.library.position_of(visit.run.id, visit.asked("id"))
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
    if baseline is None or (found := library.position_of(baseline.id, record.id, position)) is None:
        return None
    if not record.same_input(old := library.case(baseline.id, found)):
        return None
    regraded = {record.id: visit.overview.regraded_verdicts(record.id)}
    run = replace(visit.run, cases=(record,), alignment=Alignment(baseline.id, regraded))
    graded = PairedRuns(run, replace(baseline, cases=(old,))).baseline_case(0) or old
    # A collector has only the baseline's own reasons, which do not belong to the new verdicts.
    view = visit.view(baseline, found, graded, criteria, limit, graded.attempts != old.attempts)
    return view._replace(attempt=telling_attempt(graded, criteria, usual=True))


def _filtered(visit: Visit) -> Sequence[int]:
    """The positions of the cases that pass every filter in the address."""
    library = visit.site.library
    show, criterion, words = map(visit.asked, ("show", "criterion", "q"))
    lists: list[Sequence[int]] = []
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
