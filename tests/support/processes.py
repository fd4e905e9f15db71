"""Run the product as a process of its own, without paying for its imports each time."""

import json
import multiprocessing
import os
import runpy
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
OLOPROOF = [sys.executable, "-m", "oloproof"]
"""For tests that need a fresh interpreter, such as those of a locale or a memory cap."""

_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(
    [
        *("scipy.special", "jsonschema", "pycurl", "github", "jinja2", "regex", "PIL.Image"),
        *("oloproof.gate.decide", "oloproof.judges.files", "oloproof.judges.report"),
        *("oloproof.action.main", "oloproof.cli.commands", "oloproof.systems.http", __name__),
    ]
)
_INHERITED = ("PATH", "HOME", "TMPDIR", "USER", "LANG", "LD_LIBRARY_PATH")


@dataclass
class Finished:
    code: int
    out: str
    err: str

    @property
    def text(self):
        return self.out + self.err

    @property
    def json(self):
        return json.loads(self.out)

    def __repr__(self):
        return f"exit {self.code}\n{self.text[-4000:]}"


def clean_environment(extra=None):
    """No proxy, token or CI variable of the machine that runs the tests."""
    return {name: os.environ[name] for name in _INHERITED if name in os.environ} | (extra or {})


class Process:
    """`script` is a file to run as the main program; by default, the CLI."""

    def __init__(self, arguments, cwd, env=None, script=ROOT / "oloproof/__main__.py"):
        self._streams = tempfile.TemporaryDirectory()
        job = str(script), [str(a) for a in arguments], str(cwd), clean_environment(env)
        self._process = _forks.Process(target=_main, args=(*job, self._streams.name))
        self._process.start()
        self.pid = self._process.pid

    def wait(self, timeout=120):
        self._process.join(timeout)
        hung = self._process.is_alive()
        self._process.kill()
        with self._streams as folder:
            paths = [Path(folder, name) for name in ("out", "err")]
            texts = [path.read_text("utf-8") if path.exists() else "" for path in paths]
        assert not hung, f"still running after {timeout} s: {texts}"
        return Finished(self._process.exitcode, *texts)

    def stop(self):
        self._process.terminate()
        return self.wait(10)


def _main(script, arguments, cwd, env, streams):
    for number, name in enumerate(("out", "err"), 1):
        os.dup2(os.open(Path(streams, name), os.O_WRONLY | os.O_CREAT), number)
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    sys.argv = [script, *arguments]
    runpy.run_path(script, run_name="__main__")
