"""The workbench: one person, on the machine that holds the runs and their files."""

import re
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace
from starlette.requests import Request
from starlette.responses import Response

from oloproof.console import show, tell, user_name
from oloproof.engine import labels
from oloproof.model.labels import Draw, Label
from oloproof.model.media import MediaItem
from oloproof.model.run import Run
from oloproof.privacy.secrets import excerpt
from oloproof.suite.suite import load_suite
from oloproof.workbench.application import application, route
from oloproof.workbench.files import MEDIA_PATH, locate, media_response
from oloproof.workbench.library import Library, project_library
from oloproof.workbench.serving import Listener
from oloproof.workbench.site import Site
from oloproof.workbench.validation_page import validation_page
from oloproof.workbench.visit import Visit

_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")
_CHECKED_WITH_PAGE = 2_000_000
"""A larger file is checked when the browser asks for it, so that it does not hold the page up."""


class Workbench(Site):
    hosted = False

    def __init__(self, library: Library, config: Path, by: str) -> None:
        self.library, self._config, self._by = library, config, by
        self._root = config.absolute().parent

    def origin_for(self, request: Request) -> str | None:
        host = request.headers.get("host", "")
        return f"http://{host}" if _OWN_HOST.fullmatch(host) else None

    def person(self, request: Request) -> str:
        return self._by

    def why_hidden(self, item: MediaItem) -> str:
        found = None if item.size > _CHECKED_WITH_PAGE else locate(item, self._root)
        return found if isinstance(found, str) else ""

    def labels(self, run: Run, criterion: str) -> dict[str, Label]:
        return labels.read_labels(self._root, criterion)

    def save_label(self, run: Run, criterion: str, drawn: Sequence[Draw], label: Label) -> None:
        # The cases drawn so far give the same sample as the whole run does.
        cases = self.library.cases(run.id, (draw.position for draw in drawn))
        labels.merge_labels(self._root, replace(run, cases=(*cases.values(),)), criterion, [label])

    def remove_label(self, run: Run, criterion: str, key: str) -> None:
        labels.remove_label(self._root, criterion, key)

    def media(self, visit: Visit) -> Response:
        record = self.library.case(visit.run.id, visit.request.path_params["position"])
        return media_response(visit.request, record, self._root)

    def validate(self, visit: Visit) -> Response:
        suite, run = load_suite(self._config), self.library.load(visit.run.id)
        report = labels.validate_judge(suite, visit.asked("criterion"), runs=[run])
        return validation_page(visit, report)


def serve_workbench(config: Path, run_files: Sequence[Path], port: int, by: str | None) -> None:
    with Listener("127.0.0.1", port) as listener, project_library(config, run_files) as library:
        site = Workbench(library, config, excerpt(by or user_name(), 100))
        for newest in library.run_ids()[:1]:
            library.prepare(newest)
        own_routes = [
            route(site, f"GET {MEDIA_PATH}", site.media),
            route(site, "POST /runs/{run}/validate", site.validate),
        ]
        app = application(site, own_routes)
        show(f"The workbench is at {listener.url}")
        tell("Ctrl-C stops it.")
        listener.serve(app)
