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
    "deepeval": ["deepeval", "rouge-score"],
    # Ragas imports a module that langchain-community 0.4 has dropped.
    "ragas": ["ragas", "langchain-community<0.4", "rapidfuzz", "rouge-score", "sacrebleu"],
}


def install(names):
    """Install these Python peers, and promptfoo. Returns the version of each."""
    versions = {}
    for name in names:
        pip, packages = PEERS / name / "bin/pip", PYTHON_PEERS[name]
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


def offline_environment():
    """Turn off every peer's telemetry and update check, and refuse whatever it still sends."""
    refusing = f"http://127.0.0.1:{_refusing_socket().getsockname()[1]}"
    quiet = ("TELEMETRY", "UPDATE", "SHARING", "REMOTE_GENERATION")
    return {f"PROMPTFOO_DISABLE_{name}": "1" for name in quiet} | {
        "DEEPEVAL_TELEMETRY_OPT_OUT": "1",
        "DEEPEVAL_UPDATE_WARNING_OPT_IN": "0",
        "RAGAS_DO_NOT_TRACK": "true",
        "HF_HUB_OFFLINE": "1",
        # promptfoo posts a beacon even with its telemetry off.
        "HTTPS_PROXY": refusing,
        "HTTP_PROXY": refusing,
        "NO_PROXY": "127.0.0.1",
        # DeepEval builds a client even for a metric that asks no model.
        "OPENAI_API_KEY": "unused",
        "OPENAI_BASE_URL": refusing,
    }


def promptfoo_environment():
    return offline_environment() | {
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
