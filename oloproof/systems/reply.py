"""Read a system's reply: JSON, plain text or server-sent events."""

import codecs
from typing import Any, NamedTuple

import httpx

from oloproof.http_client import Reply
from oloproof.media_formats import HEAD_BYTES, format_of
from oloproof.model.errors import MissingEvidenceError
from oloproof.model.values import ABSENT, MAX_NESTING, lookup, parse_json, paths_in
from oloproof.secrets import excerpt
from oloproof.systems.settings import HttpSettings

END_OF_STREAM = b"data: [DONE]"


class Content(NamedTuple):
    output: Any
    document: Any
    """The whole reply. For a stream, its events merged, later keys winning."""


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
    content_type = reply.content_type
    if content_type == "text/event-stream" or (settings.stream and "json" not in content_type):
        content = _read_events(reply, settings.output_path)
    else:
        document = _read_document(reply, content_type, settings.output_path)
        content = Content(lookup(document, settings.output_path), document)
    if content.output is ABSENT:
        known = excerpt(", ".join(paths_in(content.document)[:30])) or "no keys"
        summary = f'"missing output path {settings.output_path!r}"'
        raise MissingEvidenceError("KeyError", summary, f"the reply has {known}")
    if settings.parse_json and isinstance(content.output, str):
        # Text that is not JSON stays text: it is the system's answer, and a wrong one.
        parsed = parse_json(content.output.encode())
        return content if parsed is ABSENT else content._replace(output=parsed)
    return content


def _unusable(reply: Reply, why: str) -> MissingEvidenceError:
    return MissingEvidenceError("ReplyError", f"system reply {why}", reply.describe())


def _read_document(reply: Reply, content_type: str, output_path: str | None) -> Any:
    document = parse_json(reply.body)
    if (
        document is ABSENT
        and b"\0" in reply.body[:HEAD_BYTES]
        and format_of(reply.body[:HEAD_BYTES])
    ):
        raise _unusable(reply, "is a media file; to record it, set system.http.media: true")
    is_text = content_type in ("text/plain", "text/markdown") and reply.status != 204
    # Many servers label their JSON as text, so an object or a list is taken as one.
    if is_text and not output_path and not isinstance(document, dict | list):
        return reply.text
    if document is ABSENT:
        raise _unusable(reply, f"is not JSON, or nests more than {MAX_NESTING} deep")
    return document


def _read_events(reply: Reply, output_path: str | None) -> Content:
    from httpx_sse import EventSource

    headers = {"content-type": "text/event-stream; charset=utf-8"}
    body = reply.body.removeprefix(codecs.BOM_UTF8) + b"\n\n"
    pieces: list[Any] = []
    merged: dict[str, Any] = {}
    finished = False
    for event in EventSource(httpx.Response(200, headers=headers, content=body)).iter_sse():
        if event.data == "[DONE]":
            finished = True
            break
        data = parse_json(event.data.encode())
        if event.event == "error" or lookup(data, "error") not in (ABSENT, None, False, ""):
            summary = "system stream reported an error"
            raise MissingEvidenceError("ReplyError", summary, excerpt(event.data))
        if isinstance(data, dict):
            merged |= {key: value for key, value in data.items() if value is not None}
            finished |= bool(lookup(data, "choices.0.finish_reason"))
            finished |= data.get("type") in ("message_stop", "response.completed")
        elif output_path and event.data.startswith("{"):
            raise _unusable(reply, "holds a broken event")
        whole = data if isinstance(data, dict) else event.data
        pieces.append(lookup(data, output_path) if output_path else whole)
    if not pieces:
        raise _unusable(reply, "holds no events")
    if not finished and merged.keys() & {"choices", "content_block", "sequence_number"}:
        # These chat protocols mark their end, so its absence means the stream was cut.
        raise _unusable(reply, "stream ended before it was finished")
    return Content(_join(pieces), merged)


def _join(pieces: list[Any]) -> Any:
    """Text arrives in pieces; any other value arrives whole, and the last one stands."""
    values = [piece for piece in pieces if piece is not ABSENT and piece is not None]
    if not values:
        return ABSENT
    return "".join(values) if all(isinstance(value, str) for value in values) else values[-1]
