"""Read a streamed reply whole: split it into events, look for errors, and join the pieces."""

import json
import re
from decimal import Decimal
from typing import Any

import httpx
from httpx_sse import EventSource

from oloproof.http_client import Reply
from oloproof.model.values import ABSENT, lookup, parse_json
from oloproof.systems.settings import HttpSettings
from oloproof.systems.stream_formats import (
    DONE,
    Event,
    StreamError,
    add_up,
    assemble,
    repeats_itself,
)

_FAILURE = re.compile(r"(^|^(response|run|stream)[._-])(error|abort(ed)?|failed|cancell?ed)$", re.I)
_STATE_KEYS = ("type", "event", "object", "status", "finish_reason", "finishReason", "done_reason")
_FRAMING_EVENTS = ("metadata", "start", "ping", "done", "end", "close")
_VERCEL_4_LINE = re.compile(r"[0-9a-k]:[\"\[{]")


def read_stream(reply: Reply, settings: HttpSettings) -> tuple[Any, Any]:
    """The output, or ABSENT, and the document that all of the events make together."""
    events = _events(reply.body.decode("utf-8-sig", errors="replace"))
    if not events:
        raise StreamError("holds no events")
    for event in events:
        if _reports_error(event):
            raise StreamError("reported an error", event.text)
    try:
        output, document = _combine(events, settings)
    except (AttributeError, KeyError, TypeError, ValueError, RecursionError):
        raise StreamError("holds an event of an unexpected shape") from None
    # Encoding and decoding again turns Decimals into floats, and mends split surrogate pairs.
    values = [document] if output is ABSENT else [document, output]
    if (mended := parse_json(json.dumps(values, default=float).encode())) is ABSENT:
        raise StreamError("holds a broken event")
    return ABSENT if output is ABSENT else mended[1], mended[0]


def _events(body: str) -> list[Event]:
    """Server-sent events up to `[DONE]`, lines of JSON, or the lines of Vercel's AI SDK 4."""
    if _VERCEL_4_LINE.match(body):
        return [_vercel_4_event(line) for line in body.split("\n") if line.strip()]
    if body.lstrip().startswith(("{", '"')):
        events = [_event("", line) for line in body.split("\n") if line.strip()]
        if any(event.data is ABSENT for event in events):
            raise StreamError("holds a broken event")
        return events
    headers = {"content-type": "text/event-stream; charset=utf-8"}
    events = []
    for sent in EventSource(httpx.Response(200, headers=headers, text=body + "\n\n")).iter_sse():
        events.append(_event(sent.event, sent.data))
        if sent.data == DONE:
            break
    is_json = any(event.fields for event in events if event.name not in _FRAMING_EVENTS)
    if is_json and any(event.data is ABSENT and event.text.startswith("{") for event in events):
        raise StreamError("holds a broken event")
    return events


def _event(name: str, text: str) -> Event:
    try:
        return Event(name, text, _decode(text))
    except (ValueError, RecursionError):
        return Event(name, text, ABSENT)


_decode = json.JSONDecoder(parse_float=Decimal).decode


def _vercel_4_event(line: str) -> Event:
    """The event that later versions of the SDK send for this line."""
    code, _, text = line.partition(":")
    event = _event("", text)
    if event.data is ABSENT:
        raise StreamError("holds a broken event")
    kinds = {"0": "text-delta", "3": "error", "9": "tool-call", "d": "finish", "e": "finish-step"}
    return event._replace(data={"type": kinds.get(code, code), "delta": event.data} | event.fields)


def _reports_error(event: Event) -> bool:
    fields = event.fields
    states = [event.name, *map(fields.get, _STATE_KEYS)]
    if isinstance(choices := fields.get("choices"), list):
        states += [lookup(choice, "finish_reason") for choice in choices]
    failed = any(isinstance(state, str) and _FAILURE.search(state) for state in states)
    return failed or bool(fields.get("error"))


def _combine(events: list[Event], settings: HttpSettings) -> tuple[Any, Any]:
    path = settings.output_path
    document = {k: v for event in events for k, v in event.fields.items() if v is not None}
    known = assemble(events)
    if known and isinstance(known.reply, dict):
        document |= known.reply
    if known:
        document |= known.by_event
    if known and settings.stream != "cumulative" and not settings.stream_event:
        # Only a path that says where to look can reach `by_event`.
        for candidate in (known.by_event, known.reply) if path else (known.reply,):
            if (output := lookup(candidate, path)) is not ABSENT:
                return output, document
    return _join(_pieces(events, settings), settings), document


def _pieces(events: list[Event], settings: HttpSettings) -> list[Any]:
    """The values at `output_path`, which must all come from events of one kind."""
    path = settings.output_path
    events = [event for event in events if event.text != DONE]
    if settings.stream_event:
        events = [event for event in events if settings.stream_event in _kind(event, path)]
    elif not path:
        events = [event for event in events if event.name not in _FRAMING_EVENTS]
    if path:
        values = [lookup(event.fields, path) for event in events]
    elif any(event.data is ABSENT for event in events) or all(map(_is_bare_word, events)):
        values = [event.text for event in events]
    else:
        values = [event.data for event in events]
    found = [(v, e) for v, e in zip(values, events, strict=True) if v not in (ABSENT, None, "")]
    pieces = [value for value, _ in found]
    if not pieces:
        return [""] if "" in values else []
    # Some streams close with the whole answer, in an event of another kind or shape.
    *earlier, (last, closing) = found
    if earlier and all(isinstance(piece, str) for piece in pieces):
        before = earlier[-1][1]
        same_shape = closing.fields.keys() == before.fields.keys()
        stands_out = _kind(closing, path) != _kind(before, path)
        if (stands_out or (len(earlier) > 1 and not same_shape)) and last in (
            "".join(pieces[:-1]),
            pieces[-2] if stands_out and repeats_itself(pieces[:-1]) else None,
        ):
            return [last]
    if len(kinds := {_kind(event, path) for _, event in found}) > 1:
        names = ", ".join(sorted({name for kind in kinds for name in kind} - {"", "message"}))
        remedy = f"name the one that holds the answer in system.http.stream_event ({names})"
        raise StreamError("has the output path in events of several kinds", remedy)
    return pieces


def _is_bare_word(event: Event) -> bool:
    return not isinstance(event.data, str | dict | list)


def _kind(event: Event, path: str | None) -> tuple[str, ...]:
    """The names that an event goes by: its own, and those beside the value at `path`."""
    holder = lookup(event.fields, (path or "").rpartition(".")[0])
    names = [event.name, event.fields.get("type"), event.fields.get("event")]
    if isinstance(holder, dict):
        names += [holder.get("type"), "thought" if holder.get("thought") is True else "text"]
    return tuple(name for name in names if isinstance(name, str))


def _join(pieces: list[Any], settings: HttpSettings) -> Any:
    if not pieces:
        return ABSENT
    is_text = any(isinstance(piece, str) for piece in pieces)
    repeats = repeats_itself(pieces)
    if isinstance(settings.stream, str):
        repeats = settings.stream == "cumulative"
    elif repeats is None and not is_text and all(piece == pieces[0] for piece in pieces):
        repeats = isinstance(pieces[0], dict | list) or None
    elif repeats is None and re.search("delta|token|chunk", settings.output_path or "", re.I):
        repeats = False
    if repeats:
        return pieces[-1]
    if repeats is None:
        remedy = "set system.http.stream to `deltas` to join them, or `cumulative` to keep the last"
        raise StreamError("has pieces that may repeat the earlier ones", remedy)
    if is_text or settings.stream == "deltas":
        return add_up(pieces if is_text or isinstance(pieces[0], dict | list) else ["", *pieces])
    remedy = "point system.http.output_path at the text in one event"
    raise StreamError("holds pieces that cannot be joined", remedy)
