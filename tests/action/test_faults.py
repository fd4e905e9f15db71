"""GitHub fails, or the job is cancelled, at each call in turn."""

import itertools
import os
import signal
import threading
import time
from pathlib import Path

import pytest

from tests.support.processes import Process
from tests.support.service import DROP, Reply


def rate_limited(_proceed):
    return Reply.of({"message": "You have exceeded a secondary rate limit"}, 403, retry_after=0)


def spent_for_an_hour(_proceed):
    headers = {"x_ratelimit_remaining": 0, "x_ratelimit_reset": int(time.time()) + 3600}
    return Reply.of({"message": "API rate limit exceeded"}, 403, **headers)


FAULTS = {
    "502": lambda proceed: Reply(b"<html>Bad gateway</html>", 502, "text/html"),
    "500 after it took effect": lambda proceed: proceed() and Reply.of({"message": "Oops"}, 500),
    "dropped": lambda proceed: DROP,
    "dropped after it took effect": lambda proceed: proceed() and DROP,
    "429": lambda proceed: Reply.of({"message": "Slow down"}, 429, retry_after=0),
    "secondary limit": rate_limited,
}


def with_fault_at_each_call(repo, fault_at, lasting=False, **inputs):
    """Yields a step for each call that a pull request makes, on a new pull request each time."""
    for position in itertools.count():
        calls, struck = itertools.count(), []

        def fault(request, proceed, position=position, calls=calls, struck=struck):
            call = request.method, request.path
            if next(calls) == position or (lasting and call in struck):
                struck.append(call)
                return fault_at(position)(proceed)
            return proceed()

        repo.github.fault = fault
        step = repo.pull_request(position + 1, **inputs)
        if not struck:
            assert position >= 15
            return
        yield position + 1, step


def check_it_recovers(repo, fault_at, broken):
    for number, step in with_fault_at_each_call(repo, fault_at, candidate_url=broken.url):
        assert (step.code, repo.status, len(repo.comments(number))) == (1, "failure", 1), step
        assert len(repo.artifacts("run")) == number


@pytest.mark.slow
def test_a_passing_fault_changes_nothing(repo, baseline, broken):
    faults = list(FAULTS.values())
    check_it_recovers(repo, lambda position: faults[position % len(faults)], broken)


@pytest.mark.slow
@pytest.mark.parametrize("name", FAULTS)
def test_each_passing_fault_at_each_call_changes_nothing(repo, baseline, broken, name):
    check_it_recovers(repo, lambda _: FAULTS[name], broken)


@pytest.mark.slow
@pytest.mark.parametrize("fault", [*FAULTS.values(), spent_for_an_hour], ids=[*FAULTS, "an hour"])
def test_a_lasting_fault_never_allows_repeats_or_hangs(repo, baseline, broken, fault):
    script = Path(__file__).with_name("impatient.py")
    repo.launch = lambda workspace, env: Process([], workspace, env, script)
    for number, step in with_fault_at_each_call(
        repo, lambda _: fault, True, candidate_url=broken.url
    ):
        assert step.code in (1, 5), step
        assert len(repo.comments(number)) <= 1
        assert "no baseline" not in step.summary
    assert "success" not in [status["state"] for status in repo.state.statuses]


def test_a_status_that_cannot_be_set_is_not_a_pass(repo, baseline):
    def fault(request, proceed):
        return spent_for_an_hour(proceed) if "/statuses/" in request.path else proceed()

    repo.github.fault = fault
    step = repo.pull_request()
    assert (step.code, step.outputs["gate"]) == (5, "BLOCK")


@pytest.mark.slow
def test_an_upload_outlasts_an_outage_of_several_seconds(repo, suite):
    began = []

    def fault(request, proceed):
        if "twirp" in request.path:
            began.append(time.monotonic())
            if began[-1] < began[0] + 5:
                return Reply(status=503)
        return proceed()

    repo.github.fault = fault
    assert (repo.push().code, len(repo.artifacts("baseline"))) == (0, 1)


def test_an_earlier_attempts_artifact_that_cannot_be_deleted_is_reported(repo, suite):
    repo.commit()
    push = repo.branch_event("push")
    assert repo.run(push).code == 0
    refusal = Reply.of({"msg": "not yours to delete"}, 403)
    repo.github.fault = lambda request, proceed: refusal if "Delete" in request.path else proceed()
    step = repo.rerun(push)
    assert (step.code, "not yours to delete" in step.summary) == (5, True)


def test_a_baseline_that_cannot_be_uploaded_fails_the_push(repo, suite):
    full = Reply.of({"msg": "insufficient usage to create artifact"}, 403)
    repo.github.fault = lambda request, proceed: full if "twirp" in request.path else proceed()
    step = repo.push()
    assert step.code == 5
    assert "artifact storage is full" in step.summary


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_cancelling_during_the_run_leaves_no_status_pending(repo, baseline, good, number):
    called = threading.Event()
    good.answer = lambda request: called.set() or time.sleep(8)
    process, finish = repo.start(repo.propose())
    assert called.wait(30)
    os.kill(process.pid, number)
    assert (finish().code, repo.status) == (5, "error")
    assert "cancelled" in repo.comment


@pytest.mark.slow
def test_cancelling_at_each_call_leaves_no_status_pending(repo, baseline, broken):
    launch, running = repo.launch, []
    repo.launch = lambda *job: running.append(launch(*job)) or running[-1]

    def cancel(proceed):
        reply = proceed()
        os.kill(running[-1].pid, signal.SIGINT)
        time.sleep(0.2)
        return reply

    for number, step in with_fault_at_each_call(repo, lambda _: cancel, candidate_url=broken.url):
        assert (step.code, repo.status) in ((5, "error"), (1, "failure")), step
        assert len(repo.comments(number)) == 1
