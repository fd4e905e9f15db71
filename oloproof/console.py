"""A front's own process: results on stdout, everything else on stderr."""

import atexit
import gc
import getpass
import io
import os
import signal
import sys
import time
from typing import TYPE_CHECKING

from oloproof.model.imports import skip_unused_imports
from oloproof.model.observer import Observer
from oloproof.report.inert import plain_lines

if TYPE_CHECKING:
    from rich.progress import Progress

_LOG_EVERY_S = 15


def take_over_process() -> None:
    """Print UTF-8 in any locale, treat SIGTERM as Ctrl-C, and start quickly."""
    # A run makes many objects and few cycles, and at exit nothing needs collecting.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    skip_unused_imports()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)


def show(text: str) -> None:
    """`text` must be inert already. A closed pipe does not change the exit code."""
    try:
        print(text, flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def tell(text: str) -> None:
    print(plain_lines(text), file=sys.stderr, flush=True)


def user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return "unknown"  # A container's user may have no name.


def has_colour() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR")


class TerminalObserver(Observer):
    """A progress bar on a terminal; in a log, a line now and then."""

    def __init__(self, unit: str = "cases") -> None:
        self._unit = unit
        self._bar: Progress | None = None

    def started(self, total: int) -> None:
        self._total, self._done, self._next_line = total, 0, time.monotonic() + _LOG_EVERY_S
        if sys.stderr.isatty():
            from rich import progress
            from rich.console import Console

            columns = progress.BarColumn(), progress.MofNCompleteColumn(), self._unit
            self._bar = progress.Progress(
                *columns,
                progress.TimeRemainingColumn(),
                console=Console(stderr=True),
                transient=True,
            )
            self._task = self._bar.add_task("", total=total)
            self._bar.start()

    def advanced(self) -> None:
        self._done += 1
        if self._bar:
            self._bar.advance(self._task)
        elif time.monotonic() >= self._next_line:
            self._next_line = time.monotonic() + _LOG_EVERY_S
            tell(f"{self._done:,} of {self._total:,} {self._unit}")

    def finished(self) -> None:
        if self._bar:
            self._bar.stop()

    def notice(self, message: str) -> None:
        tell(message)

    def printed(self, line: str) -> None:
        tell(line)
