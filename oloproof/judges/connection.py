"""Show a case and its recorded media to a judge's model, and take its answer."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from msgspec.structs import replace

from oloproof.files import MB
from oloproof.judges.prompts import (
    ATTACHMENT_NAME,
    FRAME_NAME,
    IN_PART,
    ORDER_MATTERED,
    SHOWN,
    WHOLE,
    Prompt,
)
from oloproof.judges.providers import Attachment, Chat, ChatRequest
from oloproof.judges.speech import Transcriber, audio_for_model
from oloproof.media.files import CorruptMediaError, ffmpeg_version
from oloproof.media.frames import image_for_model, video_frames
from oloproof.media_formats import without_media
from oloproof.model.case import Failure, MediaItem, Sample, Usage, Verdict
from oloproof.model.errors import ConfigError, MissingEvidenceError
from oloproof.model.values import as_json
from oloproof.secrets import excerpt, holds_secret, pseudonymise

MAX_IMAGES = 20
MAX_IMAGE_BYTES = 5 * MB

# What every provider takes. Anthropic's limits count base64, which is a third larger.
_SENT_TYPES = ("image/png", "image/jpeg")
_SENT_SIDE = 2000
_SENT_BYTES_EACH = 3_932_160
_SENT_BYTES_IN_ALL = 20 * MB
_FRAME_SIDE = 1024
_MAX_RATIONALE = 4000
_SCORE_OF_A = {"a": 1.0, "b": -1.0, "tie": 0.0}


@dataclass
class ShownMedia:
    attachments: list[Attachment] = field(default_factory=list)
    transcripts: dict[str, str] = field(default_factory=dict)
    facts: dict[str, str | int] = field(default_factory=dict)
    fault: str = ""
    """What is wrong with the media. It is the system's failure, so no model is asked."""


@dataclass(frozen=True)
class AttachmentBuilder:
    criterion: str
    frames: int | Sequence[float]
    native_audio: bool
    transcriber: Transcriber | None

    def bytes_per_image(self, items: Sequence[MediaItem]) -> int:
        """How large each image may be sent, if all of `items` go into one request."""
        frames = self.frames if isinstance(self.frames, int) else len(self.frames)
        images = sum({"image": 1, "video": frames, "audio": 0}[item.kind] for item in items)
        if images > MAX_IMAGES:
            summary = f"a judgment takes {MAX_IMAGES} images and frames at most"
            raise MissingEvidenceError("LimitError", summary, f"this case has {images}")
        if any(item.kind == "image" and item.size > MAX_IMAGE_BYTES for item in items):
            summary = f"a judge takes images of {MAX_IMAGE_BYTES // MB} MB at most"
            raise MissingEvidenceError("LimitError", summary)
        return min(_SENT_BYTES_EACH, _SENT_BYTES_IN_ALL // max(images, 1))

    async def build(
        self, items: Sequence[MediaItem], image_bytes: int, spent: list[Usage]
    ) -> ShownMedia:
        """Attach or transcribe each item. The cost of transcribing is added to `spent`."""
        shown, seen = ShownMedia(), Counter[tuple[str, str]]()
        for item in items:
            # The file's own name is not sent, because a verdict is cached by content alone.
            seen[item.role, item.kind] += 1
            number = seen[item.role, item.kind]
            name = ATTACHMENT_NAME.format(role=item.role, kind=item.kind, number=number)
            try:
                if item.kind == "audio" and not self.native_audio:
                    shown.transcripts[name] = await self._transcribe(item, spent)
                else:
                    await asyncio.to_thread(self._attach, item, name, image_bytes, shown)
            except CorruptMediaError as error:
                return ShownMedia(facts=shown.facts, fault=f"{name} {error}")
        return shown

    def _attach(self, item: MediaItem, name: str, image_bytes: int, shown: ShownMedia) -> None:
        if item.kind == "video":
            for frame in video_frames(item, self.frames, _FRAME_SIDE):
                title = FRAME_NAME.format(name=name, at=frame.time_s)
                shown.attachments.append(Attachment(title, "image/jpeg", frame.jpeg))
            shown.facts["ffmpeg"] = ffmpeg_version()
        elif item.kind == "audio":
            shown.attachments.append(Attachment(name, *audio_for_model(item)))
        else:
            image = image_for_model(
                item, mime_types=_SENT_TYPES, max_bytes=image_bytes, max_side=_SENT_SIDE
            )
            shown.attachments.append(Attachment(name, *image))

    async def _transcribe(self, item: MediaItem, spent: list[Usage]) -> str:
        if self.transcriber is None:
            raise ConfigError(
                f"The judge `{self.criterion}` was given audio and has no `transcriber`. Add "
                "one, or set `audio: native` for a model that hears."
            )
        return await self.transcriber.transcribe(item, spent)


class Side(NamedTuple):
    """What the judge is shown of one of the two outputs."""

    parts: dict[str, Any]
    media: ShownMedia


class Answer(NamedTuple):
    value: Any
    """What the model gave under the prompt's key, or None if it gave no verdict."""
    verdict: Verdict
    """A missing verdict with the rationale and facts, for the caller to give an outcome."""


@dataclass(frozen=True)
class Connection:
    """A judge's model and its means of showing media, for the length of a run."""

    chat: Chat
    prompt: Prompt
    request: ChatRequest
    """The part of each request that is the same for every case."""
    media: AttachmentBuilder

    async def ask(
        self, sample: Sample, outputs: dict[str, Any], media: ShownMedia, spent: list[Usage]
    ) -> Answer:
        """Show the case as JSON, which no output can break out of, and read the model's answer."""
        case = {"input": sample.input}
        if sample.expected is not None:
            case["expected"] = sample.expected
        case |= outputs
        if media.transcripts:
            case["transcripts"] = media.transcripts
        shown = pseudonymise(without_media(case))
        text = as_json(shown)
        reply = await self.chat.ask(self.request._replace(attachments=media.attachments, text=text))
        spent.append(reply.usage)
        found = None if reply.unfinished else self.prompt.read(reply.text, text)
        verdict = Verdict(
            "missing",
            # A reply with no verdict is kept here too, so it leaves only where rationales may.
            rationale=excerpt(found[1], _MAX_RATIONALE) if found else excerpt(reply.text),
            transcript="\n".join(f"{name}: {said}" for name, said in media.transcripts.items()),
            facts={**media.facts, SHOWN: WHOLE if shown == case else IN_PART},
        )
        if found is None:
            summary = f"the judge's reply {reply.unfinished or 'has no verdict'}"
            return Answer(None, replace(verdict, failure=Failure("VerdictError", summary)))
        # A failure stands, since hiding part of an output cannot have caused a false pass then.
        if found[0] is not False and (hidden := _hidden_part(sample, outputs, media)):
            return Answer(None, replace(verdict, failure=Failure("MaskingError", hidden)))
        return Answer(found[0], verdict)

    async def ask_both_ways(
        self, sample: Sample, shared: ShownMedia, new: Side, old: Side, spent: list[Usage]
    ) -> Verdict:
        """Score 1 if the new output wins in both orders, -1 if it loses in both, and else 0."""
        scores, rationales = [], []
        for a, b, sign, new_name in ((old, new, -1, "B"), (new, old, 1, "A")):
            winner, verdict = await self.ask(sample, *_as_a_and_b(shared, a, b), spent)
            if winner is None:
                return verdict
            scores.append(sign * _SCORE_OF_A[winner.lower()] or 0.0)
            rationales.append(f"With this output as {new_name}: {verdict.rationale}")
        consistent = scores[0] == scores[1]
        return replace(
            verdict,
            outcome="scored",
            score=scores[0] if consistent else 0.0,
            rationale=" ".join(rationales),
            facts={**verdict.facts, ORDER_MATTERED: int(not consistent)},
        )


def _as_a_and_b(shared: ShownMedia, a: Side, b: Side) -> tuple[dict[str, Any], ShownMedia]:
    """Both outputs under names that do not tell which is the baseline's."""
    outputs = {}
    media = ShownMedia(list(shared.attachments), dict(shared.transcripts), dict(shared.facts))
    for name, side in (("A", a), ("B", b)):
        outputs[name] = side.parts["output"]
        if "context" in side.parts:
            outputs[f"context of {name}"] = side.parts["context"]
        media.attachments += [x._replace(name=f"{name}: {x.name}") for x in side.media.attachments]
        media.transcripts |= {f"{name}: {k}": said for k, said in side.media.transcripts.items()}
        media.facts |= side.media.facts
    return outputs, media


def _hidden_part(sample: Sample, outputs: dict[str, Any], media: ShownMedia) -> str:
    """Why the judge cannot vouch for these outputs, if what it was not shown could matter."""
    if holds_secret([outputs, media.transcripts]):
        return "the output holds a credential, which no judge is sent; remove it, or set `field`"
    attached = media.attachments or media.transcripts
    if not attached and all(without_media(part) != part for part in (sample.expected, outputs)):
        return "the output and its reference hold media that the judge cannot see; set `media`"
    return ""
