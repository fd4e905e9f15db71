"""Which baseline a pull request is compared with."""

import os
import signal
import threading
import time

import pytest

from tests.fakes.github.server import READ, WRITE
from tests.support.project import NO_FAILURES, NONE_BREAK, answering
from tests.support.service import Reply

NAME = "oloproof-baseline-demo"


@pytest.fixture
def lenient(repo, suite, broken):
    """A baseline's bytes under which the broken service would pass."""
    repo.push(candidate_url=broken.url)
    return repo.state.artifacts.pop()["data"]


@pytest.mark.parametrize(
    ("event", "branch", "run", "artifact"),
    [
        ("push", "main", {"fork": True}, {}),
        ("pull_request", "main", {}, {}),
        ("workflow_run", "main", {}, {}),
        ("issue_comment", "main", {}, {}),
        ("push", "feature", {}, {}),
        ("push", "main", {}, {"expired": True}),
        ("push", "main", {}, {"gone": True}),
        ("push", "main", {}, {"workflow_run": None}),
    ],
)
def test_an_untrusted_artifact_is_passed_over(repo, lenient, broken, event, branch, run, artifact):
    trusted = repo.push().outputs["baseline-sha"]
    repo.commit()
    newest = repo.state.add_run(event, repo.commit(), branch, **run)
    pull = repo.propose()
    repo.state.add_artifact(newest, NAME, lenient, **artifact)
    step = repo.run(pull, candidate_url=broken.url)
    assert (step.code, step.outputs["baseline-sha"]) == (1, trusted)
    assert "2 commits before this PR's base" in repo.comment


def test_a_rerun_of_an_old_commit_or_an_unrelated_one_is_not_the_newest(repo, lenient, broken):
    old = repo.state.branches["main"]
    trusted = repo.push().outputs["baseline-sha"]
    for sha in (old, repo.commit("elsewhere")):
        repo.state.add_artifact(repo.state.add_run("push", sha, "main"), NAME, lenient)
    step = repo.pull_request(candidate_url=broken.url)
    assert (step.code, step.outputs["baseline-sha"]) == (1, trusted)


@pytest.mark.parametrize("event", ["schedule", "workflow_dispatch"])
def test_a_later_run_refreshes_the_baseline(repo, baseline, broken, event):
    assert repo.run(repo.branch_event(event), candidate_url=broken.url).code == 0
    assert repo.pull_request(candidate_url=broken.url).code == 0


def test_an_ancestor_is_found_beyond_the_first_page_of_commits(repo, baseline):
    for _ in range(130):
        repo.commit()
    assert repo.pull_request().code == 0
    assert "130 commits before" in repo.comment


@pytest.mark.parametrize("others_are", ["older", "newer", "of other suites"])
def test_a_thousand_artifacts_cost_few_requests(repo, suite, lenient, others_are):
    def add_others():
        run = repo.state.add_run("push", repo.commit("elsewhere"), "elsewhere")
        for number in range(999):
            repo.state.add_artifact(run, f"x{number}" if "suites" in others_are else NAME, lenient)

    if others_are == "older":
        add_others()
    wanted = repo.push().outputs["baseline-sha"]
    if others_are != "older":
        add_others()
    repo.github.api.requests.clear()
    assert repo.pull_request().outputs["baseline-sha"] == wanted
    assert len(repo.github.rest_requests) <= (21 if others_are == "newer" else 12)


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        ({"digest": "sha256:" + "0" * 64}, "do not match its digest"),
        ({"size_in_bytes": 2**40}, "larger than the limit"),
        ({"data": b"not a zip", "digest": None}, "not a readable archive"),
    ],
)
def test_a_damaged_artifact_is_an_error(repo, baseline, damage, said):
    repo.state.artifacts[0] |= damage
    assert (repo.pull_request().code, repo.status) == (5, "error")
    assert said in repo.comment


def test_a_failed_lookup_is_not_reported_as_no_baseline(repo, baseline, good):
    repo.github.permissions = (READ | WRITE) - {"actions: read"}
    assert repo.pull_request(baseline_url=good.url).code == 5
    assert "needs `actions: read`" in repo.comment
    assert "no baseline" not in repo.comment


@pytest.mark.parametrize("floor", [[], [NO_FAILURES]])
def test_the_pull_request_that_installs_the_suite(repo, project, good, broken, floor):
    repo.commit()
    project.suite(good.url, rules=[NONE_BREAK, *floor])
    step = repo.pull_request()
    assert (step.code, step.outputs["gate"]) == (0, "ALLOW" if floor else "UNDECIDED")
    assert "Not yet applicable, because there is no baseline: `none-break`" in repo.comment
    assert repo.pull_request(candidate_url=broken.url).code == len(floor)


def test_later_no_baseline_blocks_and_says_how_to_make_one(repo, project, suite):
    project.policy(NONE_BREAK, block_on=[])
    repo.commit()
    step = repo.pull_request()
    assert (step.code, step.reasons) == (3, {"none-break": "no_baseline"})
    assert "Record a baseline: run this workflow on `main`" in repo.comment


def test_a_live_baseline_serves_only_when_no_artifact_does(repo, suite, serve, broken):
    live = serve(answering())
    repo.commit()
    step = repo.pull_request(candidate_url=broken.url, baseline_url=live.url)
    assert (step.code, len(live.calls), step.outputs["baseline-sha"]) == (1, 10, "")
    assert "against the live baseline" in repo.comment
    assert repo.pull_request(candidate_url=live.url, baseline_url=live.url).code == 2
    repo.run(repo.branch_event("workflow_dispatch"))
    assert (repo.pull_request(baseline_url=live.url).code, len(live.calls)) == (0, 10)


def test_latency_is_compared_only_with_a_baseline_timed_in_the_same_job(repo, project, good, serve):
    median = {"id": "median", "type": "quantile", "source": "latency_ms", "quantile": 0.5}
    rule = {"id": "fast", "metric": "median", "kind": "non_inferiority", "direction": "max"}
    project.suite(good.url, 20, [rule | {"margin": 5000}], metrics=[median])
    repo.push()
    assert repo.pull_request().reasons == {"fast": "latency_not_comparable"}
    assert repo.pull_request(baseline_url=serve(answering()).url).code == 0


def test_the_baseline_follows_what_the_candidate_was_built_from(repo, baseline):
    fork_point = repo.state.branches["main"]
    repo.propose()
    tip = repo.push().outputs["baseline-sha"]
    merged = repo.run(repo.pull_event())
    from_head = repo.run(repo.pull_event(), candidate_built_from="head")
    assert [step.outputs["baseline-sha"] for step in (merged, from_head)] == [tip, fork_point]
    assert from_head.result["system_version"] == repo.state.branches["change-1"]


def test_a_pull_request_into_another_branch_uses_that_branchs_baseline(repo, baseline, broken):
    repo.commit("release")
    from_main = repo.pull_request(1, "release", candidate_url=broken.url)
    assert (from_main.code, from_main.outputs["baseline-sha"]) == (1, repo.state.branches["main"])
    repo.push("release", candidate_url=broken.url)
    assert repo.pull_request(2, "release", candidate_url=broken.url).code == 0
    assert repo.pull_request(3, "main", candidate_url=broken.url).code == 1


def test_it_waits_for_a_baseline_that_is_still_being_made(repo, baseline):
    making = repo.state.add_run("push", repo.commit(), "main", status="in_progress")

    def finish_once_asked(request, proceed):
        reply = proceed()
        if "head_sha" in request.query:
            repo.state.add_artifact(making, NAME, repo.state.artifacts[0]["data"])
        return reply

    repo.github.fault = finish_once_asked
    assert repo.pull_request(wait_timeout=30).outputs["baseline-sha"] == making["head_sha"]


def test_renaming_the_project_keeps_its_baseline(repo, project, baseline, broken):
    project.write("oloproof.yaml", project.read("oloproof.yaml").replace("demo", "shop"))
    assert repo.pull_request(candidate_url=broken.url).code == 1


def test_a_run_made_while_the_service_was_down_is_no_baseline(repo, suite, good):
    good.answer = lambda request: Reply(status=401)
    step = repo.push()
    assert (step.code, repo.artifacts()) == (3, [])
    assert "No baseline was stored" in step.summary


def test_an_interrupted_run_is_no_baseline(repo, suite, good):
    called = threading.Event()
    good.answer = lambda request: called.set() or time.sleep(2)
    repo.commit()
    process, finish = repo.start(repo.branch_event("push"))
    assert called.wait(30)
    os.kill(process.pid, signal.SIGTERM)
    assert (finish().code, repo.artifacts()) == (5, [])
