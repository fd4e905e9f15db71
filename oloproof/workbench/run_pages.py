"""The list of runs, and one run on its own or against a baseline."""

from starlette.responses import Response

from oloproof.report.html import MAX_REPORTED_TEXT, Listed
from oloproof.workbench.case_pages import counterpart
from oloproof.workbench.overview import PREVIEWED
from oloproof.workbench.visit import Visit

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
