"""Assemble the streams of known services into the reply that each would have sent whole."""

import json
from collections.abc import Callable, Iterable
from decimal import Decimal
from itertools import pairwise
from typing import Any, NamedTuple

from oloproof.model.values import ABSENT, as_text, lookup, parse_json, texts_in

DONE = "[DONE]"
_LABELS = frozenset({"id", "index", "type", "role", "name", "finish_reason", "model_name"})
"""Keys whose value a stream may repeat in every piece."""
_VERCEL_CALLS = ("tool-input-available", "tool-input-error", "tool-call")


class StreamError(Exception):
    """A stream cannot be read whole. Only `detail` may quote it."""

    def __init__(self, summary: str, detail: str = "") -> None:
        self.summary, self.detail = summary, detail


class Event(NamedTuple):
    name: str
    text: str
    data: Any
    """The text as JSON, or ABSENT. Fractions are Decimals, which keep their spelling."""

    @property
    def fields(self) -> dict[str, Any]:
        return self.data if isinstance(self.data, dict) else {}


class Assembled(NamedTuple):
    reply: Any
    by_event: dict[str, Any]
    """The same values under the paths that they have in one event, such as `delta.text`."""


def assemble(events: list[Event]) -> Assembled | None:
    """The whole reply, or None if the format is not known."""
    formats = (_langserve, _openai_chat, _openai_responses, _anthropic, _vercel, _ollama)
    return next(filter(None, (read(events) for read in formats)), None)


def add_up(pieces: Iterable[Any]) -> Any:
    """Join text, extend lists and add objects key by key. Of numbers or flags, the last stands."""
    values = [piece for piece in pieces if piece is not None and piece is not ABSENT]
    kinds = {type(value) for value in values}
    if kinds == {dict}:
        by_key: dict[str, list[Any]] = {}
        for key, child in (item for value in values for item in value.items()):
            by_key.setdefault(key, []).append(child)
        return {
            key: add_up(_once(all_) if key in _LABELS else all_) for key, all_ in by_key.items()
        }
    if kinds == {list}:
        return [item for value in values for item in value]
    if str in kinds and kinds <= {str, int, Decimal}:
        return "".join(map(str, values))
    if kinds <= {int, Decimal, bool}:
        return values[-1] if values else None
    raise StreamError("holds pieces that cannot be joined")


def _once(values: list[Any]) -> list[Any]:
    given = [value for value in values if value not in (None, "")]
    return given[:1] if all(value == given[0] for value in given) else given


def repeats_itself(pieces: list[Any]) -> bool | None:
    """Whether each piece holds all that came before it. None if it could be read either way.

    `1` then `10` may be ten or a hundred and ten, but no model writes `It` then `It is`.
    """
    if not all(_extends(before, after) for before, after in pairwise(pieces)):
        return False
    steps = sum(before != after for before, after in pairwise(pieces))
    words = " ".join(texts_in(pieces[-1])).split()
    return True if len(pieces) == 1 or steps > 1 or (steps and len(words) > 1) else None


def _extends(before: Any, after: Any) -> bool:
    if isinstance(before, dict) and isinstance(after, dict):
        return all(key in after and _extends(value, after[key]) for key, value in before.items())
    if isinstance(before, list) and isinstance(after, list):
        return len(before) <= len(after) and all(map(_extends, before, after))
    return before is None or str(after).startswith(str(before))


def _require_end(ended: object) -> None:
    if not ended:
        raise StreamError("ended before it was finished")


def _of_type(events: list[Event], wanted: Callable[[str], bool]) -> list[dict[str, Any]]:
    return [event.fields for event in events if wanted(str(event.fields.get("type")))]


def _by_index(fragments: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    """Add up the fragments of each choice or tool call."""
    groups: list[list[dict[str, Any]]] = []
    open_groups: dict[Any, list[dict[str, Any]]] = {}
    for fragment in fragments:
        group = open_groups.get(fragment.get("index"))
        if group is None or _starts_another(fragment, group):
            group = open_groups[fragment.get("index")] = []
            groups.append(group)
        group.append(fragment)
    return [add_up(group) for group in groups]


def _starts_another(fragment: dict[str, Any], group: list[dict[str, Any]]) -> bool:
    """Whether it has a new id, or names a tool after a whole call. Some servers give no ids."""
    if fragment.get("id") not in (None, "", group[0].get("id")):
        return True
    function = fragment.get("function") or {}
    if not (name := function.get("name")):
        return False
    pieces = ((part.get("function") or {}).get("arguments") for part in reversed(group))
    last = next((piece for piece in pieces if piece not in (None, "")), "")
    if not str(last).rstrip().endswith("}"):
        return False
    so_far = add_up(part.get("function") for part in group)
    is_whole = parse_json(as_text(so_far["arguments"]).encode(errors="replace")) is not ABSENT
    return is_whole and (name != so_far.get("name") or bool(function.get("arguments")))


def _openai_chat(events: list[Event]) -> Assembled | None:
    chunks = [event.fields for event in events if isinstance(event.fields.get("choices"), list)]
    fragments = [part for chunk in chunks for part in chunk["choices"] if isinstance(part, dict)]
    if not any("delta" in fragment or "text" in fragment for fragment in fragments):
        return None
    choices = _by_index({"index": 0} | fragment for fragment in fragments)
    choices.sort(key=lambda choice: choice["index"])
    _require_end(events[-1].text == DONE or all(c.get("finish_reason") for c in choices))
    for choice in choices:
        if "delta" in choice:
            message: dict[str, Any] = {"content": None} | (choice.pop("delta") or {})
            choice["message"] = message
            if message.get("tool_calls"):
                message["tool_calls"] = _by_index(message["tool_calls"])
    facts = {key: chunk[key] for chunk in chunks for key in ("model", "usage") if chunk.get(key)}
    deltas = [choice | {"delta": choice.get("message")} for choice in choices]
    return Assembled(facts | {"choices": choices}, {"choices": deltas})


def _openai_responses(events: list[Event]) -> Assembled | None:
    parts = _of_type(events, lambda kind: kind.startswith("response."))
    if not parts:
        return None
    _require_end(parts[-1]["type"] == "response.completed")
    # An agent's stream holds one response for each of its steps.
    output: list[Any] = []
    items: list[Any] = []
    for part in parts:
        if part["type"] == "response.output_item.done":
            items.append(part["item"])
        elif part["type"] == "response.completed":
            output, items = [*output, *((part.get("response") or {}).get("output") or items)], []
    response = (parts[-1].get("response") or {}) | {"output": output}
    text = add_up(part["delta"] for part in parts if part["type"] == "response.output_text.delta")
    answer = dict.fromkeys(("delta", "text", "output_text"), text or "")
    return Assembled(response, answer | {"response": response})


def _anthropic(events: list[Event]) -> Assembled | None:
    parts = _of_type(events, lambda kind: kind.startswith(("message_", "content_block_")))
    if not any(part["type"].startswith("content_block_") or "message" in part for part in parts):
        return None
    _require_end(parts[-1]["type"] == "message_stop")
    message: dict[str, Any] = {}
    blocks: list[list[dict[str, Any]]] = []
    open_blocks: dict[Any, list[dict[str, Any]]] = {}
    for part in parts:
        index = part.get("index")
        if part["type"] == "message_start":
            message, open_blocks = part.get("message", {}), {}
        elif part["type"] == "message_delta":
            usage = message.get("usage", {}) | part.get("usage", {})
            message = message | part.get("delta", {}) | {"usage": usage}
        elif part["type"] in ("content_block_start", "content_block_delta"):
            if "content_block" in part or index not in open_blocks:
                open_blocks[index] = [part.get("content_block", {"type": "text"})]
                blocks.append(open_blocks[index])
            open_blocks[index].append(part.get("delta", {}) | {"type": None})
    content = [add_up(block) for block in blocks]
    delta = add_up([{"text": ""}, *(part.get("delta") for part in parts)])
    for block in content:
        if arguments := block.pop("partial_json", None):
            block["input"] = json.loads(arguments)
    message = message | {"content": content}
    return Assembled(message, {"message": message, "delta": delta})


def _vercel(events: list[Event]) -> Assembled | None:
    texts = _of_type(events, lambda kind: kind == "text-delta")
    calls = _of_type(events, lambda kind: kind in _VERCEL_CALLS)
    if not (texts or calls or _of_type(events, lambda kind: kind.endswith("-step"))):
        return None
    _require_end(events[-1].text == DONE or _of_type(events, lambda kind: kind == "finish"))
    keys = ("delta", "textDelta", "text")
    text = add_up(part.get(key) for part in texts for key in keys)
    if texts and text is None:
        return None
    tool_calls = [
        {"name": call["toolName"], "arguments": call.get("input", call.get("args"))}
        for call in calls
    ]
    reply = {"text": text or "", "tool_calls": tool_calls}
    return Assembled(reply, dict.fromkeys(keys, reply["text"]))


def _ollama(events: list[Event]) -> Assembled | None:
    lines = [event.fields for event in events if isinstance(event.fields.get("done"), bool)]
    # Other services mark their end in the same way, so this check comes before the format's.
    _require_end(not lines or lines[-1]["done"])
    if not (lines and "model" in lines[0] and lines[0].keys() & {"message", "response"}):
        return None
    keys = ("message", "response", "thinking")
    added = add_up({key: line[key] for key in keys if key in line} for line in lines)
    return Assembled(lines[-1] | added, {})


def _langserve(events: list[Event]) -> Assembled | None:
    pieces = [event.data for event in events if event.name == "data"]
    framed = events[0].name == "metadata" or events[-1].name == "end"
    if not (pieces and framed) or ABSENT in pieces:
        return None
    _require_end(events[-1].name == "end")
    if isinstance(pieces[0], dict) and pieces[0].keys() & {"ops", "event"}:
        return None  # `/stream_log` and `/stream_events` describe the run, not its output.
    if lookup(pieces[0], "type") == "AIMessageChunk":
        output = add_up(pieces)
        output["tool_calls"] = [
            {"name": call["name"], "args": json.loads(call["args"] or "{}"), "id": call.get("id")}
            for call in _by_index(output.pop("tool_call_chunks", []))
        ]
    else:
        # A JSON parser at the end of a chain sends all that it has read so far.
        output = pieces[-1] if repeats_itself(pieces) else add_up(pieces)
    return Assembled(output, {"output": output})
