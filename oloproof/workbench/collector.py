"""Serve case content to a workspace's viewers, who show a signed ticket."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any

import jwt
import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from jwt.algorithms import OKPAlgorithm
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from oloproof.console import show, tell
from oloproof.model.case import CaseRecord
from oloproof.model.errors import ConfigError
from oloproof.model.run import Run
from oloproof.model.values import ABSENT, as_json, as_text, parse_json
from oloproof.report.escape import plain
from oloproof.workbench.client import Collector, Part, Trust, WorkspaceClient, document, origin
from oloproof.workbench.library import Library, NotFoundError, project_library
from oloproof.workbench.pages import FILE_PATHS, file_response
from oloproof.workbench.site import Listener

LIFETIME_S = 120


class TicketOffice:
    """Signs tickets, each of which opens one case at one collector for a short time."""

    def __init__(self, origin: str, private_key: bytes) -> None:
        key = Ed25519PrivateKey.from_private_bytes(private_key)
        self._key = jwt.PyJWK(OKPAlgorithm.to_jwk(key, as_dict=True))
        self.trust = Trust(origin, OKPAlgorithm.to_jwk(key.public_key(), as_dict=True))

    def issue(self, collector: str, person: str, run_id: str, position: int, blind: bool) -> str:
        claims = {"iss": self.trust.origin, "aud": collector, "sub": person, "blind": blind}
        claims |= {"run": run_id, "case": position, "exp": int(time.time()) + LIFETIME_S}
        return jwt.encode(claims, self._key, "EdDSA")


def first_document(part: Part, record: CaseRecord, run: Run) -> bytes:
    """`document` as it was in format 1. Runs that were pushed then carry its sha256."""
    values: dict[str, Any] = {}
    if case := record.case:
        values = {"input": case.input, "expected": case.expected}
        values["metadata"] = case.metadata or ABSENT
    notes = {}
    for number, attempt in enumerate(record.attempts):
        if failure := attempt.execution.failure:
            notes[f"error/{number}"] = [("", failure.detail)]
        elif "raw_outputs" not in run.withheld:
            values[f"output/{number}"] = attempt.execution.output
        for name, v in attempt.verdicts.items():
            said = [("", v.reason), ("", v.rationale), ("transcript", v.transcript)]
            notes[f"verdict/{number}/{name}"] = [*said, ("", v.failure.detail if v.failure else "")]
    if part == "content":
        slots = {name: _first_fields(v) for name, v in values.items() if v is not ABSENT}
    else:
        slots = {name: [row for row in rows if row[1]] for name, rows in notes.items()}
    cut = {name: _first_cut(rows) for name, rows in slots.items() if rows}
    return msgspec.json.encode(cut, order="sorted")


def _first_fields(value: Any) -> list[tuple[str, str]]:
    rows = []
    for key, child in (
        value if isinstance(value, dict) and 0 < len(value) <= 40 else {"": value}
    ).items():
        quoted = isinstance(child, str) and (
            not child.strip() or parse_json(child.encode()) is not ABSENT
        )
        rows.append((key[:200], as_json(child) if quoted else as_text(child)))
    return rows


def _first_cut(rows: list[tuple[str, str]], limit: int = 200_000) -> list[tuple[str, str]]:
    most = limit if sum(len(text) for _, text in rows) <= limit else limit // len(rows)
    return [
        (
            key,
            text if len(text) <= most else f"{text[:most]}… ({len(text) - most:,} more characters)",
        )
        for key, text in rows
    ]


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


Answer = Callable[[Request, CaseRecord, Run], Response]
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; sandbox",
    "X-Content-Type-Options": "nosniff",
}


def collector_application(library: Library, config: Path, url: str, trust: Trust) -> Starlette:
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
                return answer(request, library.case(*case), library.header(case[0]))
            except NotFoundError:
                return PlainTextResponse(f"the collector at {url} does not hold this run.", 404)

        def endpoint(request: Request) -> Response:
            response = checked(request)
            response.headers.update(_HEADERS)
            return response

        return Route(path, endpoint)

    def serving(part: Part) -> Route:
        def answer(request: Request, record: CaseRecord, run: Run) -> Response:
            data = document(part, record, run)
            if sha256(data).hexdigest() != request.query_params.get("sha256"):
                data = first_document(part, record, run)
            return Response(data, media_type="application/json")

        return guarded(f"/runs/{{run}}/cases/{{position:int}}/{part}", answer)

    files = [guarded(path, partial(file_response, config=config)) for path in FILE_PATHS]
    only_the_workspace = Middleware(
        CORSMiddleware,
        allow_origins=[trust.origin],
        allow_headers=["Authorization"],
        allow_private_network=True,
    )
    routes = [serving("content"), serving("notes"), *files]
    return Starlette(routes=routes, middleware=[only_the_workspace])


def serve_collector(
    config: Path, run_files: Sequence[Path], workspace: str, listener: Listener, url: str | None
) -> None:
    client, own = WorkspaceClient(workspace), origin(url or listener.url, "--url")
    with project_library(config, run_files) as library:
        projects = sorted({run.project for run in library.listings()})
        if not projects:
            raise ConfigError(
                f"There are no runs beside {config} to serve. Start the collector where the suite "
                "ran, or name run files."
            )
        trust = client.announce(Collector(own, projects))
        app = collector_application(library, config, own, trust)
        if trust.others:
            tell(plain(f"Viewers also ask these collectors: {', '.join(trust.others)}"))
        show(f"Serving viewers of {client.origin} at {own}")
        listener.serve(app)
