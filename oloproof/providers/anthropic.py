"""Anthropic's Messages API."""

from base64 import b64encode
from typing import Any

from oloproof.model.values import lookup
from oloproof.providers import chat
from oloproof.providers.chat import Answer, Attachment, Provider, Question
from oloproof.providers.endpoint import Home

_VERSION = "2026-10-21"
_LAST_VERSION_WITH_TEMPERATURE = "2023-06-01"
_ENDINGS = {"end_turn": "", "max_tokens": chat.CUT_OFF, "refusal": chat.REFUSED}


def _image(attachment: Attachment) -> dict[str, Any]:
    data = b64encode(attachment.data).decode()
    source = {"type": "base64", "media_type": attachment.mime_type, "data": data}
    return {"type": "image", "source": source}


def _body(question: Question) -> dict[str, Any]:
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


def _answer(document: dict[str, Any]) -> Answer:
    content = document.get("content")
    blocks = content if isinstance(content, list) else []
    return Answer(
        "".join(str(lookup(block, "text")) for block in blocks if lookup(block, "type") == "text"),
        _ENDINGS.get(str(document.get("stop_reason")), chat.UNFINISHED),
        lookup(document, "usage.input_tokens"),
        lookup(document, "usage.output_tokens"),
    )


ANTHROPIC = Provider(
    home=Home("https://api.anthropic.com", "ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY"),
    path="/v1/messages",
    body=_body,
    headers=_headers,
    answer=_answer,
    optional={
        "temperature": (b"temperature",),
        "output_config": (b"output_config", b"output format", b"structured output"),
    },
)
