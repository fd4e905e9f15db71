from contextlib import ExitStack

import httpx
import pytest

from tests.support.browser import chromium, serving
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


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def page(browser):
    """`page.logged` holds all that scripts logged or threw."""
    with browser.new_context() as context:
        opened = context.new_page()
        opened.logged = []
        context.on("console", lambda message: opened.logged.append(message.text))
        context.on("weberror", lambda error: opened.logged.append(str(error.error)))
        yield opened
