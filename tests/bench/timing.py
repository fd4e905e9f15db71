"""Time whole processes."""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tests.support.processes import clean_environment

OURS = Path(sys.executable).with_name("oloproof")
_LONG_S = 30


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


def from_empty_caches(command, folder, env=None):
    for cache in (".oloproof", ".peer"):
        shutil.rmtree(folder / cache, ignore_errors=True)
    os.sync()
    return once(command, folder, env)


def medians(timers, repeats=15):
    """They take turns, so that the machine's drift falls on all alike. A slow one drops out."""
    timings = {name: [] for name in timers}
    for _ in range(repeats):
        for name, timer in timers.items():
            if sum(timing.seconds for timing in timings[name]) < _LONG_S:
                timings[name].append(timer())
    return {
        name: Timing(*map(statistics.median, zip(*own, strict=True)))
        for name, own in timings.items()
    }


def median(command, folder, fresh, repeats):
    timer = partial(from_empty_caches if fresh else once, command, folder)
    return medians({"only": timer}, repeats)["only"]


@contextmanager
def echo_service():
    command = [sys.executable, Path(__file__).with_name("echo.py")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.terminate()
