"""Streams as the real Vercel AI SDK and the real LangServe send them."""

import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.processes import ROOT

pytestmark = [pytest.mark.models, pytest.mark.timeout(900)]

SERVERS, INSTALLED = Path(__file__).parent / "servers", ROOT / ".cache/streams"


@contextmanager
def serving(*command):
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield f"http://127.0.0.1:{int(server.stdout.readline())}"
        finally:
            server.kill()


def exit_code(project, url, output_path, expected="It is 42"):
    http = {"stream": True, "output_path": output_path, "body": {"input": "{{input}}"}}
    project.suite(url, http=http, evaluators=[{"type": "exact_match", "criterion": "correct"}])
    project.cases([{"input": "question", "expected": expected}])
    return project.cli("run").code


@pytest.mark.skipif(not shutil.which("npm"), reason="needs Node.js")
def test_the_vercel_ai_sdk(project):
    INSTALLED.mkdir(parents=True, exist_ok=True)
    packages = ["zod", *(f"ai{major}@npm:ai@{major}" for major in "456")]
    install = ["npm", "install", "--silent", "--legacy-peer-deps", "--prefix", INSTALLED]
    subprocess.run([*install, *packages], check=True)
    calls = [{"name": "add", "arguments": {"a": 1}}]
    with serving("node", shutil.copy(SERVERS / "vercel.mjs", INSTALLED)) as url:
        for major in "456":
            assert exit_code(project, f"{url}/{major}/finish", "text") == 0
            assert exit_code(project, f"{url}/{major}/finish", "tool_calls", calls) == 0
            assert exit_code(project, f"{url}/{major}/error", "text") == 3


def test_langserve(project):
    python = INSTALLED / "python/bin/python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", python.parents[1]], check=True)
        install = [python, "-m", "pip", "install", "--quiet", "langserve[server]", "uvicorn"]
        subprocess.run(install, check=True)
    paths = {"text": None, "message": "content", "json": "answer", "parallel": "answer"}
    with serving(python, SERVERS / "chains.py") as url:
        for chain, path in paths.items():
            assert exit_code(project, f"{url}/{chain}/stream", path) == 0
        assert exit_code(project, f"{url}/error/stream", None) == 3
