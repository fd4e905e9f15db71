"""Workflows run by act, an independent implementation of the runner and its artifact service."""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from oloproof.github.artifacts import pack
from tests.fakes.github.server import TOKEN
from tests.fakes.github.state import ID, NAME
from tests.support.action import unpack
from tests.support.processes import ROOT
from tests.support.project import NONE_BREAK, answering

pytestmark = [pytest.mark.container, pytest.mark.timeout(1200)]


def act(repo, event, steps, *options):
    """Host mode, offline, with every server on loopback."""
    project, scratch = repo.project, repo.project.root.parent
    job = {"runs-on": "ubuntu-latest", "steps": [{"uses": "actions/checkout@v5"}, *steps]}
    project.write(
        ".github/workflows/evals.yml", {"on": ["push", "pull_request"], "jobs": {"evals": job}}
    )
    about = {"ref": event.ref, "after": event.sha} if event.name == "push" else {}
    (scratch / "event.json").write_text(json.dumps(event.payload | about))
    with socket.create_server(("127.0.0.1", 0)) as reserved:
        port = reserved.getsockname()[1]
    variables = {"GITHUB_API_URL": repo.github.url, "GITHUB_REPOSITORY": NAME, "SHA_REF": event.sha}
    variables |= {
        "GITHUB_REPOSITORY_ID": ID,
        "GITHUB_RUN_ID": event.run["id"],
        "GITHUB_REF": event.ref,
    }
    command = [
        *("act", event.name, "--eventpath", scratch / "event.json"),
        *(
            "-P",
            "ubuntu-latest=-self-hosted",
            "--action-offline-mode",
            "--container-daemon-socket",
            "-",
        ),
        *(
            "--no-cache-server",
            "--cache-server-addr",
            "127.0.0.1",
            "--artifact-server-addr",
            "127.0.0.1",
        ),
        *("--artifact-server-port", port, "--artifact-server-path", scratch / "artifacts"),
        *("--action-cache-path", scratch / "act", "--secret", f"GITHUB_TOKEN={TOKEN}"),
        *(part for name, value in variables.items() for part in ("--env", f"{name}={value}")),
        *options,
    ]
    env = os.environ | {"ACT_DISABLE_VERSION_CHECK": "1"}
    env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"
    done = subprocess.run(
        list(map(str, command)), cwd=project.root, env=env, capture_output=True, text=True
    )
    return done.returncode, done.stdout + done.stderr


DOWNLOAD = """
import base64, json, os, sys, httpx
token = os.environ["ACTIONS_RUNTIME_TOKEN"]
scope = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))["scp"]
_, run, job = scope.split()[-1].split(":")
service = os.environ["ACTIONS_RESULTS_URL"] + "twirp/github.actions.results.api.v1.ArtifactService"
fields = {"workflow_run_backend_id": run, "workflow_job_run_backend_id": job, "name": sys.argv[1]}
found = httpx.post(service + "/GetSignedArtifactURL", json=fields).json()
open(sys.argv[2], "wb").write(httpx.get(found["signedUrl"]).content)
"""


def test_a_baseline_of_several_blocks_round_trips_through_acts_artifact_server(
    repo, project, serve, tmp_path
):
    noise = [os.urandom(1_000_000).hex() for _ in range(10)]
    project.suite(serve(lambda request: {"answer": noise[request.json["n"]]}).url)
    project.write("download.py", DOWNLOAD)
    repo.commit()
    steps = [
        {"run": f"python {ROOT / 'entrypoint.py'}", "env": {"INPUT_GITHUB-TOKEN": TOKEN}},
        {"run": f"python download.py oloproof-baseline-demo {tmp_path / 'downloaded.zip'}"},
    ]
    code, log = act(repo, repo.branch_event("push"), steps)
    assert code == 0, log
    downloaded = (tmp_path / "downloaded.zip").read_bytes()
    assert len(downloaded) > 8 * 1024 * 1024
    cases = json.loads(unpack({"data": downloaded})["run.json"])["run"]["cases"]
    assert [case["attempts"][0]["execution"]["output"]["answer"] for case in cases] == noise


UPLOAD_ACTION = "actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f"
UPLOAD_STAND_IN = """
    name: upload
    description: Copies the files to a folder.
    inputs: {name: {}, path: {}, overwrite: {}, if-no-files-found: {}}
    runs:
      using: composite
      steps:
        - shell: bash
          env: {NAME: "${{ inputs.name }}", FILES: "${{ inputs.path }}"}
          run: mkdir -p "$UPLOADS/$NAME" && cp $FILES "$UPLOADS/$NAME"
"""


def test_the_native_action_records_and_then_blocks_a_server_on_localhost(
    repo, project, serve, tmp_path
):
    service = serve(answering())
    project.suite(service.url, rules=[NONE_BREAK])
    repo.commit()
    push, pull = repo.branch_event("push"), repo.propose()
    for name in (".github/actions", "oloproof", "requirements"):
        shutil.copytree(ROOT / name, project.root / "vendor" / name)
    shutil.copy(ROOT / "entrypoint.py", project.root / "vendor")
    upload = project.write("../upload/action.yml", UPLOAD_STAND_IN).parent.resolve()
    uploads = tmp_path / "uploads"
    options = (
        "--local-repository",
        f"{UPLOAD_ACTION}={upload}",
        "--env",
        f"UPLOADS={uploads}",
    )
    steps = [
        {
            "id": "gate",
            "uses": "./vendor/.github/actions/native",
            "with": {"candidate-url": service.url},
        },
        {"if": "always()", "run": "echo gate is ${{ steps.gate.outputs.gate }}"},
    ]

    code, log = act(repo, push, steps, *options)
    assert code == 0, log
    stored = (uploads / "oloproof-baseline-demo/run.json").read_bytes()
    repo.state.add_artifact(push.run, "oloproof-baseline-demo", pack({"run.json": stored}))

    service.answer = answering(wrong={1})
    code, log = act(repo, pull, steps, *options)
    assert (code, repo.status) == (1, "failure"), log
    assert "gate is BLOCK" in log
    assert "Merge blocked: `correct` regressed" in repo.comment
    assert (uploads / "oloproof-run-demo/report.html").exists()
