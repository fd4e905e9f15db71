"""The Action's files, the repository's workflows, and every recipe that users copy."""

import re
import sys
from pathlib import Path

import pytest
import yaml

from tests.packaging.image import run
from tests.support.processes import ROOT

TOOLS = Path(sys.executable).parent
ACTIONS = [ROOT / "action.yml", ROOT / ".github/actions/native/action.yml"]


@pytest.fixture
def workflows(project):
    assert project.cli("init", "--example", "http", "--ci", "github").code == 0
    pages = "".join(
        path.read_text("utf-8") for path in (ROOT / "README.md", ROOT / "docs/action.md")
    )
    recipes = [
        block for block in re.findall(r"```yaml\n(.*?)```", pages, re.DOTALL) if "jobs:" in block
    ]
    assert len(recipes) >= 10
    for number, recipe in enumerate(recipes):
        project.write(f".github/workflows/recipe-{number}.yml", recipe)
    return [*project.root.glob(".github/workflows/*"), *ROOT.glob(".github/workflows/*")]


def test_githubs_schemas(workflows):
    run(TOOLS / "check-jsonschema", "--builtin-schema", "vendor.github-actions", *ACTIONS)
    run(TOOLS / "check-jsonschema", "--builtin-schema", "vendor.github-workflows", *workflows)


def test_zizmor(workflows):
    run(
        TOOLS / "zizmor", "--offline", "--config", ROOT / ".github/zizmor.yml", *ACTIONS, *workflows
    )


def test_hadolint():
    run(TOOLS / "hadolint", ROOT / "Dockerfile")


@pytest.mark.container
def test_actionlint(workflows):
    run("actionlint", *workflows, cwd=ROOT)


def test_both_actions_take_the_same_inputs_and_recipes_use_only_those(workflows):
    docker, native = (yaml.safe_load(path.read_text()) for path in ACTIONS)
    assert (docker["inputs"], list(docker["outputs"])) == (
        native["inputs"],
        list(native["outputs"]),
    )
    passed_on = native["runs"]["steps"][1]["env"]
    assert all(
        passed_on[f"INPUT_{name.upper()}"] == f"${{{{ inputs.{name} }}}}"
        for name in docker["inputs"]
    )
    jobs = [job for path in workflows for job in yaml.safe_load(path.read_text())["jobs"].values()]
    ours = [step for job in jobs for step in job["steps"] if "oloproof" in step.get("uses", "")]
    assert {name for step in ours for name in step.get("with", {})} <= set(docker["inputs"])
