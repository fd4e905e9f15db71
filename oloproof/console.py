"""Set up a front's own process, and print to it: results on stdout, all else on stderr."""

import atexit
import gc
import getpass
import io
import os
import signal
import sys
import time
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import LazyLoader
from typing import TYPE_CHECKING

from oloproof.model.run import Observer
from oloproof.report.escape import plain_lines

if TYPE_CHECKING:
    from rich.progress import Progress


_NEVER_USED = ("numpy.f2py", "numpy.testing", "numpy.polynomial", "numpy.ctypeslib")
"""SciPy imports all of NumPy, and these take a third of its time."""


class _DeferringFinder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, _: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in _NEVER_USED else None
        if spec and spec.loader:
            spec.loader = LazyLoader(spec.loader)
        return spec


def skip_unused_imports() -> None:
    """Only for a process that is ours: in the SDK, it is the user's."""
    sys.meta_path.insert(0, _DeferringFinder)
    # Once loaded, OpenBLAS's idle threads spin on every core for a tenth of a second.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
    # httpx's own command line, which it goes without when the import fails.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]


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
