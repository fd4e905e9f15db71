"""A change that cannot affect the system makes no call."""

import pytest

from tests.support.project import NONE_BREAK, numbered_cases


@pytest.fixture
def recorded(repo, project, good):
    for name in ("src/bot.py", "src/notes.md", "README"):
        project.write(name, "first")
    project.suite(good.url, rules=[NONE_BREAK], paths=["src/**", "!*.md"])
    assert repo.push().code == 0
    good.requests.clear()


def test_it_passes_without_a_call_and_its_push_carries_the_baseline(
    repo, project, recorded, good, broken
):
    project.write("README", "second")
    project.write("src/notes.md", "second")
    step = repo.pull_request(candidate_url="")
    assert (step.code, step.outputs["gate"], repo.status) == (0, "ALLOW", "success")
    assert "the system was not called" in repo.comment
    merged = repo.merge(candidate_url="")
    main = repo.state.branches["main"]
    assert (merged.code, merged.outputs["baseline-sha"], good.requests) == (0, main, [])

    project.write("src/bot.py", "second")
    step = repo.pull_request(2, candidate_url=broken.url)
    assert (step.code, step.outputs["baseline-sha"]) == (1, main)
    repo.run(repo.branch_event("schedule"))
    assert len(good.calls) == 10


CHANGES = {
    "a file in paths": lambda project: project.write("src/deep/new.py", "new"),
    "a deleted file": lambda project: (project.root / "src/bot.py").unlink(),
    "the dataset": lambda project: project.cases(numbered_cases(11)),
    "a second policy": lambda p: p.policy(NONE_BREAK | {"id": "more"}, name="compare.yaml"),
    "paths": lambda p: p.write(
        "oloproof.yaml", p.read("oloproof.yaml").replace("src/**", "README")
    ),
    "the workflow": lambda project: project.write(".github/workflows/evals.yml", "on: push"),
    "over 300 files": lambda project: [project.write(f"a/{n}", "x") for n in range(301)],
}


@pytest.mark.parametrize("changed", CHANGES)
def test_anything_that_may_matter_is_run(repo, project, recorded, broken, changed):
    CHANGES[changed](project)
    assert repo.pull_request(candidate_url=broken.url).code == 1
    broken.requests.clear()
    repo.merge(candidate_url=broken.url)
    assert broken.calls


def test_a_baseline_is_not_carried_over_a_commit_whose_own_run_failed(
    repo, project, recorded, good
):
    project.write("src/bot.py", "second")
    repo.commit()
    project.write("README", "second")
    assert (repo.push().code, len(good.calls)) == (0, 10)


@pytest.mark.parametrize("paths", [["scr/**"], ["README", "scr/**"], ["!docs/**"]])
def test_paths_that_match_nothing_skip_nothing(repo, project, good, broken, paths):
    project.write("README", "first")
    project.suite(good.url, rules=[NONE_BREAK], paths=paths)
    repo.push()
    project.write("src/bot.py", "new")
    assert repo.pull_request(candidate_url=broken.url).code == 1


@pytest.mark.parametrize("glob", ["src/**", "./src/", "../src/*.py"])
def test_a_glob_may_start_at_the_root_or_at_the_suite(repo, project, good, broken, glob):
    project.suite(good.url, rules=[NONE_BREAK], paths=[glob])
    for name in ("oloproof.yaml", "release.yaml", "cases.jsonl"):
        project.write(f"evals/{name}", project.read(name))
    project.write("src/bot.py", "first")
    repo.push(config="evals/oloproof.yaml")
    inputs = {"config": "evals/oloproof.yaml", "candidate_url": broken.url}
    project.write("README", "new")
    assert repo.pull_request(**inputs).code == 0
    project.write("src/bot.py", "second")
    assert repo.pull_request(**inputs).code == 1


CHECK = """
    from pathlib import Path
    def close(sample):
        tolerance = int((Path(__file__).parent / "limits" / ("t" + "ol")).read_text())
        return abs(sample.output["answer"] - sample.expected["answer"]) <= tolerance
"""


def test_the_function_and_what_an_evaluator_opens_are_the_suites_own(repo, project):
    files = {"app.py": "def answer(case): return {'answer': case['n']}", "check.py": CHECK}
    for name, content in (files | {"limits/tol": "0", "src/bot.py": "first"}).items():
        project.write(name, content)
    evaluator = {"type": "python", "criterion": "correct", "callable": "check:close"}
    system = {"callable": "app:answer"}
    project.suite(rules=[NONE_BREAK], system=system, evaluators=[evaluator], paths=["src/**"])
    assert repo.push().code == 0
    project.write("README", "new")
    assert "skipped" in repo.pull_request().result
    project.write("limits/tol", "5")
    assert repo.pull_request().code == 4
    project.write("limits/tol", "0")
    project.write("app.py", "def answer(case): return {'answer': -1}")
    assert repo.pull_request().code == 1


def test_shards_and_a_forks_relay_agree_that_nothing_is_to_run(repo, project, recorded, good):
    project.write("README", "second")
    event = repo.propose(owner="outsider")
    assert [repo.run(event, shard=shard).code for shard in ("1/2", "2/2", "merge")] == [0, 0, 0]
    repo.state.comments.clear()
    source = {"head_repository": {"owner": {"login": "outsider"}}}
    assert repo.run(repo.branch_event("workflow_run", workflow_run=event.run | source)).code == 0
    assert "cannot affect the system" in repo.comment
    repo.commit()
    push = repo.branch_event("push")
    assert [repo.run(push, shard=shard).code for shard in ("1/2", "2/2", "merge")] == [0, 0, 0]
    assert (len(repo.artifacts("baseline")), good.requests) == (2, [])
