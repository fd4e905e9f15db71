"""The web application, and the workbench that serves it on this machine."""

import os
import re
import socket
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from pathlib import Path
from secrets import compare_digest, token_urlsafe
from typing import NamedTuple, NoReturn
from urllib.parse import urlencode

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.routing import Route

from oloproof.console import show, tell, user_name
from oloproof.judges import labels
from oloproof.judges.validation import read_report, validate_judge
from oloproof.model.case import MediaItem
from oloproof.model.errors import ConfigError, OloproofError
from oloproof.model.run import Metric, Run
from oloproof.model.validation import Draw, Label, ValidationReport
from oloproof.report.html import TEMPLATES
from oloproof.secrets import describe_error, excerpt
from oloproof.suite.policy import load_policy, project_files
from oloproof.suite.suite import load_suite
from oloproof.workbench import labelling, pages
from oloproof.workbench.library import Library, NotFoundError, NotReadyError, project_library
from oloproof.workbench.site import Listener, Site, Visit, templates

Handler = Callable[[Visit], Response]

MAX_FORM_BYTES = 4096
_STATIC = Path(__file__).parent / "static"
_ASSETS = {
    "style.css": (
        "text/css",
        [TEMPLATES / "style.css", TEMPLATES / "charts.css", _STATIC / "workbench.css"],
    ),
    "icon.svg": ("image/svg+xml", [_STATIC / "icon.svg"]),
    **{script.name: ("text/javascript", [script]) for script in _STATIC.glob("*.js")},
}
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; sandbox",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def application(site: Site, own_routes: Sequence[Route]) -> Starlette:
    """The pages that every site has, after `own_routes`. Templates are compiled up front."""
    templates.globals["references"] = pages.references
    for name in templates.list_templates(["html"]):
        templates.get_template(name)
    return Starlette(
        routes=[
            *own_routes,
            route(site, "GET /", pages.runs),
            route(site, "GET /runs/{run}", pages.run),
            route(site, "GET /runs/{run}/history", pages.history),
            route(site, "GET /runs/{run}/slices", pages.slices),
            route(site, "GET /runs/{run}/cases", pages.cases),
            route(site, "GET /runs/{run}/case", pages.case_by_id),
            route(site, "GET /runs/{run}/cases/{position:int}", pages.case),
            route(site, "GET /runs/{run}/review", labelling.queue),
            route(site, "POST /runs/{run}/review", labelling.label),
            route(site, "GET /runs/{run}/label", labelling.correction),
            route(site, "POST /runs/{run}/label", labelling.label),
            route(site, "GET /static/{name}", _asset, public=True),
            route(site, "GET /{elsewhere:path}", _nowhere),
        ]
    )


def route(
    site: Site, spec: str, handler: Handler, public: bool = False, max_bytes: int = MAX_FORM_BYTES
) -> Route:
    """Serve `handler` at a `spec` such as `GET /runs`, to people who are signed in.

    Paths under /api/ are for programs: they take a token, and answer errors in plain text.
    """
    method, path = spec.split()
    for_programs = path.startswith("/api/")

    async def answer(request: Request) -> Response:
        if refusal := _foreign(site, request, needs_origin=method == "POST" and not for_programs):
            return PlainTextResponse(refusal, 403)
        person = await run_in_threadpool(site.person, request)
        if person is None and not public:
            if not site.hosted:
                return PlainTextResponse(
                    "Refused: open the link that you were given when you started the workbench.",
                    403,
                )
            if for_programs:
                return PlainTextResponse("The token is absent, wrong or revoked.", 401)
            wanted = urlencode({"next": f"{request.url.path}?{request.url.query}".rstrip("?")})
            return RedirectResponse(f"/sign-in?{wanted}", 303)
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > max_bytes:
                return PlainTextResponse(f"The request is over {max_bytes:,} bytes.", 413)
        visit = Visit(site, request, person or "", bytes(body))
        return await run_in_threadpool(_handle, handler, visit, for_programs)

    async def endpoint(request: Request) -> Response:
        try:
            response = await answer(request)
        except ClientDisconnect:
            return Response(status_code=400)  # Browsers drop requests when they leave a page.
        for name, value in _HEADERS.items():
            response.headers.setdefault(name, value)
        return response

    return Route(path, endpoint, methods=[method])


def _foreign(site: Site, request: Request, needs_origin: bool) -> str | None:
    """Why a request is refused: a foreign Host is DNS rebinding, a foreign Origin another site."""
    own = site.origin_for(request)
    if own is None:
        return (
            f"Refused: this server does not go by the name in the Host header. {site.host_advice}"
        )
    if request.headers.get("origin", None if needs_origin else own) != own:
        return "Refused: the request did not come from this site's own pages."
    return None


def _handle(handler: Handler, visit: Visit, for_programs: bool) -> Response:
    try:
        return handler(visit)
    except NotReadyError as waiting:
        response = visit.page("message.html", 202, title="One moment", message=str(waiting))
        response.headers["Refresh"] = "1"
        return response
    except Exception as error:
        message, _ = describe_error(error)
        if not isinstance(error, OloproofError):
            tell(f"Error: {message}")
            message = message.partition("\n")[0]
        status = 400 if isinstance(error, ConfigError) else 500
        title = "That did not work"
        if isinstance(error, NotFoundError):
            status, title = 404, "Not found"
        if for_programs:
            return PlainTextResponse(message, status)
        return visit.page("message.html", status, title=title, message=message)


def _asset(visit: Visit) -> Response:
    kind, paths = _ASSETS.get(visit.request.path_params["name"]) or _nowhere(visit)
    return Response(b"\n".join(path.read_bytes() for path in paths), media_type=kind)


def _nowhere(_: Visit) -> NoReturn:
    raise NotFoundError("There is no page at this address.")


_SOCKET_TABLES = Path("/proc/net/tcp"), Path("/proc/net/tcp6")
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")
_CHECKED_WITH_PAGE = 2_000_000
"""A larger file is checked when the browser asks for it, so that it does not hold the page up."""


class _Validated(NamedTuple):
    """The suite's judge and the labels as they were when it was validated, and the outcome."""

    metric: Metric
    history: list[Label]
    report: ValidationReport


class Workbench(Site):
    """The site on one machine. It has no sign-in, and reads the project's own files."""

    hosted = False
    host_advice = "Open it at 127.0.0.1 or localhost."

    def __init__(self, library: Library, config: Path, by: str) -> None:
        self.library, self._config, self._by = library, config, by
        self._root = config.absolute().parent
        self._validations: dict[str, Future[_Validated]] = {}
        # Where the system does not say who is asking, only the printed link lets a browser in.
        self.key = "" if _SOCKET_TABLES[0].exists() else token_urlsafe()

    def origin_for(self, request: Request) -> str | None:
        host = request.headers.get("host", "")
        return f"http://{host}" if _OWN_HOST.fullmatch(host) else None

    def person(self, request: Request) -> str | None:
        if self.key:
            given = request.cookies.get(_key_cookie(request), "")
            return self._by if compare_digest(given.encode(), self.key.encode()) else None
        return None if _from_another_user(request) else self._by

    def enter(self, visit: Visit) -> Response:
        """Keep the key from the printed link in a cookie, which every other page checks."""
        response = RedirectResponse("/", 303)
        key = visit.request.path_params["key"]
        if compare_digest(key.encode(), self.key.encode()):
            response.set_cookie(_key_cookie(visit.request), key, httponly=True)
        return response

    def why_hidden(self, item: MediaItem) -> str:
        return "" if item.size > _CHECKED_WITH_PAGE else pages.why_gone(item, self._config)

    def labels(self, run: Run, criterion: str) -> list[Label]:
        return labels.read_history(self._root, criterion)

    def save_label(self, run: Run, criterion: str, drawn: Sequence[Draw], label: Label) -> None:
        labels.save_labels(self._root, criterion, [label], run.id, drawn, made_now=True)

    def file(self, visit: Visit) -> Response:
        record = self.library.case(visit.run.id, visit.request.path_params["position"])
        return pages.file_response(visit.request, record, visit.run, self._config)

    def validate(self, visit: Visit) -> Response:
        """Start to validate the judge, and go on to the page that waits for the outcome."""
        criterion, shown = visit.asked("criterion"), [visit.run, visit.baseline]

        def validate() -> _Validated:
            suite, history = load_suite(self._config), self.labels(visit.run, criterion)
            runs = (self.library.load(run.id) for run in shown if run)
            report = validate_judge(suite, criterion, runs=runs)
            return _Validated(labels.judged_metric(suite.outline, criterion), history, report)

        if criterion not in self._validations or self._validations[criterion].done():
            self._validations[criterion] = self.library.start(validate)
        return RedirectResponse(visit.again(), 303)

    def validation(self, visit: Visit) -> Response:
        """The outcome of the last validation or, once the labels change, what the files say.

        Before any validation, the judge is the run's. Loading the suite's would take too long.
        """
        review, files = labelling.Review(visit), project_files(self._config)
        metric = review.metric
        if work := self._validations.get(metric.id):
            self.library.wait_for(work, visit.run, "Comparing the judge with the labels.")
            if work.exception():
                self._validations.pop(metric.id, None)  # The error is shown once.
            metric, history, report = work.result()
            if history == review.all_labels:
                return labelling.validation_page(visit, review, report)
        report = read_report(files, metric, load_policy(files))
        return labelling.validation_page(visit, review, report)


def _key_cookie(request: Request) -> str:
    """Name the cookie by the port, so that two workbenches can be open at once."""
    return f"oloproof-{request.scope['server'][1]}"


def _from_another_user(request: Request) -> bool:
    """Whether Linux's tables of sockets say that the client is neither this user nor root."""
    assert request.client
    address = int.from_bytes(socket.inet_aton(request.client.host), sys.byteorder)
    ends = rf"{address:08X}:{request.client.port:04X} \w+:{request.scope['server'][1]:04X}"
    for table in filter(Path.exists, _SOCKET_TABLES):
        # After both ends come the state, three counters and the owner. Only a connection that is
        # established (01) is sure to still have its owner.
        if found := re.search(rf"{ends} (\w+) \S+ \S+ \S+ +(\d+)", table.read_text()):
            return found[1] != "01" or int(found[2]) not in (0, os.getuid())
    return False


def serve_workbench(config: Path, run_files: Sequence[Path], port: int, by: str | None) -> None:
    with Listener("127.0.0.1", port) as listener, project_library(config, run_files) as library:
        site = Workbench(library, config, excerpt(by or user_name(), 100))
        for newest in library.run_ids()[:1]:
            library.prepare(newest)
        own_routes = [
            *(route(site, f"GET {path}", site.file) for path in pages.FILE_PATHS),
            route(site, "GET /enter/{key}", site.enter, public=True),
            route(site, "POST /runs/{run}/validation", site.validate),
            route(site, "GET /runs/{run}/validation", site.validation),
        ]
        app = application(site, own_routes)
        show(f"The workbench is at {listener.url}{site.key and f'/enter/{site.key}'}")
        tell("Ctrl-C stops it.")
        listener.serve(app)
