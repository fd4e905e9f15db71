"""Time whole processes."""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from tests.support.processes import clean_environment

OURS = Path(sys.executable).with_name("oloproof")
_LONG_S = 20


class Timing(NamedTuple):
    seconds: float
    megabytes: float

    def __str__(self):
        return f"{self.seconds:.2f} s, {self.megabytes:.0f} MB"


def once(command, folder, env=None):
    # Through a small parent: a child's peak memory starts at that of the process that forked it.
    meter = [sys.executable, "-S", Path(__file__).with_name("meter.py"), *map(str, command)]
    with tempfile.TemporaryFile("w+") as log:
        done = subprocess.run(
            meter, cwd=folder, env=clean_environment(env), stdout=subprocess.PIPE, stderr=log
        )
        log.seek(0)
        assert done.returncode == 0, f"{command} failed:\n{log.read()[-3000:]}"
    return Timing(*map(float, done.stdout.split()))


def median(command, folder, env=None, fresh=True, repeats=15):
    """Of `repeats` runs, or of fewer when one takes long. `fresh` empties the caches first."""
    timings, started = [], time.monotonic()
    while len(timings) < repeats and (not timings or time.monotonic() - started < _LONG_S):
        for cache in (".oloproof", ".peer") if fresh else ():
            shutil.rmtree(folder / cache, ignore_errors=True)
        os.sync()
        timings.append(once(command, folder, env))
    return Timing(*map(statistics.median, zip(*timings, strict=True)))


@contextmanager
def echo_service():
    command = [sys.executable, Path(__file__).with_name("echo.py")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.terminate()
