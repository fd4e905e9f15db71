"""Install each peer in an environment of its own."""

import os
import shutil
import socket
import subprocess
import sys
import time
from functools import cache

from tests.support.processes import ROOT

PEERS = ROOT / ".cache/peers"
PYTHON_PEERS = {
    "oloproof": ["oloproof[media]==0.1.0a20"],
    "pydantic-evals": ["pydantic-evals", "httpx", "jsonschema"],
    "inspect": ["inspect-ai", "httpx", "jsonschema"],
}


def install():
    """Returns each peer's version."""
    versions = {}
    for name, packages in PYTHON_PEERS.items():
        pip = PEERS / name / "bin/pip"
        if not (PEERS / name / "ready").exists():
            started = time.perf_counter()
            subprocess.run([sys.executable, "-m", "venv", PEERS / name], check=True)
            subprocess.run([pip, "install", "--quiet", "--no-cache-dir", *packages], check=True)
            (PEERS / name / "ready").write_text(str(time.perf_counter() - started))
        about = subprocess.check_output([pip, "show", packages[0].partition("[")[0]], text=True)
        versions[name] = about.split("Version: ")[1].split()[0]
    if not promptfoo().exists():
        _install_promptfoo()
    said = subprocess.check_output(
        [promptfoo(), "--version"], env=promptfoo_environment(), text=True
    )
    return versions | {"promptfoo": said.strip()}


def install_seconds(name):
    """How long the peer took to install. Delete its folder to time it again."""
    return float((PEERS / name / "ready").read_text())


def promptfoo():
    return PEERS / "promptfoo/node_modules/.bin/promptfoo"


@cache
def _refusing_socket():
    """Hold a port without listening on it."""
    held = socket.socket()
    held.bind(("127.0.0.1", 0))
    return held


def promptfoo_environment():
    quiet = ("TELEMETRY", "UPDATE", "SHARING", "REMOTE_GENERATION")
    return {f"PROMPTFOO_DISABLE_{name}": "1" for name in quiet} | {
        # Send the beacon that it posts even with telemetry off to a port that refuses it.
        "HTTPS_PROXY": f"http://127.0.0.1:{_refusing_socket().getsockname()[1]}",
        "NO_PROXY": "127.0.0.1",
        "PATH": f"{PEERS / 'node/bin'}{os.pathsep}{os.environ['PATH']}",
        "PROMPTFOO_CONFIG_DIR": str(PEERS / "promptfoo/state"),
    }


def _install_promptfoo():
    """It needs Node 22 or later, which conda-forge has."""
    if shutil.which("micromamba") and not (PEERS / "node").exists():
        create = ["micromamba", "create", "--yes", "--quiet", "--channel", "conda-forge"]
        subprocess.run([*create, "--prefix", PEERS / "node", "nodejs>=22"], check=True)
    env = os.environ | {"PATH": promptfoo_environment()["PATH"]}
    command = ["npm", "install", "--silent", "--ignore-scripts", "--prefix", PEERS / "promptfoo"]
    started = time.perf_counter()
    subprocess.run([*command, "promptfoo"], env=env, check=True)
    (PEERS / "promptfoo/ready").write_text(str(time.perf_counter() - started))
