"""Turn a case's recorded media into what a judge is shown."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from oloproof.files import MB
from oloproof.judges.providers import Attachment
from oloproof.judges.transcripts import Listener, audio_for_model
from oloproof.media.files import CorruptMediaError, ffmpeg_version
from oloproof.media.frames import image_for_model, video_frames
from oloproof.model.case import MediaItem
from oloproof.model.errors import ConfigError, MissingEvidenceError

ATTACHMENT_NAME = "{role} {kind} {number}"
FRAME_NAME = "{name}, frame at {at:.2f} s"
MAX_IMAGES = 20
MAX_IMAGE_BYTES = 5 * MB

# What every provider takes. Anthropic's limits count base64, which is a third larger.
_SENT_TYPES = ("image/png", "image/jpeg")
_SENT_SIDE = 2000
_SENT_BYTES_EACH = 3_932_160
_SENT_BYTES_IN_ALL = 20 * MB
_FRAME_SIDE = 1024


@dataclass
class Exhibits:
    attachments: list[Attachment] = field(default_factory=list)
    transcripts: dict[str, str] = field(default_factory=dict)
    facts: dict[str, str | int] = field(default_factory=dict)
    fault: str = ""
    """What is wrong with the media. It is the system's failure, so no model is asked."""


@dataclass(frozen=True)
class AttachmentBuilder:
    criterion: str
    role: str
    frames: int | Sequence[float]
    native_audio: bool
    listener: Listener | None

    async def exhibits(self, media: Sequence[MediaItem]) -> Exhibits:
        items = [item for item in media if self.role in ("all", item.role)]
        if not items:
            return Exhibits(
                fault=f"no {self.role.replace('all', 'input or output')} media recorded"
            )
        image_bytes = self._bytes_per_image(items)
        shown, seen = Exhibits(), Counter[tuple[str, str]]()
        for item in items:
            # Not the file's name: a verdict is cached by content, so only content may sway it.
            seen[item.role, item.kind] += 1
            number = seen[item.role, item.kind]
            name = ATTACHMENT_NAME.format(role=item.role, kind=item.kind, number=number)
            try:
                if item.kind == "audio" and not self.native_audio:
                    await self._hear(item, name, shown)
                else:
                    await asyncio.to_thread(self._attach, item, name, image_bytes, shown)
            except CorruptMediaError as error:
                return Exhibits(facts=shown.facts, fault=f"{name} {error}")
        return shown

    def _bytes_per_image(self, items: Sequence[MediaItem]) -> int:
        frames = self.frames if isinstance(self.frames, int) else len(self.frames)
        images = sum({"image": 1, "video": frames, "audio": 0}[item.kind] for item in items)
        if images > MAX_IMAGES:
            summary = f"a judgment takes {MAX_IMAGES} images and frames at most"
            raise MissingEvidenceError("LimitError", summary, f"this case has {images}")
        if any(item.kind == "image" and item.size > MAX_IMAGE_BYTES for item in items):
            summary = f"a judge takes images of {MAX_IMAGE_BYTES // MB} MB at most"
            raise MissingEvidenceError("LimitError", summary)
        return min(_SENT_BYTES_EACH, _SENT_BYTES_IN_ALL // max(images, 1))

    def _attach(self, item: MediaItem, name: str, image_bytes: int, shown: Exhibits) -> None:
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

    async def _hear(self, item: MediaItem, name: str, shown: Exhibits) -> None:
        if self.listener is None:
            raise ConfigError(
                f"The judge `{self.criterion}` was given audio and has no `transcriber`. Add "
                "one, or set `audio: native` for a model that hears."
            )
        shown.transcripts[name], tokens = await self.listener.hear(item)
        if tokens:
            spent = int(shown.facts.get("transcriber_tokens", 0))
            shown.facts["transcriber_tokens"] = spent + tokens
