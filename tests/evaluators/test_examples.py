"""The examples `rag`, `agent` and `classifier`, by their guides and through the Action."""

import re
import shlex

import pytest

from tests.support.action import unpack
from tests.support.folding import unfolded
from tests.support.processes import ROOT
from tests.support.project import NONE_BREAK, answering, numbered_cases

pytestmark = pytest.mark.slow

WHAT_WENT_WRONG = {
    "rag": r'missed \["returns-window"\]',
    "agent": 'check_tables: expected time "19:00", got "07:00"',
    "classifier": r"`fraud`.{1,20}`card`.*8",
}


def regress(project):
    project.write("oloproof.yaml", project.read("oloproof.yaml").replace(":good", ":regressed"))


@pytest.mark.parametrize("name", WHAT_WENT_WRONG)
def test_the_guide(project, name):
    page = {"agent": "agents", "classifier": "classifiers"}.get(name, name)
    guide = (ROOT / f"docs/{page}.md").read_text("utf-8")
    codes = []
    for language, body in re.findall(r"```(console|diff|yaml)\n(.*?)```", guide, re.DOTALL):
        if language == "diff":
            regress(project)
        for step in body.split("$ ")[1:] if language == "console" else ():
            command, *shown = step.splitlines()
            ended = project.cli(*shlex.split(command)[1:])
            printed = unfolded(ended.out)
            assert [line for line in shown if line.strip() not in printed] == [], printed
            codes.append(ended.code)
    assert codes[:3] == [0, 0, 1]
    assert len(project.read("oloproof.yaml").splitlines()) < 30


@pytest.mark.parametrize("name", WHAT_WENT_WRONG)
def test_the_comment_shows_what_went_wrong(repo, project, name):
    project.cli("init", "--example", name)
    assert (repo.push().code, repo.pull_request().code) == (0, 0)
    regress(project)
    assert repo.pull_request().code == 1
    assert re.search(WHAT_WENT_WRONG[name], repo.comment)


def test_class_metrics_decide_alike_without_any_label_leaving(repo, project):
    project.cli("init", "--example", "classifier")
    project.write("oloproof.yaml", project.read("oloproof.yaml") + "egress: []\n")
    repo.push()
    regress(project)
    step = repo.pull_request()
    assert step.code == 1
    assert step.result["metrics"]["macro_f1"]["estimate"] == pytest.approx(0.797, abs=1e-3)
    assert "withheld-" in repo.comment
    stored = [data for artifact in repo.artifacts() for data in unpack(artifact).values()]
    published = str([repo.comment, step.summary, step.out, step.result, stored])
    assert re.findall(r".{30}\btransfer\b", published) == []


def test_deleting_one_file_of_a_glob_needs_review(repo, project, serve):
    project.suite(serve(answering()).url, rules=[NONE_BREAK], dataset="parts/*.yaml")
    project.write("parts/a.yaml", numbered_cases(10)[:5])
    project.write("parts/b.yaml", numbered_cases(10)[5:])
    repo.push()
    (project.root / "parts/b.yaml").unlink()
    assert repo.pull_request().code == 4
