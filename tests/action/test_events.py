"""Events other than a plain push or pull request, and shards."""

import json

import pytest

from oloproof.github.artifacts import pack
from tests.fakes.github.server import READ, WRITE
from tests.support.action import unpack
from tests.support.markup import HOSTILE, outside_code
from tests.support.processes import ROOT
from tests.support.project import NO_FAILURES, NONE_BREAK, answering, numbered_cases


def queue(repo, number, behind):
    sha = repo.state.merge(behind, repo.state.branches[f"change-{number}"])
    branch = f"gh-readonly-queue/main/pr-{number}-{behind}"
    refs = {"head_ref": f"refs/heads/{branch}", "base_ref": "refs/heads/main"}
    payload = {"merge_group": {"head_sha": sha, "base_sha": behind, **refs}}
    return repo.event("merge_group", sha, refs["head_ref"], sha, branch, payload)


def test_a_merge_queue_is_gated_and_honours_the_acceptance(repo, project, baseline, broken):
    main = repo.state.branches["main"]
    project.cases(numbered_cases(9))
    weakening = repo.propose(1).run["head_sha"]
    repo.switch("main")
    repo.propose(2)
    first = queue(repo, 1, main)
    assert repo.run(first).code == 4
    repo.state.add_comment(1, f"/oloproof accept {weakening}", "maintainer")
    assert repo.rerun(first).code == 0

    second = queue(repo, 2, first.sha)
    step = repo.run(second, candidate_url=broken.url)
    assert (step.code, step.outputs["baseline-sha"], step.result["changes"]) == (1, main, [])
    assert (repo.state.statuses[-1]["sha"], repo.status) == (second.sha, "failure")
    assert repo.comments(1) == repo.comments(2) == []


def deployed(repo, branch, url, state="success"):
    sha = repo.state.branches[branch]
    payload = {
        "deployment": {"sha": sha, "ref": sha, "environment": "Preview"},
        "deployment_status": {"state": state, "environment_url": url, "target_url": ""},
    }
    return repo.event("deployment_status", sha, "", sha, sha, payload)


def test_deployments_record_on_main_and_gate_elsewhere(repo, suite, good, broken):
    main = repo.commit()
    assert repo.run(deployed(repo, "main", good.url)).outputs["baseline-sha"] == main
    head = repo.commit("not-yet-proposed")
    assert repo.run(deployed(repo, "not-yet-proposed", broken.url)).code == 1
    assert repo.state.statuses[-1]["sha"] == head
    repo.propose()
    repo.commit()
    step = repo.run(deployed(repo, "change-1", broken.url))
    assert (step.code, step.outputs["baseline-sha"]) == (1, main)
    assert "Merge blocked" in repo.comment


@pytest.mark.parametrize(
    ("state", "environment", "statuses"),
    [("pending", "", []), ("success", "Production", []), ("failure", "", ["pending", "error"])],
)
def test_a_deployment_that_is_not_the_candidate_never_passes(
    repo, baseline, good, state, environment, statuses
):
    repo.propose()
    step = repo.run(deployed(repo, "change-1", good.url, state), deployment_environment=environment)
    assert (step.code, [status["state"] for status in repo.state.statuses]) == (2, statuses)


@pytest.mark.parametrize("how", ["pushed", "merged", "pushed with its own pull request open"])
def test_a_deployment_of_another_base_branch_is_its_baseline(repo, suite, good, broken, how):
    repo.commit()
    assert repo.run(deployed(repo, "main", broken.url)).code == 0
    branches = repo.state.branches
    repo.commit("release")
    if how != "pushed":
        repo.propose(2, "release")
    if how == "merged":
        branches["release"] = repo.state.merge(branches["release"], branches["change-2"])
        repo.state.pulls[2]["merged_as"] = branches["release"]
    elif how != "pushed":
        repo.state.pulls[3] = {"head": "release", "base": "main", "owner": "acme"}
    assert repo.run(deployed(repo, "release", good.url)).code == 0
    repo.propose(1, "release")
    step = repo.run(deployed(repo, "change-1", broken.url))
    assert (step.code, step.outputs["baseline-sha"]) == (1, branches["release"])


def test_the_preview_url_is_found_among_the_deployments(repo, baseline, broken):
    event, state = repo.propose(), repo.state
    assert repo.run(event, deployment_environment="Preview", wait_timeout=0).code == 2
    deployment = state.add_deployment(event.run["head_sha"], "in_progress")

    def finish_once_asked(request, proceed):
        reply = proceed()
        if request.path.endswith(f"/{deployment['id']}/statuses"):
            done = {"state": "success", "environment_url": broken.url, "created_at": state.now()}
            deployment["statuses"].append({"id": state.number(), **done})
        return reply

    repo.github.fault = finish_once_asked
    step = repo.rerun(event, deployment_environment="Preview", wait_timeout=30)
    assert (step.code, step.result["system_version"]) == (1, event.run["head_sha"])


def test_a_deployments_log_page_is_sent_no_case(repo, baseline, serve):
    log_page, event = serve(answering()), repo.propose()
    status = {"state": "success", "environment_url": "", "target_url": log_page.url}
    repo.state.add_deployment(event.run["head_sha"], status)
    assert repo.run(event, deployment_environment="Preview").code == 2
    event = deployed(repo, "change-1", "")
    event.payload["deployment_status"] = status
    assert (repo.run(event).code, log_page.requests) == (2, [])
    assert "no `environment_url`" in repo.comment


@pytest.mark.parametrize(
    ("later_one_is", "transient", "code"),
    [("elsewhere", False, 1), ("elsewhere", True, 2), ("here", False, 2), ("absent", False, 2)],
)
def test_an_inactive_preview_is_tested_only_while_its_url_is_its_own(
    repo, baseline, good, broken, later_one_is, transient, code
):
    event, live = repo.propose(), {"state": "success", "environment_url": broken.url}
    repo.state.add_deployment(event.run["head_sha"], live, "inactive")["transient"] = transient
    if later_one_is != "absent":
        url = broken.url if later_one_is == "here" else good.url
        repo.state.add_deployment(repo.commit("other"), live | {"environment_url": url})
    assert repo.run(event, deployment_environment="Preview").code == code


@pytest.mark.parametrize(("name", "ref"), [("push", "refs/tags/main"), ("pull_request_target", "")])
def test_a_tag_or_an_unknown_event_records_nothing(repo, suite, name, ref):
    sha = repo.commit()
    assert repo.run(repo.event(name, sha, ref, sha, "main", {})).code == 2
    assert repo.artifacts() == []


def from_fork(repo, **inputs):
    """Runs a fork's pull request, and returns the `workflow_run` event that follows it."""
    repo.github.permissions = READ
    run = repo.run(repo.propose(owner="outsider"), **inputs).run
    repo.github.permissions = READ | WRITE
    source = {"head_repository": {"owner": {"login": "outsider"}}}
    return repo.branch_event("workflow_run", workflow_run=run | source)


def test_a_second_workflow_comments_for_a_fork_without_running_anything(
    repo, baseline, broken, good
):
    finished = from_fork(repo, candidate_url=broken.url)
    calls = len(good.requests) + len(broken.requests)
    assert repo.run(finished).code == 1
    assert "Merge blocked: `correct` regressed" in repo.comment
    assert "which its author controls" in repo.comment
    assert (repo.state.statuses, len(good.requests) + len(broken.requests)) == ([], calls)

    assert repo.run(from_fork(repo, candidate_url="")).code == 2
    assert "`candidate-url` is empty" in repo.comment
    assert repo.run(finished).code == 2
    assert "`candidate-url` is empty" in repo.comment


def test_a_forks_cancelled_run_is_not_reported_as_a_block(repo, baseline):
    finished = from_fork(repo)
    repo.state.artifacts.pop()
    finished.payload["workflow_run"]["conclusion"] = "cancelled"
    repo.run(finished)
    assert "The run was cancelled" in repo.comment
    assert "blocked" not in repo.comment


def test_the_artifact_of_version_1_is_still_relayed(repo, baseline):
    finished = from_fork(repo)
    stored = (ROOT / "tests/fixtures/v1/pull-request.zip").read_bytes()
    repo.artifacts("run")[0].update(data=stored, digest=None)
    step = repo.run(finished)
    assert step.result["run_id"] == json.loads(unpack({"data": stored})["run.json"])["run"]["id"]
    assert "against `main` at `356a192`" in repo.comment


def test_a_forks_artifact_cannot_put_markup_in_the_comment(repo, baseline, broken):
    finished = from_fork(repo, candidate_url=broken.url)
    artifact = repo.artifacts("run")[0]
    files = unpack(artifact)
    terms = json.loads(files["terms.json"]) | {"base_branch": HOSTILE, "baseline_sha": "@octocat"}
    files["terms.json"] = json.dumps(terms).encode()
    for name in ("run.json", "baseline.json", "terms.json"):
        for text in (b'"demo"', b'"correct"', b'"none-break"', b'"c1"'):
            files[name] = files[name].replace(text, json.dumps(HOSTILE + text.decode()).encode())
    artifact |= {"data": pack(files), "digest": None}
    assert repo.run(finished).code == 1
    assert "@octocat" in repo.comment
    assert "@octoca" not in outside_code(repo.comment)


def sharded(repo, event, shards, **inputs):
    for shard in shards:
        assert repo.run(event, shard=f"{shard}/4", **inputs).code == 0
    return repo.run(event, shard="merge")


def test_four_shards_decide_as_one_run_does(repo, project, good, serve):
    no_worse = {"id": "no-worse", "metric": "correct", "kind": "non_inferiority", "margin": 0.05}
    project.suite(good.url, 42, [no_worse, {"id": "floor", "metric": "correct", "min": 0.5}])
    repo.commit()
    assert sharded(repo, repo.branch_event("push"), [1, 2, 3, 4]).code == 0
    assert len(good.calls) == 42
    worse = serve(answering(wrong=set(range(0, 42, 3))))
    merged = sharded(repo, repo.propose(), [4, 2, 3, 1], candidate_url=worse.url)
    assert [status["state"] for status in repo.state.statuses] == ["pending", "failure"]
    whole = repo.run(repo.propose(2), candidate_url=worse.url)
    assert merged.code == whole.code == 1
    for part in ("metrics", "baseline_metrics", "differences", "decisions", "broke"):
        assert merged.result[part] == whole.result[part]


def test_a_lost_shards_cases_are_missing(repo, project, good):
    project.suite(good.url, 12, [NONE_BREAK, NO_FAILURES])
    repo.push()
    step = sharded(repo, repo.propose(), [1, 2, 4])
    assert (step.code, step.result["missing"]) == (3, {"its shard was lost": ["c2", "c6", "c10"]})
    assert sharded(repo, repo.pull_event(), []).code == 3
    assert sharded(repo, repo.branch_event("push"), [1, 2, 4]).code == 3
    assert len(repo.artifacts("baseline")) == 1


def test_a_shard_that_fails_on_a_rerun_is_not_replaced_by_its_earlier_piece(repo, baseline):
    event = repo.propose()
    assert sharded(repo, event, [1, 2, 3, 4]).code == 0
    assert repo.rerun(event, shard="2/4", candidate_url="").code == 2
    assert repo.run(event, shard="merge").code == 3


def test_a_failed_deployment_is_not_tested_at_a_fixed_url(repo, baseline, good):
    repo.propose()
    assert repo.run(deployed(repo, "change-1", "", "failure"), candidate_url=good.url).code == 2
