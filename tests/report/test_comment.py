"""What a reader is told, in the comment and in the other reports."""

import json
import re
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from msgspec.structs import replace

from oloproof.engine.comparison import carry_history, compare_runs
from oloproof.model.policy import GateOptions, Inference, Override
from oloproof.report.html import report_html
from oloproof.report.json import result_json
from oloproof.report.junit import result_junit
from oloproof.report.markdown import Framing, comment
from oloproof.report.terminal import comparison_text, run_text
from tests.judges.bench import Bench
from tests.judges.test_pairwise import BETTER, prefers_right, start
from tests.report.drawn import draw
from tests.support.markup import HOSTILE, log_commands, outside_code, visible_text, words
from tests.support.noise import PROFILES, gated, simulate
from tests.support.project import ANSWER_IS_RIGHT, NONE_BREAK, answering, numbered_cases
from tests.support.runs import SCORE, policy_of, run_of
from tests.support.service import Reply

PULL_REQUEST = Framing(before="`main`", after="This PR")


def compared(before, after, metric=None, **rule):
    given = {"policy": policy_of(**rule)} | ({"metric": metric} if metric else {})
    return compare_runs(run_of(after, **given), run_of(before, **given))


def told(result):
    """The text of each report that a person reads."""
    markdown = visible_text(comment(result, PULL_REQUEST))
    page = words(report_html(result).replace("<code>", "").replace("</code>", ""))
    return [markdown, run_text(result), result_junit(result), page]


def test_retries_and_edits_to_the_system_show_in_every_report(project, serve):
    service = serve(answering())
    project.suite(service.url, rules=[NONE_BREAK])
    project.cli("run", "--out", "main.json")
    first_tries = {3, 4}

    def stumbling(request):
        if request.json["n"] in first_tries:
            first_tries.remove(request.json["n"])
            return Reply.of({}, 503, Retry_After="0")
        return answering()(request)

    service.answer = stumbling
    project.config(f"{service.url}/v2")
    files = "--markdown", "comment.md", "--junit", "junit.xml"
    finished = project.cli("run", "--baseline", "main.json", "--json", *files)
    project.cli("report", "latest", "--out", "report.html")
    assert finished.json["calls"] == {"system": 10, "judge": 0, "retried": 2}
    assert [change["id"] for change in finished.json["changes"]] == ["system.http.url"]
    for text in (finished.err, *map(project.read, ["comment.md", "junit.xml", "report.html"])):
        assert "Retries: 2" in text
        assert "system.http.url" in text
        assert "release.yaml" in text
    assert "Retries: 2" in project.cli("inspect", "latest").out


def test_before_shows_the_verdict_under_the_corrected_reference(project, serve):
    service = serve(answering(wrong={2}))
    project.suite(service.url, rules=[NONE_BREAK], evaluators=[ANSWER_IS_RIGHT])
    project.cli("run", "--out", "main.json")
    cases = numbered_cases(10)
    cases[2]["expected"] = {"answer": -1}
    project.cases(cases)
    service.answer = answering()
    assert project.cli("run", "--baseline", "main.json", "--json").json["broke"] == ["c2"]
    project.cli("report", "latest", "--out", "report.html")
    page = words(project.read("report.html"))
    assert "Before answer -1 passed correct After answer 2 failed correct" in page


def test_a_fall_in_a_score_lists_its_largest_falls_everywhere():
    after = [3, 1, 2, *[4] * 60]
    result = compared([9] * 63, after, SCORE, kind="non_inferiority", margin=1)
    assert json.loads(result_json(result))["worsened"]["m"][:3] == ["c1", "c2", "c0"]
    for text in told(result):
        assert text.index("9 → 1") < text.index("9 → 2") < text.index("9 → 3")
        assert "Fix the cases that got worse on m" in text
        assert "cases that failed" not in text


def test_a_broken_case_shows_its_record():
    result = compared(
        [(1, 1, 1)] * 2, [(1, 1, 1), (0, 1, 0)], kind="regression_count", max_regressions=0
    )
    assert "`main` 3 of 3, this PR 1 of 3" in comment(result, PULL_REQUEST)
    assert "Broke: c1 (baseline 3 of 3, candidate 1 of 3)" in run_text(result)


def test_a_passing_interval_below_zero_is_called_a_loss():
    margin = {"kind": "non_inferiority", "margin": 0.2}
    loss = compared([1] * 300, [0] * 15 + [1] * 285, **margin)
    assert "PASS: a loss, but at most 20 points worse" in told(loss)[0]
    assert all("m has really got worse" in text for text in told(loss))
    noise = compared([1] * 300, [0] + [1] * 299, **margin)
    assert not any("loss" in text or "got worse" in text for text in told(noise))


@pytest.mark.parametrize(
    ("about", "claim"), [("traffic", "traffic like"), ("these_cases", "these cases only")]
)
def test_every_report_says_which_claim_was_made(about, claim):
    result = compare_runs(
        run_of([1] * 30, policy=policy_of(min=0.5, inference=Inference(about=about))), None
    )
    assert all(f"The claim is about {claim}" in text for text in told(result))
    assert json.loads(result_json(result))["decisions"][0]["about"] == about


def test_the_trend_and_a_slide_from_the_best_are_shown():
    policy, baseline = policy_of(kind="non_inferiority", margin=0.1), None
    for number, failures in enumerate((10, 14, 18, 22)):
        run = run_of(
            [0] * failures + [1] * (100 - failures), policy=policy, commit=f"{number}" * 40
        )
        baseline = carry_history(compare_runs(run, None), baseline)
    result = compare_runs(run_of([0] * 22 + [1] * 78, policy=policy), baseline)
    for text in told(result):
        assert "has slid from its best on m: 90.0% at 0000000, and 78.0% now." in text
        assert "Trend of m over 4 baselines: 90.0% ▇▆▅▃ 78.0%" in text
    assert "`main` has slid" in comment(result, PULL_REQUEST)


def test_an_approximate_interval_is_marked_in_every_report():
    result = compare_runs(run_of([1, 0] * 15, policy=policy_of(min=0.1)), None)
    result = replace(result, metrics={"m": replace(result.metrics["m"], method="bootstrap@1")})
    assert all("approximate, and carry no guarantee" in text for text in told(result))
    assert json.loads(result_json(result))["metrics"]["m"]["approximate"] is True


@pytest.mark.parametrize("seed", range(8))
def test_the_terminal_fits_80_columns_and_loses_nothing(seed):
    def figures(text):
        return sorted(text.replace("│", " ").split())

    result = draw(seed)
    for layout in [run_text, comparison_text] if result.baseline else [run_text]:
        narrow, whole = layout(result, width=80), layout(result)
        assert max(map(len, narrow.splitlines())) <= 80
        assert narrow.startswith(("Allowed", "Blocked: ", "Nothing was decided: "))
        lost = set(figures(whole)) - set(figures(narrow)) - {"Cases", "Reason"}
        assert not [word for word in lost if "─" not in word]


def test_the_terminal_needs_neither_templates_nor_arrays():
    script = "import sys, oloproof.report.terminal, oloproof.report.json; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "oloproof.report.view" in loaded
    assert not {"jinja2", "numpy"} & set(loaded)


def test_under_auto_an_innocent_comment_is_quiet_and_a_guilty_one_names_its_cases():
    dice, rates = np.random.default_rng(1), PROFILES[2].rates(100)
    baseline = simulate(dice, rates)
    innocent = comment(gated(dice, rates, baseline), PULL_REQUEST)
    assert innocent.startswith("### ✅ OK to merge")
    assert "100 paired cases.\n" in innocent
    assert re.search(r"<details><summary>Noise: \d+ flaky cases", innocent)
    assert not re.search(r"\d broke|\d fixed|failed|Next|<details open", innocent)
    rates[[3, 9]] = 0
    guilty = comment(gated(dice, rates, baseline), PULL_REQUEST)
    opened = re.search(r"<details open><summary>2 cases broke(.*?)</details>", guilty, re.DOTALL)[1]
    assert re.findall(r"`(c\d+)`.*`main` (\d+) of \2, this PR 0 of \d+", opened) == [
        (case, str(baseline.replicates)) for case in ("c3", "c9")
    ]
    assert "**Next:** Fix the cases that broke, and run again.\n" in guilty


def test_one_collapsed_class_of_77_is_named_above_the_fold_in_a_short_comment():
    dice, classes = np.random.default_rng(1), [n // 13 for n in range(1001)]
    rates = np.array(([1.0] * 9 + [0.0] * 4) * 77)
    policy = policy_of(kind="non_inferiority", margin=0.1, for_each="class")
    baseline = simulate(dice, rates, policy, slices=classes)
    rates[13 * 50 : 13 * 51] = 0
    result = gated(dice, rates, baseline, slices=classes)
    text = comment(result, PULL_REQUEST)
    top = text.partition("<details")[0]
    assert top.startswith("### ❌ Merge blocked: `m` where `class=50` regressed")
    assert len(top) < 1000
    assert re.findall(r"<sub>`(class=\d+)`", text)[0] == "class=50"
    assert "…and 57 more." in text
    assert all("m has collapsed where class=50: 69.2% → 0.0%" in text for text in told(result))


def test_a_relative_change_reads_as_a_percentage(project, serve):
    price = {"id": "cost", "type": "mean", "source": "output.cost", "range": [0, 1]}
    rule = {"id": "r", "metric": "cost", "kind": "non_inferiority", "relative_margin": 0.1}
    service = serve(lambda request: answering()(request) | {"cost": 0.01})
    project.suite(service.url, 100, [rule | {"direction": "max"}], metrics=[price])
    project.cli("run", "--out", "main.json")
    service.answer = lambda request: answering()(request) | {"cost": 0.015}
    finished = project.cli("run", "--baseline", "main.json", "--markdown", "comment.md")
    assert re.search(r"cost: \+50\.0% \[\+\d+\.\d%, ", finished.out)
    assert "more than 10% worse" in project.read("comment.md")
    assert "Worse on cost: c0 (0.01 → 0.015)" in finished.out


def test_a_mechanical_cause_of_every_failure_is_named(project, serve):
    fenced = serve(lambda request: f'```json\n{{"answer": {request.json["n"]}}}\n```')
    project.suite(fenced.url)
    finished = project.cli("run", "--json", "--markdown", "comment.md")
    assert "`extract: json`" in finished.json["hints"]["correct"]
    assert re.search(r"Every case fails `correct`.*`extract: json`", project.read("comment.md"))
    project.config(fenced.url, evaluators=[ANSWER_IS_RIGHT | {"extract": "json"}])
    assert project.cli("run", "--json").json["hints"] == {}


def test_a_later_attempt_says_that_it_is_held_to_a_stricter_level():
    run = run_of([1] * 30, policy=policy_of(min=0.5))
    texts = told(compare_runs(run, None, options=GateOptions(attempt=2)))
    assert all("attempt 2" in text and "97.5% interval" in text for text in texts)


def test_a_preference_is_only_a_change_with_its_wins_and_losses(project, serve):
    bench = Bench(project, serve)
    start(bench, prefers_right, count=10, wrong=range(4))
    project.policy(BETTER, require_validated_evaluators=False)
    bench.wrong = {9}
    finished = bench.cli("run", "--baseline", "main.json", "--markdown", "comment.md")
    assert re.search(r"good: \+30\.0 points \[.*\] · 4 won · 1 lost · 10 paired", finished.out)
    assert "Worse on good: c9\n" in finished.out
    assert "to judges" in finished.out
    text = project.read("comment.md")
    assert "| – | – | **+30.0" in text
    assert "by an unvalidated judge" in text


def test_the_confusion_that_grew_most_is_named_unless_labels_are_withheld(project, serve):
    labels = ["refund", "cancel", "track"] * 20
    metrics = [{"id": "f1", "type": "f1", "source": "correct", "average": "macro"}]
    rules = [{"id": "r", "metric": "f1", "kind": "non_inferiority", "margin": 0.05}]
    service = serve(lambda request: {"answer": labels[request.json["n"]]})
    project.suite(service.url, rules=rules, metrics=metrics)
    project.cases(
        [c | {"expected": {"answer": labels[c["input"]["n"]]}} for c in numbered_cases(60)]
    )
    project.cli("run", "--out", "main.json")
    service.answer = lambda r: {"answer": labels[r.json["n"]].replace("cancel", "refund")}
    arguments = "run", "--baseline", "main.json", "--markdown", "comment.md"
    assert project.cli(*arguments).code == 1
    top = project.read("comment.md").partition("<details")[0]
    assert "grew most on `correct`: `cancel` taken for `refund` (0 → 20 cases)." in top
    assert "`f1`<br><sub>approximate</sub>" in top
    project.config(service.url, metrics=metrics, egress=[])
    project.cli(*arguments)
    assert "taken for `withheld-" in project.read("comment.md")
    assert not re.search("refund|cancel", project.read("comment.md"))


def test_an_outdated_baseline_says_how_to_record_a_new_one():
    policy = policy_of(kind="regression_count", max_regressions=0)
    baseline = run_of([1] * 99, policy=policy)
    for size, gate in ((100, "ALLOW"), (150, "BLOCK")):
        run = run_of([1] * size, policy=policy)
        result = compare_runs(run, baseline, base_suite=run)
        assert result.gate == gate
        for text in told(result)[:2]:
            assert f"The baseline is missing {size - 99} case" in text
            assert text.count("Record a baseline with oloproof run --out FILE") == 1


def test_a_name_a_reason_and_a_slice_stay_text():
    rule = {"kind": "non_inferiority", "margin": 0.1, "for_each": "kind", "overridable": True}
    policy = replace(policy_of(**rule), files=(HOSTILE,))

    def sliced(value):
        run = run_of([value] * 40, policy=policy, commit=HOSTILE)
        cases = (replace(c, id=c.id + HOSTILE, slices={"kind": HOSTILE}) for c in run.cases)
        return replace(run, cases=tuple(cases))

    options = GateOptions(override=Override(HOSTILE, HOSTILE))
    result = compare_runs(sliced(0), sliced(1), options=options)
    assert result.gate == "WARN"
    acted_on = outside_code(comment(result, PULL_REQUEST))
    assert not [text for text in ("@octocat", "#1", "<img", "e.test", "<!--") if text in acted_on]
    assert "<img" not in report_html(result)
    assert ElementTree.fromstring(result_junit(result)).find(".//skipped") is not None
    for width in (None, *range(20, 81)):
        text = run_text(result, width=width)
        assert not log_commands(text)
        assert not re.search("[\0\x1b\u202e]", text)


def test_the_comment_shows_the_graded_field_unless_it_is_absent(project, serve):
    service = serve(lambda request: {"trace": "x" * 500} | answering()(request))
    project.suite(service.url, rules=[NONE_BREAK])
    project.cli("run", "--out", "main.json")
    service.answer = lambda r: {"trace": "y" * 500} | ({"answer": 70} if r.json["n"] else {})
    project.cli("run", "--baseline", "main.json", "--markdown", "comment.md")
    assert "| `c7` | `correct` | `7` | `7` | `70` |" in project.read("comment.md")
    assert re.search(r"`c0`.*xxx.*yyy", project.read("comment.md"))
