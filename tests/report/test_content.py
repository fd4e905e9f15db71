"""A case's content as lines, with the differences marked."""

import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from oloproof.model.run import Metric
from oloproof.report.escape import differing_parts
from oloproof.report.html import Line, compared, conversation, lines_of, rankings_in


def shown(lines, others, limit=1500):
    """Each line's text, with what is marked in brackets."""
    return [
        "".join(f"[{text}]" if differs else text for text, differs in spans)
        for _, spans in compared(lines, others, limit)
    ]


@pytest.mark.parametrize(
    ("text", "other", "marked"),
    [
        ("refund in 30 days by card", "refund in 14 days by post", "refund in [30] days by [card]"),
        ("it is safe", "it is not safe", "it is []safe"),
        ("返金は三十日以内", "返金は十四日以内", "返金は[三]十[]日以内"),
        ("late, and we cannot say", "late and it will come", "late[,] and [we cannot say]"),
        ("the same", "the same", "the same"),
    ],
)
def test_the_words_that_differ_are_marked(text, other, marked):
    assert shown([Line("", text)], [Line("", other)]) == [marked]


@pytest.mark.parametrize("length", [314, 5000, 150_000])
def test_a_difference_at_the_end_of_a_long_answer_stays_in_view(length):
    start, rest = ("lorem ipsum " * length)[:length], {f"key{n}": "x" * 400 for n in range(5)}
    old, new = (lines_of({"answer": f"{start} pay {n} euros", **rest}) for n in (18, 180))
    assert shown(new, old)[0].endswith(" pay [180] euros")
    assert shown(old, new)[0].endswith(" pay [18] euros")
    assert sum(map(len, shown(new, old))) < 2500
    before, after = differing_parts(old[0].text, new[0].text, 160)
    assert (before[-8:], after[-9:]) == ("18 euros", "180 euros")


@given(st.text("ab \n.é", max_size=60), st.text("ab \n.é", max_size=60))
def test_marking_loses_nothing_and_marks_only_unequal_texts(text, other):
    ((_, spans),) = compared([Line("", text)], [Line("", other)], 1500)
    assert "".join(part for part, _ in spans) == text
    assert any(differs for _, differs in spans) == (text != other)


def test_two_long_and_unrelated_texts_are_compared_quickly():
    started = time.process_time()
    (line,) = shown([Line("", "a b " * 50_000)], [Line("", "b a c " * 50_000)])
    assert line.endswith("more characters)")
    assert time.process_time() - started < 2


FUNCTION = {"name": "refund", "arguments": '{"order": 7, "amount": "9.50"}'}
ARGUMENTS = {"amount": "9.50", "order": 7}


@pytest.mark.parametrize(
    "output",
    [
        [{"name": "refund", "arguments": ARGUMENTS}],
        {"role": "assistant", "content": None, "tool_calls": [{"id": "1", "function": FUNCTION}]},
        {"choices": [{"message": {"role": "assistant", "tool_calls": [{"function": FUNCTION}]}}]},
        {"output": [{"type": "function_call", **FUNCTION}]},
        {
            "role": "assistant",
            "content": [{"type": "tool_use", "name": "refund", "input": ARGUMENTS}],
        },
    ],
)
def test_a_tool_call_reads_the_same_in_every_form(output):
    assert lines_of(output) == [Line("call", 'refund(amount="9.50", order=7)', "call")]


def test_a_conversation_reads_as_turns_and_then_its_end_state():
    output = {"last": "Done.", "turns": ["Which one?", "Done."], "state": {"open": 0}}
    assert [line[:2] for line in lines_of(conversation(["Cancel it.", "Order 7."], output))] == [
        ("user", "Cancel it."),
        ("assistant", "Which one?"),
        ("user", "Order 7."),
        ("assistant", "Done."),
        ("state", '{"open": 0}'),
    ]


@pytest.mark.parametrize("wanted", [["b"], "b", '["b", "z"]', {"b": 2, "a": 0}])
def test_passages_read_in_rank_order_with_the_relevant_ones_marked(wanted):
    settings = {"type": "retrieval", "field": "found.hits.*.id", "expected_field": "ids"}
    output = {"answer": "Yes", "found": {"hits": [{"id": "a"}, {"id": "b", "text": "Text"}]}}
    rankings = rankings_in(output, {"ids": wanted}, [Metric("r", "score", "r", "", settings)])
    assert lines_of(output, rankings) == [
        Line("answer", "Yes"),
        Line("found.hits 1", "a", "passage"),
        Line("found.hits 2 · relevant", "b · Text", "passage relevant"),
    ]


@pytest.mark.parametrize(
    ("value", "lines"),
    [
        ({"name": "Ada", "tags": [1, 2]}, [("name", "Ada"), ("tags", "[1, 2]")]),
        ({"role": "admin", "id": 7}, [("role", "admin"), ("id", "7")]),
        ("18", [("", '"18"')]),
        ({}, [("", "{}")]),
    ],
)
def test_other_values_stay_as_they_are(value, lines):
    assert [line[:2] for line in lines_of(value)] == lines
