"""Ask a chat model one question, whatever its provider's wire format."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec

from oloproof.model.errors import MissingEvidenceError
from oloproof.model.files import MB
from oloproof.providers.endpoint import Endpoint, Home

MAX_REQUEST_BYTES = 30 * MB


class Attachment(NamedTuple):
    name: str
    mime_type: str
    data: bytes


@dataclass(frozen=True)
class Question:
    model: str
    instructions: str
    attachments: Sequence[Attachment]
    text: str
    """Sent last: Ollama drops a message's early parts when they overflow its context."""
    schema: dict[str, Any]
    max_tokens: int
    temperature: float | None


class Answer(NamedTuple):
    text: str
    unfinished: str
    """Why the text is not a whole answer, if it is not. It holds none of the model's words."""
    input_tokens: Any
    output_tokens: Any


class Provider(NamedTuple):
    home: Home | None
    path: str
    body: Callable[[Question], dict[str, Any]]
    headers: Callable[[str | None, dict[str, Any]], dict[str, str]]
    """From the key and the body."""
    answer: Callable[[dict[str, Any]], Answer]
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

    async def ask(self, question: Question) -> Answer:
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
