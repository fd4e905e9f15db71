"""The HTTP example's own server."""

import subprocess
import sys
from contextlib import contextmanager

from tests.support.processes import ROOT, clean_environment

SERVER = ROOT / "oloproof/examples/http/server.py"


@contextmanager
def intake_service(*options, port=0, env=None):
    """Yields the URL that the server prints."""
    command = [sys.executable, SERVER, "--port", str(port), *options]
    environment = clean_environment(env)
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as server:
        try:
            yield server.stdout.readline().split()[-1]
        finally:
            server.terminate()
