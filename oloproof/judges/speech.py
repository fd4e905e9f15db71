"""Speech: transcribing recorded audio, and the `word_error_rate` evaluator."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal, Self

from msgspec.structs import replace
from pydantic import Field, model_validator

from oloproof.evaluators.base import Checker, Grader, GradingContext, ReferenceEvaluator
from oloproof.evaluators.search import words
from oloproof.files import ProjectFiles
from oloproof.judges.endpoint import Endpoint, ModelSettings, token_count
from oloproof.judges.prompts import CHARACTERS_PER_TOKEN
from oloproof.media.files import CorruptMediaError, checked_path, read_media
from oloproof.media.frames import audio_as_wav, playable_format
from oloproof.model.case import Case, MediaItem, Sample, Usage, Verdict
from oloproof.model.errors import MissingEvidenceError
from oloproof.model.run import Metric
from oloproof.model.values import ABSENT, digest, lookup
from oloproof.settings import Name, SettingError

MAX_AUDIO_BYTES = 25_000_000
"""OpenAI takes 26,214,400 for the whole request."""
MAX_REFERENCE_WORDS = 50_000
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


class WordErrorRate(ReferenceEvaluator):
    type: Literal["word_error_rate"]
    input_field: str | None = Field(None, description="Take the reference from `input` instead.")
    transcriber: TranscriberSettings | None = Field(None, description="Grade the output audio.")

    @model_validator(mode="after")
    def _one_source_each(self) -> Self:
        for one, other in (("field", "transcriber"), ("expected_field", "input_field")):
            if getattr(self, one) and getattr(self, other):
                raise SettingError(f"give `{one}` or `{other}`, not both.", one)
        return self

    @property
    def needs_media(self) -> bool:  # type: ignore[override]
        return self.transcriber is not None

    def key_variables(self) -> list[str]:
        variable = self.transcriber and self.transcriber.key_variable
        return [variable] if variable else []

    def definition(self, files: ProjectFiles) -> dict[str, Any]:
        heard = {"transcriber": self.transcriber.definition} if self.transcriber else {}
        return super().definition(files) | heard

    def metric(self, files: ProjectFiles) -> Metric:
        address = digest(self.transcriber.base_url) if self.transcriber else ""
        return replace(super().metric(files), kind="score", lower_is_better=True, served_by=address)

    def _reference(self, case: Case | Sample) -> Any:
        if self.input_field:
            return lookup(case.input, self.input_field)
        return lookup(case.expected, self.reference_path)

    def applies_to(self, case: Case) -> bool:
        return self._reference(case) is not ABSENT

    def check_cases(self, cases: Sequence[Case], files: ProjectFiles) -> None:
        if self.input_field and not any(map(self.applies_to, cases)):
            raise SettingError(f"no case has `input.{self.input_field}`. Check it.", "input_field")
        super().check_cases(cases, files)
        for case in filter(self.applies_to, cases):
            if len(words(self._reference(case))) > MAX_REFERENCE_WORDS:
                raise SettingError(
                    f"the reference of case `{case.id}` has more than {MAX_REFERENCE_WORDS:,} "
                    "words. Split the case."
                )

    def checker(self, files: ProjectFiles) -> Checker:
        return lambda value, sample: _score(words(self._reference(sample)), words(value))

    def absent(self, output: Any) -> Verdict:
        return replace(super().absent(output), outcome="scored", score=1.0)

    async def start(self, tools: GradingContext) -> Grader:
        if self.transcriber is None:
            return await super().start(tools)
        transcriber, check = Transcriber.shared(self.transcriber, tools), self.checker(tools.files)
        _ = transcriber.endpoint  # Opening it now reports a missing key before any call.

        async def grade(sample: Sample) -> Verdict:
            clips = [item for item in sample.media if (item.role, item.kind) == ("output", "audio")]
            if not clips:
                return _worst("no output audio recorded")
            spent: list[Usage] = []
            try:
                said = " ".join([await transcriber.transcribe(clip, spent) for clip in clips])
            except CorruptMediaError as error:
                return _worst(f"the output audio {error}")
            usage = sum(spent, Usage()) if spent else None
            return replace(check(said, sample), transcript=said, usage=usage)

        return grade


def _worst(reason: str) -> Verdict:
    return Verdict("scored", 1.0, reason)


def _score(reference: list[str], given: list[str]) -> Verdict:
    """The word error rate. It is capped at 1, because an interval needs a bounded score."""
    if given == reference:
        return Verdict("scored", 0.0)
    if not given or len(given) >= 2 * len(reference):
        return _worst(f"{len(given):,} words against the reference's {len(reference):,}")
    import jiwer

    edits = jiwer.process_words(" ".join(reference), " ".join(given))
    reason = (
        f"{edits.substitutions} substituted, {edits.deletions} deleted and {edits.insertions} "
        f"inserted, against {len(reference):,} words"
    )
    return Verdict("scored", min(1.0, edits.wer), reason)
