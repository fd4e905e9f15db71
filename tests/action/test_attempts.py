"""Re-runs on the same files are shown, and cannot be repeated until one passes by luck."""

import pytest

from tests.fakes.github.server import READ, WRITE
from tests.support.project import answering, numbered_cases

# With one case wrong, the exact interval for 100 cases starts at 0.9455 for 95% confidence, and
# at 0.9379 for 97.5% (scipy.stats.beta.ppf(alpha / 2, 99, 2)).
FLOOR = {"id": "floor", "metric": "correct", "min": 0.94}


@pytest.fixture
def marginal(repo, project, good, serve):
    """A service that passes the floor at a first attempt, but not at a second."""
    project.suite(good.url, 100, [FLOOR])
    repo.push()
    return serve(answering(wrong={0}))


@pytest.mark.parametrize("again_by", ["a re-run", "a new run", "an empty commit", "a forced push"])
def test_an_attempt_after_a_block_is_stricter_and_shows_it(repo, marginal, broken, good, again_by):
    event = repo.propose()
    assert repo.run(event, candidate_url=broken.url).code == 3
    first = repo.state.statuses[-1]

    def again(service):
        if again_by == "a re-run":
            return repo.rerun(event, candidate_url=service.url)
        if again_by == "a forced push":
            del repo.state.branches["change-1"]
        event_again = repo.pull_event() if again_by == "a new run" else repo.propose()
        return repo.run(event_again, candidate_url=service.url)

    second = again(marginal)
    assert (second.code, second.result["attempt"]) == (3, 2)
    assert f"`{first['description']}` ([job log]({first['target_url']}))" in repo.comment
    third = again(good)
    assert (third.code, third.result["attempt"]) == (0, 3)
    assert "2 earlier attempts on these files" in repo.comment
    repo.project.write("prompt.txt", "Count carefully.")
    assert repo.pull_request(candidate_url=marginal.url).code == 0
    assert "earlier attempt" not in repo.comment


def test_an_attempt_that_luck_could_not_have_passed_is_not_spent(
    repo, project, marginal, closed_url
):
    project.cases(numbered_cases(101)[:1] + numbered_cases(101)[2:])
    event = repo.propose()
    assert repo.run(event, candidate_url="").code == 2
    assert repo.rerun(event, candidate_url=closed_url, wait_timeout=0).code
    assert repo.rerun(event, candidate_url=marginal.url).code == 4
    assert repo.say(f"/oloproof accept {repo.head}").code == 0
    step = repo.rerun(event, candidate_url=marginal.url)
    assert (step.code, step.result["attempt"]) == (0, 1)


def test_a_run_that_is_still_going_counts(repo, marginal, broken):
    repo.pull_request(candidate_url=broken.url)
    assert repo.state.statuses.pop()["state"] == "failure"
    assert repo.run(repo.pull_event(), candidate_url=marginal.url).code == 3


@pytest.mark.parametrize("permissions", [READ, READ - {"statuses: read"}])
def test_a_fork_sets_no_status_and_so_every_earlier_run_counts(repo, marginal, permissions):
    repo.github.permissions, event = permissions, repo.propose(owner="outsider")
    assert repo.run(event).result["attempt"] == 1
    assert repo.rerun(event).result["attempt"] == 2
    step = repo.run(repo.propose(owner="outsider"), candidate_url=marginal.url)
    assert (step.code, step.result["attempt"]) == (3, 3)

    repo.github.permissions = READ | WRITE
    source = {"head_repository": {"owner": {"login": "outsider"}}}
    assert repo.run(repo.branch_event("workflow_run", workflow_run=step.run | source)).code == 3
    assert "attempt 3" in repo.comment
