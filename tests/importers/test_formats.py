"""Each tool's results keep their meaning."""

import json
import random

import pytest

from oloproof.egress import restrict
from oloproof.engine.comparison import compare_runs
from oloproof.run_file import encode_run
from tests.importers.files import (
    TOOLS,
    archive_of,
    compared,
    counts,
    entries,
    imported,
    reasons,
    sample,
    sample_json,
    states,
)


def write_json(project, name, document, indent=2):
    return project.write(name, json.dumps(document, indent=indent).encode())


@pytest.mark.parametrize("tool", TOOLS)
def test_a_regression_names_the_tests_that_broke(tool):
    result = compared(sample(f"{tool}-regressed"), sample(f"{tool}-good"))
    assert (counts(result.baseline), counts(result.run)) == ((7, 1, 0), (1, 7, 0))
    assert (len(result.broke), result.fixed, result.changes) == (6, (), ())
    assert result.gate == "BLOCK"
    fixed = compared(sample(f"{tool}-good"), sample(f"{tool}-regressed"))
    assert (fixed.gate, len(fixed.fixed)) == ("ALLOW", 6)


def test_promptfoo_keeps_providers_apart_and_repeats_together():
    run, stats = (
        imported(sample("promptfoo-rich")),
        sample_json("promptfoo-rich")["results"]["stats"],
    )
    assert counts(run) == (stats["successes"], stats["failures"], stats["errors"]) == (4, 4, 4)
    assert (len(run.cases), run.replicates) == (6, 2)
    assert {record.slices["variant"] for record in run.cases} == {"big", "openai:doubler"}
    assert (counts(run, "exact"), counts(run, "polite")) == ((4, 4, 4), (8, 0, 4))
    assert run.imported.model_graded == ("passed", "polite")
    failed = next(record for record in run.cases if record.state == "failed")
    assert (failed.case.input, failed.attempts[0].execution.output) == ({"n": 1}, "No idea")
    assert "No idea" in failed.attempts[0].verdicts["exact"].reason
    assert b"No idea" not in b"".join(encode_run(restrict(run, [])))


def test_editing_the_only_prompt_or_model_and_reordering_tests_keeps_the_pairs(project):
    text = sample("promptfoo-regressed").read_text()
    document = json.loads(text.replace("Double {{", "Twice {{").replace("doubler", "newer"))
    random.Random(1).shuffle(document["results"]["results"])
    for number, row in enumerate(document["results"]["results"]):
        row["testIdx"] = number
    result = compared(write_json(project, "a.json", document, None), sample("promptfoo-good"))
    assert (len(result.broke), result.changes) == (6, ())


def test_unlabelled_prompts_go_by_position_and_their_text_is_in_no_id(project):
    document = sample_json("promptfoo-rich")
    first, second = document["results"]["prompts"]
    second |= {"provider": first["provider"], "raw": "Secret: {{n}}", "label": "Secret: {{n}}"}
    document["results"]["results"].reverse()
    run = imported(write_json(project, "a.json", document))
    assert {record.id.split("/")[0] for record in run.cases} == {"prompt-1", "prompt-2"}
    assert (
        run.cases[0].slices["variant"]
        == f"prompt-{document['results']['results'][0]['promptIdx'] + 1}"
    )


def test_assertions_that_always_pass_are_no_gain(project):
    document = sample_json("promptfoo-regressed")
    for row in document["results"]["results"]:
        row["testCase"]["assert"] = [{"type": "javascript", "value": "true", "metric": "exact"}]
        row |= {"success": True, "failureReason": 0, "gradingResult": {"pass": True}}
    result = compared(write_json(project, "a.json", document), sample("promptfoo-good"))
    assert (result.exit_code, result.fixed, result.differences) == (4, (), {})
    assert {(change.action, change.weakens) for change in result.changes} == {("edited", True)}


def test_a_loosened_assertion_file_needs_review(project):
    document = sample_json("promptfoo-good")
    for row in document["results"]["results"]:
        row["testCase"]["assert"][0] = {"type": "python", "value": "file://check.py:grade"}
    project.write("check.py", "def grade(output, context): return output.isdigit()")
    baseline = imported(write_json(project, "a.json", document))
    project.write("check.py", "def grade(output, context): return True")
    assert (
        compare_runs(imported(write_json(project, "a.json", document, 1)), baseline).exit_code == 4
    )


def test_a_grader_that_failed_gives_no_verdict(project):
    document = sample_json("promptfoo-rich")
    row = next(row for row in document["results"]["results"] if row["success"])
    row |= {"success": False, "failureReason": 1}
    row["gradingResult"]["componentResults"][0] |= {
        "pass": False,
        "metadata": {"graderError": True},
    }
    assert counts(imported(write_json(project, "a.json", document))) == (3, 4, 5)


def test_inspect_epochs_are_replicates_and_scorers_are_metrics(project):
    run = imported(sample("inspect-rich"))
    assert (len(run.cases), run.replicates) == (2, 2)
    assert (counts(run, "match"), counts(run, "model_graded_qa")) == ((2, 2, 0), (4, 0, 0))
    assert run.imported.model_graded == ("passed", "model_graded_qa")

    log = sample_json("inspect-rich")
    log["samples"][0] |= {"error": {"message": "timed out"}, "scores": {}}
    log["samples"][1]["scores"]["match"]["value"] = float("nan")
    log["samples"][2]["scores"]["match"]["value"] = "P"
    run = imported(write_json(project, "a.json", log))
    assert counts(run, "match")[2] == 2
    assert {metric.id: metric.kind for metric in run.metrics}["match"] == "score"


def test_inspect_samples_keep_their_identity_and_a_changed_scorer_or_target_is_seen(project):
    def edited(change):
        contents = {
            n: json.loads(c) for n, c in entries(sample("inspect-good").read_bytes()).items()
        }
        for name, content in contents.items():
            change(name, content)
        archive = archive_of({name: json.dumps(content) for name, content in contents.items()})
        return compared(project.write("a.eval", archive), sample("inspect-good"))

    def renumber(name, content):
        if name.startswith("samples/"):
            content["id"] = 9 - content["id"]

    def loosen(name, content):
        if name == "header.json":
            content["eval"]["scorers"][0]["options"] = {"location": "any"}

    def retarget(name, content):
        if name.startswith("samples/2_"):
            content["target"], content["scores"]["match"]["value"] = "No idea", "C"

    assert (edited(renumber).gate, edited(renumber).changes) == ("ALLOW", ())
    assert [(r.exit_code, r.fixed) for r in map(edited, (loosen, retarget))] == [(4, ())] * 2


def test_lm_eval_filters_are_metrics_of_one_document(project):
    folder = sample("lm_eval-rich").parent
    run = imported(folder / "*")
    theirs = json.loads(next(folder.glob("results_*")).read_bytes())["results"]["double"]
    assert (len(run.cases), run.replicates) == (3, 1)
    for name in ("exact_match,first", "exact_match,digits"):
        assert counts(run, name)[0] / 3 == pytest.approx(theirs[name])
    alone = project.write(sample("lm_eval-rich").name, sample("lm_eval-rich").read_bytes())
    assert states(imported(alone)) == states(run)


def test_pytest_repeats_reruns_skips_and_errors():
    run = imported(sample("pytest-rich"))
    assert states(run) == {
        "test_double::test_doubles[0]": "passed",
        "test_double::test_doubles[1]": "failed",
        "test_double::test_doubles[2]": "passed",
        "test_double::test_known": "failed",
        "test_double::test_needs_service": "missing",
    }
    assert (run.replicates, run.imported.skipped) == (2, ("test_double::test_later",))
    assert [attempt.execution.retries for attempt in run.cases[1].attempts] == [1, 1]


def test_a_jest_skip_or_todo_is_no_pass():
    run = imported(sample("jest-rich"))
    assert (counts(run), sorted(run.imported.skipped)) == ((2, 1, 0), ["later", "some day"])


def junit(project, name, *cases):
    body = "".join(f'<testcase name="{title}">{inside}</testcase>' for title, inside in cases)
    return project.write(name, f'<testsuite name="pytest">{body}</testsuite>')


def test_removing_or_skipping_a_test_needs_review_and_an_old_skip_does_not(project):
    passing = [(f"t{n}", "") for n in range(30)]
    before = junit(project, "before.xml", *passing, ("hard", ""), ("old", "<skipped/>"))
    for last, code in (([("hard", "")], 0), ([("hard", "<skipped/>")], 4), ([], 4)):
        after = junit(project, "after.xml", *passing, *last, ("old", "<skipped/>"))
        assert compared(after, before).exit_code == code
    expected = junit(project, "after.xml", *passing, ("hard", '<skipped type="pytest.xfail"/>'))
    assert [move.after.id for move in compared(expected, before).broke] == ["hard"]


def test_an_outage_on_both_sides_is_no_pass(project):
    def report(name, *messages):
        failures = [(f"t{n}", f'<failure message="{text}"/>') for n, text in enumerate(messages)]
        return junit(project, name, ("unit", ""), *failures)

    outage = "openai.APIConnectionError: Connection error.", "KeyError: 'OPENAI_API_KEY'"
    assert compared(report("a.xml", *outage), report("b.xml", *outage)).exit_code == 3
    wrong = report("c.xml", "AssertionError: HTTPError: was expected", "KeyError: 'answer'")
    assert counts(imported(wrong)) == (1, 2, 0)


def test_parameters_are_not_taken_for_repeats_and_uneven_repeats_are_combined(project):
    grid = [(f"add[{a}-{b}]", "") for a in (1, 2, 3) for b in (2, 3)]
    repeated = [("flaky[1-2]", ""), ("flaky[2-2]", "<failure/>")]
    run = imported(junit(project, "a.xml", *grid, *repeated))
    assert (len(run.cases), run.replicates, run.imported.folded) == (7, 1, 1)
    assert states(run)["flaky"] == "failed"


def test_tables_in_any_layout_give_the_same_run(project):
    rows = [
        {"id": "a", "passed": True, "score": 0.9, "topic": "x"},
        {"id": "b", "passed": False, "score": 0.25, "topic": "x"},
        {"id": "c", "passed": None, "score": float("nan"), "topic": "y", "error": "timed out"},
        {"id": "d", "passed": "skipped", "topic": "y"},
    ]
    sheet = "Run 7\nID;Pass;Score;Topic;Error\n"
    sheet += "a;TRUE;0,9;x;\nb;fail;25%;x;\nc;;;y;timed out\nd;skip;;y;\n"
    files = {
        "a.jsonl": "".join(json.dumps(row) + "\n" for row in rows).encode(),
        "a.json": json.dumps(rows, indent=2).encode("utf-16"),
        "a.csv": sheet.replace("\n", "\r\n").encode("utf-8-sig"),
    }
    for name, content in files.items():
        run = imported(project.write(name, content))
        assert states(run) == {"a": "passed", "b": "failed", "c": "missing"}
        assert [record.attempts[0].verdicts["score"].value for record in run.cases[:2]] == [
            0.9,
            0.25,
        ]
        assert ([rule.metric for rule in run.policy.rules], run.imported.skipped) == (
            ["passed", "score"],
            ("d",),
        )


def table(project, name, rows):
    return project.write(name, "".join(json.dumps(row) + "\n" for row in rows).encode())


def test_a_lost_row_or_score_is_missing_and_never_excluded(project):
    rows = [{"id": n, "score": 1} for n in range(10) for _ in range(3)]
    before = table(project, "before.jsonl", rows)
    for after in (rows[:-1], [*rows[:-3], *[{"id": 9}] * 3]):
        result = compared(table(project, "after.jsonl", after), before)
        assert (result.run.replicates, result.metrics["score"].missing) == (3, 1)
        assert result.exit_code == 3


def test_one_variants_gain_does_not_hide_anothers_loss(project):
    def rows(good):
        return [{"id": n, "model": m, "passed": m == good} for n in range(40) for m in "ab"]

    result = compared(table(project, "a.jsonl", rows("b")), table(project, "b.jsonl", rows("a")))
    assert (result.differences["passed"].estimate, result.exit_code) == (0, 1)
    assert reasons(result)["passed-holds/a"] == "difference_below_zero"


def test_a_score_has_the_range_and_direction_that_the_config_gives(project):
    def rows(harm):
        return [{"id": n, "stars": 4, "harm": harm, "tokens": 300 + n} for n in range(60)]

    scores = {"stars": {"range": [1, 5]}, "harm": {"lower_is_better": True}}
    config = project.write("oloproof.yaml", {"scores": scores})
    before, after = table(project, "a.jsonl", rows(0.1)), table(project, "b.jsonl", rows(0.7))
    result = compared(after, before, config=config)
    assert reasons(result) == {
        "stars-holds": "no_case_worse",
        "harm-holds": "difference_below_zero",
    }
    assert result.run.imported.left_out == ("tokens",)
    assert compared(before, after, config=config).gate == "ALLOW"


def test_repeats_settle_what_one_noisy_run_cannot(project):
    draws = random.Random(3)
    rates = [draws.uniform(0.1, 0.9) if n % 8 == 0 else 1 for n in range(100)]

    def run(name, repeats, broken=0):
        rows = [
            {"id": n, "passed": draws.random() < rate and n >= broken}
            for n, rate in enumerate(rates)
            for _ in range(repeats)
        ]
        return table(project, name, rows)

    assert compared(run("a.jsonl", 1), run("b.jsonl", 1)).exit_code == 3
    assert compared(run("a.jsonl", 10), run("b.jsonl", 10)).exit_code == 0
    assert compared(run("a.jsonl", 10, broken=8), run("b.jsonl", 10)).exit_code == 1
