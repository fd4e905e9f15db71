"""Headless Chromium, and the product's servers as processes of their own."""

import re
import shutil
import time
from contextlib import contextmanager
from pathlib import Path

_QUIET = [
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
    *("--disable-quic", "--no-first-run"),
]


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium") or shutil.which("google-chrome")
    assert program, "Install Chromium or Google Chrome."
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_QUIET)
        yield browser
        browser.close()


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
