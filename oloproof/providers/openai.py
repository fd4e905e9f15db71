"""OpenAI's chat completions, and the servers that copy them."""

from base64 import b64encode
from typing import Any

from oloproof.model.values import lookup
from oloproof.providers import chat
from oloproof.providers.chat import Answer, Attachment, Provider, Question
from oloproof.providers.endpoint import Home

HOME = Home("https://api.openai.com/v1", "OPENAI_BASE_URL", "OPENAI_API_KEY")
_ENDINGS = {"stop": "", "length": chat.CUT_OFF, "content_filter": chat.REFUSED}


def bearer(key: str | None) -> dict[str, str]:
    return {"authorization": f"Bearer {key}"} if key else {}


def _part(attachment: Attachment) -> dict[str, Any]:
    data = b64encode(attachment.data).decode()
    if attachment.mime_type.startswith("image/"):
        url = f"data:{attachment.mime_type};base64,{data}"
        return {"type": "image_url", "image_url": {"url": url}}
    audio_format = "mp3" if attachment.mime_type == "audio/mpeg" else "wav"
    return {"type": "input_audio", "input_audio": {"data": data, "format": audio_format}}


def _common(question: Question) -> dict[str, Any]:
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


def _openai_body(question: Question) -> dict[str, Any]:
    limits = {"max_completion_tokens": question.max_tokens, "temperature": question.temperature}
    return _common(question) | limits


def _compatible_body(question: Question) -> dict[str, Any]:
    # Ollama knows only the older name of the cap, and samples at 1.0 unless told otherwise.
    limits = {"max_tokens": question.max_tokens, "temperature": question.temperature or 0}
    return _common(question) | limits


def _answer(document: dict[str, Any]) -> Answer:
    text, refusal, ending = (
        lookup(document, f"choices.0.{path}")
        for path in ("message.content", "message.refusal", "finish_reason")
    )
    # Some servers give no reason for stopping. A verdict that parses is whole all the same.
    return Answer(
        next((words for words in (refusal, text) if words and isinstance(words, str)), ""),
        chat.REFUSED if refusal else _ENDINGS.get(str(ending or "stop"), chat.UNFINISHED),
        lookup(document, "usage.prompt_tokens"),
        lookup(document, "usage.completion_tokens"),
    )


OPENAI = Provider(
    home=HOME,
    path="/chat/completions",
    body=_openai_body,
    headers=lambda key, _: bearer(key),
    answer=_answer,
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
