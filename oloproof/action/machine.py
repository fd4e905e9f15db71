"""Prepare the machine for a run, and leave it as it was found."""

import os
import subprocess
import sys
import tempfile
import time
import venv
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from oloproof.action.results import FOLDER
from oloproof.console import tell
from oloproof.model.errors import ConfigError
from oloproof.privacy.secrets import excerpt

_INSTALL_TIMEOUT_S = 1800


@contextmanager
def borrowed(workspace: Path) -> Iterator[Path]:
    """Yields a scratch folder, which holds the store: a committed one must not supply verdicts."""
    os.chdir(workspace)
    started = time.time()
    try:
        with tempfile.TemporaryDirectory(prefix="oloproof-", ignore_cleanup_errors=True) as scratch:
            os.environ["OLOPROOF_STORE"] = str(Path(scratch, "store"))
            yield Path(scratch)
    finally:
        _hand_back(workspace, started - 1)


def install_requirements(lines: list[str], scratch: Path) -> None:
    """Into an environment of their own, so that they cannot replace the gate's packages."""
    tell("Installing `requirements`.")
    folder = scratch / "environment"
    venv.create(folder, symlinks=sys.platform != "win32")
    python = folder / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
    wanted = [part for line in lines for part in (["-r", line] if Path(line).is_file() else [line])]
    command = [sys.executable, "-I", "-m", "pip", "--python", str(python), "install", "--quiet"]
    pip = subprocess.run([*command, *wanted], capture_output=True, timeout=_INSTALL_TIMEOUT_S)
    if pip.returncode:
        said = "\n".join(map(excerpt, pip.stderr.decode(errors="replace").splitlines()[-10:]))
        raise ConfigError(
            f"`requirements` could not be installed. Give one file or package a line.\n{said}"
        )
    os.environ["OLOPROOF_PYTHON"] = str(python)


def _hand_back(workspace: Path, since: float) -> None:
    """A container runs as root, and root's files break a self-hosted runner's next checkout."""
    owner = workspace.stat()
    if sys.platform == "win32" or os.geteuid() != 0 or owner.st_uid == 0:
        return
    # A hosted runner is thrown away, so its workspace need not be searched for users' files.
    hosted = os.environ.get("RUNNER_ENVIRONMENT") == "github-hosted"
    for folder, _, files in os.walk(workspace / FOLDER if hosted else workspace):
        for path in (Path(folder), *(Path(folder, name) for name in files)):
            with suppress(OSError):
                found = path.lstat()
                if found.st_uid == 0 and found.st_ctime >= since:
                    os.lchown(path, owner.st_uid, owner.st_gid)
