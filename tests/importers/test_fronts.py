"""Results through the Action, the CLI and the SDK, with no suite file."""

import json
import re
import subprocess

import pytest
import yaml

from oloproof import features
from tests.importers.files import TOOLS, fresh, imported, sample
from tests.support.processes import ROOT

PAGE = (ROOT / "docs/results.md").read_text("utf-8")
PATTERNS = {
    "promptfoo": "output.json",
    "inspect": "*.eval",
    "lm_eval": "samples_*.jsonl",
    "pytest": "report.xml",
    "jest": "junit.xml",
    "deepeval": "report.xml",
    "table": "scores.csv",
}


def table(wrong, count=8):
    rows = "".join(f"c{n},Double {n},{n not in wrong}\n" for n in range(count))
    return f"id,input,passed\n{rows}".encode()


def run_step(repo, event, files, **inputs):
    """Run the Action after a step that wrote `files`, which are not committed."""

    def write(workspace):
        for name, content in files.items():
            (workspace / name).write_bytes(content)

    return repo.start(event, prepare=write, **inputs)[1]()


def push(repo, files, **inputs):
    repo.project.write("app.py", "version = 1")
    repo.commit()
    return run_step(repo, repo.branch_event("push"), files, **inputs)


def propose(repo, files, **inputs):
    repo.project.write("app.py", f"version = {len(repo.state.commits)} + 1")
    return run_step(repo, repo.propose(), files, **inputs)


@pytest.mark.parametrize("tool", [*TOOLS, "table"])
def test_a_push_a_regression_and_its_fix(repo, tool):
    def written(version):
        if tool != "table":
            return fresh(f"{tool}-{version}")
        return {"scores.csv": table({1} if version == "good" else range(1, 8))}

    results = PATTERNS[tool]
    assert push(repo, written("good"), results=results).code == 0
    regressed = propose(repo, written("regressed"), results=results)
    assert (regressed.code, len(regressed.result["broke"]), repo.status) == (1, 6, "failure")
    assert "no case may do worse" in repo.comment
    fixed = propose(repo, written("good"), results=results)
    assert (fixed.code, fixed.outputs["gate"], repo.status) == (0, "ALLOW", "success")


def test_the_action_blocks_without_a_fresh_file_and_reviews_a_lower_bar(repo):
    baseline = fresh("pytest-good")
    assert push(repo, baseline, results="report.xml").code == 0
    old = {"report.xml": re.sub(rb'timestamp="\d+', b'timestamp="2001', baseline["report.xml"])}
    for files, cause in (({}, "no such results file"), (baseline, "earlier"), (old, "earlier")):
        step = propose(repo, files, results="report.xml")
        assert (step.code, repo.status != "success") == (2, True)
        assert cause in repo.comment
    repo.project.policy({"id": "any", "metric": "passed", "min": 0.001})
    assert propose(repo, fresh("pytest-regressed"), results="report.xml").code == 4


def test_a_public_repository_shows_no_content(repo):
    repo.state.private = False
    push(repo, fresh("promptfoo-good"), results="output.json")
    step = propose(repo, fresh("promptfoo-regressed"), results="output.json")
    assert step.code == 1
    assert "No idea" not in repo.comment + step.text + step.summary


def test_the_manuals_commands_work_and_noise_gets_the_tools_own_remedy(project):
    project.write("before.json", sample("promptfoo-good").read_bytes())
    after = json.loads(sample("promptfoo-good").read_bytes())
    after["results"]["results"][0] |= {"success": False, "gradingResult": {"pass": False}}
    project.write("after.json", json.dumps(after).encode())
    commands = re.findall("^oloproof (run .*)", PAGE, re.MULTILINE)
    recorded, decided = (project.cli(*command.split()) for command in commands)
    assert (recorded.code, decided.code) == (0, 3)
    assert "--repeat 5" in decided.out
    assert "replicates" not in decided.out
    assert project.cli("compare", "latest", "baseline.json").code == 3


def test_the_manuals_config_and_default_policy(project):
    _, policy, config = re.findall("```yaml\n(.*?)```", PAGE, re.DOTALL)
    path = project.write("scores.csv", re.search("```csv\n(.*?)```", PAGE, re.DOTALL)[1])
    default = imported(path).policy.rules[0]
    project.write("oloproof.yaml", config)
    project.write("release.yaml", policy)
    (written,) = imported(config=project.root / "oloproof.yaml").policy.rules
    for key in ("id", "metric", "kind", "margin", "inference", "block_on"):
        assert getattr(written, key) == getattr(default, key)
    assert project.cli("run", "--out", "base.json").code == 0
    assert project.cli("run", "--baseline", "base.json").code == 0
    assert project.cli("check").code == 0


def test_results_with_no_baseline_are_shown_but_do_not_pass(project):
    done = project.cli("run", "--results", sample("jest-good"), "--json")
    assert (done.code, done.json["metrics"]["passed"]["estimate"]) == (3, 7 / 8)


def test_init_writes_a_workflow_in_which_the_tools_exit_code_does_not_decide(project):
    assert project.cli("init", "--ci", "github", "--results", "output.json").code == 0
    (workflow,) = project.root.glob(".github/workflows/*")
    *_, tool, ours = next(iter(yaml.safe_load(workflow.read_text())["jobs"].values()))["steps"]
    assert "promptfoo eval" in tool["run"]
    assert (tool["continue-on-error"], ours["with"]) == (True, {"results": "output.json"})


def test_the_workflows_command_removes_only_old_results(project):
    old, kept = project.write("my logs/a.eval", b""), project.write("my logs/notes.txt", b"")
    remove, run = features.hook("results_command")("my logs/*.eval").splitlines()
    subprocess.run(remove, shell=True, cwd=project.root, check=True)
    assert (old.exists(), kept.exists()) == (False, True)
    assert run.endswith("--log-dir 'my logs'")
