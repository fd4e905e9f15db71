"""Read a system's reply, which is JSON, plain text or a stream, and find the output in it."""

from typing import Any, NamedTuple

from oloproof.http_client import Reply
from oloproof.media_formats import HEAD_BYTES, format_of
from oloproof.model.errors import MissingEvidenceError
from oloproof.model.values import ABSENT, MAX_NESTING, lookup, parse_json, paths_in
from oloproof.secrets import excerpt
from oloproof.systems.settings import HttpSettings

END_OF_STREAM = b"data: [DONE]"
_STREAM_TYPES = ("event-stream", "ndjson", "jsonl", "jsonlines", "stream+json")
_TEXT_TYPES = ("text/plain", "text/markdown")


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


def _read_stream(reply: Reply, settings: HttpSettings) -> tuple[Any, Any]:
    from oloproof.systems.stream_formats import StreamError
    from oloproof.systems.streams import read_stream

    try:
        return read_stream(reply, settings)
    except StreamError as error:
        summary, *detail = error.args
        shown = excerpt(detail[0]) if detail else reply.describe()
        raise MissingEvidenceError("ReplyError", f"system stream {summary}", shown) from None


def _absent_output(document: Any, path: str) -> list[Any]:
    """No tool calls, if that is what `path` asks of a message. Any other absence is an error."""
    message, _, key = path.partition("tool_calls")
    if message != path and key[:2] in ("", ".*") and message:
        holder = lookup(document, message.rstrip("."))
        if isinstance(holder, dict) and not holder.get("tool_calls"):
            return []
    known = excerpt(", ".join(paths_in(document)[:40]), 600) or "no keys"
    summary = f'"missing output path {path!r}"'
    raise MissingEvidenceError("KeyError", summary, f"the reply has {known}")


def _unusable(reply: Reply, why: str) -> MissingEvidenceError:
    return MissingEvidenceError("ReplyError", f"system reply {why}", reply.describe())
