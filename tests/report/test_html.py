"""The offline HTML report."""

import math
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from oloproof.model.result import Bounds
from oloproof.model.run import Metric
from oloproof.report.plot import Scale
from tests.support.project import NONE_BREAK, answering
from tests.workbench.studio import build_studio, run_id, words


def report(project, *arguments):
    finished = project.cli("report", *arguments, "--out", "report.html")
    assert finished.code == 0, finished
    return project.read("report.html")


def test_a_comparison_is_one_file_that_needs_nothing_else(project, serve):
    project.suite(serve(answering()).url, rules=[NONE_BREAK])
    project.cli("run", "--out", "main.json")
    project.cli("run", "--url", serve(answering(wrong={4})).url, "--baseline", "main.json")
    html = report(project, "latest", "--baseline", "main.json")
    assert "Blocked: correct regressed" in words(html)
    assert "Before answer 4 passed correct After answer -1 failed correct" in words(html)
    assert not re.search(r"<script|<link|\bsrc=|\bhref=|url\(|@import", html)
    assert "Blocked" in words(report(project, "latest"))


def test_a_run_with_no_policy_is_reported_and_what_is_left_out_is_counted(project, serve):
    project.suite(serve(lambda _: {"answer": "x" * 20_000}).url, count=130, rules=())
    html = report(project, run_id(project))
    assert "Nothing was decided: there is no policy" in words(html)
    assert "The first 100 of 130; 30 left out." in words(html)
    assert "(18,500 more characters)" in html
    assert len(html) < 400_000


@pytest.mark.parametrize(
    ("egress", "shown"),
    [
        ({}, {"prompt", "reference", "caption", "rationale"}),
        ({"egress": []}, set()),
        ({"egress": ["raw_outputs", "artifacts"]}, {"caption", "photo", "voice", "clip"}),
    ],
)
def test_it_holds_only_what_egress_allows_and_never_media(project, serve, egress, shown):
    html = report(project, build_studio(project, serve, **egress))
    assert set(re.findall(r"private-(\w+)", html)) == shown
    assert "image/png" in html
    assert not re.search(r"<(img|audio|video)|base64", html)


def test_the_plot_puts_the_interval_and_the_limit_where_they_belong(project, serve):
    floor = {"id": "floor", "metric": "correct", "min": 0.7}
    project.suite(serve(answering(wrong=range(5))).url, count=20, rules=[floor])
    html = report(project, run_id(project))
    ticks = {int(n): float(x) for x, n in re.findall(r'<text x="([\d.]+)%" y="48">(\d+)%', html)}

    def value(pattern):
        share = float(re.search(pattern, html)[1]) / 100
        return min(ticks) + share * (max(ticks) - min(ticks))

    assert value(r'"range" x1="([\d.]+)') == pytest.approx(50.90, abs=0.02)
    assert value(r'"range" x1="\S+ x2="([\d.]+)') == pytest.approx(91.34, abs=0.02)
    assert value(r'circle cx="([\d.]+)%') == pytest.approx(75, abs=0.02)
    assert value(r'"bad" x="0%" width="([\d.]+)') == pytest.approx(70, abs=0.02)


@given(
    st.lists(st.floats(-1e9, 1e9).map(lambda x: round(x, 9)), min_size=3, max_size=3).map(sorted),
    st.booleans(),
    st.booleans(),
)
def test_any_interval_fits_its_axis_in_order(values, of_changes, unbounded):
    lower, estimate, upper = values[0], values[1], math.inf if unbounded else values[2]
    scale = Scale(Metric("m", "quantile", "latency_ms", ""), (lower, estimate, upper), of_changes)
    plot = scale.plot(Bounds(estimate, lower, upper, 0, 0, "", 0.95), [])
    assert 0 <= plot.lower <= plot.estimate <= plot.upper <= 100
    assert 2 <= len(plot.ticks) <= 7
    assert plot.zero == (50 if of_changes else None)


def test_a_conversation_over_http_reads_as_turns(project, serve):
    service = serve(lambda request: {"text": f"You said {request.json['say']}"})
    http = {"turns": "input.turns", "body": {"say": "{{turn}}", "id": "{{session}}"}}
    check = {"type": "contains", "criterion": "correct", "field": "last", "expected_field": None}
    project.suite(service.url, http=http | {"output_path": "text"}, evaluators=[check])
    project.cases([{"input": {"turns": ["hello", "bye"]}, "expected": "bye"}])
    turns = "user hello assistant You said hello user bye assistant You said bye"
    assert turns in words(report(project, run_id(project)))
