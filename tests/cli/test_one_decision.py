"""A run remembers how it was decided, and is only ever compared with another run of its suite."""

import shutil

import pytest

import oloproof
from tests.support.project import NO_FAILURES, NONE_BREAK, Project, answering, numbered_cases

FLOOR = {"id": "floor", "metric": "correct", "min": 0.3}


@pytest.fixture
def service(project, serve):
    """The baseline is in main.json alone, as when it was downloaded."""
    service = serve(answering())
    project.suite(service.url, rules=[NONE_BREAK, FLOOR])
    project.cli("run", "--out", "main.json", env={"OLOPROOF_STORE": "elsewhere"})
    return service


def decision(finished):
    keys = ("run_id", "baseline_run_id", "gate", "exit_code", "decisions", "changes", "broke")
    return {key: finished.json[key] for key in keys}


@pytest.mark.parametrize("live", [False, True])
def test_a_blocked_run_stays_blocked(project, service, serve, live):
    against = ("--baseline-url", service.url) if live else ("--baseline", "main.json")
    blocked = project.cli("run", "--url", serve(answering({3})).url, *against, "--json")
    (project.root / "main.json").unlink()
    assert (blocked.code, blocked.json["broke"]) == (1, ["c3"])
    assert decision(project.cli("gate", "latest", "--json")) == decision(blocked)
    assert "gate: BLOCK" in project.cli("report", "latest", "--out", "report.html").out
    assert "FAIL" in project.cli("plan", "latest").out


@pytest.mark.parametrize(
    ("rules", "settings", "added", "expected"),
    [
        ([NONE_BREAK, FLOOR], {}, 0, ("BLOCK", 3)),
        ([NONE_BREAK, FLOOR], {"block_on": ["FAIL"]}, 0, ("BLOCK", 3)),
        ([FLOOR], {}, 5, ("BLOCK", 3)),
        ([FLOOR], {}, 0, ("WARN", 0)),
    ],
)
def test_without_its_baseline_a_run_is_never_a_plain_allow(
    project, service, tmp_path, rules, settings, added, expected
):
    elsewhere = Project(tmp_path / "elsewhere")
    project.policy(*rules, **settings)
    project.cli("run", "--out", "main.json")
    project.cases(numbered_cases(10 + added))
    service.answer = answering(wrong={3})
    project.cli("run", "--baseline", "main.json", "--out", elsewhere.root / "new.json")
    alone = elsewhere.cli("gate", "new.json", "--json").json
    assert (alone["gate"], alone["exit_code"]) == expected


@pytest.mark.parametrize("named", ["strict.yaml", "release.yaml"])
def test_a_named_policy_is_remembered_and_a_trial_is_not(project, service, named):
    project.policy(FLOOR)
    project.policy(FLOOR | {"id": "other"}, name="compare.yaml")
    project.policy(NO_FAILURES, name=named)
    service.answer = answering(wrong={3})
    blocked = project.cli("run", "--policy", named, "--json")
    assert project.cli("gate", "latest", "--policy", "compare.yaml").code == 0
    assert decision(project.cli("gate", "latest", "--json")) == decision(blocked)
    project.policy(NO_FAILURES | {"max_failures": 1}, name=named)
    assert project.cli("gate", "latest").code == 0


def test_an_acceptance_is_remembered_for_what_was_accepted(project, service):
    project.cases(numbered_cases(9))
    assert project.cli("run", "--baseline", "main.json").code == 4
    assert project.cli("gate", "latest").code == 4
    assert project.cli("gate", "latest", "--accept", env={"LOGNAME": "tester"}).code == 0
    again = project.cli("gate", "latest")
    assert (again.code, "accepted by tester" in again.out) == (0, True)
    assert project.cli("run", "--baseline", "main.json", "--accept").code == 0
    assert project.cli("gate", "latest").code == 0
    project.policy(NONE_BREAK)
    assert project.cli("gate", "latest").code == 4


def test_a_policy_that_is_relaxed_after_the_run_needs_review(project, service):
    service.answer = answering(wrong={3})
    assert project.cli("run", "--baseline", "main.json").code == 1
    project.policy(NONE_BREAK | {"max_regressions": 1}, FLOOR)
    for command in ("gate latest", "compare latest main.json", "gate latest"):
        assert project.cli(*command.split()).code == 4
    project.policy(NONE_BREAK, FLOOR)
    assert project.cli("gate", "latest").code == 1


def test_a_run_is_not_compared_with_itself(project, service):
    project.cli("run", "--shard", "1/1", "--out", "piece.json")
    for name in ("a.json", "b.json"):
        project.cli("merge", "piece.json", "--out", name)
    shutil.copy(project.root / "main.json", project.root / "copy.json")
    project.config("${SERVICE_URL}")
    calls, respelt = len(service.calls), service.url.replace("127.0.0.1", "LOCALHOST")
    for command in (
        ("run", "--baseline", ""),
        ("run", "--baseline-url", ""),
        ("run", "--baseline-url", service.url),
        ("run", "--baseline-url", respelt.rstrip("/") + "/"),
        ("compare", "latest", "latest"),
        ("compare", "main.json", "copy.json"),
        ("compare", "a.json", "b.json"),
        ("report", "latest", "--baseline", "latest", "--out", "a.html"),
    ):
        assert project.cli(*command, env={"SERVICE_URL": service.url}).code == 2, command
    assert len(service.calls) == calls


def test_a_baseline_needs_a_policy(project, service, monkeypatch):
    (project.root / "release.yaml").unlink()
    for against in (("--baseline", "main.json"), ("--baseline-url", "http://127.0.0.1:1")):
        refused = project.cli("run", *against, "--out", "new.json")
        assert (refused.code, "no policy" in refused.err) == (2, True)
    monkeypatch.chdir(project.root)
    with pytest.raises(oloproof.ConfigError, match="no policy"):
        oloproof.evaluate(baseline="main.json")
    assert len(service.calls) == 10


def test_latest_is_the_projects_own(project, service):
    project.write("support.yaml", project.read("oloproof.yaml").replace("demo", "1.10"))
    assert project.cli("run").code == 0
    assert project.cli("gate", "latest", "--config", "support.yaml").code == 2
    service.answer = answering(wrong=range(10))
    assert project.cli("run", "--config", "support.yaml").code == 3
    service.answer = answering()
    assert project.cli("run", "--baseline", "latest").code == 0
    assert project.cli("gate", "latest", "--config", "support.yaml").code == 3
    (project.root / "oloproof.yaml").unlink()
    assert project.cli("gate", "latest").code == 2


def test_a_newer_baseline_from_a_file_does_not_become_latest(project, service):
    service.answer = answering(wrong={3})
    project.cli("run")
    service.answer = answering()
    project.cli("run", "--out", "main.json", env={"OLOPROOF_STORE": "elsewhere"})
    blocked = project.cli("compare", "latest", "main.json", "--json")
    assert blocked.code == 1
    assert decision(project.cli("gate", "latest", "--json")) == decision(blocked)
