"""Every report of one comparison shows the same gate, counts and cases."""

import json
import re
from collections import Counter
from functools import partial
from xml.etree import ElementTree

import httpx
import pytest

from oloproof.egress import restrict_result
from oloproof.engine.comparison import compare_runs
from oloproof.report.html import report_html
from oloproof.report.json import result_json
from oloproof.report.junit import result_junit
from oloproof.report.markdown import Framing, comment
from oloproof.report.terminal import comparison_text, run_text
from oloproof.run_file import save_run
from tests.report.drawn import OVERRIDE, draw
from tests.support.browser import serving
from tests.support.folding import unfolded
from tests.support.markup import words

SEEDS = range(40)
MOVES = ("broke", "fixed", "flaky", "unconfirmed", "worse on stars")


def lists_in_json(result):
    """The case lists by label. Missing, failed and passed are worked out from the calls."""
    document = json.loads(result_json(result))
    lists = {name: document[name] for name in MOVES[:-1]}
    lists |= {"worse on stars": document["worsened"].get("stars", [])}
    lists |= {"missing": [], "failed": [], "passed": []}
    for record in result.run.cases:
        verdicts = [v.outcome for attempt in record.attempts for v in attempt.verdicts.values()]
        whole = len(verdicts) == 3 * len(record.attempts) and "missing" not in verdicts
        state = "missing" if not whole else "failed" if "failed" in verdicts else "passed"
        lists[state].append(record.id)
    assert {case for ids in document["missing"].values() for case in ids} == set(lists["missing"])
    return document, lists


def case_ids(text):
    return re.findall(r"\bc\d+\b", text)


def check_rules(text, document):
    """The text names whoever overrode a rule, and the worst slices that fail one."""
    overridden = any("override" in decision for decision in document["decisions"])
    assert (OVERRIDE.by in text, OVERRIDE.reason in text) == (overridden, overridden)
    for decision in document["decisions"]:
        assert all(name in text for name in decision.get("failing_slices", ()))


def check_terminal(folded, document, lists):
    text = unfolded(folded)
    assert f"\nGate: {document['gate']} (exit {document['exit_code']})" in text
    for label in [*MOVES, "failed"] if "Failed: " in text else MOVES:
        line = re.search(rf"^{label.capitalize()}: (.*)", text, re.MULTILINE)
        shown = line[1] if line else ""
        more = re.search(r"and (\d+) more$", shown)
        assert case_ids(shown) == lists[label][:10]
        assert len(case_ids(shown)) + int(more[1] if more else 0) == len(lists[label])
    missing = re.findall(r"^Missing: (\d+) cases?, (.*)", text, re.MULTILINE)
    assert {cause: int(n) for n, cause in missing} == {
        cause: len(ids) for cause, ids in document["missing"].items()
    }


def check_comment(text, document, lists, auto):
    assert f"{document['gate']}, exit {document['exit_code']}" in text
    opening = text.split("\n\n")[1]
    noise = ("fixed", "flaky", "unconfirmed") if auto else ()
    for label in ("broke", "missing", "fixed", "flaky", "unconfirmed"):
        count = re.search(rf"(\d+) {label}", opening)
        if count or label not in noise:
            assert int(count[1] if count else 0) == len(lists[label])
    sections = re.findall(r"<summary>(.*?)</summary>(.*?)</details>", text, re.DOTALL)
    titles = ("cases? broke", "now pass", "some replicates|Noise", "may have broken", "got worse")
    for label, phrase in zip(MOVES, titles, strict=True):
        title, body = next((part for part in sections if re.search(phrase, part[0])), ("0", ""))
        expected = lists[label][:10] if title.startswith("Noise") else lists[label]
        assert re.findall(r"^\| `(c\d+)`", body, re.MULTILINE) == expected
        assert int(re.search(r"\d+", title)[0]) == len(lists[label])


def check_junit(text, document, lists):
    suite = ElementTree.fromstring(text)[0]
    red = {test.get("name") for test in suite.iter("testcase") if test.find("failure") is not None}
    assert red == {d["id"] for d in document["decisions"] if d["effect"] == "block"}
    assert bool(red or int(suite.get("errors"))) == bool(document["exit_code"])
    assert all(float(test.get("time")) == 0 for test in suite.iter("testcase"))
    for failure in suite.iter("failure"):
        assert failure.text.startswith(failure.get("message"))
        assert set(lists["broke"][:10]) <= set(case_ids(failure.text))
    check_terminal(suite.find("system-out").text, document, lists)


def check_tiles(page, document, lists):
    assert f"Gate {document['gate']} · exit {document['exit_code']}" in words(page)
    tiles = re.search(r'<div class="counts">(.*?)</div>', page, re.DOTALL)[1]
    shown = [words(tile).split(" ", 1) for tile in tiles.split("</a>")[:-1]]
    assert {label: int(count) for count, label in shown if count != "0"} == {
        label: len(ids) for label, ids in lists.items() if ids
    }


def check_report(page, document, lists):
    check_tiles(page, document, lists)
    shown = {
        words(part.partition("</h2>")[0]).rpartition(" ")[0].lower(): re.findall(
            r"<summary><b>(c\d+)</b>", part
        )
        for part in page.split("<h2>")[1:]
    }
    elsewhere = {*lists["broke"], *lists["flaky"], *lists["unconfirmed"]}
    expected = lists | {"failed": [case for case in lists["failed"] if case not in elsewhere]}
    assert {label: shown.get(label, []) for label in lists} == expected


@pytest.mark.parametrize("seed", SEEDS)
def test_the_terminal_json_comment_junit_and_report_agree(seed):
    result = draw(seed)
    document, lists = lists_in_json(result)
    check_terminal(run_text(result), document, lists)
    if result.baseline:
        check_terminal(comparison_text(result), document, lists)
    check_comment(comment(result, Framing()), document, lists, result.run.auto)
    check_junit(result_junit(result), document, lists)
    check_report(report_html(result), document, lists)
    reports = run_text(result, width=10_000), comment(result, Framing()), result_junit(result)
    for text in (*reports, report_html(result)):
        check_rules(text, document)
    assert result_json(compare_runs(result.run, result.baseline)) == result_json(result)
    for decision in result.decisions:
        if decision.rule.kind == "regression_count" and decision.count is not None:
            broken = [move for move in result.broke if decision.rule.metric in move.criteria]
            if decision.failing_slices:
                worst = decision.failing_slices[0].removeprefix("language=")
                broken = [move for move in broken if move.after.slices["language"] == worst]
            assert decision.count == len(broken)


@pytest.mark.slow
def test_the_pages_agree_too(project):
    results = [draw(seed) for seed in SEEDS]
    runs = [run for result in results for run in (result.run, result.baseline) if run]
    for run in runs:
        save_run(run, project.root / f"{run.id}.json")
    with (
        serving(project, "workbench", *(f"{run.id}.json" for run in runs)) as url,
        httpx.Client(base_url=url, trust_env=False, timeout=60) as client,
    ):
        for result in results:
            document, lists = lists_in_json(result)
            overview = client.get(f"/runs/{result.run.id}").text
            check_tiles(overview, document, lists)
            check_rules(overview, document)
            for label, ids in lists.items():
                show = label.replace("worse on ", "worsened/")
                page = client.get(f"/runs/{result.run.id}/cases", params={"show": show}).text
                assert re.findall(r"<h3[^>]*>(c\d+)\b", page) == ids, label


def test_the_draws_reach_every_gate_and_every_list():
    seen = Counter()
    for result in map(draw, SEEDS):
        seen.update([result.gate, result.exit_code])
        seen.update(label for label, ids in lists_in_json(result)[1].items() if ids)
        seen.update(key for d in lists_in_json(result)[0]["decisions"] for key in d)
        if len({len(record.attempts) for record in result.run.cases}) > 1:
            seen.update("confirmed" for move in result.broke if move.after.confirmations)
    assert {"override", "overridable", "failing_slices", "unsettled_slices", "confirmed"} <= set(
        seen
    )
    assert {"ALLOW", "WARN", "BLOCK", 1, 3, 4, "missing", *MOVES} <= set(seen)


@pytest.mark.parametrize("seed", SEEDS[:12])
def test_no_report_shows_withheld_content_and_the_lists_stay(seed):
    result = draw(seed)
    withheld = restrict_result(result, ())
    document, lists = lists_in_json(result)
    texts = comment(withheld, Framing()), result_junit(withheld), report_html(withheld)
    checks = partial(check_comment, auto=result.run.auto), check_junit, check_report
    for check, text in zip(checks, texts, strict=True):
        check(text, document, lists)
        assert not re.search(r"question \d|answer 0|wrong|language=(de|ja)", text)
