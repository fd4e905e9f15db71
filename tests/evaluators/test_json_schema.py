"""`json_schema`: the standard's features, within a time limit."""

import time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from oloproof.evaluators import json_schema
from oloproof.evaluators.search import TimeLimit
from tests.evaluators.grading import grade

DRAFT_7 = "http://json-schema.org/draft-07/schema#"
DRAFT_2019 = "https://json-schema.org/draft/2019-09/schema"
DRAFT_2020 = "https://json-schema.org/draft/2020-12/schema"
LETTERS = r"^\p{Letter}+$"
UNEVALUATED = {"allOf": [{"patternProperties": {LETTERS: True}}], "unevaluatedProperties": False}


def outcome(schema, value):
    return grade({"type": "json_schema", "schema": schema}, value).outcome


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        ({"pattern": LETTERS}, "Ünï", "a1"),
        ({"patternProperties": {LETTERS: True}, "additionalProperties": False}, {"é": 1}, {"1": 1}),
        (UNEVALUATED, {"é": 1}, {"1": 1}),
        (UNEVALUATED | {"$schema": DRAFT_2019}, {"é": 1}, {"1": 1}),
        ({"$ref": DRAFT_2020}, {"type": "string"}, {"properties": {"a": {"type": 5}}}),
        ({"$schema": DRAFT_7, "items": {"$ref": DRAFT_7}}, [{"minimum": 1}], [{"minimum": "a"}]),
        ({"items": {"$schema": DRAFT_7, "$id": "urn:a", "pattern": LETTERS}}, ["é"], ["1"]),
        ({"$schema": DRAFT_7, "pattern": LETTERS, "items": {"$ref": "#"}}, [["é"]], [["1"]]),
    ],
)
def test_patterns_and_references(schema, valid, invalid):
    assert (outcome(schema, valid), outcome(schema, invalid)) == ("passed", "failed")


SMALL_JSON = st.recursive(
    st.sampled_from([None, True, False, 0, 1, 1.0, "1"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=3,
)


@given(SMALL_JSON, SMALL_JSON)
def test_two_items_are_unique_unless_the_library_finds_them_equal(one, other):
    equal = Draft202012Validator({"const": one}).is_valid(other)
    assert outcome({"uniqueItems": True}, [one, other]) == ("failed" if equal else "passed")


def test_many_objects_are_told_apart_quickly():
    objects, started = [{"n": n} for n in range(20_000)], time.process_time()
    assert outcome({"uniqueItems": True}, objects) == "passed"
    assert outcome({"uniqueItems": True}, [*objects, {"n": 7.0}]) == "failed"
    assert outcome({"$ref": DRAFT_2020}, {"required": objects}) == "failed"
    assert time.process_time() - started < 5


def nested(depth):
    return [nested(depth - 1)] if depth else 1


SLOW_PATTERN, SLOW_TEXT = "^(a|aa)+$", "a" * 80 + "!"
BRANCH = {"type": "array", "items": {"$ref": "#"}}


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"anyOf": [BRANCH, BRANCH]}, nested(60)),
        ({"pattern": SLOW_PATTERN}, SLOW_TEXT),
        ({"unevaluatedProperties": False, "patternProperties": {SLOW_PATTERN: {}}}, {SLOW_TEXT: 1}),
    ],
)
def test_endless_validation_leaves_the_case_missing(monkeypatch, schema, value):
    monkeypatch.setattr(json_schema, "TimeLimit", lambda _, summary: TimeLimit(0.1, summary))
    assert grade({"type": "json_schema", "schema": schema}, value).failure.kind == "TimeoutError"


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        ({"pattern": r"^\p{Letter}+$"}, "Größe", "G1"),
        ({"$schema": DRAFT_7, "allOf": [{"$ref": DRAFT_7}]}, {"type": "string"}, {"type": 7}),
        ({"uniqueItems": True}, [{"n": n} for n in range(20_000)], [{"n": 1}, {"n": 1}]),
    ],
    ids=["letters", "metaschema", "unique"],
)
def test_through_the_command_line(project, serve, schema, valid, invalid):
    check = {"type": "json_schema", "criterion": "correct", "schema": schema}
    service = serve(lambda request: (valid, invalid)[request.json["n"]])
    project.suite(service.url, 2, evaluators=[check])
    run = project.cli("run")
    assert (run.code, "\nFailed: c1\n" in run.out, "0 missing" in run.out) == (1, True, True)
