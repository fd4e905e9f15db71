"""Read a system's reply, which is JSON, plain text or a stream, and find the output in it."""

import json
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, NamedTuple

import httpx

from oloproof.http_client import Reply
from oloproof.media_formats import HEAD_BYTES, format_of
from oloproof.model.errors import MissingEvidenceError
from oloproof.model.values import ABSENT, MAX_NESTING, lookup, parse_json, paths_in
from oloproof.secrets import excerpt
from oloproof.systems.settings import HttpSettings
from oloproof.systems.stream_formats import (
    DONE,
    Event,
    StreamError,
    add_up,
    assemble,
    repeats_itself,
)

END_OF_STREAM = b"data: [DONE]"
_STREAM_TYPES = ("event-stream", "ndjson", "jsonl", "jsonlines", "stream+json")
_TEXT_TYPES = ("text/plain", "text/markdown")
_FAILURE = re.compile(r"(^|^(response|run|stream)[._-])(error|abort(ed)?|failed|cancell?ed)$", re.I)
_STATE_KEYS = ("type", "event", "object", "finish_reason", "finishReason", "done_reason")
_FRAMING_EVENTS = ("metadata", "start", "ping", "done", "end", "close")
_VERCEL_4_LINE = re.compile(r"[0-9a-k]:[\"\[{]")
_VERCEL_4_TYPES = {
    "0": "text-delta",
    "3": "error",
    "9": "tool-call",
    "d": "finish",
    "e": "end-step",
}
_NAMES_A_PIECE = re.compile("delta|token|chunk", re.IGNORECASE)
_NAMES_CALLS = re.compile(r"(tool|function)[_-]?(call|use|invocation)", re.IGNORECASE)
_decode = json.JSONDecoder(parse_float=Decimal).decode


class Content(NamedTuple):
    output: Any
    document: Any
    """The whole reply. For a stream, what its events make together."""


def status_error(reply: Reply) -> MissingEvidenceError:
    summary = f"system returned HTTP {reply.status}"
    if 300 <= reply.status < 400:
        location = excerpt(reply.headers.get("location", "nowhere"))
        detail = f"it points to {location}; use the final address as the URL"
        return MissingEvidenceError("RedirectError", f"{summary}, a redirect", detail)
    detail = reply.describe()
    if wait := reply.headers.get("retry-after"):
        detail += f" (Retry-After: {excerpt(wait, 40)})"
    refused = reply.status < 500 and reply.status not in (401, 403, 407, 408, 429)
    return MissingEvidenceError("RequestError" if refused else "TransientError", summary, detail)


def read_content(reply: Reply, settings: HttpSettings) -> Content:
    if not 200 <= reply.status < 300:
        raise status_error(reply)
    if _is_stream(reply, settings):
        output, document = _read_stream(reply, settings)
    else:
        document = _read_document(reply, may_be_text=not settings.output_path)
        output = lookup(document, settings.output_path)
    if output is ABSENT:
        output = _absent_output(document, settings.output_path or "")
    if settings.parse_json and isinstance(output, str):
        # Text that is not JSON stays text: it is the system's answer, and a wrong one.
        parsed = parse_json(output.encode())
        output = output if parsed is ABSENT else parsed
    return Content(output, document)


def read_state(reply: Reply) -> Any:
    """The whole reply to an `after` request. An empty one is null."""
    if not 200 <= reply.status < 300:
        raise status_error(reply)
    return _read_document(reply, may_be_text=True) if reply.body else None


def _read_document(reply: Reply, may_be_text: bool) -> Any:
    document = parse_json(reply.body)
    if document is ABSENT and b"\0" in (head := reply.body[:HEAD_BYTES]) and format_of(head):
        raise _unusable(reply, "is a media file; to record it, set system.http.media: true")
    # Many servers label their JSON as text, so an object or a list is taken as one.
    is_text = may_be_text and not isinstance(document, dict | list) and reply.status != 204
    if is_text and reply.content_type in _TEXT_TYPES:
        return reply.text
    if document is ABSENT:
        raise _unusable(reply, f"is not JSON, or nests more than {MAX_NESTING} deep")
    if isinstance(document, dict) and _generation_failed(document):
        raise _unusable(reply, "reported an error")
    return document


def _generation_failed(document: dict[str, Any]) -> bool:
    """Whether a reply in one of OpenAI's formats holds only the text from before an error."""
    if document.get("object") == "response":
        return document.get("status") in ("failed", "cancelled")
    return lookup(document, "choices.0.finish_reason") in ("error", "abort")


def _is_stream(reply: Reply, settings: HttpSettings) -> bool:
    content_type = reply.content_type
    if content_type.endswith(_STREAM_TYPES) or "x-vercel-ai-data-stream" in reply.headers:
        return True
    # A service that was asked for a stream may still answer with one JSON document.
    return bool(settings.stream) and (
        "json" not in content_type or parse_json(reply.body) is ABSENT
    )


def _absent_output(document: Any, path: str) -> list[Any]:
    """No tool calls, if that is what `path` asks of a message. Any other absence is an error."""
    if asked := re.fullmatch(r"(?:(.*)\.)?tool_calls(\.\*.*)?", path):
        message = lookup(document, asked[1])
        is_message = isinstance(message, dict) and message.keys() & {"role", "content"}
        if is_message and not _shows_calls(message):
            return []
    known = excerpt(", ".join(paths_in(document)[:40]), 600) or "no keys"
    summary = f'"missing output path {path!r}"'
    raise MissingEvidenceError("KeyError", summary, f"the reply has {known}")


def _shows_calls(message: dict[str, Any]) -> bool:
    """Whether a message has calls under any key, or among the parts of its content."""
    names = [key for key, value in message.items() if value and isinstance(value, dict | list)]
    kinds = lookup(message, "content.*.type")
    names += map(str, kinds) if isinstance(kinds, list) else ()
    return bool(message.get("tool_calls")) or any(map(_NAMES_CALLS.search, names))


def _unusable(reply: Reply, why: str) -> MissingEvidenceError:
    return MissingEvidenceError("ReplyError", f"system reply {why}", reply.describe())


def _read_stream(reply: Reply, settings: HttpSettings) -> Content:
    """The output, or ABSENT, and the document that all of the events make together."""
    try:
        events = _events(reply.body.decode("utf-8-sig", errors="replace"))
        for event in filter(_reports_error, events):
            raise StreamError("reported an error", event.text)
        output, document = _combine(events, settings)
    except StreamError as error:
        shown = excerpt(error.detail) or reply.describe()
        raise MissingEvidenceError("ReplyError", f"system stream {error.summary}", shown) from None
    except (AttributeError, KeyError, TypeError, ValueError, RecursionError):
        raise _unusable(reply, "holds an event of an unexpected shape") from None
    # Encoding and decoding again turns Decimals into floats, and mends split surrogate pairs.
    values = [document] if output is ABSENT else [document, output]
    if (mended := parse_json(json.dumps(values, default=float).encode())) is ABSENT:
        raise _unusable(reply, "holds a broken event")
    return Content(ABSENT if output is ABSENT else mended[1], mended[0])


def _events(body: str) -> list[Event]:
    """Split server-sent events, lines of JSON, or the lines of Vercel's AI SDK 4."""
    if _VERCEL_4_LINE.match(body) or body.lstrip().startswith(("{", '"')):
        read_line = _vercel_4_event if _VERCEL_4_LINE.match(body) else _event
        events = [read_line(line) for line in body.split("\n") if line.strip()]
        is_broken = any(event.data is ABSENT for event in events)
    else:
        events = list(_server_sent_events(body))
        not_json = [event.text for event in events if event.data is ABSENT and event.text != DONE]
        holds_objects = any(event.fields for event in events if event.name not in _FRAMING_EVENTS)
        is_broken = holds_objects and any(text.startswith("{") for text in not_json)
        is_broken |= bool(not_json and not_json[-1] and body.endswith(not_json[-1]))
    if is_broken or not events:
        raise StreamError("holds a broken event" if events else "holds no events")
    return events


def _server_sent_events(body: str) -> Iterator[Event]:
    from httpx_sse import EventSource

    headers = {"content-type": "text/event-stream; charset=utf-8"}
    for sent in EventSource(httpx.Response(200, headers=headers, text=body + "\n\n")).iter_sse():
        yield _event(sent.data, sent.event)
        if sent.data == DONE:
            return


def _event(text: str, name: str = "") -> Event:
    try:
        return Event(name, text, _decode(text))
    except (ValueError, RecursionError):
        return Event(name, text, ABSENT)


def _vercel_4_event(line: str) -> Event:
    """The event that later versions of the SDK send for this line."""
    code, _, text = line.partition(":")
    if (event := _event(text)).data is ABSENT:
        return event
    fields = {"type": _VERCEL_4_TYPES.get(code, code), "delta": event.data}
    return event._replace(data=fields | event.fields)


def _reports_error(event: Event) -> bool:
    fields = event.fields
    states = [event.name, *map(fields.get, _STATE_KEYS)]
    # Beside a type, a status is that of one step, such as a tool's call.
    if "type" not in fields and fields.get("status") in ("error", "failed"):
        return True
    if isinstance(choices := fields.get("choices"), list):
        states += [lookup(choice, "finish_reason") for choice in choices]
    failed = any(isinstance(state, str) and _FAILURE.search(state) for state in states)
    return failed or bool(fields.get("error")) or event.text.startswith("[ERROR]")


def _combine(events: list[Event], settings: HttpSettings) -> tuple[Any, Any]:
    path = settings.output_path
    document = {k: v for event in events for k, v in event.fields.items() if v is not None}
    known = assemble(events)
    if known:
        document |= (known.reply if isinstance(known.reply, dict) else {}) | known.by_event
        for source in (known.by_event, known.reply) if path else (known.reply,):
            output = lookup(source, path)
            if (
                output is not ABSENT
                and settings.stream != "cumulative"
                and not settings.stream_event
            ):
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
    pieces, events = [value for value, _ in found], [event for _, event in found]
    if not pieces:
        return [""] if "" in values else []
    if _closes_with_whole_answer(pieces, events, path):
        return pieces[-1:]
    if len(kinds := {_kind(event, path) for event in events}) > 1:
        names = ", ".join(sorted({name for kind in kinds for name in kind} - {"", "message"}))
        remedy = f"name the one that holds the answer in system.http.stream_event ({names})"
        raise StreamError("has the output path in events of several kinds", remedy)
    return pieces


def _closes_with_whole_answer(pieces: list[Any], events: list[Event], path: str | None) -> bool:
    """Whether the last event, which differs from the one before, repeats all of the text."""
    *earlier, last = pieces
    if not earlier or not all(isinstance(piece, str) for piece in pieces):
        return False
    if _kind(events[-1], path) != _kind(events[-2], path):
        return bool(last == "".join(earlier) or (last == earlier[-1] and repeats_itself(earlier)))
    has_other_keys = events[-1].fields.keys() != events[-2].fields.keys()
    return has_other_keys and len(earlier) > 1 and last == "".join(earlier)


def _is_bare_word(event: Event) -> bool:
    """Whether it is a number or a word such as `true`, which is text as much as it is JSON."""
    return not isinstance(event.data, str | dict | list)


def _kind(event: Event, path: str | None) -> tuple[str, ...]:
    """The names that an event goes by: its own, and those beside the value at `path`."""
    holder = lookup(event.fields, (path or "").rpartition(".")[0])
    names = [event.name, event.fields.get("type"), event.fields.get("event")]
    if isinstance(holder, dict):
        names += [holder.get("type"), "thought" if holder.get("thought") is True else "text"]
    return tuple(name for name in names if isinstance(name, str))


def _join(pieces: list[Any], settings: HttpSettings) -> Any:
    """Put together the pieces of a stream of unknown format, or refuse if that takes a guess."""
    if not pieces:
        return ABSENT
    is_text = any(isinstance(piece, str) for piece in pieces)
    repeats = repeats_itself(pieces)
    if isinstance(settings.stream, str):
        repeats = settings.stream == "cumulative"
    elif repeats is None and isinstance(pieces[0], dict | list) and pieces[0] == pieces[-1]:
        repeats = True
    elif repeats is None and _NAMES_A_PIECE.search(settings.output_path or ""):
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
