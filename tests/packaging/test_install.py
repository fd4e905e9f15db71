"""The package, installed outside the checkout."""

import os
import subprocess
import sys

import pytest

from tests.packaging.image import run
from tests.support.example import intake_service
from tests.support.processes import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_example_runs(tmp_path, source):
    """Set INSTALL_PYTHON to try another interpreter."""
    run(os.environ.get("INSTALL_PYTHON", sys.executable), "-m", "venv", tmp_path / "venv")
    pip, oloproof = tmp_path / "venv/bin/pip", tmp_path / "venv/bin/oloproof"
    if source == "wheel":
        run(pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT)
    run(
        pip, "install", *(tmp_path.glob("*.whl") if source == "wheel" else [f"git+{ROOT.as_uri()}"])
    )
    run(oloproof, "init", "--example", "http", cwd=tmp_path)
    with intake_service("--rules", "v2") as url:
        assert "Gate: ALLOW" in run(oloproof, "run", "--url", url, cwd=tmp_path)
    run(oloproof, "report", "latest", "--out", "report.html", cwd=tmp_path)
    bare = subprocess.run([oloproof, "workbench"], cwd=tmp_path, capture_output=True, text=True)
    assert (bare.returncode, "`workbench` extra" in bare.stderr) == (2, True)
