"""The chat and embedding APIs of OpenAI, Anthropic and compatible servers."""

import asyncio
from base64 import b64encode
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec

from oloproof.evaluators.base import GradingContext
from oloproof.files import MB
from oloproof.judges.endpoint import OPENAI_DEFAULTS, Defaults, Endpoint, ModelSettings, token_count
from oloproof.judges.prompts import CHARACTERS_PER_TOKEN, TOKENS_PER_ATTACHMENT
from oloproof.model.case import Usage
from oloproof.model.errors import MissingEvidenceError
from oloproof.model.values import lookup
from oloproof.secrets import pseudonymise
from oloproof.settings import Settings

MAX_REQUEST_BYTES = 30 * MB
_VECTORS_REMEMBERED = 2000
_TEXTS_PER_REQUEST = 32
_CHARACTERS_PER_REQUEST = 32_000

_CUT_OFF = "was cut off; raise `max_tokens`"
_REFUSED = "was a refusal"
_UNFINISHED = "did not finish"


class Attachment(NamedTuple):
    name: str
    mime_type: str
    data: bytes


class ChatRequest(NamedTuple):
    model: str
    instructions: str
    schema: dict[str, Any]
    max_tokens: int
    temperature: float | None
    attachments: Sequence[Attachment] = ()
    text: str = ""
    """It is sent last, because Ollama drops the first parts of a message that is too long."""


class ChatReply(NamedTuple):
    text: str
    unfinished: str
    """Why the text is not a whole answer, if it is not. It holds none of the model's words."""
    usage: Usage


class Provider(NamedTuple):
    """How one API is addressed, asked and read."""

    defaults: Defaults | None
    path: str
    body: Callable[[ChatRequest], dict[str, Any]]
    headers: Callable[[Endpoint, dict[str, Any]], dict[str, str]]
    read: Callable[[dict[str, Any]], ChatReply]
    optional: dict[str, tuple[bytes, ...]]
    """Fields that some models refuse, each with the words by which a refusal points to it."""


class Chat:
    """Asks a model. A field that it refuses is dropped, since its name does not say which."""

    def __init__(self, provider: Provider, endpoint: Endpoint) -> None:
        self._provider, self._endpoint = provider, endpoint
        self._dropped: set[str] = set()

    async def ask(self, request: ChatRequest) -> ChatReply:
        calls = self._endpoint.calls
        async with calls.turn():
            reply = self._provider.read(await self._send(self._provider.body(request)))
            characters = len(request.instructions) + len(request.text) + len(reply.text)
            attached = TOKENS_PER_ATTACHMENT * len(request.attachments)
            calls.spend(reply.usage.tokens or characters // CHARACTERS_PER_TOKEN + attached)
        return reply

    async def _send(self, whole: dict[str, Any]) -> dict[str, Any]:
        provider, endpoint, dropped = self._provider, self._endpoint, set(self._dropped)
        while True:
            body = {k: v for k, v in whole.items() if v is not None and k not in dropped}
            headers = {"content-type": "application/json", **provider.headers(endpoint, body)}
            reply = await endpoint.post(headers, content=_encode(body))
            refused = {
                name
                for name, words in provider.optional.items()
                if reply.status in (400, 422) and name in body
                if any(word in reply.body for word in words)
            }
            if not refused:
                break
            dropped |= refused
        document = endpoint.document(reply)
        # A drop is remembered only once it has helped: the refusal may just have quoted the case.
        for name in sorted(dropped - self._dropped):
            endpoint.notice(f"The {endpoint.peer} does not take `{name}`; asking without it.")
        self._dropped |= dropped
        return document


def _encode(body: dict[str, Any]) -> bytes:
    content = msgspec.json.encode(body)
    if len(content) > MAX_REQUEST_BYTES:
        summary = f"the request to the judge would be over {MAX_REQUEST_BYTES // MB} MB"
        raise MissingEvidenceError("LimitError", summary)
    return content


def _parts(request: ChatRequest, encode: Callable[[str, str], dict[str, Any]]) -> list[Any]:
    """Each attachment after its name, then the text. `encode` takes a MIME type and base64."""
    parts: list[dict[str, Any]] = []
    for name, mime_type, data in request.attachments:
        parts += [{"type": "text", "text": name}, encode(mime_type, b64encode(data).decode())]
    return [*parts, {"type": "text", "text": request.text}]


def _text_of(content: Any) -> str:
    """The text of a message, whether it is a string or a list of parts. Thinking is left out."""
    if isinstance(content, list):
        parts = (part for part in content if lookup(part, "type") in ("text", "output_text"))
        return "".join(_text_of(part.get("text")) for part in parts if isinstance(part, dict))
    return content if isinstance(content, str) else ""


_OPENAI_ENDINGS = {
    **dict.fromkeys(("stop", "eos", "eos_token", "end_turn", "complete"), ""),
    **dict.fromkeys(("length", "max_tokens", "model_length"), _CUT_OFF),
    "content_filter": _REFUSED,
}


def _openai_attachment(mime_type: str, data: str) -> dict[str, Any]:
    if mime_type.startswith("image/"):
        return {"type": "image_url", "image_url": {"url": f"data:{mime_type};base64,{data}"}}
    audio_format = "mp3" if mime_type == "audio/mpeg" else "wav"
    return {"type": "input_audio", "input_audio": {"data": data, "format": audio_format}}


def _openai_body(request: ChatRequest) -> dict[str, Any]:
    content = _parts(request, _openai_attachment) if request.attachments else request.text
    return {
        "model": request.model,
        "messages": [
            {"role": "system", "content": request.instructions},
            {"role": "user", "content": content},
        ],
        "response_format": {
            "type": "json_schema",
            "json_schema": {"name": "verdict", "strict": True, "schema": request.schema},
        },
        "max_completion_tokens": request.max_tokens,
        "temperature": request.temperature,
    }


def _compatible_body(request: ChatRequest) -> dict[str, Any]:
    # Ollama knows only the older name of the cap, and samples at 1.0 unless told otherwise.
    body = _openai_body(request) | {"temperature": request.temperature or 0}
    body["max_tokens"] = body.pop("max_completion_tokens")
    return body


def _openai_reply(document: dict[str, Any]) -> ChatReply:
    content, refusal, ending = (
        lookup(document, f"choices.0.{path}")
        for path in ("message.content", "message.refusal", "finish_reason")
    )
    # Some servers give no reason for stopping. A verdict that parses is whole all the same.
    unfinished = _OPENAI_ENDINGS.get(str(ending or "stop").lower(), _UNFINISHED)
    usage = Usage(1, *(token_count(document, f"{n}_tokens") for n in ("prompt", "completion")))
    if refusal:
        return ChatReply(_text_of(refusal), _REFUSED, usage)
    return ChatReply(_text_of(content), unfinished, usage)


_ANTHROPIC_VERSION = "2026-10-21"
_LAST_ANTHROPIC_VERSION_WITH_TEMPERATURE = "2023-06-01"
_ANTHROPIC_ENDINGS = {"end_turn": "", "max_tokens": _CUT_OFF, "refusal": _REFUSED}


def _anthropic_image(mime_type: str, data: str) -> dict[str, Any]:
    return {"type": "image", "source": {"type": "base64", "media_type": mime_type, "data": data}}


def _anthropic_body(request: ChatRequest) -> dict[str, Any]:
    return {
        "model": request.model,
        "system": request.instructions,
        "messages": [{"role": "user", "content": _parts(request, _anthropic_image)}],
        "max_tokens": request.max_tokens,
        "temperature": request.temperature,
        "output_config": {"format": {"type": "json_schema", "schema": request.schema}},
    }


def _anthropic_headers(endpoint: Endpoint, body: dict[str, Any]) -> dict[str, str]:
    version = _ANTHROPIC_VERSION
    if "temperature" in body:
        version = _LAST_ANTHROPIC_VERSION_WITH_TEMPERATURE
    return {"x-api-key": endpoint.key or "", "anthropic-version": version}


def _anthropic_reply(document: dict[str, Any]) -> ChatReply:
    return ChatReply(
        _text_of(document.get("content")),
        _ANTHROPIC_ENDINGS.get(str(document.get("stop_reason")), _UNFINISHED),
        Usage(1, token_count(document, "input_tokens"), token_count(document, "output_tokens")),
    )


_OPENAI = Provider(
    defaults=OPENAI_DEFAULTS,
    path="/chat/completions",
    body=_openai_body,
    headers=lambda endpoint, _: endpoint.openai_headers,
    read=_openai_reply,
    optional={
        "temperature": (b"temperature",),
        "response_format": (b"response_format", b"json_schema"),
    },
)
PROVIDERS = {
    "openai": _OPENAI,
    "openai_compatible": _OPENAI._replace(
        defaults=None,
        body=_compatible_body,
        # vLLM refuses a cap that does not fit in the model's context beside the prompt.
        optional={**_OPENAI.optional, "max_tokens": (b"max_tokens", b"maximum context length")},
    ),
    "anthropic": Provider(
        defaults=Defaults("https://api.anthropic.com", "ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY"),
        path="/v1/messages",
        body=_anthropic_body,
        headers=_anthropic_headers,
        read=_anthropic_reply,
        optional={
            "temperature": (b"temperature",),
            "output_config": (b"output_config", b"output format", b"structured output"),
        },
    ),
}


class _Embedding(msgspec.Struct):
    embedding: list[float]
    index: int = 0


Vectors = dict[str, list[float]]
"""By text."""


@dataclass
class _Batch:
    """The texts that go into one request."""

    texts: list[str]
    vectors: Vectors = field(default_factory=dict)
    """Empty if the request failed."""
    ended: asyncio.Event = field(default_factory=asyncio.Event)


class _Embedder:
    """Gives a vector for each text, through an OpenAI-compatible `/embeddings`.

    Cases that are waiting for a turn share a request. The first of them bears its whole cost.
    """

    def __init__(self, block: Settings, tools: GradingContext) -> None:
        settings = ModelSettings.model_construct(**block.model_dump())
        self._model = settings.model
        self._endpoint = Endpoint("embedder", "/embeddings", settings, tools)
        self._remembered: Vectors = {}
        self._waiting: _Batch | None = None
        self._most_texts = _TEXTS_PER_REQUEST

    async def __call__(self, texts: Sequence[str]) -> tuple[list[list[float]], Usage]:
        found = {text: self._remembered[text] for text in texts if text in self._remembered}
        usage = Usage()
        if new := [text for text in texts if text not in found]:
            vectors, usage = await self._ask(new)
            found |= {text: vectors[text] for text in new}
            if len(self._remembered) < _VECTORS_REMEMBERED:
                self._remembered |= found
        return [found[text] for text in texts], usage

    async def _ask(self, texts: list[str]) -> tuple[Vectors, Usage]:
        batch, usage = self._waiting, Usage()
        if batch and self._may_share([*batch.texts, *texts]):
            batch.texts += texts
            await batch.ended.wait()
        else:
            batch = _Batch(list(texts))
            usage = await self._send_when_due(batch)
        if batch.vectors:
            return batch.vectors, usage
        # Ask alone after a shared request has failed, so that one bad text costs only its case.
        async with self._endpoint.calls.turn():
            return await self._request(texts)

    def _may_share(self, texts: list[str]) -> bool:
        # A budget takes each call to cost no more than the largest so far.
        fits = len(texts) <= self._most_texts and sum(map(len, texts)) <= _CHARACTERS_PER_REQUEST
        return fits and self._endpoint.calls.budget is None

    async def _send_when_due(self, batch: _Batch) -> Usage:
        """Let other cases join the batch until its turn comes, and then send it."""
        own_count, usage = len(batch.texts), Usage()
        self._waiting = batch
        try:
            async with self._endpoint.calls.turn():
                if self._waiting is batch:
                    self._waiting = None
                batch.vectors, usage = await self._request(batch.texts)
        except MissingEvidenceError:
            if len(batch.texts) == own_count:
                raise
            # The server may take fewer texts at a time.
            self._most_texts = min(self._most_texts, len(batch.texts) // 2)
        finally:
            batch.ended.set()
        return usage

    async def _request(self, given: list[str]) -> tuple[Vectors, Usage]:
        endpoint, texts = self._endpoint, list(dict.fromkeys(given))
        body = {"model": self._model, "input": pseudonymise(texts), "encoding_format": "float"}
        reply = await endpoint.post(endpoint.openai_headers, json=body)
        document = endpoint.document(reply)
        tokens = token_count(document, "total_tokens") or token_count(document, "prompt_tokens")
        endpoint.calls.spend(tokens or sum(map(len, texts)) // CHARACTERS_PER_TOKEN + 1)
        try:
            rows = msgspec.convert(document.get("data"), list[_Embedding])
        except msgspec.ValidationError:
            rows = []
        vectors = [row.embedding for row in sorted(rows, key=lambda row: row.index)]
        are_alike = len(set(map(len, vectors))) == 1 and all(map(any, vectors))
        if len(vectors) != len(texts) or not are_alike:
            summary = "embedder did not give one vector for each text"
            raise MissingEvidenceError("ReplyError", summary, reply.describe())
        return dict(zip(texts, vectors, strict=True)), Usage(calls=1, embedding_tokens=tokens)


open_embedder = _Embedder
"""The hook through which `similarity` gets its vectors."""
