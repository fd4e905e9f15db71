"""What a reader is told, in the comment and in the other reports."""

import json
import subprocess
import sys

import pytest
from msgspec.structs import replace

from oloproof.engine.comparison import carry_history, compare_runs
from oloproof.model.policy import Inference
from oloproof.report.html import report_html
from oloproof.report.json import result_json
from oloproof.report.junit import result_junit
from oloproof.report.markdown import Framing, comment
from oloproof.report.terminal import comparison_text, run_text
from tests.report.drawn import draw
from tests.support.markup import visible_text, words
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
    script = "import sys, oloproof.report.inspect, oloproof.report.json; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "oloproof.report.terminal" in loaded
    assert not {"jinja2", "numpy"} & set(loaded)
