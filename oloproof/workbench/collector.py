"""Serve case content to a workspace's viewers, who show a signed ticket."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path

import jwt
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from jwt.algorithms import OKPAlgorithm
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from oloproof.console import show
from oloproof.model.case import CaseRecord
from oloproof.model.errors import ConfigError
from oloproof.workbench.client import Collector, Part, Trust, WorkspaceClient, document, origin
from oloproof.workbench.library import Library, NotFoundError, project_library
from oloproof.workbench.pages import MEDIA_PATH, media_response
from oloproof.workbench.site import Listener

LIFETIME_S = 120


class TicketOffice:
    def __init__(self, origin: str, private_key: bytes) -> None:
        key = Ed25519PrivateKey.from_private_bytes(private_key)
        self._key = jwt.PyJWK(OKPAlgorithm.to_jwk(key, as_dict=True))
        self.trust = Trust(origin, OKPAlgorithm.to_jwk(key.public_key(), as_dict=True))

    def issue(self, collector: str, person: str, run_id: str, position: int, blind: bool) -> str:
        claims = {"iss": self.trust.origin, "aud": collector, "sub": person, "blind": blind}
        claims |= {"run": run_id, "case": position, "exp": int(time.time()) + LIFETIME_S}
        return jwt.encode(claims, self._key, "EdDSA")


def refusal(
    ticket: str, trust: Trust, collector: str, run_id: str, position: int, for_notes: bool
) -> str | None:
    """Why the ticket does not open this case, if it does not."""
    try:
        claims = jwt.decode(
            ticket,
            jwt.PyJWK(trust.public_key),
            ["EdDSA"],
            issuer=trust.origin,
            audience=collector,
            options={"require": ["exp", "run", "case", "blind"]},
        )
    except jwt.ExpiredSignatureError:
        return "the ticket has expired. Reload the page; if that fails, check both clocks."
    except jwt.InvalidTokenError:
        return "the ticket is not one that the workspace signed for this collector."
    if (claims["run"], claims["case"]) != (run_id, position):
        return "the ticket is for another case."
    return "the ticket is for a blind review." if for_notes and claims["blind"] else None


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
            if why := refusal(ticket, trust, url, *case, path.endswith("/notes")):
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
            return Response(document(part, record, run), media_type="application/json")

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
    client, own = WorkspaceClient(workspace), origin(url or listener.url, "--url")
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
