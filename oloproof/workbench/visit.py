"""One request to a page: what it asks for, and how the answer is drawn."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode

from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from oloproof.engine.stored import check_baseline
from oloproof.model.errors import ConfigError
from oloproof.model.evidence import CaseRecord
from oloproof.model.run import Run
from oloproof.report.html import environment
from oloproof.report.html_case import MAX_TEXT, CaseView, case_view
from oloproof.workbench.overview import Overview
from oloproof.workbench.site import Site

templates = environment(Path(__file__).parent / "templates")

_SOON_READ = 5000
"""A run of this many cases is read faster than a page that says so could be."""
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob: data:; "
    "media-src 'self' blob:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'; "
    "connect-src 'self'"
)


class NotReadyError(Exception):
    """The page will have something to show in a moment. The message says what it waits for."""


def run_path(run_id: str) -> str:
    return f"/runs/{quote(run_id, safe='')}"


@dataclass
class Visit:
    site: Site
    request: Request
    person: str = ""
    body: bytes = b""
    _collectors: set[str] = field(default_factory=set)

    def asked(self, name: str) -> str:
        return self.request.query_params.get(name, "")

    def number(self, name: str, default: int, most: int) -> int:
        text = self.asked(name) or str(default)
        if not (text.isdecimal() and len(text) < 12 and 1 <= int(text) <= most):
            raise ConfigError(f"`{name}` must be a whole number from 1 to {most:,}.")
        return int(text)

    @cached_property
    def form(self) -> dict[str, str]:
        return dict(parse_qsl(self.body.decode(errors="replace")))

    @cached_property
    def run(self) -> Run:
        return self.site.library.header(self.request.path_params["run"])

    @cached_property
    def baseline(self) -> Run | None:
        if not self.asked("baseline"):
            return None
        return check_baseline(self.site.library.header(self.asked("baseline")), self.run.project)

    def overview(self, wait_s: float = 0.01) -> Overview:
        library, run = self.site.library, self.run
        if run.status == "running":
            raise NotReadyError("This run is still going.")
        size = library.size(run.id)
        patience = None if size <= _SOON_READ else wait_s
        if overview := library.overview(run, self.baseline, library.policy(), patience):
            return overview
        raise NotReadyError(f"Reading {size:,} cases. This is done once.")

    def view(
        self,
        run: Run,
        position: int,
        record: CaseRecord,
        limit: int = MAX_TEXT,
        criteria: tuple[str, ...] = (),
        blind: bool = False,
    ) -> CaseView:
        remote = self.site.remote(run, position, self.person, blind)
        if remote:
            self._collectors.add(remote["data-collector"])
        path = f"{run_path(run.id)}/cases/{position}"
        return case_view(record, run, limit, criteria)._replace(path=path, remote=remote)

    def link(self, path: str = "", **query: object) -> str:
        """An address within this run, which keeps its baseline."""
        given = {"baseline": self.asked("baseline"), **query}
        tail = urlencode({name: value for name, value in given.items() if value})
        return run_path(self.run.id) + path + (f"?{tail}" if tail else "")

    def page(self, template: str, status: int = 200, **context: Any) -> Response:
        text = templates.get_template(template).render(visit=self, run_path=run_path, **context)
        policy = " ".join([_POLICY, *sorted(self._collectors)])
        return HTMLResponse(text, status, {"Content-Security-Policy": policy})
