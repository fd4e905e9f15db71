"""The terminal's text fits 80 columns, and what a person copies from it stays whole."""

import pytest
from rich.cells import cell_len

from oloproof.report.figures import wrapped
from oloproof.report.terminal import case_text, comparison_text, failures_text, run_text, runs_text
from tests.report.drawn import draw
from tests.support.project import NONE_BREAK

URL = "https://example.test/" + "a-long-path/" * 9


@pytest.mark.parametrize(
    "whole",
    [
        URL,
        "run_" + "0" * 90,
        "`oloproof run --baseline main.json`",
        "oloproof compare RUN BASELINE",
        "--override REASON",
        f"`oloproof labels import '{'a folder/' * 9}No. Two.csv'`",
        f"`oloproof labels import {'注文' * 30}.csv`",
        "[-8.5, +58.3]",
    ],
)
def test_an_id_a_url_an_interval_or_a_command_is_never_folded(whole):
    for words in range(20):
        assert whole in wrapped(f"{'word ' * words}{whole}, {'word ' * 20}", 80)


def test_a_fold_falls_between_sentences_and_keeps_the_indent():
    first, second = "This " + "is long " * 5 + "enough.", "So " + "is this " * 5 + "one."
    assert wrapped(f"  {first} {second}", None) == f"  {first}\n    {second}"


def test_text_without_spaces_folds_by_its_width_on_the_screen():
    text = "注文はどこですか" * 20
    lines = wrapped(text, 80).splitlines()
    assert max(map(cell_len, lines)) <= 80
    assert "".join(map(str.strip, lines)) == text


@pytest.mark.parametrize("seed", range(12))
def test_in_a_pipe_only_the_rows_of_a_decision_are_wider_than_80(seed):
    result = draw(seed)
    run = result.run

    def too_wide(text, *whole):
        wide = (line for line in text.splitlines() if len(line) > 80)
        return [line for line in wide if not any(mark in line for mark in whole)]

    assert too_wide(run_text(result), "─", "│") == []
    if result.baseline:
        rules = (f"  {decision.rule.id}  " for decision in result.decisions)
        assert too_wide(comparison_text(result), " paired · ", *rules) == []
    texts = [failures_text(run), runs_text([(run, {})]), *(case_text(c, run) for c in run.cases)]
    assert too_wide("\n".join(texts)) == []


def test_a_broken_case_with_no_id_shows_its_input_and_inspect_folds(project, serve):
    service = serve(lambda request: {"answer": 1})
    project.suite(service.url, rules=[NONE_BREAK])
    project.cases([{"input": "Where is my order?", "expected": {"answer": 1}}])
    project.cli("run", "--out", "main.json")
    service.answer = lambda request: {"answer": "I could not say. " * 20}
    blocked = project.cli("run", "--baseline", "main.json")
    assert blocked.out.startswith("Blocked: ")
    assert ': "Where is my order?"\n' in blocked.out
    assert "--reuse" not in blocked.out
    failures = project.cli("inspect", "latest", "--failures").out
    assert max(map(len, failures.splitlines())) <= 80
