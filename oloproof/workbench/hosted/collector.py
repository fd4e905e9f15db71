"""The collector: hands recorded content to a workspace's viewers, one ticket a case."""

from collections.abc import Callable, Sequence
from pathlib import Path

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from oloproof.console import show
from oloproof.model.errors import ConfigError
from oloproof.model.evidence import CaseRecord
from oloproof.workbench.files import MEDIA_PATH, media_response
from oloproof.workbench.hosted import protocol, tickets
from oloproof.workbench.hosted.client import WorkspaceClient
from oloproof.workbench.hosted.protocol import Collector, Part, Trust
from oloproof.workbench.library import Library, NotFoundError, project_library
from oloproof.workbench.serving import Listener

Answer = Callable[[Request, CaseRecord], Response]
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; sandbox",
    "X-Content-Type-Options": "nosniff",
}


def collector_application(library: Library, root: Path, url: str, trust: Trust) -> Starlette:
    def guarded(path: str, answer: Answer) -> Route:
        def checked(request: Request) -> Response:
            if request.headers.get("origin") != trust.origin:
                return PlainTextResponse("only the workspace's own pages are served.", 403)
            if not (ticket := request.headers.get("authorization", "").removeprefix("Bearer ")):
                return PlainTextResponse("the request has no ticket.", 401)
            case = request.path_params["run"], request.path_params["position"]
            if why := tickets.refusal(ticket, trust, url, *case, path.endswith("/notes")):
                return PlainTextResponse(why, 403)
            try:
                return answer(request, library.case(*case))
            except NotFoundError:
                return PlainTextResponse("the collector does not hold this run.", 404)

        def endpoint(request: Request) -> Response:
            response = checked(request)
            response.headers.update(_HEADERS)
            return response

        return Route(path, endpoint)

    def serving(part: Part) -> Route:
        def answer(request: Request, record: CaseRecord) -> Response:
            run = library.header(request.path_params["run"])
            return Response(protocol.document(part, record, run), media_type="application/json")

        return guarded(f"/runs/{{run}}/cases/{{position:int}}/{part}", answer)

    media = guarded(MEDIA_PATH, lambda request, record: media_response(request, record, root))
    only_the_workspace = Middleware(
        CORSMiddleware,
        allow_origins=[trust.origin],
        allow_headers=["Authorization"],
        allow_private_network=True,
    )
    routes = [serving("content"), serving("notes"), media]
    return Starlette(routes=routes, middleware=[only_the_workspace])


def serve_collector(
    config: Path, run_files: Sequence[Path], workspace: str, listener: Listener, url: str | None
) -> None:
    client, own = WorkspaceClient(workspace), protocol.origin(url or listener.url, "--url")
    with project_library(config, run_files) as library:
        projects = sorted({library.header(run_id).project for run_id in library.run_ids()})
        if not projects:
            raise ConfigError(
                f"There are no runs beside {config} to serve. Start the collector where the suite "
                "ran, or name run files."
            )
        trust = client.announce(Collector(own, projects))
        app = collector_application(library, config.absolute().parent, own, trust)
        show(f"Serving viewers of {client.origin} at {own}")
        listener.serve(app)
