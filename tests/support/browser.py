"""Headless Chromium and Firefox, and the product's servers as processes of their own."""

import re
import shutil
import time
from contextlib import contextmanager
from pathlib import Path

BROWSERS = ("chromium", "firefox")
# Neither browser may look up a host name, which keeps them from calling their makers.
_QUIET_CHROMIUM = [
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
    *(
        "--disable-quic",
        "--no-first-run",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ),
]
_QUIET_FIREFOX = {"network.dns.disabled": True, "media.autoplay.default": 0}


@contextmanager
def launched(name):
    """The system's own browser. Playwright drives a stock Firefox through WebDriver BiDi."""
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=20_000)
    programs = {"chromium": ("chromium", "google-chrome"), "firefox": ("firefox-esr", "firefox")}
    program = next(filter(None, map(shutil.which, programs[name])), None)
    assert program, f"Install {' or '.join(programs[name])}."
    options = {
        "chromium": {"args": _QUIET_CHROMIUM},
        "firefox": {"channel": "moz-firefox", "firefox_user_prefs": _QUIET_FIREFOX},
    }
    with sync_playwright() as playwright:
        browser = playwright[name].launch(executable_path=program, **options[name])
        yield browser
        browser.close()


@contextmanager
def new_page(browser, **options):
    """A page with cookies of its own. `page.logged` holds all that scripts logged or threw."""
    with browser.new_context(**options) as context:
        page = context.new_page()
        page.logged = []
        context.on("console", lambda message: page.logged.append(message.text))
        context.on("weberror", lambda error: page.logged.append(str(error.error)))
        yield page


@contextmanager
def serving(project, *arguments, port=0, env=None):
    """Starts a command that listens, and yields the address that it prints."""
    process = project.start(*arguments, "--port", port, env=env)
    printed, errors = (Path(process._streams.name, name) for name in ("out", "err"))
    try:
        deadline = time.monotonic() + 120
        while not (printed.exists() and (found := re.search(r"(\S+)\n", printed.read_text()))):
            assert process._process.is_alive(), errors.read_text()
            assert time.monotonic() < deadline
            time.sleep(0.02)
        yield found[1]
    finally:
        finished = process.stop()
    assert "Traceback" not in finished.err, finished
    assert "unexpected" not in finished.err, finished
