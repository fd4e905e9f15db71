"""The Action's main path, and its inputs."""

import os
import random
import shlex
import ssl

import pytest
import trustme

from tests.action.journey import push_then_regress_then_fix
from tests.fakes.github import openapi
from tests.fakes.github.artifact_service import runtime_token
from tests.fakes.github.server import READ, TOKEN
from tests.support.action import DECLARED_INPUTS, Repository, unpack
from tests.support.project import ANSWER_IS_RIGHT, NO_FAILURES, NONE_BREAK, answering
from tests.support.service import Reply


def test_push_then_a_regression_then_its_fix(repo):
    push_then_regress_then_fix(repo)


@pytest.mark.skipif(not openapi.DESCRIPTION.exists(), reason="`.ci/tools openapi` needs npm")
def test_the_stand_in_is_held_to_githubs_description(repo, baseline):
    assert repo.pull_request().code == 0
    assert repo.github.checked_replies == len(repo.github.rest_requests) - 1  # One is a redirect.
    with pytest.raises(AssertionError, match="no such fields"):
        openapi.full_reply("GET", "/repos/{owner}/{repo}/actions/artifacts", 200, {"items": []})


def test_the_action_declares_the_inputs_that_it_reads():
    from oloproof.action.job import Inputs

    assert [field.alias for field in Inputs.model_fields.values()] == list(DECLARED_INPUTS)


def test_a_failed_floor_still_leaves_a_baseline(repo, project, broken):
    project.suite(broken.url, rules=[NO_FAILURES])
    step = repo.push()
    assert (step.code, step.outputs["gate"], len(repo.artifacts("baseline"))) == (0, "BLOCK", 1)
    assert "Baseline stored" in step.summary


def test_a_baseline_of_several_upload_blocks_comes_back_whole(repo, project, serve):
    def answer(request):
        number = request.json["n"]
        return {"answer": number, "note": random.Random(number).randbytes(500_000).hex()}

    project.suite(serve(answer).url, rules=[NONE_BREAK])
    repo.push()
    (artifact,) = repo.artifacts("baseline")
    assert len(artifact["data"]) > 5_000_000
    assert repo.pull_request().code == 0


def test_floors_and_comparisons_are_decided_in_one_gate(repo, project, broken):
    project.suite(broken.url, rules=[NO_FAILURES, NONE_BREAK])
    repo.push()
    step = repo.pull_request()
    assert step.code == 1
    assert step.reasons == {
        "none-fail": "observed_failures_exceed_limit",
        "none-break": "regressions_within_limit",
    }


def test_an_empty_url_is_not_a_test_of_main_against_main(repo, baseline, good):
    calls = len(good.calls)
    step = repo.pull_request(candidate_url="")
    assert (step.code, repo.status, len(good.calls)) == (2, "error", calls)
    assert "`candidate-url` is empty" in repo.comment


def test_the_candidate_is_called_whatever_reuse_says(repo, project, good):
    project.suite(good.url, rules=[NONE_BREAK], reuse=True)
    repo.push(candidate_version="same")
    assert project.cli("run", "--out", "local.json", "--system-version", "same").code == 0
    good.answer = answering(wrong={4})
    assert repo.pull_request(candidate_version="same").code == 1


def test_it_waits_for_the_deployment(repo, baseline, good):
    good.answers_head, refusals = True, iter([Reply(status=503)] * 5)
    good.answer = lambda r: next(refusals, None) or (answering()(r) if r.body else Reply())
    step = repo.pull_request(wait_timeout=30)
    assert step.code == 0
    assert "Waiting up to 30 s" in step.err


def test_a_deployment_that_never_answers_is_missing_evidence(repo, baseline, closed_url):
    step = repo.pull_request(candidate_url=closed_url, wait_timeout=0)
    assert (step.code, repo.status) == (3, "failure")
    assert "Merge blocked: the system did not answer" in repo.comment
    assert closed_url in repo.comment


@pytest.mark.parametrize(
    ("config", "inputs", "said"),
    [
        ("project: demo\nsystem: [\n", {}, "oloproof.yaml:3"),
        (None, {"advisory": "ture"}, "`advisory: ture`"),
        (None, {"shard": "5/4"}, "not a shard"),
        (None, {"policy": "absent.yaml"}, "absent.yaml"),
    ],
)
def test_a_broken_configuration_is_published_in_the_same_comment(
    repo, project, baseline, config, inputs, said
):
    assert repo.pull_request().code == 0
    if config:
        project.write("oloproof.yaml", config)
    step = repo.pull_request(**inputs)
    assert (step.code, step.outputs["gate"], repo.status) == (2, "BLOCK", "error")
    assert repo.state.statuses[-1]["context"] == "oloproof/demo"
    assert said in repo.comment
    assert said in step.result["error"]


def test_a_pull_request_without_a_policy_is_an_error(repo, project, good):
    project.suite(good.url, rules=())
    assert repo.push().code == 0
    assert repo.pull_request().code == 2


def test_advisory_reports_but_never_blocks(repo, baseline, broken):
    step = repo.pull_request(candidate_url=broken.url, advisory="true")
    assert (step.code, step.outputs["exit-code"], repo.status) == (0, "1", "success")
    assert repo.state.checks[-1]["conclusion"] == "neutral"
    assert "Would be blocked (advisory)" in repo.comment


def test_comment_false_leaves_the_rest(repo, baseline):
    assert repo.pull_request(comment="false").code == 0
    assert (repo.comments(), repo.status) == ([], "success")


def test_a_read_only_token_changes_neither_exit_code_nor_summary(repo, baseline, broken):
    repo.github.permissions = READ
    step = repo.pull_request(candidate_url=broken.url)
    assert step.code == 1
    assert "Merge blocked: `correct` regressed" in step.summary
    for permission in ("pull-requests: write", "checks: write", "statuses: write"):
        assert f"needs `{permission}`" in step.out
    assert repo.pull_request().code == 0


def test_the_command_in_the_comment_reproduces_the_decision(repo, project, baseline, broken):
    step = repo.pull_request(candidate_url=broken.url)
    download, command = map(shlex.split, repo.comment.split("```sh\n")[1].split("\n")[:2])
    (artifact,) = repo.artifacts("run")
    assert download[:6] == ["gh", "run", "download", str(step.run["id"]), "-n", artifact["name"]]
    for name, content in unpack(artifact).items():
        project.write(f"{download[-1]}/{name}", content)
    again = project.cli(*command[1:], "--json")
    assert (again.code, again.json) == (1, step.result)
    assert f"/artifacts/{artifact['id']})" in repo.comment


def test_several_suites_do_not_collide(repo, project, good, broken):
    project.suite(good.url, rules=[NONE_BREAK])
    project.write("other.yaml", project.read("oloproof.yaml").replace("demo", "a/b c"))
    repo.commit()
    push, pull = repo.branch_event("push"), repo.propose()
    assert [repo.run(push, config=name).code for name in ("oloproof.yaml", "other.yaml")] == [0, 0]
    assert repo.run(pull).code == 0
    assert repo.run(pull, config="other.yaml", candidate_url=broken.url).code == 1
    assert len(repo.comments()) == 2
    final = {status["context"]: status["state"] for status in repo.state.statuses}
    assert final == {"oloproof/demo": "success", "oloproof/a/b c": "failure"}


def test_two_suites_of_one_name_are_told_to_part(repo, suite):
    repo.commit()
    push = repo.branch_event("push")
    assert repo.run(push).code == 0
    second = repo.run(push)
    assert second.code == 5
    assert "its own `name`" in second.out
    assert repo.rerun(push).code == 0
    assert len(repo.artifacts()) == 1


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"])
def test_either_ca_variable_adds_to_the_roots_for_all_of_github(project, suite, tmp_path, variable):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ours.pem")
    trustme.CA().cert_pem.write_to_path(tmp_path / "other.pem")
    env = dict.fromkeys(["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"], str(tmp_path / "other.pem"))
    env[variable] = str(tmp_path / "ours.pem")
    repo = Repository(project, tls)
    try:
        assert (repo.push(env=env).code, repo.pull_request(env=env).code) == (0, 0)
        assert repo.status == "success"
        absent = repo.pull_request(env={variable: "absent.pem"})
        assert (absent.code, "absent.pem: cannot be read" in absent.out) == (2, True)
    finally:
        repo.github.stop()


def test_the_native_action_leaves_its_uploads_to_later_steps(repo, suite):
    native = {"OLOPROOF_UPLOAD": "step", "ACTIONS_RUNTIME_TOKEN": ""}
    pushed = repo.push(env=native)
    assert (pushed.outputs["evidence-name"], repo.artifacts()) == ("oloproof-baseline-demo", [])
    assert (pushed.workspace / pushed.outputs["evidence-files"]).name == "run.json"
    gated = repo.pull_request(env=native)
    assert "evidence-name" not in gated.outputs
    assert all((gated.workspace / p).is_file() for p in gated.outputs["run-files"].splitlines())


def test_localhost_in_the_container_says_what_to_change(repo, baseline, closed_url):
    inside = {"OLOPROOF_IN_CONTAINER": "1"}
    step = repo.pull_request(env=inside, candidate_url=closed_url, wait_timeout=0)
    assert step.code == 2
    assert ".github/actions/native" in repo.comment
    assert "listen on 0.0.0.0" in repo.comment
    assert repo.pull_request(env=inside).code == 0


WRITES_FILES = """
    import os, pathlib
    def answer(case):
        pathlib.Path("made/deep").mkdir(parents=True, exist_ok=True)
        pathlib.Path("made/deep/environment").write_text(repr(dict(os.environ)))
        return {"answer": case["n"]}
"""


def test_user_code_does_not_inherit_the_tokens(repo, project):
    project.write("app.py", WRITES_FILES)
    project.suite(count=1, system={"callable": "app:answer"})
    step = repo.push()
    seen = (step.workspace / "made/deep/environment").read_text()
    assert "GITHUB_SHA" in seen
    assert TOKEN not in seen
    assert runtime_token(step.run["id"], *repo.state.jobs[step.run["id"]]) not in seen


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can leave root's files")
def test_no_root_owned_file_is_left_in_the_workspace(repo, project):
    def give_to_runner(workspace):
        for path in (workspace, *workspace.rglob("*")):
            os.chown(path, 1001, 121)

    project.write("app.py", WRITES_FILES)
    project.suite(system={"callable": "app:answer"})
    repo.commit()
    step = repo.start(repo.branch_event("push"), prepare=give_to_runner)[1]()
    assert step.code == 0
    assert (step.workspace / "made/deep/environment").exists()
    assert {path.lstat().st_uid for path in step.workspace.rglob("*")} == {1001}


def test_a_conversation_that_ends_in_the_wrong_state_is_blocked(repo, project, serve):
    def shop(turns_kept):
        said = {}

        def answer(request):
            if request.method == "GET":
                return {"order": said[request.path.rpartition("/")[2]][:turns_kept][-1]}
            said.setdefault(request.json["session"], []).append(request.json["message"])
            return {"text": "Noted."}

        return serve(answer).url

    turns = {order: ["A refund, please", order] for order in ("A-1", "B-2", "C-3")}
    project.cases({"input": {"turns": t}, "expected": {"order": o}} for o, t in turns.items())
    body = {"session": "{{session}}", "message": "{{turn}}"}
    http = {"turns": "input.turns", "body": body, "after": {"url": "/sessions/{{session}}"}}
    check = ANSWER_IS_RIGHT | {"field": "state.order", "expected_field": "order"}
    project.config(shop(2), http, evaluators=[check], replicates="auto", egress=[])
    project.policy(NONE_BREAK)
    assert (repo.push().code, repo.pull_request().code) == (0, 0)
    step = repo.pull_request(candidate_url=shop(1))
    assert (step.code, len(step.result["broke"]), "A refund" in repo.comment) == (1, 3, False)
