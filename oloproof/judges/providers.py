"""The chat APIs of OpenAI, Anthropic and compatible servers."""

from base64 import b64encode
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec

from oloproof.files import MB
from oloproof.judges.endpoint import Endpoint, Home
from oloproof.model.errors import MissingEvidenceError
from oloproof.model.values import lookup

MAX_REQUEST_BYTES = 30 * MB


class Attachment(NamedTuple):
    name: str
    mime_type: str
    data: bytes


@dataclass(frozen=True)
class ChatRequest:
    model: str
    instructions: str
    attachments: Sequence[Attachment]
    text: str
    """Sent last: Ollama drops a message's early parts when they overflow its context."""
    schema: dict[str, Any]
    max_tokens: int
    temperature: float | None


class ChatReply(NamedTuple):
    text: str
    unfinished: str
    """Why the text is not a whole answer, if it is not. It holds none of the model's words."""
    input_tokens: Any
    output_tokens: Any


class Provider(NamedTuple):
    home: Home | None
    path: str
    body: Callable[[ChatRequest], dict[str, Any]]
    headers: Callable[[str | None, dict[str, Any]], dict[str, str]]
    """From the key and the body."""
    answer: Callable[[dict[str, Any]], ChatReply]
    optional: dict[str, tuple[bytes, ...]]
    """Fields that some models refuse, each with the words by which a refusal names it."""


CUT_OFF = "was cut off; raise `max_tokens`"
REFUSED = "was a refusal"
UNFINISHED = "did not finish"


class Chat:
    """Which fields a model takes cannot be told from its name, so a refused one is dropped."""

    def __init__(
        self, provider: Provider, endpoint: Endpoint, notice: Callable[[str], None]
    ) -> None:
        self._provider, self._endpoint, self._notice = provider, endpoint, notice
        self._dropped: set[str] = set()

    async def ask(self, question: ChatRequest) -> ChatReply:
        provider, endpoint = self._provider, self._endpoint
        whole = provider.body(question)
        dropped = set(self._dropped)
        while True:
            body = {k: v for k, v in whole.items() if v is not None and k not in dropped}
            headers = {"content-type": "application/json", **provider.headers(endpoint.key, body)}
            reply = await endpoint.post(headers, content=self._encode(body))
            refused = {
                field
                for field, words in provider.optional.items()
                if reply.status in (400, 422) and field in body
                if any(word in reply.body for word in words)
            }
            if not refused:
                break
            dropped |= refused
        document = endpoint.document(reply)
        # Remembered only once it has helped: a refusal may merely have quoted the case.
        for field in sorted(dropped - self._dropped):
            self._notice(f"The {endpoint.peer} does not take `{field}`; asking without it.")
        self._dropped |= dropped
        return provider.answer(document)

    def _encode(self, body: dict[str, Any]) -> bytes:
        content = msgspec.json.encode(body)
        if len(content) > MAX_REQUEST_BYTES:
            summary = f"the request to the judge would be over {MAX_REQUEST_BYTES // MB} MB"
            raise MissingEvidenceError("LimitError", summary)
        return content


HOME = Home("https://api.openai.com/v1", "OPENAI_BASE_URL", "OPENAI_API_KEY")
_OPENAI_ENDINGS = {"stop": "", "length": CUT_OFF, "content_filter": REFUSED}


def bearer(key: str | None) -> dict[str, str]:
    return {"authorization": f"Bearer {key}"} if key else {}


def _part(attachment: Attachment) -> dict[str, Any]:
    data = b64encode(attachment.data).decode()
    if attachment.mime_type.startswith("image/"):
        url = f"data:{attachment.mime_type};base64,{data}"
        return {"type": "image_url", "image_url": {"url": url}}
    audio_format = "mp3" if attachment.mime_type == "audio/mpeg" else "wav"
    return {"type": "input_audio", "input_audio": {"data": data, "format": audio_format}}


def _common(question: ChatRequest) -> dict[str, Any]:
    parts = [
        part
        for attachment in question.attachments
        for part in ({"type": "text", "text": attachment.name}, _part(attachment))
    ]
    content = [*parts, {"type": "text", "text": question.text}] if parts else question.text
    return {
        "model": question.model,
        "messages": [
            {"role": "system", "content": question.instructions},
            {"role": "user", "content": content},
        ],
        "response_format": {
            "type": "json_schema",
            "json_schema": {"name": "verdict", "strict": True, "schema": question.schema},
        },
    }


def _openai_body(question: ChatRequest) -> dict[str, Any]:
    limits = {"max_completion_tokens": question.max_tokens, "temperature": question.temperature}
    return _common(question) | limits


def _compatible_body(question: ChatRequest) -> dict[str, Any]:
    # Ollama knows only the older name of the cap, and samples at 1.0 unless told otherwise.
    limits = {"max_tokens": question.max_tokens, "temperature": question.temperature or 0}
    return _common(question) | limits


def _openai_reply(document: dict[str, Any]) -> ChatReply:
    text, refusal, ending = (
        lookup(document, f"choices.0.{path}")
        for path in ("message.content", "message.refusal", "finish_reason")
    )
    # Some servers give no reason for stopping. A verdict that parses is whole all the same.
    return ChatReply(
        next((words for words in (refusal, text) if words and isinstance(words, str)), ""),
        REFUSED if refusal else _OPENAI_ENDINGS.get(str(ending or "stop"), UNFINISHED),
        lookup(document, "usage.prompt_tokens"),
        lookup(document, "usage.completion_tokens"),
    )


OPENAI = Provider(
    home=HOME,
    path="/chat/completions",
    body=_openai_body,
    headers=lambda key, _: bearer(key),
    answer=_openai_reply,
    optional={
        "temperature": (b"temperature",),
        "response_format": (b"response_format", b"json_schema"),
    },
)
OPENAI_COMPATIBLE = OPENAI._replace(
    home=None,
    body=_compatible_body,
    # vLLM refuses a cap that does not fit in the model's context.
    optional={**OPENAI.optional, "max_tokens": (b"max_tokens",)},
)


_VERSION = "2026-10-21"
_LAST_VERSION_WITH_TEMPERATURE = "2023-06-01"
_ANTHROPIC_ENDINGS = {"end_turn": "", "max_tokens": CUT_OFF, "refusal": REFUSED}


def _image(attachment: Attachment) -> dict[str, Any]:
    data = b64encode(attachment.data).decode()
    source = {"type": "base64", "media_type": attachment.mime_type, "data": data}
    return {"type": "image", "source": source}


def _body(question: ChatRequest) -> dict[str, Any]:
    blocks = [
        block
        for attachment in question.attachments
        for block in ({"type": "text", "text": attachment.name}, _image(attachment))
    ]
    content = [*blocks, {"type": "text", "text": question.text}]
    return {
        "model": question.model,
        "system": question.instructions,
        "messages": [{"role": "user", "content": content}],
        "max_tokens": question.max_tokens,
        "temperature": question.temperature,
        "output_config": {"format": {"type": "json_schema", "schema": question.schema}},
    }


def _headers(key: str | None, body: dict[str, Any]) -> dict[str, str]:
    version = _LAST_VERSION_WITH_TEMPERATURE if "temperature" in body else _VERSION
    return {"x-api-key": key or "", "anthropic-version": version}


def _anthropic_reply(document: dict[str, Any]) -> ChatReply:
    content = document.get("content")
    blocks = content if isinstance(content, list) else []
    return ChatReply(
        "".join(str(lookup(block, "text")) for block in blocks if lookup(block, "type") == "text"),
        _ANTHROPIC_ENDINGS.get(str(document.get("stop_reason")), UNFINISHED),
        lookup(document, "usage.input_tokens"),
        lookup(document, "usage.output_tokens"),
    )


ANTHROPIC = Provider(
    home=Home("https://api.anthropic.com", "ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY"),
    path="/v1/messages",
    body=_body,
    headers=_headers,
    answer=_anthropic_reply,
    optional={
        "temperature": (b"temperature",),
        "output_config": (b"output_config", b"output format", b"structured output"),
    },
)


PROVIDERS = {"openai": OPENAI, "openai_compatible": OPENAI_COMPATIBLE, "anthropic": ANTHROPIC}
