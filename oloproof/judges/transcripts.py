"""Transcribe recorded audio, for judges and for `word_error_rate`."""

import asyncio
from collections import defaultdict
from typing import Any, NamedTuple

from pydantic import Field

from oloproof.evaluators.base import GradingContext
from oloproof.judges.endpoint import Endpoint, KeyVariable, resolve_url, route
from oloproof.judges.providers import HOME, bearer
from oloproof.media.files import checked_path, read_media
from oloproof.media.frames import audio_as_wav, playable_format
from oloproof.model.case import MediaItem
from oloproof.model.errors import MissingEvidenceError
from oloproof.model.values import digest, lookup
from oloproof.settings import Name, Seconds, Settings

MAX_AUDIO_BYTES = 25_000_000
"""OpenAI takes 26,214,400 for the whole request."""


class TranscriberSettings(Settings):
    model: Name
    base_url: str | None = Field(None, min_length=1, description="Default: OpenAI.")
    api_key_env: KeyVariable | None = Field(None, description="The variable that holds the key.")
    language: Name | None = Field(None, description="ISO 639-1, such as en.")
    timeout_s: Seconds = 120
    retries: int = Field(2, ge=0, le=10)

    @property
    def definition(self) -> dict[str, Any]:
        return self.model_dump(include={"model", "language"}, exclude_none=True)

    @property
    def key_variable(self) -> str | None:
        """OpenAI's key goes to another server only when the suite names it."""
        return self.api_key_env or (None if self.base_url else HOME.key_variable)


class Transcript(NamedTuple):
    text: str
    tokens: int


async def transcribe(
    endpoint: Endpoint, settings: TranscriberSettings, mime_type: str, audio: bytes
) -> Transcript:
    fields = {"model": settings.model, "response_format": "json"}
    if settings.language:
        takes_a_list = settings.model.startswith("gpt-transcribe")
        fields["languages[]" if takes_a_list else "language"] = settings.language
    name = "audio.mp3" if mime_type == "audio/mpeg" else "audio.wav"
    files = {"file": (name, audio, mime_type)}
    reply = await endpoint.post(bearer(endpoint.key), data=fields, files=files)
    document = endpoint.document(reply)
    if not isinstance(text := document.get("text"), str):
        raise MissingEvidenceError("ReplyError", "transcriber gave no text", reply.describe())
    tokens = lookup(document, "usage.total_tokens")
    return Transcript(text.strip(), tokens if isinstance(tokens, int) else 0)


_SENT_AS_IS = {"wav": "audio/wav", "mp3": "audio/mpeg"}


def model_slots(tools: GradingContext) -> asyncio.Semaphore:
    """`concurrency.judge` bounds all of a run's calls to models together."""
    slots: asyncio.Semaphore = tools.shared.setdefault(
        "model slots", asyncio.Semaphore(tools.judge_concurrency)
    )
    return slots


def audio_for_model(item: MediaItem) -> tuple[str, bytes]:
    """WAV or MP3, which every server reads."""
    found = playable_format(checked_path(item))
    if found.name in _SENT_AS_IS and item.size <= MAX_AUDIO_BYTES:
        return _SENT_AS_IS[found.name], read_media(item)
    if len(wav := audio_as_wav(item)) > MAX_AUDIO_BYTES:
        summary = f"audio is over {MAX_AUDIO_BYTES // 10**6} MB, even as 16 kHz mono"
        raise MissingEvidenceError("LimitError", summary)
    return "audio/wav", wav


class Listener:
    """Transcribes each recording once in a run, however many evaluators ask."""

    @classmethod
    def shared(cls, settings: TranscriberSettings, tools: GradingContext) -> "Listener":
        name = f"listener {digest(settings.model_dump())}"
        listener: Listener = tools.shared.setdefault(name, cls(settings, tools))
        return listener

    def __init__(self, settings: TranscriberSettings, tools: GradingContext) -> None:
        self._settings, self._tools = settings, tools
        self._url = route(
            resolve_url(settings.base_url, HOME, "transcriber"), "/audio/transcriptions"
        )
        self._endpoint: Endpoint | None = None
        self._heard: dict[str, str] = {}
        self._turns: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    def connect(self) -> Endpoint:
        """Reads the key, which a judge that never meets audio does not need."""
        if self._endpoint is None:
            settings, tools = self._settings, self._tools
            self._endpoint = Endpoint(
                "transcriber",
                self._url,
                settings.key_variable,
                settings.timeout_s,
                settings.retries,
                tools.observer.notice,
            )
            tools.cleanup.push_async_exit(self._endpoint.client)
        return self._endpoint

    async def hear(self, item: MediaItem) -> Transcript:
        async with self._turns[item.sha256]:
            if item.sha256 in self._heard:
                return Transcript(self._heard[item.sha256], tokens=0)
            endpoint = self.connect()
            audio = await asyncio.to_thread(audio_for_model, item)
            async with model_slots(self._tools):
                transcript = await transcribe(endpoint, self._settings, *audio)
            self._heard[item.sha256] = transcript.text
            return transcript
