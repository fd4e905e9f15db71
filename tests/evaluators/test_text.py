"""The text evaluators, each on a table of answers."""

import time

import pytest

from oloproof import evaluate
from tests.evaluators.grading import grade

NOTHING = object()
EXACT = {"type": "exact_match", "field": "a"}
CONTAINS = {"type": "contains", "field": "a"}
REGEX = {"type": "regex", "field": "a", "pattern": r"^\d{4}$"}
SCHEMA = {"type": "json_schema", "field": "a", "schema": {"type": "string", "pattern": "^x"}}
NOT_EIGHTEEN = ["180", "118", "18.5", "1.18", "-18", "18,000", "18,5", ".18", "18e3", 180, "18'000"]
EIGHTEEN = ["18.", "$18", "180 or 18", "17, 18, 19", "[17,18,19]", "10-18", "No.18", "18th", [18]]


@pytest.mark.parametrize(
    ("settings", "answer", "reference", "passes"),
    [
        (EXACT, " yes\n", "yes", True),
        (EXACT | {"strip": False}, "yes ", "yes", False),
        (EXACT, "Yes", "yes", False),
        (EXACT | {"casefold": True}, "STRASSE", "straße", True),
        (EXACT, "cafe\u0301", "café", True),
        (EXACT, 1.0, 1, True),
        (EXACT, True, 1, False),
        (EXACT, "1", 1, False),
        (EXACT, 1, "1", False),
        (EXACT, [0], [False], False),
        (EXACT, None, None, True),
        (EXACT, NOTHING, None, False),
        (EXACT, {"x": 1, "y": [" b"]}, {"y": ["b"], "x": 1}, True),
        (EXACT, {"x": 1, "extra": 2}, {"x": 1}, False),
        (EXACT | {"field": "a.1.b", "expected_field": "a"}, [0, {"b": 5}], 5, True),
        (CONTAINS, "It is Lisbon.", "Lisbon", True),
        (CONTAINS, "It is lisbon.", "Lisbon", False),
        (CONTAINS | {"casefold": True}, "It is lisbon.", "Lisbon", True),
        (CONTAINS, "red and blue", ["red", "green"], False),
        (CONTAINS, {"Lisbon": "no"}, "Lisbon", False),
        (CONTAINS, None, "null", False),
        (CONTAINS | {"text": 'say "hi"'}, ['I say "hi"'], NOTHING, True),
        *((CONTAINS, text, 18, False) for text in NOT_EIGHTEEN),
        *((CONTAINS, text, "18", True) for text in EIGHTEEN),
        (CONTAINS, ["doc-12"], "doc-1", False),
        (CONTAINS, ["doc-12", "doc-1"], "doc-1", True),
        (CONTAINS, "It costs $1,800.", "800", False),
        (CONTAINS, "It costs $1,800.", "$1", False),
        (CONTAINS, "It costs $1,800.", "$1,800", True),
        (CONTAINS, "version 1.2.3", "1.2", False),
        (CONTAINS, 18.0, 18, True),
        (CONTAINS, {"x": 1, "y": "b"}, {"y": "b", "x": 1}, True),
        (CONTAINS, [{"x": 1, "y": "b"}], {"x": 1}, True),
        (CONTAINS, '{"x":1}', {"x": 1}, True),
        (CONTAINS, {"x": 10}, {"x": 1}, False),
        (CONTAINS, {"x": 2, "y": 1}, {"x": 1, "y": 2}, False),
        (CONTAINS, {"x": 1}, {}, False),
        (CONTAINS, [[1, 2], [3]], [[1, 2]], True),
        (REGEX | {"pass_if": "no_match"}, None, NOTHING, False),
        (REGEX | {"pass_if": "no_match"}, [{"content": None}], NOTHING, False),
        (REGEX | {"pass_if": "no_match"}, "", NOTHING, True),
        (REGEX | {"pass_if": "no_match"}, [], NOTHING, True),
        (REGEX, "1042", NOTHING, True),
        (REGEX, 1042, NOTHING, True),
        (REGEX, "10420", NOTHING, False),
        (REGEX | {"pass_if": "no_match"}, "none", NOTHING, True),
        (REGEX | {"pass_if": "no_match"}, NOTHING, NOTHING, False),
        (SCHEMA, "xy", NOTHING, True),
        (SCHEMA, "yx", NOTHING, False),
        (SCHEMA, 1, NOTHING, False),
    ],
)
def test_verdict(tmp_path, monkeypatch, settings, answer, reference, passes):
    monkeypatch.chdir(tmp_path)
    result = evaluate(
        system=lambda _: {} if answer is NOTHING else {"a": answer},
        dataset=[{"input": 1} | ({} if reference is NOTHING else {"expected": {"a": reference}})],
        evaluators=[settings | {"criterion": "it"}],
    )
    assert (result.metrics["it"].observed, result.metrics["it"].passed) == (1, passes)


def test_editing_a_schema_file_grades_again(project, serve):
    evaluators = [{"type": "json_schema", "criterion": "correct", "schema_file": "schema.json"}]
    project.suite(serve(lambda request: 1).url, evaluators=evaluators)
    for kind, code in (("integer", 0), ("string", 1)):
        project.write("schema.json", f'{{\n\t"type": "{kind}"\n}}')
        assert project.cli("run", "--reuse").code == code


def test_misread_replies_are_graded_rightly_through_the_cli(project, serve):
    project.write("checks.py", "def cosine(sample):\n    return sample.output['cosine']\n")
    evaluators = [
        {"type": "contains", "criterion": "correct", "field": "answer"},
        {"type": "regex", "criterion": "polite", "field": "content", "pattern": "idiot"}
        | {"pass_if": "no_match"},
        {"type": "python", "criterion": "near", "callable": "checks:cosine"}
        | {"score_range": [-1, 1]},
    ]

    def reply(request):
        n = request.json["n"]
        cosine = [1.0000001, -1.0000001, 1.01][n]
        return {"answer": f"It is {n}0", "content": None, "cosine": cosine, "cut": "\ud83d"}

    project.suite(serve(reply).url, count=3, evaluators=evaluators)
    metrics = project.cli("run", "--json").json["metrics"]
    assert [(metrics[m]["observed"], metrics[m]["passed"]) for m in ("correct", "polite")] == [
        (3, 0),
        (3, 0),
    ]
    assert (metrics["near"]["observed"], metrics["near"]["estimate"]) == (2, 0)


@pytest.mark.parametrize(
    ("settings", "answer", "outcome"),
    [
        (REGEX | {"pattern": "^(a|aa)+$"}, ["a" * 26 + "!"] * 20_000, "missing"),
        (EXACT, "e" + "\u0301\u0323" * 200_000, "failed"),
        (CONTAINS, "1" * 1_000_000, "failed"),
        (CONTAINS, "11," * 100_000, "failed"),
    ],
    ids=["many slow texts", "endless accents", "one long number", "many numbers"],
)
def test_no_answer_can_hang_a_check(settings, answer, outcome):
    started = time.process_time()
    assert grade(settings, {"a": answer}, {"a": "1"}).outcome == outcome
    assert time.process_time() - started < 3
