"""`/oloproof accept` and `/oloproof override`, and what they may and may not clear."""

import json

import pytest

from oloproof.github.artifacts import pack
from tests.fakes.github.server import READ, WRITE
from tests.support.action import unpack
from tests.support.markup import HOSTILE, outside_code
from tests.support.project import ANSWER_IS_RIGHT, NONE_BREAK, answering, numbered_cases
from tests.support.service import Reply

OVERRIDABLE = NONE_BREAK | {"overridable": True}


@pytest.fixture
def blocked(repo, project, good, broken):
    """The event of a pull request that an overridable rule has blocked."""
    project.suite(good.url, rules=[OVERRIDABLE])
    repo.push()
    event = repo.propose()
    assert repo.run(event, candidate_url=broken.url).code == 1
    return event


def refused(repo, text, why, login="maintainer"):
    statuses = list(repo.state.statuses)
    step = repo.say(text, login)
    assert (step.code, repo.state.statuses) == (2, statuses), step
    assert repo.comment.count("did nothing") == 1
    assert why in repo.comment.splitlines()[1]
    assert why in step.summary


def test_an_override_turns_the_status_green_with_no_call(repo, blocked, good, broken):
    assert f"`/oloproof override {repo.head} <reason>`" in repo.comment
    calls = len(good.requests) + len(broken.requests)
    step = repo.say(f"/oloproof override {repo.head} Half the cost.\r\nSee the ticket.")
    status = repo.state.statuses[-1]
    assert (step.code, step.outputs["gate"]) == (0, "WARN")
    assert (status["sha"], status["state"]) == (repo.head, "success")
    assert repo.state.checks[-1]["conclusion"] == "success"
    for text in (status["description"], repo.comment):
        assert "maintainer" in text
        assert "Half the cost. See the ticket." in text
    assert len(good.requests) + len(broken.requests) == calls

    assert repo.rerun(blocked, candidate_url=broken.url).code == 0
    assert repo.pull_request(candidate_url=broken.url).code == 1


def test_none_of_the_pull_requests_code_runs(repo, project, tmp_path):
    project.write("app.py", "def answer(case): return {'answer': case['n']}")
    project.suite(rules=[OVERRIDABLE], system={"callable": "app:answer"})
    repo.push()
    trace = tmp_path / "ran"
    project.write("app.py", f"open({str(trace)!r}, 'w')\ndef answer(case): return {{'answer': -1}}")
    assert repo.pull_request().code == 1
    trace.unlink()
    repo.state.branches["main"] = repo.head  # Even if a workflow checks out the change.
    assert repo.say(f"/oloproof override {repo.head} Meant.").code == 0
    assert not trace.exists()


def test_a_command_that_does_nothing_says_why(repo, blocked):
    command, main = f"/oloproof override {repo.head} Meant.", repo.state.branches["main"]
    refused(repo, command, "write access", "visitor")
    refused(repo, command, "write access", "stranger")
    refused(repo, f"/oloproof override {main} Meant.", f"It names `{main[:7]}`")
    refused(repo, f"/oloproof override {repo.head}", "with your reason")
    refused(repo, f"/oloproof override {repo.head} <reason>", "with your reason")
    refused(repo, f"/oloproof accept {repo.head}", "Nothing is waiting for review")
    assert "Merge blocked: `correct` regressed" in repo.comment
    assert repo.say(f"> {command}\nShould I?").outputs["gate"] == "UNDECIDED"
    assert repo.status == "failure"
    assert repo.say(command).code == 0
    assert "did nothing" not in repo.comment


@pytest.mark.parametrize("baseline_is", ["stored", "older", "live"])
def test_only_the_base_branchs_policy_says_what_is_overridable(
    repo, project, good, broken, baseline_is
):
    project.suite(good.url, rules=[OVERRIDABLE if baseline_is == "older" else NONE_BREAK])
    repo.commit() if baseline_is == "live" else repo.push()
    if baseline_is == "older":
        project.policy(NONE_BREAK)
        repo.commit()
    project.policy(OVERRIDABLE)
    inputs = {"candidate_url": broken.url, "baseline_url": good.url, "suite_changes": "allow"}
    event = repo.propose()
    assert repo.run(event, **inputs).code == 1
    assert "/oloproof override" not in repo.comment
    refused(repo, f"/oloproof override {repo.head} Meant.", "The policy on `main` does not make")
    assert repo.rerun(event, **inputs).code == 1


def test_missing_evidence_and_errors_are_never_overridden(repo, blocked, serve):
    command = f"/oloproof override {repo.head} Meant."
    erring = serve(lambda r: Reply(status=400) if r.json["n"] > 5 else {"answer": -1})
    assert repo.rerun(blocked, candidate_url=erring.url).code
    repo.say(command)
    assert repo.status == "failure"
    assert repo.rerun(blocked, candidate_url="").code == 2
    refused(repo, command, "ended in an error")


@pytest.mark.parametrize(
    "artifact_is", ["a fork's", "another commit's", "another attempt's", "expired", "doctored"]
)
def test_only_the_run_that_set_the_status_is_decided_again(repo, blocked, artifact_is):
    (artifact,) = repo.artifacts("run")
    files = unpack(artifact)
    terms = json.loads(files["terms.json"])
    if artifact_is == "a fork's":
        artifact["workflow_run"]["head_repository_id"] += 1
    elif artifact_is == "another commit's":
        terms["stamp"][2] = repo.state.branches["main"]
    elif artifact_is == "another attempt's":
        terms["stamp"][1] += 1
    elif artifact_is == "doctored":
        files["run.json"] = files["run.json"].replace(
            b'"max_regressions":0', b'"max_regressions":9'
        )
    files["terms.json"] = json.dumps(terms).encode()
    artifact.update(data=pack(files), digest=None, expired=artifact_is == "expired")
    refused(repo, f"/oloproof override {repo.head} Meant.", "Re-run the job")


def test_a_forks_run_sets_no_status_and_its_rerun_reads_the_command(repo, project, good, broken):
    project.suite(good.url, rules=[OVERRIDABLE])
    repo.push()
    repo.github.permissions, event = READ, repo.propose(owner="outsider")
    assert repo.run(event, candidate_url=broken.url).code == 1
    repo.github.permissions = READ | WRITE
    refused(repo, f"/oloproof override {repo.head} Meant.", "Re-run the job")
    repo.github.permissions = READ
    assert repo.rerun(event, candidate_url=broken.url).code == 0
    assert repo.merge(candidate_url=broken.url).code == 0
    assert history(repo)["points"][-1]["overrides"]["none-break"]["by"] == "maintainer"


def test_a_run_against_another_base_is_not_overridden(repo, blocked):
    repo.commit("release")
    repo.state.pulls[1]["base"] = "release"
    refused(repo, f"/oloproof override {repo.head} Meant.", "another base branch")


def test_a_command_finds_a_suite_that_the_change_renames(repo, project, blocked, broken):
    project.write("oloproof.yaml", project.read("oloproof.yaml").replace("demo", "shop"))
    assert repo.pull_request(candidate_url=broken.url).code == 1
    assert repo.say(f"/oloproof override {repo.head} Meant.").code == 0
    assert (repo.state.statuses[-1]["context"], repo.status) == ("oloproof/shop", "success")


def test_a_command_needs_none_of_the_slice_values_that_egress_withholds(repo, project, serve):
    def service(wrong):
        return serve(lambda r: answering(wrong)(r) | {"cost": 9 if r.json["n"] in wrong else 1})

    each = {"id": "each", "metric": "correct", "min": 0.5, "for_each": "metadata.kind"}
    cheap = {"id": "cheap", "metric": "cost", "kind": "non_inferiority", "direction": "max"}
    cost = {"id": "cost", "type": "mean", "source": "output.cost", "range": [0, 10]}
    project.suite(service(()).url, rules=(), egress=["raw_outputs"], metrics=[cost])
    project.policy(each, cheap | {"margin": 1}, overridable=True)
    project.cases([c | {"metadata": {"kind": n // 20}} for n, c in enumerate(numbered_cases(40))])
    repo.push()
    assert repo.pull_request(candidate_url=service(range(20)).url).code == 1
    step = repo.say(f"/oloproof override {repo.head} Meant.")
    assert (step.code, repo.status) == (0, "success"), step


def test_a_command_leaves_a_running_jobs_status_alone(repo, blocked):
    repo.state.statuses.append(repo.state.statuses[-1] | {"state": "pending"})
    step = repo.say(f"/oloproof override {repo.head} Meant.", wait_timeout=0)
    assert (step.outputs["gate"], repo.status) == ("UNDECIDED", "pending")


def test_an_advisory_command_job_clears_nothing_more(repo, project, blocked, broken):
    project.cases(numbered_cases(9))
    assert repo.pull_request(candidate_url=broken.url).code == 1
    repo.say(f"/oloproof override {repo.head} Meant.", advisory="true")
    assert repo.status == "failure"
    assert repo.say(f"/oloproof accept {repo.head}").code == 0
    assert repo.status == "success"


def test_a_reason_stays_text(repo, blocked):
    assert repo.say(f"/oloproof override {repo.head} {HOSTILE * 50}").code == 0
    acted_on = outside_code(repo.comment.partition("\n")[2])
    assert not [x for x in ("@octocat", "#1", "<img", "<b>", "<!--") if x in acted_on]


def history(repo):
    return json.loads(unpack(repo.artifacts("baseline")[-1])["run.json"])["run"]["history"]


def test_the_history_keeps_an_override_even_if_its_own_push_stored_nothing(repo, blocked, broken):
    repo.say(f"/oloproof override {repo.head} Half the cost.")
    assert repo.merge(candidate_url="").code == 2
    assert repo.push(candidate_url=broken.url).code == 0
    assert repo.push(candidate_url=broken.url).code == 0
    assert [point.get("overrides") or None for point in history(repo)["points"]] == [
        None,
        {"none-break": {"by": "maintainer", "reason": "Half the cost."}},
        None,
    ]


@pytest.mark.parametrize("private", [True, False])
def test_an_acceptance_acts_at_once(repo, project, suite, good, private):
    repo.state.private = private
    repo.push()
    project.cases(numbered_cases(9))
    assert repo.pull_request().code == 4
    calls = len(good.requests)
    refused(repo, f"/oloproof override {repo.head} Meant.", "A review is not overridden")
    assert (repo.say(f"/oloproof accept {repo.head[:7]}").code, repo.status) == (0, "success")
    assert "accepted by `maintainer`" in repo.comment
    assert len(good.requests) == calls


def edit_a_reference(project, url, amount):
    cases = numbered_cases(40)
    cases[0]["metadata"] = {"note": amount}
    project.cases(cases)


def edit_many_inputs(project, url, amount):
    cases = numbered_cases(40)
    project.cases([c | {"input": c["input"] | {"x": amount}} for c in cases[:9]] + cases[9:])


def replace_a_rule(project, url, amount):
    project.policy(NONE_BREAK | {"id": "laxer", "max_regressions": amount})


def edit_an_evaluator(project, url, amount):
    project.config(url, evaluators=[ANSWER_IS_RIGHT | {"casefold": True, "strip": amount == 1}])


def allow_more_time(project, url, amount):
    project.config(url, http={"timeout_s": 1000 * amount})


@pytest.mark.parametrize(
    "weaken",
    [edit_a_reference, edit_many_inputs, replace_a_rule, edit_an_evaluator, allow_more_time],
)
def test_an_acceptance_survives_until_what_was_accepted_changes(repo, project, good, weaken):
    project.suite(good.url, 40, [NONE_BREAK])
    repo.push()
    weaken(project, good.url, 1)
    assert repo.pull_request().code == 4
    assert repo.say(f"/oloproof accept {repo.head[:7]}").code == 0
    project.write("README", "Explained.")
    project.write("cases.jsonl", project.read("cases.jsonl") + json.dumps(numbered_cases(41)[40]))
    assert repo.pull_request().code == 0
    assert "accepted by `maintainer`" in repo.comment
    weaken(project, good.url, 2)
    assert repo.pull_request().code == 4


def test_an_acceptance_does_not_cover_a_later_regression_that_cannot_be_compared(
    repo, project, good, serve
):
    project.suite(good.url, 40, [NONE_BREAK])
    repo.push()
    edit_many_inputs(project, good.url, 1)
    repo.pull_request()
    assert repo.say(f"/oloproof accept {repo.head}").code == 0
    assert repo.pull_request(candidate_url=serve(answering(wrong=range(9))).url).code == 4


def test_a_review_of_the_system_itself_lapses_with_each_push(repo, project, good):
    project.suite(good.url, rules=[NONE_BREAK | {"requires_manual_review": True}])
    repo.push()
    assert repo.pull_request().code == 4
    assert repo.say(f"/oloproof accept {repo.head}").code == 0
    assert repo.pull_request().code == 4
