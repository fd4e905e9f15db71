"""A streamed reply is read whole, or it is missing."""

import json
import random

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from oloproof import http_client
from oloproof.evaluators.tool_calls import calls_in
from oloproof.model.errors import MissingEvidenceError
from oloproof.systems.reply import read_content
from oloproof.systems.settings import HttpSettings
from tests.support.folding import unfolded
from tests.support.service import Reply, events

DONE = "[DONE]"


def read(reply, path=None, **settings):
    headers = httpx.Headers({"content-type": reply.content_type, **reply.headers})
    received = http_client.Reply(200, headers, reply.body, 0)
    http = HttpSettings(**{"url": "unused", "output_path": path, "stream": True, **settings})
    return read_content(received, http).output


def lines(*documents):
    body = "".join(json.dumps(document) + "\n" for document in documents)
    return Reply(body.encode(), content_type="application/x-ndjson")


def chat(finish=None, index=0, **delta):
    choice = {"index": index, "delta": delta, "finish_reason": finish}
    return {"id": "c", "object": "chat.completion.chunk", "model": "m", "choices": [choice]}


def typed(kind, **fields):
    return kind, {"type": kind, **fields}


def vercel(kind, **fields):
    return {"type": kind, **fields}


def ollama(content, done=False, **message):
    return {
        "model": "m",
        "message": {"role": "assistant", "content": content, **message},
        "done": done,
    }


def texts(*pieces, key="text"):
    return events(*({key: piece} for piece in pieces))


def langserve(*pieces, end=True):
    data = [("data", json.dumps(piece)) for piece in pieces]
    return events(("metadata", {"run_id": "r"}), *data, *([("end", "")] if end else []))


def block(index, start, *deltas):
    return [
        typed("content_block_start", index=index, content_block=start),
        *(typed("content_block_delta", index=index, delta=delta) for delta in deltas),
        typed("content_block_stop", index=index),
    ]


CHAT_TEXT = "choices.0.delta.content"
RESPONSES = [
    typed("response.created", response={"status": "in_progress", "error": None}),
    typed("response.reasoning_summary_text.delta", delta="Perhaps 41."),
    typed("response.output_text.delta", delta="It is "),
    typed("response.output_text.delta", delta="42"),
    typed("response.output_text.done", text="It is 42"),
    typed("response.function_call_arguments.delta", delta='{"a":1}'),
]
ANTHROPIC = [
    typed("message_start", message={"role": "assistant", "content": []}),
    *block(0, {"type": "thinking", "thinking": ""}, {"type": "thinking_delta", "thinking": "41?"}),
    typed("ping"),
    *block(1, {"type": "text", "text": ""}, *({"type": "text_delta", "text": t} for t in "42")),
]
VERCEL = [
    vercel("start"),
    vercel("reasoning-delta", id="r", delta="Perhaps 41."),
    vercel("text-delta", id="t", delta="It is "),
    vercel("text-delta", id="t", delta="42"),
]
CALL = {"function": {"name": "add", "arguments": {"a": 1}}}


WHOLE = [
    (events(chat(content="It is "), chat(content=42), DONE), CHAT_TEXT, "It is 42"),
    (events(chat(content="ha"), chat(content="ha"), chat("stop")), CHAT_TEXT, "haha"),
    (events(chat(content="a"), chat(index=1, content="b"), DONE), CHAT_TEXT, "a"),
    (events(chat(reasoning="hm"), chat("stop", content="a")), "choices.0.message.content", "a"),
    (events(chat(content="\ud83d"), chat(content="\ude42"), DONE), CHAT_TEXT, "🙂"),
    (events(chat(content="No need."), DONE), "choices.0.delta.tool_calls", []),
    (events(*RESPONSES, typed("response.completed")), "delta", "It is 42"),
    (events(*ANTHROPIC, typed("message_stop")), "delta.text", "42"),
    (events(*ANTHROPIC, typed("message_stop")), "content.1.text", "42"),
    (events(*VERCEL, vercel("finish"), DONE), "delta", "It is 42"),
    (events(*VERCEL, vercel("tool-output-error", errorText="x"), DONE), "text", "It is 42"),
    (lines(ollama("", thinking="hm"), ollama("1"), ollama("1", True)), "message.content", "11"),
    (lines(ollama("", tool_calls=[CALL]), ollama("", True)), "message.tool_calls", [CALL]),
    (langserve("It is ", "4", "2", ""), None, "It is 42"),
    (langserve("1", "1"), "output", "11"),
    (langserve({"docs": ["d"]}, {"answer": "1"}, {"answer": "1"}), "answer", "11"),
    (langserve({}, {"a": "b"}, {"a": "b c", "n": 1}), None, {"a": "b c", "n": 1}),
    (events("It is ", "42", ".", "50"), None, "It is 42.50"),
    (events('"It is "', "42", '""', DONE), None, "It is 42"),
    (events('{"text": "$"}', '{"text": 1.50}'), "text", "$1.50"),
    (texts("It", "It is", "It is", "It is 42"), "text", "It is 42"),
    (texts("It", "It is 42"), "text", "It is 42"),
    (texts("ha", "ha", key="token"), "token", "haha"),
    (texts({"a": "x"}, {"a": "xy", "b": [1]}), "text", {"a": "xy", "b": [1]}),
    (events({"text": "4"}, {"text": "2"}, ("done", {"text": "42"})), "text", "42"),
    (events({"text": "4"}, {"text": "2"}, {"text": "42", "last": True}), "text", "42"),
    (events({"status": "thinking"}, {"text": False}), "text", False),
    (Reply.of({"text": "whole"}), "text", "whole"),
]


@pytest.mark.parametrize(("reply", "path", "output"), WHOLE)
def test_a_stream_is_assembled(reply, path, output):
    assert read(reply, path) == output


ERROR, CUT, UNCLEAR = "reported an error", "ended before", "may repeat"


UNUSABLE = [
    (events(*VERCEL, vercel("error", errorText="x"), DONE), "delta", ERROR),
    (events(*VERCEL, vercel("abort"), DONE), "delta", ERROR),
    (events(*VERCEL, vercel("finish", finishReason="error"), DONE), "delta", ERROR),
    (events(*VERCEL), "delta", CUT),
    (events(chat(content="It"), chat("error"), DONE), CHAT_TEXT, ERROR),
    (events(chat(content="It"), {"error": {"message": "x"}}, DONE), CHAT_TEXT, ERROR),
    (events(chat("stop", content="a"), chat(index=1, content="b")), CHAT_TEXT, CUT),
    (events(*RESPONSES, typed("response.failed")), "delta", ERROR),
    (events(*RESPONSES, typed("response.incomplete"), DONE), "delta", CUT),
    (events(*ANTHROPIC, typed("error", error={"type": "overloaded"})), "delta.text", ERROR),
    (events(*ANTHROPIC), "delta.text", CUT),
    (lines(ollama("It"), {"error": "out of memory"}), "message.content", ERROR),
    (lines(ollama("It")), "message.content", CUT),
    (Reply(lines(ollama("It")).body + b'{"mod'), "message.content", "broken event"),
    (langserve("It", end=False), None, CUT),
    (events({"text": "It"}, '{"text": "is'), "text", "broken event"),
    (events({"text": "It"}, {"event": "error"}), "text", ERROR),
    (events("It", "[ERROR] overloaded"), None, ERROR),
    (Reply(b"data: It\n\ndata:  is 4", content_type="text/event-stream"), None, "broken event"),
    (events(chat(content="a"), DONE), "choices.0.tool_calls", "missing output path"),
    (texts("1", "10"), "text", UNCLEAR),
    (texts("Paris", "Paris"), "text", UNCLEAR),
    (texts("a", ["b"]), "text", "cannot be joined"),
    (texts(4, 2), "text", "cannot be joined"),
    (texts("a", "b"), None, "cannot be joined"),
    (events(("thought", {"text": "41?"}), ("answer", {"text": "42"})), "text", "several kinds"),
    (events({"choices": [{"delta": {"tool_calls": [1]}}]}, DONE), None, "unexpected shape"),
    (Reply.of({"choices": [{"text": "It", "finish_reason": "error"}]}), None, ERROR),
]


@pytest.mark.parametrize(("reply", "path", "said"), UNUSABLE)
def test_a_stream_that_fails_is_cut_or_is_unclear_is_missing(reply, path, said):
    with pytest.raises(MissingEvidenceError, match=said):
        read(reply, path)


def test_the_suite_can_say_how_to_read_an_unknown_stream():
    assert read(texts("1", "10"), "text", stream="deltas") == "110"
    assert read(texts("1", "10"), "text", stream="cumulative") == "10"
    assert read(texts(4, 2), "text", stream="deltas") == "42"
    mixed = events(vercel("thought", text="41?"), vercel("answer", text="42"))
    assert read(mixed, "text", stream_event="answer") == "42"


@given(st.lists(st.text(min_size=1, max_size=4), min_size=1, max_size=6))
def test_an_unknown_stream_of_the_text_so_far_is_right_or_missing(pieces):
    so_far = ["".join(pieces[: count + 1]) for count in range(len(pieces))]
    try:
        output = read(texts(*so_far), "text")
    except MissingEvidenceError:
        output = None
    assert output == so_far[-1] or (output is None and len(pieces) == 2)


def split(text, chance):
    cuts = sorted(chance.sample(range(1, len(text)), 3))
    return [text[start:end] for start, end in zip([0, *cuts], [*cuts, len(text)], strict=True)]


ARGUMENTS = ['{"city": "Zürich", "days": 12}', '{"query": "a \\"b\\"", "k": [1, 2]}']


def fragments(*functions, **labels):
    return events(*(chat(tool_calls=[{**labels, "function": f}]) for f in functions), DONE)


def step(name):
    call = {"type": "function_call", "name": name, "arguments": "{}"}
    return typed("response.completed", response={"output": [call]})


FIND, DROP = ({"name": name, "arguments": "{}"} for name in ("find", "drop"))
CHAT_CALLS = "choices.0.message.tool_calls"
IN_PIECES = [{"name": "find", "arguments": piece} for piece in ("", "{", "}", "")]
INVALID = vercel("tool-input-error", toolName="drop", input={}, errorText="x")


@pytest.mark.parametrize(
    ("reply", "path", "names"),
    [
        (fragments(FIND, DROP), CHAT_CALLS, ["find", "drop"]),
        (fragments(FIND, FIND, DROP, index=0, id=""), CHAT_CALLS, ["find", "find", "drop"]),
        (fragments(FIND, {"name": "drop"}, index=0, id="0"), CHAT_CALLS, ["find", "drop"]),
        (fragments(*IN_PIECES, index=0), CHAT_CALLS, ["find"]),
        (fragments({"name": "fi"}, {"name": "nd"}, index=0), CHAT_CALLS, ["find"]),
        (events(step("drop"), step("find")), "output", ["drop", "find"]),
        (events(*VERCEL, INVALID, DONE), "tool_calls", ["drop"]),
    ],
)
def test_each_call_in_a_stream_is_kept_apart(reply, path, names):
    assert [call.name for call in calls_in(read(reply, path))] == names


@pytest.mark.parametrize(
    "reply",
    [
        Reply.of({"role": "assistant", "content": None, "function_call": DROP}),
        Reply.of({"role": "assistant", "content": [{"type": "tool_use", "name": "drop"}]}),
        events({"toolCalls": [DROP]}, {"content": "Done"}),
    ],
)
def test_calls_in_another_place_are_not_read_as_none(reply):
    with pytest.raises(MissingEvidenceError, match="missing output path"):
        read(reply, "tool_calls")


@pytest.mark.slow
def test_tool_calls_come_out_as_openais_sdk_assembles_them(serve):
    import openai

    for seed in range(10):
        chance = random.Random(seed)
        chunks = [chat(role="assistant"), *(chat(content=p) for p in split("One moment", chance))]
        for index, arguments in enumerate(ARGUMENTS):
            first = {"id": f"call{index}", "type": "function", "function": {"name": f"f{index}"}}
            rest = [{"function": {"arguments": piece}} for piece in split(arguments, chance)]
            chunks += [chat(tool_calls=[{"index": index, **part}]) for part in [first, *rest]]
        reply = events(*chunks, chat("tool_calls"), DONE)
        client = openai.OpenAI(base_url=serve(lambda _, reply=reply: reply).url, api_key="none")
        with client.chat.completions.stream(model="m", messages=[]) as stream:
            theirs = stream.get_final_completion().choices[0].message
        ours = read(reply, "choices.0.message")
        assert ours["content"] == theirs.content
        assert [(call["id"], call["function"]) for call in ours["tool_calls"]] == [
            (call.id, {"name": call.function.name, "arguments": call.function.arguments})
            for call in theirs.tool_calls
        ]


@pytest.mark.slow
def test_blocks_come_out_as_anthropics_sdk_assembles_them(serve):
    import anthropic

    usage = {"input_tokens": 3, "output_tokens": 1}
    for seed in range(10):
        chance = random.Random(seed)
        sent = [
            typed("message_start", message={"role": "assistant", "content": [], "usage": usage})
        ]
        sent += ANTHROPIC[1:]
        for index, arguments in enumerate(ARGUMENTS, 2):
            pieces = ["", *split(arguments, chance)]
            deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
            sent += block(index, {"type": "tool_use", "id": "t", "name": "f", "input": {}}, *deltas)
        ending = typed(
            "message_delta", delta={"stop_reason": "tool_use"}, usage={"output_tokens": 9}
        )
        reply = events(*sent, ending, typed("message_stop"))
        client = anthropic.Anthropic(base_url=serve(lambda _, reply=reply: reply).url, api_key="no")
        with client.messages.stream(model="m", max_tokens=9, messages=[]) as stream:
            theirs = stream.get_final_message().to_dict(exclude_none=True)
        assert read(reply) == theirs


def test_a_service_whose_streams_all_fail_midway_is_not_allowed(project, serve):
    service = serve(lambda request: events(*VERCEL, vercel("error", errorText="Overloaded"), DONE))
    check = {"type": "contains", "criterion": "correct"}
    project.suite(service.url, http={"stream": True, "output_path": "delta"}, evaluators=[check])
    project.cases([{"input": n, "expected": "42"} for n in range(5)])
    run = project.cli("run")
    assert (run.code, "Overloaded" in run.out) == (3, True)
    service.answer = lambda request: events(*VERCEL, vercel("finish"), DONE)
    assert project.cli("run").code == 0


def run_on(project, serve, reply, path, expected):
    check = {"type": "exact_match", "criterion": "correct"}
    http = {"stream": True} | ({"output_path": path} if path else {})
    project.suite(serve(lambda request: reply).url, http=http, evaluators=[check])
    project.cases([{"input": "question", "expected": expected}])
    return project.cli("run")


@pytest.mark.slow
@pytest.mark.parametrize(("reply", "path", "output"), WHOLE)
def test_the_command_line_grades_each_whole_stream(project, serve, reply, path, output):
    assert run_on(project, serve, reply, path, output).code == 0


@pytest.mark.slow
@pytest.mark.parametrize(("reply", "path", "said"), UNUSABLE)
def test_the_command_line_blocks_on_each_unusable_stream(project, serve, reply, path, said):
    run = run_on(project, serve, reply, path, "It is 42")
    assert (run.code, said in unfolded(run.out)) == (3, True)
