"""Hear recorded audio, for the judge and for `word_error_rate`."""

import asyncio
from collections import defaultdict

from oloproof.evaluators.base import Tools
from oloproof.media.convert import audio_as_wav
from oloproof.media.frames import playable_format
from oloproof.media.reading import checked_path, read_media
from oloproof.model.errors import MissingEvidenceError
from oloproof.model.media import MediaItem
from oloproof.model.values import digest
from oloproof.providers.endpoint import Endpoint, resolve_url, route
from oloproof.providers.openai import HOME
from oloproof.providers.transcriber import (
    MAX_AUDIO_BYTES,
    TranscriberSettings,
    Transcript,
    transcribe,
)

_SENT_AS_IS = {"wav": "audio/wav", "mp3": "audio/mpeg"}


def model_slots(tools: Tools) -> asyncio.Semaphore:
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
    def shared(cls, settings: TranscriberSettings, tools: Tools) -> "Listener":
        name = f"listener {digest(settings.model_dump())}"
        listener: Listener = tools.shared.setdefault(name, cls(settings, tools))
        return listener

    def __init__(self, settings: TranscriberSettings, tools: Tools) -> None:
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
