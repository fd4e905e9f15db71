"""A site, one visit to it, and the server that runs it."""

import math
import socket
import ssl
import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self
from urllib.parse import parse_qsl, quote, urlencode

import uvicorn
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.types import ASGIApp

from oloproof.engine.comparison import check_baseline
from oloproof.model.case import CaseRecord, MediaItem
from oloproof.model.errors import ConfigError
from oloproof.model.run import Run
from oloproof.model.validation import Draw, Label
from oloproof.report.html import MAX_REPORTED_TEXT, CaseView, case_view, environment
from oloproof.report.plot import history_of
from oloproof.workbench.library import Library, NotFoundError
from oloproof.workbench.overview import Overview


class Site(ABC):
    """What differs between the workbench on one machine and a team's workspace."""

    hosted: bool
    library: Library
    host_advice: str
    """What to do about a request whose Host is refused."""

    @abstractmethod
    def origin_for(self, request: Request) -> str | None:
        """The site's own origin, or None if the request's Host is not one of its names."""

    @abstractmethod
    def person(self, request: Request) -> str | None:
        """Who is asking, or None if they must sign in."""

    @abstractmethod
    def why_hidden(self, item: MediaItem) -> str:
        """Why this site does not serve a file; empty if it does."""

    def collectors(self, run: Run) -> list[str]:
        """The addresses from which a page's script may fetch the run's content."""
        return []

    def lost_collectors(self, run: Run) -> list[tuple[str, str]]:
        """The address and the owner of each collector whose owner's token was revoked."""
        return []

    def remote(self, run: Run, position: int, person: str, blind: bool) -> dict[str, str]:
        """The attributes with which a page's script fetches this case from a collector."""
        return {}

    @abstractmethod
    def labels(self, run: Run, criterion: str) -> list[Label]:
        """Every label and undo on the criterion, whichever run of the project it was made on."""

    @abstractmethod
    def save_label(self, run: Run, criterion: str, drawn: Sequence[Draw], label: Label) -> None:
        """`drawn` is the sample as far as the labelled output."""


templates = environment(Path(__file__).parent / "templates")

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob: data:; "
    "media-src 'self' blob:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'; "
    "connect-src 'self'"
)


def run_path(run_id: str) -> str:
    return f"/runs/{quote(run_id, safe='')}"


templates.globals |= {"run_path": run_path, "history_of": history_of}


class Page(NamedTuple):
    """One page of a long list."""

    items: Sequence[Any]
    number: int
    start: int
    total: int


@dataclass
class Visit:
    """One request from a known person, and the run and baseline that its address names."""

    site: Site
    request: Request
    person: str = ""
    body: bytes = b""

    def asked(self, name: str) -> str:
        return self.request.query_params.get(name, "")

    def number(self, name: str, default: int, most: int) -> int:
        text = self.asked(name) or str(default)
        if not (text.isdecimal() and len(text) < 12 and 1 <= int(text) <= most):
            raise ConfigError(f"`{name}` must be a whole number from 1 to {most:,}.")
        return int(text)

    def page_of(self, items: Sequence[Any], size: int) -> Page:
        number, last = self.number("page", 1, 10**9), max(1, math.ceil(len(items) / size))
        if number > last:
            raise NotFoundError(f"There is no page {number:,}: this list ends at page {last:,}.")
        start = (number - 1) * size
        return Page(items[start : start + size], number, start, len(items))

    @cached_property
    def form(self) -> dict[str, str]:
        return dict(parse_qsl(self.body.decode(errors="replace")))

    @cached_property
    def run(self) -> Run:
        return self.site.library.header(self.request.path_params["run"])

    @cached_property
    def baseline(self) -> Run | None:
        """The baseline that was asked for, or else the one that the run was decided against."""
        if not self.asked("baseline"):
            return self.site.library.own_baseline(self.run)
        return check_baseline(self.site.library.header(self.asked("baseline")), self.run.project)

    @cached_property
    def overview(self) -> Overview:
        return self.site.library.overview(self.run, self.baseline)

    def view(
        self,
        run: Run,
        position: int,
        record: CaseRecord,
        criteria: tuple[str, ...] = (),
        limit: int = MAX_REPORTED_TEXT,
        blind: bool = False,
    ) -> CaseView:
        remote = self.site.remote(run, position, self.person, blind)
        path = f"{run_path(run.id)}/cases/{position}"
        return case_view(record, run, limit, criteria)._replace(path=path, remote=remote)

    def link(self, path: str = "", **query: object) -> str:
        """An address within this run, which keeps its baseline."""
        given = {"baseline": self.asked("baseline"), **query}
        tail = urlencode({name: value for name, value in given.items() if value})
        return run_path(self.run.id) + path + (f"?{tail}" if tail else "")

    def again(self, **changes: object) -> str:
        """This page's address, with some of its query changed."""
        query = {**self.request.query_params, **changes}
        return "?" + urlencode({name: value for name, value in query.items() if value})

    def page(self, template: str, status: int = 200, **context: Any) -> Response:
        text = templates.get_template(template).render(visit=self, **context)
        shows_run = status == 200 and "run" in self.request.path_params
        policy = " ".join([_POLICY, *(self.site.collectors(self.run) if shows_run else ())])
        return HTMLResponse(text, status, {"Content-Security-Policy": policy})


class Listener:
    """A server's socket. It binds at once, so that a port in use is reported before slow work."""

    def __init__(
        self, host: str, port: int, certificate: Path | None = None, key: Path | None = None
    ) -> None:
        self._certificate, self._key = certificate, key
        try:
            if certificate or key:
                ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate or "", key)
        except OSError:
            raise ConfigError(
                "--cert and --key must name a PEM certificate and its unencrypted private key."
            ) from None
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            self._socket = socket.create_server((host, port), family=family)
        except OSError as error:
            raise ConfigError(
                f"Cannot listen on {host} port {port} ({error.strerror}). Choose another with "
                "--port; 0 takes any free one."
            ) from None
        # Send each reply at once. Otherwise its body waits 40 ms behind its headers.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        name = f"[{host}]" if ":" in host else host
        self.url = f"{'https' if certificate else 'http'}://{name}:{self._socket.getsockname()[1]}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._socket.close()

    def serve(self, app: ASGIApp) -> None:
        config = uvicorn.Config(
            app,
            log_level="error",
            lifespan="off",
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=2,
            ssl_certfile=self._certificate,
            ssl_keyfile=self._key,
        )
        # Switch threads often, so that pages stay quick while another thread reads a large run.
        sys.setswitchinterval(0.00005)
        with suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([self._socket])
