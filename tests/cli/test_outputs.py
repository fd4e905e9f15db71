"""An output destroys nothing, and an earlier run never speaks for a later one."""

import json

import pytest

import oloproof
from tests.support.project import NO_FAILURES, NONE_BREAK, answering, numbered_cases
from tests.support.service import Reply


@pytest.fixture
def service(project, serve):
    service = serve(answering())
    project.suite(service.url, 20, [NONE_BREAK, NO_FAILURES], http={"retries": 0})
    return service


def erring(answered):
    """A service whose replies are not JSON, but for the first cases."""
    page = Reply(b"<html>")
    return lambda request: answering()(request) if request.json["n"] < answered else page


def own_files(project):
    return {path.name: path.read_bytes() for path in project.root.iterdir() if path.is_file()}


def test_no_output_replaces_an_input_or_another_output(project, service):
    project.cli("run", "--out", "main.json")
    project.cli("run", "--shard", "1/1", "--out", "piece.json")
    project.write("prompt.md", "### Be brief")
    (project.root / "link.json").symlink_to("main.json")
    before, calls = own_files(project), len(service.calls)
    for command in (
        "run --out cases.jsonl",
        "run --out oloproof.yaml",
        "run --markdown prompt.md",
        "run --junit release.yaml",
        "run --baseline main.json --junit main.json",
        "run --baseline main.json --out link.json",
        "run --junit same --markdown ./same",
        "run --out .oloproof/store.db",
        "run --out cases.jsonl/run.json",
        "run --junit cases.jsonl/junit.xml",
        "gate main.json --markdown main.json",
        "compare latest main.json --junit cases.jsonl",
        "report main.json --out main.json",
        "merge piece.json --out piece.json",
    ):
        assert project.cli(*command.split()).code == 2, command
    assert (own_files(project), len(service.calls)) == (before, calls)


def test_each_output_replaces_its_own_kind_and_an_empty_file(project, service):
    project.write("a.md", b"")
    for _ in range(2):
        assert (
            project.cli("run", "--out", "a.json", "--junit", "a.xml", "--markdown", "a.md").code
            == 0
        )
        assert project.cli("report", "a.json", "--out", "a.html").code == 0
        assert project.cli("gate", "absent", "--junit", "a.xml", "--markdown", "a.md").code == 2
    assert project.cli("run", "--out", "/dev/null", "--junit", "/dev/null").code == 0


def test_one_refused_output_leaves_no_other_stale(project, service):
    project.cli("run", "--out", "a.json", "--markdown", "a.md")
    assert "OK to merge" in project.read("a.md")
    project.cli("run", "--out", "a.json", "--markdown", "a.md", "--junit", "cases.jsonl")
    assert "OK to merge" not in project.read("a.md")
    assert project.cli("gate", "a.json").code == 2


def test_a_failed_run_leaves_a_file_that_is_only_a_baseline(project, service):
    project.cli("run", "--out", "main.json")
    project.cli("run", "--out", "new.json")
    project.cli("run", "--shard", "1/1", "--out", "piece.json")
    for out in ("new.json", "new.json", "piece.json"):
        assert project.cli("run", "--url", "", "--out", out).code == 2
    for command in ("gate new.json", "compare new.json main.json", "merge piece.json --out a.json"):
        refused = project.cli(*command.split())
        assert (refused.code, "was to replace it failed" in refused.err) == (2, True), command
    compared = project.cli("run", "--baseline", "new.json")
    assert (compared.code, "holds the earlier run" in compared.err) == (0, True)
    project.cli("run", "--out", "new.json")
    assert project.cli("gate", "new.json").code == 0


@pytest.mark.parametrize("answered", [0, 1, 17])
def test_a_run_full_of_errors_is_no_baseline_and_replaces_none(project, service, answered):
    project.policy(NONE_BREAK)
    good = project.cli("run", "--out", "main.json", "--json").json["run_id"]
    service.answer = erring(answered)
    for out in ("main.json", "first.json"):
        recorded = project.cli("run", "--out", out, "--markdown", "comment.md")
        assert (recorded.code, "is no baseline, because" in recorded.err) == (3, True)
        assert "OK to merge" not in project.read("comment.md")
    service.answer = answering()
    compared = project.cli("run", "--baseline", "main.json", "--json").json
    assert (compared["gate"], compared["baseline_run_id"]) == ("ALLOW", good)


def test_shards_of_two_deployments_do_not_merge(project, service, serve):
    project.cli("run", "--shard", "1/2", "--out", "1.json")
    for url in (serve(answering()).url, f"{service.url}?deployment=old"):
        project.cli("run", "--shard", "2/2", "--out", "2.json", "--url", url)
        merged = project.cli("merge", "1.json", "2.json", "--out", "all.json")
        assert (merged.code, (project.root / "all.json").exists()) == (2, False), url


def test_json_keeps_to_egress(project, service):
    project.config(service.url, egress=[], slices=["metadata.customer"])
    project.cases(numbered_cases(4, metadata={"customer": "Initech"}))
    shown = project.cli("run", "--json")
    assert (len(shown.json["slices"]), "Initech" in shown.out) == (1, False)
    project.policy(NO_FAILURES | {"scope": "slice/customer=Initec"})
    mistyped = project.cli("run", "--json", "--junit", "a.xml", "--markdown", "a.md")
    assert "Initech" in mistyped.err
    assert "Initech" not in mistyped.out + project.read("a.xml") + project.read("a.md")


def test_the_sdk_has_the_same_guards(project, service, monkeypatch):
    monkeypatch.chdir(project.root)
    good = oloproof.evaluate(out="main.json")
    for arguments in ({"out": "cases.jsonl"}, {"out": "main.json", "baseline": "./main.json"}):
        with pytest.raises(oloproof.ConfigError, match="Name another file"):
            oloproof.evaluate(**arguments)
    service.answer = erring(1)
    assert oloproof.evaluate(out="main.json", policy={"rules": [NONE_BREAK]}).exit_code == 3
    assert json.loads(project.read("main.json"))["run"]["id"] == good.run_id
    with pytest.raises(oloproof.ConfigError, match="was to replace it failed"):
        oloproof.compare("main.json", "latest")
