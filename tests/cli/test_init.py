"""`init`: examples, the starter policy and the workflow."""

import codecs

import pytest
import yaml

from oloproof.cli.init import _with_auto_replicates
from tests.support.folding import unfolded
from tests.support.project import answering

WORKFLOW = ".github/workflows/oloproof.yml"


def test_init_overwrites_nothing(project):
    assert "http " in project.cli("init", "--example", "list").out
    assert project.cli("init", "--example", "htp").code == 2
    project.write("release.yaml", "mine")
    assert project.cli("init", "--example", "http").code == 2
    assert [path.name for path in project.root.iterdir()] == ["release.yaml"]
    assert project.cli("init", "fresh").code == 0
    assert project.cli("check", "--config", "fresh/oloproof.yaml").code == 0


def test_the_starter_passes_an_unchanged_system_and_stops_one_broken_case(project, serve):
    service = serve(answering(wrong={1, 2}))
    project.suite(service.url, 40, rules=(), http={"headers": {"X-Key": "${SHOP_KEY}"}})
    key, config = {"SHOP_KEY": "abcdefgh"}, project.read("oloproof.yaml")
    assert project.cli("init", "--ci", "github", "--margin", "10", env=key).code == 2
    started = project.cli("init", "--ci", "github", "--margin", "0.1", env=key)
    assert (started.code, "a loss of 10 points" in started.out) == (0, True)
    assert project.read("oloproof.yaml") == config + "replicates: auto\n"
    rules = yaml.safe_load(project.read("compare.yaml"))["rules"]
    assert [rule.get("margin") for rule in rules] == [0.1, 0.1, None]
    assert "SHOP_KEY: ${{ secrets.SHOP_KEY }}" in project.read(WORKFLOW)

    assert project.cli("run", "--out", "main.json", env=key).code == 0
    assert project.cli("run", "--baseline", "main.json", env=key).code == 0
    service.answer = answering(wrong={1, 2, 3})
    broken = project.cli("run", "--baseline", "main.json", "--json", env=key)
    assert (broken.code, broken.json["broke"]) == (1, ["c3"])


def test_the_starter_joins_the_policies_that_pass_and_replaces_those_that_do_not(project, serve):
    project.suite(serve(answering()).url)
    better = {"id": "better", "metric": "correct", "kind": "superiority"}
    project.policy(better, name="compare.yaml")
    project.write(".git/refs/remotes/origin/HEAD", "ref: refs/remotes/origin/trunk\n")
    assert "does not pass better" in unfolded(
        project.cli("init", "--ci", "github", "--margin", "0.3").out
    )
    workflow = yaml.safe_load(project.read(WORKFLOW))
    assert workflow[True]["push"]["branches"] == ["trunk"]
    for job in ("evals", "command"):
        assert workflow["jobs"][job]["steps"][1]["with"]["policy"] == "release.yaml\nstarter.yaml"


def test_the_workflow_serves_queues_and_has_every_judges_key(project, closed_url):
    judge = {"type": "rubric_judge", "model": "m", "rubric_text": "Pass if it is polite."}
    judges = [
        judge | {"criterion": "a", "provider": "openai"},
        judge | {"criterion": "b", "provider": "anthropic"},
        judge | {"criterion": "c", "provider": "openai", "api_key_env": "OWN_KEY"},
    ]
    project.suite(closed_url, rules=(), evaluators=judges, http={"retries": 0})
    env = dict.fromkeys(["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "OWN_KEY"], "abcdefgh")
    stand_ins = {"OPENAI_BASE_URL": closed_url, "ANTHROPIC_BASE_URL": closed_url}
    assert project.cli("init", "--ci", "github", env=env | stand_ins).code == 0
    workflow = yaml.safe_load(project.read(WORKFLOW))
    assert {"merge_group", "issue_comment"} <= workflow[True].keys()
    assert workflow["jobs"]["evals"]["steps"][1]["env"].keys() == env.keys()
    assert "secrets." not in str(workflow["jobs"]["command"])


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("# Ours.\na: 1  # Why.\n", "# Ours.\na: 1  # Why.\nreplicates: auto\n"),
        ("a: é", "a: é\nreplicates: auto\n"),
        ("a: 1\r\nb: |\r\n  text\r\n", "a: 1\r\nb: |\r\n  text\r\nreplicates: auto\r\n"),
        ("---\n  a: 1\n...\n", "---\n  a: 1\n  replicates: auto\n...\n"),
        ("a: 答\nreplicates: '3' # Noisy.\nb: 2\n", "a: 答\nreplicates: auto # Noisy.\nb: 2\n"),
        ("replicates:\na: {replicates: 2}\n", "replicates: auto\na: {replicates: 2}\n"),
        ('{"a": 1}', '{"replicates": "auto", "a": 1}'),
    ],
)
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [(b"", "utf-8"), (codecs.BOM_UTF8, "utf-8"), (codecs.BOM_UTF16_LE, "utf-16-le")],
)
def test_auto_is_set_without_touching_the_rest(before, after, mark, encoding):
    assert _with_auto_replicates(mark + before.encode(encoding)) == mark + after.encode(encoding)


def test_a_suite_is_drafted_from_a_dataset_and_runs(project, serve):
    service = serve(lambda request: {"answer": "Paris"})
    project.write("data/faq.csv", "question,answer\n" + "".join(f"q{n},Paris\n" for n in range(40)))
    assert project.cli("init", "--dataset", "data/faq.csv").code == 2
    drafted = project.cli("init", "evals", "--dataset", "data/faq.csv", "--url", service.url)
    assert (drafted.code, len(service.calls)) == (0, 1)
    config = "--config", "evals/oloproof.yaml"
    assert project.cli("run", *config, "--out", "main.json").code == 0
    assert project.cli("run", *config, "--baseline", "main.json").code == 0
    service.answer = lambda request: {"answer": "Lyon"}
    assert project.cli("run", *config, "--baseline", "main.json").code == 1


def test_a_workflow_for_results_is_the_only_file(project):
    assert project.cli("init", "--results", "out/junit.xml").code == 2
    assert project.cli("init", "--ci", "github", "--results", "out/junit.xml").code == 0
    assert [path.name for path in project.root.iterdir()] == [".github"]
    _, tool, gate = yaml.safe_load(project.read(WORKFLOW))["jobs"]["evals"]["steps"]
    assert (tool["continue-on-error"], gate["with"]) == (True, {"results": "out/junit.xml"})
    assert tool["run"].startswith("rm -f -- out/junit.xml\n")
