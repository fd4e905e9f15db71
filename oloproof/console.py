"""Print for a person: results on stdout, and all else on stderr."""

import getpass
import os
import shutil
import sys
import time
from typing import TYPE_CHECKING

from oloproof.model.run import Observer
from oloproof.report.escape import plain_lines

if TYPE_CHECKING:
    from rich.progress import Progress


_LOG_EVERY_S = 15


def show(text: str) -> None:
    """Print a result, which the caller has escaped. A closed pipe changes no exit code."""
    try:
        print(text, flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def tell(text: str) -> None:
    """Print a notice on stderr, without any control characters that it holds."""
    print(plain_lines(text), file=sys.stderr, flush=True)


def user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return "unknown"  # A container's user may have no name.


def has_colour() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR")


def terminal_width() -> int | None:
    """The columns to fit, or None in a pipe, where all but a decision's rows fit 80."""
    has_width = sys.stdout.isatty() or "COLUMNS" in os.environ
    return shutil.get_terminal_size().columns if has_width else None


def say(*lines: str) -> None:
    """Print prose as a result, escaped and wrapped."""
    from oloproof.report.figures import wrapped

    for line in lines:
        show(wrapped(line, terminal_width()))


class TerminalObserver(Observer):
    """A progress bar on a terminal; in a log, a line now and then."""

    def __init__(self, unit: str = "cases") -> None:
        self._unit = self._label = unit
        self._bar: Progress | None = None
        self._total = self._done = 0
        self._next_line = time.monotonic() + _LOG_EVERY_S

    def started(self, total: int) -> None:
        self._close_bar()
        self._total, self._done = total, 0
        if sys.stderr.isatty():
            from rich import progress
            from rich.console import Console

            self._bar = progress.Progress(
                progress.BarColumn(),
                progress.MofNCompleteColumn(),
                self._label,
                progress.TimeRemainingColumn(),
                console=Console(stderr=True),
                transient=True,
            )
            self._task = self._bar.add_task("", total=total)
            self._bar.start()

    def round_started(self, number: int, calls: int) -> None:
        self._label = f"{self._unit} in round {number}, after {calls:,} calls"

    def advanced(self) -> None:
        self._done += 1
        if self._bar:
            self._bar.advance(self._task)
        elif time.monotonic() >= self._next_line:
            self._next_line = time.monotonic() + _LOG_EVERY_S
            tell(f"{self._done:,} of {self._total:,} {self._label}")

    def finished(self) -> None:
        self._close_bar()
        self._label = self._unit

    def notice(self, message: str) -> None:
        tell(message)

    def printed(self, line: str) -> None:
        tell(line)

    def _close_bar(self) -> None:
        if self._bar:
            self._bar.stop()
