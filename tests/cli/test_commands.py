"""The commands around `run`, and the files that they write."""

import json
import subprocess
from xml.etree import ElementTree

import pytest

from tests.support.markup import HOSTILE, log_commands
from tests.support.processes import OLOPROOF, clean_environment
from tests.support.project import NO_FAILURES, NONE_BREAK, Project, answering, numbered_cases


@pytest.fixture
def service(project, serve):
    service = serve(answering())
    project.suite(service.url, rules=[NONE_BREAK, NO_FAILURES])
    return service


def test_the_json_document_has_the_published_shape(project, service):
    project.cli("run", "--out", "main.json")
    service.answer = answering(wrong={1, 2})
    document = project.cli("run", "--baseline", "main.json", "--json").json
    assert (document["schema"], document["gate"], document["exit_code"]) == (
        "oloproof.result/v1",
        "BLOCK",
        1,
    )
    # Clopper-Pearson for 8 of 10, from R's binom.test.
    level = {"estimate": 0.8, "lower": 0.4439045, "upper": 0.9747893, "observed": 10, "missing": 0}
    assert {key: document["metrics"]["correct"][key] for key in level} == pytest.approx(level)
    change = {"estimate": -0.2, "paired": 10, "gained": 0, "lost": 2, "missing": 0, "excluded": 0}
    assert {key: document["differences"]["correct"][key] for key in change} == pytest.approx(change)
    assert document["differences"]["correct"]["method"] == "exact_paired_difference@1"
    rule = {"id": "none-break", "metric": "correct", "kind": "regression_count", "state": "FAIL"}
    assert rule.items() <= document["decisions"][0].items()


def test_run_files_compare_on_a_machine_with_nothing_else(project, service, tmp_path):
    elsewhere = Project(tmp_path / "elsewhere")
    project.cli("run", "--out", elsewhere.root / "main.json")
    service.answer = answering(wrong={4})
    project.cli("run", "--out", elsewhere.root / "new.json")
    compared = elsewhere.cli("compare", "new.json", "main.json", "--json")
    assert (compared.code, compared.json["broke"]) == (1, ["c4"])
    assert sorted(path.name for path in elsewhere.root.iterdir()) == ["main.json", "new.json"]


def test_a_run_file_and_the_reports_keep_to_egress(project, serve):
    project.suite(serve(lambda request: {"answer": "PRIVATE"}).url, egress=[])
    assert project.cli("run", "--out", "a.json", "--markdown", "a.md", "--junit", "a.xml").code == 1
    assert "PRIVATE" not in "".join(map(project.read, ("a.json", "a.md", "a.xml")))
    assert "PRIVATE" in project.cli("inspect", "latest", "--case", "c1").out


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b'{"schema": "oloproof.run/v1", "run": {"cas', "not a whole"),
        (b'{"schema": "oloproof.run/v9"}', "upgrade"),
    ],
)
def test_a_bad_run_file_is_refused_before_any_call(project, service, content, said):
    project.write("main.json", content)
    run = project.cli("run", "--baseline", "main.json")
    assert (run.code, service.calls) == (2, [])
    assert said in run.err


def test_a_run_is_named_by_id_prefix_or_latest(project, service):
    first, second = (project.cli("run", "--json").json["run_id"] for _ in range(2))
    for name, meant in [(first, first), (first[:-4], first), ("latest", second)]:
        assert project.cli("gate", name, "--json").json["run_id"] == meant
    assert [project.cli("gate", name).code for name in ("run_0", "run_Z", "")] == [2, 2, 2]
    assert len(service.calls) == 20


def test_no_policy_and_no_applicable_rule_are_said_plainly(project, service):
    project.policy(NONE_BREAK)
    refused = project.cli("run")
    assert (refused.code, service.calls) == (2, [])
    assert "no rule applies" in refused.err
    recorded = project.cli("run", "--out", "main.json")
    (project.root / "release.yaml").unlink()
    for run in (recorded, project.cli("run")):
        assert run.code == 0
        assert run.out.lower().count("nothing was decided") == 1
    assert project.cli("gate", "latest").code == 2


def test_accept_clears_a_review_and_nothing_else(project, service):
    project.cli("run", "--out", "main.json")
    project.cases(numbered_cases(9))
    assert project.cli("run", "--baseline", "main.json").code == 4
    accepted = project.cli("compare", "latest", "main.json", "--accept", env={"LOGNAME": "tester"})
    assert accepted.code == 0
    assert "accepted by tester" in accepted.out
    service.answer = answering(wrong={1})
    assert project.cli("run", "--baseline", "main.json", "--accept").code == 1


def test_junit_is_red_exactly_when_the_gate_is(project, service):
    def counts():
        code = project.cli("run", "--junit", "out/junit.xml", "--markdown", "out/c.md").code
        suite = ElementTree.parse(project.root / "out/junit.xml").find("testsuite")
        return code, *(int(suite.get(key)) for key in ("tests", "failures", "errors", "skipped"))

    assert counts() == (0, 2, 0, 0, 1)
    service.answer = answering(wrong={1})
    assert counts() == (1, 2, 1, 0, 1)
    project.write("release.yaml", "rules: [")
    assert counts() == (2, 1, 0, 1, 0)
    assert "release.yaml" in project.read("out/c.md")
    assert project.cli("run", "--json").json["exit_code"] == 2


def test_shards_merge_into_the_whole_run(project, service):
    service.answer = answering(wrong={2, 7})
    for number in (1, 2, 3):
        assert project.cli("run", "--shard", f"{number}/3", "--out", f"{number}.json").code == 0
    assert len(service.calls) == 10
    assert project.cli("merge", "3.json", "1.json", "2.json", "--out", "all.json").code == 0
    whole = project.cli("run", "--json").json
    assert project.cli("gate", "all.json", "--json").json["metrics"] == whole["metrics"]
    assert project.cli("merge", "1.json", "1.json", "--out", "twice.json").code == 2
    assert project.cli("merge", "1.json", "--out", "part.json").code == 3
    assert project.cli("gate", "part.json").code == 3


def test_a_live_baseline_from_the_command_line(project, service, serve):
    worse = serve(answering(wrong={5}))
    run = project.cli("run", "--url", worse.url, "--baseline-url", service.url, "--json")
    assert (run.code, run.json["broke"]) == (1, ["c5"])


def test_text_stays_text_in_the_terminal_and_in_junit(project, service):
    service.answer = lambda request: {"answer": HOSTILE}
    project.cases([{"id": f"::error::{HOSTILE}\0", "input": HOSTILE, "expected": {"answer": 1}}])
    project.policy(NO_FAILURES | {"id": HOSTILE[-60:]})
    shown = project.cli("run", "--json", "--junit", "junit.xml", "--system-version", HOSTILE).text
    shown += project.cli("inspect", "latest", "--failures").out + project.cli("runs").out
    shown += project.cli("inspect", "latest", "--case", HOSTILE).err
    assert log_commands(shown) == []
    assert not {"\x1b", "\u202e", "\0", "\r"} & set(shown)
    assert ElementTree.parse(project.root / "junit.xml").find(".//failure") is not None


def test_an_ascii_locale_changes_nothing(project, service):
    project.write("cases.jsonl", '{"id": "日本", "input": {"n": "é"}, "expected": {"answer": "é"}}')
    ascii_only = {"LANG": "C", "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [*OLOPROOF, "run", "--json", "--markdown", "comment.md"]
    run = subprocess.run(
        command, cwd=project.root, env=clean_environment(ascii_only), capture_output=True
    )
    assert (run.returncode, json.loads(run.stdout)["gate"]) == (0, "ALLOW")
    assert "✅" in project.read("comment.md")


def test_another_tools_results_are_decided_and_never_overwritten(project):
    def results(failing):
        failure = {True: "<failure/>", False: ""}
        tests = (f'<testcase name="t{n}">{failure[n < failing]}</testcase>' for n in range(30))
        return project.write("tests.xml", f"<testsuite>{''.join(tests)}</testsuite>").read_text()

    results(failing=0)
    first_look = project.cli("run", "--results", "tests.xml", "--json")
    assert (first_look.code, first_look.json["metrics"]["passed"]["estimate"]) == (3, 1)
    assert project.cli("gate", "latest").code == 3
    assert project.cli("run", "--results", "tests.xml", "--out", "main.json").code == 0
    written, against = results(failing=12), ("--baseline", "main.json")
    assert project.cli("run", "--results", "tests.xml", *against).code == 1
    assert project.cli("gate", "latest").code == 1
    project.write("oloproof.yaml", {"results": "*.xml"})
    assert "30 cases" in project.cli("check").out
    for refused in (("--junit", "tests.xml"), ("--shard", "1/2"), ("--results", ""), ("--reuse",)):
        assert project.cli("run", *against, *refused).code == 2
    assert (project.read("tests.xml"), project.cli("run", *against).code) == (written, 1)
