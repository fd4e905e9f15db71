"""Speech to text, through an OpenAI-compatible `/audio/transcriptions`."""

from typing import Any, NamedTuple

from pydantic import Field

from oloproof.model.errors import MissingEvidenceError
from oloproof.model.settings import Name, Seconds, Settings
from oloproof.model.values import lookup
from oloproof.providers.endpoint import Endpoint, KeyVariable
from oloproof.providers.openai import HOME, bearer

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
