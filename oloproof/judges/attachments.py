"""Turn a case's recorded media into what a judge is shown."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from oloproof.files import MB
from oloproof.judges.prompts import ATTACHMENT_NAME, FRAME_NAME
from oloproof.judges.providers import Attachment
from oloproof.judges.transcripts import Transcriber, audio_for_model
from oloproof.media.files import CorruptMediaError, ffmpeg_version
from oloproof.media.frames import image_for_model, video_frames
from oloproof.model.case import MediaItem, Usage
from oloproof.model.errors import ConfigError, MissingEvidenceError

MAX_IMAGES = 20
MAX_IMAGE_BYTES = 5 * MB

# What every provider takes. Anthropic's limits count base64, which is a third larger.
_SENT_TYPES = ("image/png", "image/jpeg")
_SENT_SIDE = 2000
_SENT_BYTES_EACH = 3_932_160
_SENT_BYTES_IN_ALL = 20 * MB
_FRAME_SIDE = 1024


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
