"""The workspace: the same pages for a team, over pushed runs. It never opens a recorded file."""

import re
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import msgspec
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from oloproof.console import show, tell
from oloproof.egress import restrict
from oloproof.judges.labels import new_label
from oloproof.model.case import MediaItem
from oloproof.model.errors import ConfigError
from oloproof.model.run import Run
from oloproof.model.validation import Draw, Label
from oloproof.run_file import encode_run
from oloproof.store import Store
from oloproof.workbench.app import application, route
from oloproof.workbench.client import (
    API,
    MAX_PUSH_BYTES,
    Collector,
    Push,
    Receipt,
    WorkspaceLabel,
    decode,
    origin,
)
from oloproof.workbench.collector import TicketOffice
from oloproof.workbench.library import Library, build_overview
from oloproof.workbench.records import SESSION_S, Records
from oloproof.workbench.site import Listener, Site, Visit

_COOKIE = "oloproof_session"


class Workspace(Site):
    hosted = True

    def __init__(self, folder: Path, origin: str) -> None:
        self._folder, self._origin, self.records = folder, origin, Records(folder)
        self._office = TicketOffice(origin, self.records.signing_key())
        self.library = Library([folder])

    def origin_for(self, request: Request) -> str | None:
        own = request.headers.get("host", "").lower() == self._origin.partition("://")[2]
        return self._origin if own else None

    def person(self, request: Request) -> str | None:
        # The API takes no cookie, so it needs no defence against other sites' forms.
        if request.scope["path"].startswith("/api/"):
            token = request.headers.get("authorization", "").removeprefix("Bearer ")
            return self.records.holder_of(token)
        return self.records.person_in(request.cookies.get(_COOKIE, ""))

    def why_hidden(self, item: MediaItem) -> str:
        return "a workspace never receives media, and this project has no collector."

    def remote(self, run: Run, position: int, person: str, blind: bool) -> dict[str, str]:
        if (collector := self.records.collector_of(run.project)) is None:
            return {}
        content, notes = self.records.seal(run.id, position)
        return {
            "data-collector": collector,
            "data-case": f"/runs/{run.id}/cases/{position}",
            "data-ticket": self._office.issue(collector, person, run.id, position, blind),
            "data-content": content,
            "data-notes": "" if blind else notes,
        }

    def labels(self, run: Run, criterion: str) -> dict[str, Label]:
        return {
            label.key: Label(label.key, label.passed, label.by, label.at)
            for label in self.records.labels(run.project)
            if label.criterion == criterion and label.passed is not None
        }

    def save_label(self, run: Run, criterion: str, drawn: Sequence[Draw], label: Label) -> None:
        made = WorkspaceLabel(run.id, criterion, label.key, label.passed, label.by, label.at)
        self.records.put_label(run.project, made)

    def remove_label(self, run: Run, criterion: str, key: str) -> None:
        # A trace stays, so that a project that has pulled the label learns of the undo.
        undo = new_label(key, False, self.labels(run, criterion)[key].by)
        trace = WorkspaceLabel(run.id, criterion, key, None, undo.by, undo.at)
        self.records.put_label(run.project, trace)

    def sign_in(self, visit: Visit) -> Response:
        person = self.records.holder_of(visit.form.get("token", ""))
        if person is None:
            return visit.page("sign_in.html", 401, refused=True)
        onward = visit.asked("next")
        response = RedirectResponse(onward if onward.startswith("/runs/") else "/", 303)
        session, secure = self.records.open_session(person), self._origin.startswith("https:")
        response.set_cookie(_COOKIE, session, SESSION_S, secure=secure, httponly=True)
        return response

    def sign_out(self, visit: Visit) -> Response:
        self.records.close_session(visit.request.cookies.get(_COOKIE, ""))
        return RedirectResponse("/sign-in", 303)

    def take_run(self, visit: Visit) -> Response:
        push = decode(visit.body, Push)
        run = push.run
        whole = run.status != "running" and len(push.seals) == len(run.cases) > 0
        if not (whole and re.fullmatch(r"run_\w{1,60}", run.id, re.ASCII)):
            raise ConfigError("That is not a finished run. Push one that `oloproof run` made.")
        build_overview(run, None, run.policy)  # What no page could show is not kept.
        self.records.put_seals(run.id, push.seals)
        with Store(self._folder) as store:
            store.add_run(run)
        self.library.prepare(run.id)
        return _json(Receipt(run.id))

    def give_run(self, visit: Visit) -> Response:
        run = restrict(self.library.load(visit.run.id), ())
        return Response(b"".join(encode_run(run)), media_type="application/json")

    def give_labels(self, visit: Visit) -> Response:
        return _json(self.records.labels(visit.asked("project")))

    def take_collector(self, visit: Visit) -> Response:
        given = decode(visit.body, Collector)
        collector = Collector(origin(given.url, "--url"), given.projects)
        self.records.put_collector(collector, visit.person)
        return _json(self._office.trust)


def _json(value: object) -> Response:
    return Response(msgspec.json.encode(value), media_type="application/json")


def _sign_in_form(visit: Visit) -> Response:
    return visit.page("sign_in.html", refused=False)


def serve_workspace(folder: Path, listener: Listener, url: str | None) -> None:
    address = origin(url or listener.url, "--url")
    site = Workspace(folder, address)
    own_routes = [
        route(site, "GET /sign-in", _sign_in_form, public=True),
        route(site, "POST /sign-in", site.sign_in, public=True),
        route(site, "POST /sign-out", site.sign_out, public=True),
        route(site, f"POST {API}/runs", site.take_run, max_bytes=MAX_PUSH_BYTES),
        route(site, f"GET {API}/runs/{{run}}", site.give_run),
        route(site, f"GET {API}/labels", site.give_labels),
        route(site, f"POST {API}/collectors", site.take_collector),
    ]
    app = application(site, own_routes)
    show(f"The workspace is at {address}")
    if not site.records.people():
        tell("Nobody can sign in yet. Make a token with `oloproof workspace add NAME`.")
    with closing(site.library):
        listener.serve(app)
