"""Transcribe recorded audio, for judges and for `word_error_rate`."""

import asyncio
from collections import defaultdict
from functools import cached_property
from typing import Any

from pydantic import Field

from oloproof.evaluators.base import GradingContext
from oloproof.judges.cost import CHARACTERS_PER_TOKEN
from oloproof.judges.endpoint import Endpoint, ModelSettings, token_count
from oloproof.media.files import checked_path, read_media
from oloproof.media.frames import audio_as_wav, playable_format
from oloproof.model.case import MediaItem, Usage
from oloproof.model.errors import MissingEvidenceError
from oloproof.model.values import digest
from oloproof.settings import Name

MAX_AUDIO_BYTES = 25_000_000
"""OpenAI takes 26,214,400 for the whole request."""
_SENT_AS_IS = {"wav": "audio/wav", "mp3": "audio/mpeg"}


class TranscriberSettings(ModelSettings):
    language: Name | None = Field(None, description="ISO 639-1, such as en.")

    @property
    def definition(self) -> dict[str, Any]:
        return self.model_dump(include={"model", "language"}, exclude_none=True)


def audio_for_model(item: MediaItem) -> tuple[str, bytes]:
    """The MIME type and bytes of a recording as WAV or MP3, which every server reads."""
    found = playable_format(checked_path(item))
    if found.name in _SENT_AS_IS and item.size <= MAX_AUDIO_BYTES:
        return _SENT_AS_IS[found.name], read_media(item)
    if len(wav := audio_as_wav(item)) > MAX_AUDIO_BYTES:
        summary = f"audio is over {MAX_AUDIO_BYTES // 10**6} MB, even as 16 kHz mono"
        raise MissingEvidenceError("LimitError", summary)
    return "audio/wav", wav


class Transcriber:
    """Transcribes each recording once in a run, however many evaluators ask."""

    @classmethod
    def shared(cls, settings: TranscriberSettings, tools: GradingContext) -> "Transcriber":
        name = f"transcriber {digest(settings.model_dump())}"
        transcriber: Transcriber = tools.shared.setdefault(name, cls(settings, tools))
        return transcriber

    def __init__(self, settings: TranscriberSettings, tools: GradingContext) -> None:
        self._settings, self._tools = settings, tools
        self._transcripts: dict[str, str] = {}
        self._turns: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    @cached_property
    def endpoint(self) -> Endpoint:
        """It is opened on first use, so a judge that never meets audio needs no key for it."""
        return Endpoint("transcriber", "/audio/transcriptions", self._settings, self._tools)

    async def transcribe(self, item: MediaItem, spent: list[Usage]) -> str:
        """The words of a recording. The cost, if there is any, is added to `spent`."""
        async with self._turns[item.sha256]:
            if item.sha256 not in self._transcripts:
                audio = await asyncio.to_thread(audio_for_model, item)
                self._transcripts[item.sha256] = await self._request(*audio, spent)
            return self._transcripts[item.sha256]

    async def _request(self, mime_type: str, audio: bytes, spent: list[Usage]) -> str:
        settings, endpoint = self._settings, self.endpoint
        fields = {"model": settings.model, "response_format": "json"}
        if settings.language:
            takes_a_list = settings.model.startswith("gpt-transcribe")
            fields["languages[]" if takes_a_list else "language"] = settings.language
        name = "audio.mp3" if mime_type == "audio/mpeg" else "audio.wav"
        files = {"file": (name, audio, mime_type)}
        async with endpoint.calls.turn():
            reply = await endpoint.post(endpoint.openai_headers, data=fields, files=files)
            document = endpoint.document(reply)
            tokens = token_count(document, "total_tokens")
            endpoint.calls.spend(tokens or len(reply.body) // CHARACTERS_PER_TOKEN)
        spent.append(Usage(calls=1, transcriber_tokens=tokens))
        if not isinstance(text := document.get("text"), str):
            raise MissingEvidenceError("ReplyError", "transcriber gave no text", reply.describe())
        return text.strip()
