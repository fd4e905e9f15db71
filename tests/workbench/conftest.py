from contextlib import ExitStack

import httpx
import pytest

from tests.support.browser import BROWSERS, launched, new_page, serving
from tests.workbench.team import Team


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def workbench(project, cleanup):
    """Starts the workbench, and returns a client of it."""

    def start(*arguments, within=project):
        url = cleanup.enter_context(serving(within, "workbench", *arguments))
        return cleanup.enter_context(httpx.Client(base_url=url, trust_env=False, timeout=60))

    return start


@pytest.fixture
def team(project, serve, cleanup):
    return Team(project, serve, cleanup)


@pytest.fixture(scope="module", params=BROWSERS)
def browser(request):
    with launched(request.param) as started:
        yield started


@pytest.fixture
def page(browser):
    with new_page(browser) as opened:
        yield opened
