"""The text evaluators, each on a table of answers."""

import pytest

from oloproof import evaluate

NOTHING = object()
EXACT = {"type": "exact_match", "field": "a"}
CONTAINS = {"type": "contains", "field": "a"}
REGEX = {"type": "regex", "field": "a", "pattern": r"^\d{4}$"}
SCHEMA = {"type": "json_schema", "field": "a", "schema": {"type": "string", "pattern": "^x"}}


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
