"""Paths, `when`, `extract`, numbers, and the hints on mechanical failures."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from oloproof import ConfigError, evaluate
from oloproof.model.values import ABSENT, lookup
from tests.evaluators.grading import grade

EXACT, NUMBER = {"type": "exact_match"}, {"type": "number"}
JSON, LAST = EXACT | {"extract": "json"}, NUMBER | {"extract": "last_number"}
AFTER = EXACT | {"extract": "after_reasoning"}


@pytest.mark.parametrize(
    ("value", "path", "found"),
    [
        ({"d": [{"id": 1}, {}, {"id": 2}]}, "d.*.id", [1, 2]),
        ({"d": []}, "d.*.id", []),
        ({"d": [{"name": 1}]}, "d.*.id", ABSENT),
        ([{"c": [{"n": 1}, {"n": 2}]}, {"c": [{"n": 3}]}], "*.c.*.n", [1, 2, 3]),
        ({"arguments": '{"city": ["Oslo"]}'}, "arguments.city.0", "Oslo"),
        ({"text": "not JSON"}, "text.a", ABSENT),
    ],
)
def test_paths(value, path, found):
    assert lookup(value, path) == found


@pytest.mark.parametrize(
    ("settings", "output", "expected", "passes"),
    [
        (EXACT | {"any_of": True}, "NYC", ["New York", "NYC"], True),
        (EXACT | {"any_of": True}, ["New York", "NYC"], ["New York", "NYC"], False),
        (EXACT | {"any_of": True}, "N", "NYC", False),
        (EXACT | {"unordered": True}, [{"a": [2, 1]}, "b "], ["b", {"a": [1.0, 2]}], True),
        (EXACT | {"unordered": True}, [1, 1, 2], [1, 2, 2], False),
        (EXACT | {"unordered": True}, [True], [1], False),
        *((NUMBER, text, 1800, True) for text in (1800.0, "1800", "$1,800.00", "1 800 €", "1.8e3")),
        *((NUMBER, text, 1800, False) for text in ("1.800", "-1800", "1800 or 5", None, [1800])),
        (NUMBER, "1.234,5", "1,234.50", True),
        (NUMBER, "0,125", 0.125, True),
        (NUMBER, "-$5", "−5", True),
        (NUMBER, True, 1, False),
        (NUMBER, "NaN", 1, False),
        (NUMBER, "1e99999999999999999999", 1, False),
        (NUMBER, 9007199254740993, 9007199254740992, False),
        (NUMBER | {"tolerance": 0.1}, 0.4, 0.3, True),
        (NUMBER | {"tolerance": 0.1}, 0.41, 0.3, False),
        (NUMBER | {"relative_tolerance": 0.01}, -101, -100, True),
        (NUMBER | {"relative_tolerance": 0.01}, 0.001, 0, False),
        (LAST, "9 × 2 = 18, so she makes **$18.00**.", 18, True),
        (LAST, "Not 18 but 180", 18, False),
        (LAST, r"\boxed{1{,}080}", 1080, True),
        (LAST, "It fell to -$4", -4, True),
        (LAST, "pages 10-18", 18, True),
        (LAST, "It is 1/2", 2, False),
        (LAST, "It is 3/4", 0.75, True),
        (LAST, "<think>Perhaps 18", 18, False),
        (LAST, "<think>18</think>I do not know.", 18, False),
        (LAST | {"expected_extract": "last_number"}, "18", "9*2=<<9*2=18>>18\n#### 18", True),
        (EXACT | {"extract": "last_number"}, "So 18.", "18", True),
        (JSON, 'Sure!\n```json\n{"a": 1}\n```\nSee [1].', {"a": 1}, True),
        (JSON, 'It is {"a": "}"} as in [1].', {"a": "}"}, True),
        (JSON, '<think>{"a": 1}</think> No idea.', {"a": 1}, False),
        (JSON, '{"b": {"a": 1}, "c": "cut sho', {"a": 1}, False),
        (JSON, '{"b": oops, "c": {"a": 1}}', {"a": 1}, False),
        (JSON, {"a": 1}, {"a": 1}, True),
        (JSON | {"field": "a"}, '```\n{"a": "x"}\n```', {"a": "x"}, True),
        (JSON | {"field": "text.a", "expected_field": None}, {"text": 'So {"a": 2}'}, 2, True),
        (JSON | {"field": "a"}, {"a": "```json\n[1]\n```"}, {"a": [1]}, True),
        (AFTER, "<think>no</think>\nyes", "yes", True),
        (AFTER, "Let me see.</think>yes", "yes", True),
        (AFTER, "<think>yes", "yes", False),
        (EXACT | {"extract": {"pattern": r"Answer: (\w)"}}, "A or B? Answer: B", "B", True),
        (EXACT | {"extract": {"pattern": r"= (\d+)"}}, "x = 7", 7, True),
        (
            {"type": "regex", "pattern": "x", "pass_if": "no_match", "extract": "json"},
            "y",
            0,
            False,
        ),
    ],
)
def test_verdict(settings, output, expected, passes):
    assert grade(settings, output, expected).outcome == ("passed" if passes else "failed")


@given(st.integers(-(10**12), 10**12), st.sampled_from(["{:.2f}", "${:,.2f}", "{:,.2f} €"]))
def test_a_formatted_amount_is_read_back(cents, form):
    text = f"Of the 3 prices, it is {form.format(cents / 100)}."
    assert grade(LAST, text, cents / 100).outcome == "passed"
    assert grade(LAST, text, (cents + 1) / 100).outcome == "failed"


@pytest.mark.parametrize(
    ("settings", "output", "expected", "key"),
    [
        (EXACT, "18", 18, "type: number"),
        (EXACT, "Refund", "refund", "casefold: true"),
        (EXACT, "a", ["a", "b"], "any_of: true"),
        (EXACT, [2, 1], [1, 2], "unordered: true"),
        (EXACT, {"answer": "a"}, "a", "`field`"),
        (EXACT, '```json\n{"a": 1}\n```', {"a": 1}, "extract: json"),
        (EXACT | {"field": "a"}, '```json\n{"a": 1}\n```', {"a": 1}, "extract: json"),
        ({"type": "json_schema", "schema": {"type": "object"}}, "Here: {}", None, "extract: json"),
        (EXACT, "<think>hm</think>a", "a", "extract: after_reasoning"),
        (EXACT, "So 18.", "9*2\n#### 18", "expected_extract: last_number"),
        (NUMBER, "So 18.", 18, "extract: last_number"),
        (EXACT, "It is Lisbon.", "Lisbon", "type: contains"),
        ({"type": "retrieval", "measure": "hit"}, [{"id": "a"}], ["a"], ".*.id"),
    ],
)
def test_a_mechanical_failure_names_the_key_that_mends_it(settings, output, expected, key):
    assert key in grade(settings, output, expected).facts["hint"]


def test_a_wrong_answer_gets_no_hint():
    assert grade(EXACT, "Porto", "Lisbon").facts == {}


def test_when_and_extract_apply_to_a_function_too(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = [True, 0, "x", [1], False, None, "", [], {}]
    dataset = [
        {"input": n, "expected": f"#### {n}", "metadata": {"on": on}} for n, on in enumerate(flags)
    ]
    shared = {"type": "python", "extract": "last_number", "expected_extract": "last_number"}
    result = evaluate(
        system=lambda n: f"It is {n}." if n else "No idea.",
        dataset=[*dataset, {"input": 9}],
        evaluators=[
            shared
            | {
                "criterion": "same",
                "when": "metadata.on",
                "callable": lambda s: s.output == s.expected,
            },
            shared | {"criterion": "score", "callable": lambda s: 5, "score_range": [1, 5]},
        ],
    )
    same = result.metrics["same"]
    assert (same.passed, same.observed, same.excluded) == (3, 4, 6)
    assert result.metrics["score"].estimate == pytest.approx((1 + 9 * 5) / 10)


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        (EXACT | {"when": "output.done"}, "starts with `input`"),
        (EXACT | {"when": "metadata.hrad"}, "Did you mean `metadata.hard`"),
        (EXACT | {"extract": "number"}, "write json, last_number"),
        (EXACT | {"extract": {"pattern": "("}}, "not a valid regular expression"),
        (EXACT | {"expected_extract": "json"}, "case `a` has no JSON"),
        (NUMBER, "case `a` is not a number.*expected_extract"),
        (NUMBER | {"relative_tolerance": 5}, "less than 1"),
        (NUMBER | {"when": "metadata.hard"}, "case `c` could be in thousands"),
        ({"type": "similarity", "method": "embedding"}, "`embedder` go together"),
        ({"type": "retrieval", "measure": "hit"}, "case `b` may be one id or several"),
        ({"type": "tool_calls"}, "case `a` is not a list of calls"),
    ],
)
def test_a_wrong_setting_is_refused_before_any_call(tmp_path, monkeypatch, settings, said):
    monkeypatch.chdir(tmp_path)
    dataset = [{"id": "a", "input": 1, "expected": "#### 18"}] + [
        {"id": name, "input": 1, "expected": text, "metadata": {"hard": True}}
        for name, text in (("b", "1,5"), ("c", "1,500"))
    ]
    with pytest.raises(ConfigError, match=said):
        evaluate(system=str, dataset=dataset, evaluators=[settings | {"criterion": "it"}])


@pytest.mark.slow
@pytest.mark.parametrize("added", [{"when": "expected.answer"}, {"extract": "last_number"}])
def test_adding_when_or_extract_needs_review(project, serve, added):
    url = serve(lambda request: {"answer": request.json["n"]}).url
    project.suite(url)
    assert project.cli("run", "--out", "main.json").code == 0
    project.config(url, evaluators=[EXACT | {"criterion": "correct", "field": "answer"} | added])
    assert project.cli("run", "--baseline", "main.json").code == 4
