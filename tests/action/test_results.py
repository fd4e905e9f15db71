"""Another tool's results, gated with no suite file."""

import pytest

from tests.support.project import NO_FAILURES

WORKFLOW = ".github/workflows/evals.yml"


def gate_in_workflow(project, results):
    step = {"uses": "acme/oloproof@v1", "with": {"results": results}}
    project.write(WORKFLOW, {"jobs": {"evals": {"steps": [step]}}})


def run(repo, event, wrong=(), count=40, **inputs):
    """Run the Action after a step that writes a table of results."""
    rows = "".join(f"t{n},{str(n not in wrong).lower()}\n" for n in range(count))

    def write(workspace):
        (workspace / "out.csv").write_text(f"id,passed\n{rows}")

    return repo.start(event, prepare=write, results="out.csv", **inputs)[1]()


@pytest.fixture
def recorded(repo, project):
    gate_in_workflow(project, "out.csv")
    repo.commit()
    assert run(repo, repo.branch_event("push")).code == 0


def test_push_then_a_regression_then_its_fix(repo, recorded):
    step = run(repo, repo.propose(), wrong=range(20))
    assert (step.code, len(step.result["broke"])) == (1, 20)
    assert repo.state.statuses[-1]["context"] == "oloproof/results"
    assert (run(repo, repo.propose()).code, repo.status) == (0, "success")


def test_a_removed_test_needs_an_acceptance(repo, recorded):
    assert run(repo, repo.propose(), count=39).code == 4
    assert repo.say(f"/oloproof accept {repo.head}", results="out.csv").code == 0


def test_no_file_is_no_pass(repo, recorded):
    assert (repo.pull_request(results="out.csv").code, repo.status) == (2, "error")
    assert run(repo, repo.propose(), candidate_url="http://localhost").code == 2
    assert "has no use with `results`" in repo.comment


def test_only_the_pull_request_that_adds_the_step_needs_no_baseline(repo, project):
    repo.commit()
    gate_in_workflow(project, "out.csv")
    assert run(repo, repo.propose()).code == 0
    repo.commit()
    assert run(repo, repo.propose(2)).code == 3
    assert "baseline-url" not in repo.comments(2)[0]
    project.policy(NO_FAILURES | {"metric": "passed", "max_failures": 99})
    assert run(repo, repo.propose(2)).code == 4


def test_tests_that_an_older_baseline_lacks_are_missing_from_it(repo, recorded):
    assert run(repo, repo.propose(), count=60).code == 0
    repo.commit()
    step = run(repo, repo.propose(2), wrong=range(40, 60), count=60)
    assert (step.code, set(step.reasons.values())) == (3, {"baseline_outdated"})
