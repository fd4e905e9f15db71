"""What an earlier release stored must open, whole. The samples are never regenerated.

In each, 24 cases were run: every third answer is wrong, and the last case erred. The labels
were computed by a script.
"""

import json
import shutil
from pathlib import Path

import httpx
import pytest

from oloproof.github.artifacts import pack
from tests.support.browser import serving

SAMPLES = sorted((Path(__file__).parents[1] / "fixtures").iterdir())
COUNTS = {"passed": 15, "observed": 23, "missing": 1}


@pytest.fixture(params=SAMPLES, ids=lambda folder: folder.name)
def sample(request, project):
    shutil.copytree(request.param / "project", project.root, dirs_exist_ok=True)
    return request.param


@pytest.fixture
def no_judge(closed_url):
    """Every verdict must come from what was stored."""
    return {"JUDGE_URL": closed_url}


def check_whole(result):
    for metric in ("correct", "good"):
        assert {key: result["metrics"][metric][key] for key in COUNTS} == COUNTS
    assert result["metrics"]["length"]["estimate"] == len("right 答え")
    assert result["judges"]["good"]["overall"]["right"] == 22
    assert result["judges"]["good"]["accepted"]
    assert result["decisions"][0]["reason"] != "evaluator_not_validated"


def test_the_run_file(sample, project):
    shutil.rmtree(project.root / "judges")
    check_whole(project.cli("gate", "run.json", "--json").json)
    shown = project.cli("inspect", "run.json", "--case", "c3").out
    assert [
        x for x in ('{"n": 3}', "wrong 答え", "picture.png", "as the rubric says") if x not in shown
    ] == []


def test_the_store_with_its_caches_and_the_labels(sample, project, no_judge):
    shutil.copytree(sample / "store", project.root / ".oloproof")
    assert project.cli("runs").out.count("15 passed · 8 failed · 1 missing") == 2
    check_whole(project.cli("gate", "latest", "--json").json)
    rerun = project.cli("run", "--reuse", "--json", env=no_judge).json
    check_whole(rerun)
    assert (rerun["cache"]["execution_hits"], rerun["calls"]["judge"]) == (23, 0)


def test_the_baseline_artifact(sample, repo, no_judge):
    pushed = repo.state.add_run("push", repo.commit(), "main")
    repo.state.add_artifact(
        pushed, "oloproof-baseline-demo", (sample / "baseline.zip").read_bytes()
    )
    step = repo.pull_request(env=no_judge)
    check_whole(step.result)
    assert (step.result["decisions"][1]["state"], step.result["changes"]) == ("PASS", [])
    assert step.result["differences"]["correct"]["paired"] == 23


def test_a_baseline_is_graded_again_by_an_evaluator_that_was_fixed(repo, project):
    """Every other answer is ten times too large, and version 1 of `contains` passed them all."""
    shutil.copytree(SAMPLES[0] / "lenient", project.root, dirs_exist_ok=True)
    assert project.read("run.json").count('"outcome":"passed"') == 10
    pushed = repo.state.add_run("push", repo.commit(), "main")
    archive = pack({"run.json": (project.root / "run.json").read_bytes()})
    repo.state.add_artifact(pushed, "oloproof-baseline-demo", archive)
    repo.commit()  # The base is one commit past the baseline, so its own suite is read too.
    by_cli = project.cli("run", "--baseline", "run.json", "--json").json
    for result in (by_cli, repo.pull_request().result):
        assert (result["gate"], result["changes"], result["broke"]) == ("ALLOW", [], [])
        assert result["baseline_metrics"]["correct"]["passed"] == 5


def test_the_artifact_of_a_pull_request(sample, repo):
    repo.commit()
    run = repo.propose().run
    repo.state.add_artifact(run, "oloproof-run-demo", (sample / "pull-request.zip").read_bytes())
    source = {"head_repository": {"owner": {"login": "acme"}}}
    check_whole(repo.run(repo.branch_event("workflow_run", workflow_run=run | source)).result)


def test_the_workspace(sample, project):
    shutil.copytree(sample / "workspace", project.root / "oloproof-workspace")
    assert project.cli("workspace", "people").out == "tester\n"
    token = project.cli("workspace", "add", "newcomer").out.strip()
    run_id = json.loads(project.read("run.json"))["run"]["id"]
    with serving(project, "workspace", "serve") as url, httpx.Client(trust_env=False) as web:
        web.post(f"{url}/sign-in", data={"token": token}, headers={"Origin": url})
        page = web.get(f"{url}/runs/{run_id}")
    assert "15 / 23 observed" in " ".join(page.text.split())
