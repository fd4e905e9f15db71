"""`tool_calls`: the formats that it reads, and how it matches calls."""

from itertools import combinations, permutations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.evaluators.grading import grade

CALLS = {"type": "tool_calls"}
ARGUMENTS, TEXT = {"city": "Oslo"}, '{"city": "Oslo"}'
WANTED = [{"name": "weather", "arguments": ARGUMENTS}]
CHAT_CALL = {"id": "1", "type": "function", "function": {"name": "weather", "arguments": TEXT}}
CHAT = {"role": "assistant", "content": None, "tool_calls": [CHAT_CALL]}
TOOL_USE = {"type": "tool_use", "id": "1", "name": "weather", "input": ARGUMENTS}
RESPONSE_CALL = {"type": "function_call", "call_id": "1", "name": "weather", "arguments": TEXT}
SAYS = {"role": "assistant", "content": "Hello."}
FORMATS = {
    "chat completion": {"choices": [{"message": CHAT}, {"message": CHAT}]},
    "chat history": [
        {"role": "user", "name": "ann", "content": "Hi"},
        CHAT,
        {"role": "tool", "name": "weather", "content": "Cold"},
        SAYS,
    ],
    "old chat": {"role": "assistant", "function_call": CHAT_CALL["function"]},
    "responses": {
        "object": "response",
        "tools": [{"type": "function", "name": "delete", "parameters": {}}],
        "text": {"format": {"type": "text"}},
        "output": [{"type": "reasoning"}, RESPONSE_CALL, {"type": "function_call_output"}],
    },
    "anthropic": {"role": "assistant", "content": [{"type": "text", "text": "On it"}, TOOL_USE]},
    "anthropic stream": {"content": [{"type": "thinking"}, TOOL_USE]},
    "ollama": {"message": {"tool_calls": [{"function": WANTED[0]}]}},
    "langchain": {
        "type": "ai",
        "content": [TOOL_USE],
        "tool_calls": [{"name": "weather", "args": ARGUMENTS, "type": "tool_call"}],
    },
    "gemini": {
        "candidates": [
            {
                "content": {
                    "role": "model",
                    "parts": [
                        {"text": "On it"},
                        {"functionCall": {"name": "weather", "args": ARGUMENTS}},
                    ],
                }
            }
        ]
    },
    "vercel": [
        {"type": "tool-call", "toolName": "weather", "input": ARGUMENTS},
        {"type": "tool-result"},
    ],
    "gemini stream": {
        "candidates": [
            {"content": {"role": "model", "parts": [{"text": "On it"}]}},
            {"content": {"role": "model", "parts": [{"functionCall": WANTED[0]}]}},
            {"index": 1, "content": {"role": "model", "parts": [{"functionCall": WANTED[0]}]}},
        ]
    },
    "an agent's result": {"type": "result", "tool_calls": WANTED},
    "a call with its result": [WANTED[0] | {"output": {"name": "wind", "parameters": {}}}],
    "plain": WANTED,
    "plain with an answer": {"answer": "Cold", "tool_calls": WANTED},
    "json text": f'[{{"tool": "weather", "args": {TEXT}}}]',
    "conversation": {"last": "Cold", "turns": [CHAT, "Cold"], "state": None},
}


def outcome(settings, output, expected=None):
    return grade(CALLS | settings, output, expected).outcome


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_holds_exactly_the_one_call(name):
    assert outcome({"order": "exact"}, FORMATS[name], WANTED) == "passed"
    assert outcome({"forbidden": "weather"}, FORMATS[name]) == "failed"


@pytest.mark.slow
def test_the_types_of_the_real_sdks_are_read():
    from anthropic.types import ToolUseBlock
    from openai.types.chat import ChatCompletionMessage
    from openai.types.responses import ResponseFunctionToolCall

    made = [
        ChatCompletionMessage(**CHAT),
        ResponseFunctionToolCall(**RESPONSE_CALL),
        ToolUseBlock(**TOOL_USE),
    ]
    assert outcome({"order": "exact"}, [part.model_dump() for part in made], WANTED * 3) == "passed"


@pytest.mark.parametrize(
    ("field", "output"),
    [
        (None, SAYS),
        (None, "Hello."),
        (None, []),
        (None, FORMATS["responses"] | {"output": [SAYS]}),
        (None, {"last": SAYS, "turns": [SAYS], "state": {"actions": ["greeted"]}}),
        ("tool_calls", {"answer": "Hello."}),
        ("tool_calls", {"tool_calls": None}),
        ("choices.0.message.tool_calls", {"choices": [{"message": SAYS}]}),
        ("messages.*.tool_calls", {"messages": [SAYS]}),
    ],
)
def test_no_call_is_an_answer(field, output):
    settings = {"field": field, "expected_field": None}
    assert (outcome(settings, output, []), outcome(settings, output, WANTED)) == (
        "passed",
        "failed",
    )


@pytest.mark.parametrize(
    ("field", "output"),
    [
        (None, {"steps": WANTED}),
        (None, {"text": "Done", "steps": WANTED}),
        (None, {"role": "assistant", "content": "Done", "actions": WANTED}),
        (None, {"message": SAYS, "steps": WANTED}),
        (None, {"message": SAYS, "output": [RESPONSE_CALL]}),
        (None, {"last": "Done", "turns": ["Done"], "state": {"log": WANTED}}),
        (None, {"name": "support", "input": "Hi", "messages": [CHAT]}),
        (None, {"name": "support", "output": [RESPONSE_CALL]}),
        (None, {"name": "support", "text": "Done", "steps": WANTED}),
        (None, {"error": "overloaded"}),
        (None, [{"type": "read_file", "name": "weather", "arguments": {}}]),
        (None, [{"type": "step", "tool": "weather", "args": {}}]),
        (
            None,
            [
                {
                    "name": "weather",
                    "arguments": {},
                    "result": "Cold",
                    "type": "function",
                    "content": "Cold",
                }
            ],
        ),
        (None, {"role": "assistant", "content": '[{"name": "weather", "arguments": {}}]'}),
        ("tool_calls", {"toolCalls": WANTED}),
        ("tool_calls", {"tools_used": ["weather"]}),
        ("choices.0.message.tool_calls", {"error": "overloaded"}),
    ],
)
def test_a_call_in_an_unknown_place_never_passes_as_none(field, output):
    assert outcome({"field": field, "forbidden": ["weather"]}, output) != "passed"


def call(name, **arguments):
    return {"name": name, "arguments": arguments}


@pytest.mark.parametrize(
    ("settings", "made", "wanted", "reason"),
    [
        ({}, [call("a", x={"y": 2})], [call("a", x={"y": 1})], "a: expected x.y 1, got 2"),
        ({}, [call("a", x=1, y=2)], [call("a", x=1)], "a: expected y nothing, got 2"),
        ({}, [call("a", x="1")], [call("a", x=1)], 'a: expected x 1, got "1"'),
        (
            {},
            [{"name": "a", "arguments": '{"x'}],
            [call("a")],
            r'a: expected arguments {}, got "{\"x"',
        ),
        ({}, [call("b")], [call("a", x=1)], 'expected a({"x": 1}), got b'),
        ({}, ["b", "a"], ["a", "b"], "expected a, b, got b, a"),
        ({}, ["a"], [], "expected no call, got a"),
        ({}, [call("a", x=1)], [{"name": "a"}], ""),
        ({"arguments": "subset"}, [call("a", x={"y": 1, "z": 2})], [call("a", x={"y": 1})], ""),
        (
            {"arguments": "subset"},
            [call("a")],
            [call("a", x=None)],
            "a: expected x null, got nothing",
        ),
        ({"arguments": "ignore"}, [call("a", x=2)], [call("a", x=1)], ""),
        ({"max_calls": 1}, ["a", "a"], None, "expected at most 1 calls, got 2: a, a"),
    ],
)
def test_the_reason_says_what_was_expected_and_what_came(settings, made, wanted, reason):
    verdict = grade(CALLS | settings, made, wanted)
    assert (verdict.outcome, verdict.reason) == ("failed" if reason else "passed", reason)


SOME_CALL = st.builds(
    lambda name, keys: call(name, **dict.fromkeys(keys, 1)),
    st.sampled_from("ab"),
    st.sets(st.sampled_from("xy")),
)


@given(st.lists(SOME_CALL, max_size=5), st.lists(SOME_CALL, min_size=1, max_size=3))
def test_each_order_agrees_with_trying_every_assignment(made, wanted):
    def fits(chosen):
        return all(
            one["name"] == own["name"] and one["arguments"].items() <= own["arguments"].items()
            for one, own in zip(wanted, chosen, strict=True)
        )

    truth = {
        "exact": len(made) == len(wanted) and fits(made),
        "subsequence": any(map(fits, combinations(made, len(wanted)))),
        "any": any(map(fits, permutations(made, len(wanted)))),
    }
    for order, passes in truth.items():
        found = outcome({"order": order, "arguments": "subset"}, made, wanted)
        assert found == ("passed" if passes else "failed")
