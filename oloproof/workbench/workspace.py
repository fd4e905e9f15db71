"""The workspace: the same pages for a team, over pushed runs. It never opens a recorded file."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from oloproof.console import show, tell
from oloproof.engine.comparison import compare_runs, remembered_baseline
from oloproof.judges.labels import draw_sample
from oloproof.model.case import MediaItem
from oloproof.model.errors import ConfigError
from oloproof.model.run import Run
from oloproof.model.validation import Draw, Label
from oloproof.model.values import as_json
from oloproof.report.view import summarise
from oloproof.store import Store
from oloproof.workbench.app import application, route
from oloproof.workbench.client import (
    API,
    MAX_PUSH_BYTES,
    Collector,
    LabelBatch,
    Push,
    Receipt,
    decode,
    origin,
)
from oloproof.workbench.collector import TicketOffice
from oloproof.workbench.library import Library
from oloproof.workbench.records import SESSION_S, Records
from oloproof.workbench.site import Listener, Site, Visit

_COOKIE = "oloproof_session"


class Workspace(Site):
    hosted = True

    def __init__(self, folder: Path, origin: str) -> None:
        self._folder, self._origin, self.records = folder, origin, Records(folder)
        self._office = TicketOffice(origin, self.records.signing_key())
        self.library = Library([folder])
        self.host_advice = (
            f"Its address is {origin}. Use that, or start it with another --url. A proxy must pass "
            "Host on, with its port (nginx: `proxy_set_header Host $http_host`)."
        )

    def origin_for(self, request: Request) -> str | None:
        own = request.headers.get("host", "").lower() == self._origin.partition("://")[2]
        return self._origin if own else None

    def person(self, request: Request) -> str | None:
        # The API takes only a token. A cookie would let other sites' forms call it.
        if request.scope["path"].startswith("/api/"):
            token = request.headers.get("authorization", "").removeprefix("Bearer ")
            return self.records.holder_of(token)
        return self.records.person_in(request.cookies.get(_COOKIE, ""))

    def why_hidden(self, item: MediaItem) -> str:
        return "a workspace never receives media, and this project has no collector."

    def collectors(self, run: Run) -> list[str]:
        return list(self.records.collectors(run.project))

    def lost_collectors(self, run: Run) -> list[tuple[str, str]]:
        return list(self.records.collectors(run.project, revoked=True).items())

    def remote(self, run: Run, position: int, person: str, blind: bool) -> dict[str, str]:
        case = f"/runs/{run.id}/cases/{position}"
        tickets = [
            (url + case, self._office.issue(url, person, run.id, position, blind))
            for url in self.collectors(run)
        ]
        if not tickets:
            return {}
        content, notes = self.records.seal(run.id, position)
        attributes = {"data-case": case, "data-collectors": as_json(tickets)}
        attributes |= {"data-content": content, "data-notes": "" if blind else notes}
        if {"raw_inputs", "raw_outputs"} & set(run.withheld):
            attributes["data-withheld"] = ""
        return attributes

    def labels(self, run: Run, criterion: str) -> list[Label]:
        return self.records.labels_on(run.project, criterion)

    def save_label(self, run: Run, criterion: str, drawn: Sequence[Draw], label: Label) -> None:
        self.records.add_label(run, criterion, label)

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
        summarise(compare_runs(run, None))  # Refuse a run that no page could show.
        self.records.put_seals(run.id, push.seals)
        with Store(self._folder) as store:
            store.add_run(run)
        if push.decided:
            self.library.keep_decision(run, push.decided)
        self.library.prepare(run.id)
        lacking = None if self.library.own_baseline(run) else remembered_baseline(run)
        return _json(Receipt(run.id, lacking))

    def give_labels(self, visit: Visit) -> Response:
        batches, stored = [], self.records.labels(visit.asked("project"))
        for (criterion, run_id, weighted), labels in stored.items():
            drawn = draw_sample(self.library.load(run_id), criterion, weighted=weighted)
            keys = {label.key for label in labels}
            reached = max((n for n, draw in enumerate(drawn, 1) if draw.key in keys), default=0)
            batches.append(LabelBatch(criterion, run_id, drawn[:reached], labels))
        return _json(batches)

    def take_collector(self, visit: Visit) -> Response:
        given = decode(visit.body, Collector)
        collector = Collector(origin(given.url, "--url"), given.projects)
        self.records.put_collector(collector, visit.person)
        serving = {url for name in collector.projects for url in self.records.collectors(name)}
        return _json(replace(self._office.trust, others=sorted(serving - {collector.url})))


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
        route(site, f"GET {API}/labels", site.give_labels),
        route(site, f"POST {API}/collectors", site.take_collector),
    ]
    app = application(site, own_routes)
    site.library.listings()  # Read every run's name now, so that the first page need not.
    show(f"The workspace is at {address}")
    if not site.records.people():
        command = f"oloproof workspace add NAME --data {shlex.quote(str(folder.absolute()))}"
        tell(f"Nobody can sign in yet. Make a token with `{command}`.")
    listener.serve(app)
