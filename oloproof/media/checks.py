"""`media_check`, and what all the model-free media evaluators share."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from oloproof.evaluators.base import Evaluator, Grader, GradingContext
from oloproof.features import require_extra
from oloproof.media.files import CorruptMediaError, require_ffmpeg
from oloproof.media_formats import FORMATS, format_named
from oloproof.model.case import PASSED, MediaItem, MediaKind, Sample, Verdict, failed
from oloproof.model.errors import MissingEvidenceError, suggest
from oloproof.settings import Lower, OneOrMany, SettingError

if TYPE_CHECKING:
    from oloproof.media.decode import Measurement, MediaMeasurer


Faults = Callable[[Sample, MediaItem, "Measurement"], Awaitable[list[str]]]
"""What is wrong with one file. Each entry completes "The file ..."."""


class MediaEvaluator(Evaluator):
    role: Annotated[Literal["input", "output", "all"], Lower] = Field(
        "output", description="Which of the recorded files to grade."
    )

    needs_media = True

    def backlog(self, judge_concurrency: int) -> int:
        return 128  # Enough to keep every core decoding; a case that waits holds no bytes.

    def measurer(self, tools: GradingContext) -> "MediaMeasurer":
        require_extra("media")
        from oloproof.media.decode import MediaMeasurer

        if "measurer" not in tools.shared:
            tools.shared["measurer"] = MediaMeasurer()
            tools.cleanup.callback(tools.shared["measurer"].close)
        shared: MediaMeasurer = tools.shared["measurer"]
        return shared

    def unmet_by_all(self, kinds: set[MediaKind]) -> list[str]:
        """Faults of the files taken together, given their kinds."""
        return []

    def grader(
        self, measurer: "MediaMeasurer", faults: Faults, only: MediaKind | None = None
    ) -> Grader:
        """Make a grader that passes when there is a file, and none is corrupt or has a fault."""

        async def examine(sample: Sample, item: MediaItem) -> tuple[MediaKind, list[str]]:
            try:
                measurement = await measurer.measure(item)
            except CorruptMediaError as error:
                return item.kind, [str(error)]
            return measurement.kind, await faults(sample, item, measurement)

        async def grade(sample: Sample) -> Verdict:
            items = {
                label: item
                for label, item in _labelled(sample.media).items()
                if self.role in ("all", item.role) and only in (None, item.kind)
            }
            if not items:
                role = "" if self.role == "all" else f"{self.role} "
                return failed(f"no {role}{only or 'media'} was recorded")
            results = await asyncio.gather(*(examine(sample, item) for item in items.values()))
            reasons = [
                f"{label} {fault}"
                for label, (_, found) in zip(items, results, strict=True)
                for fault in found
            ] or self.unmet_by_all({kind for kind, _ in results})
            return failed("; ".join(reasons[:10])) if reasons else PASSED

        return grade


def _labelled(media: tuple[MediaItem, ...]) -> dict[str, MediaItem]:
    """Name each file by its role and number, since `egress` may withhold its real name."""
    labels = {}
    for role in ("input", "output"):
        items = [item for item in media if item.role == role]
        for number, item in enumerate(items, 1):
            labels[f"the {role}" if len(items) == 1 else f"{role} {number}"] = item
    return labels


_SEEN: set[MediaKind] = {"image", "video"}
_TIMED: set[MediaKind] = {"audio", "video"}
_APPLIES_TO: dict[str, set[MediaKind]] = {
    **dict.fromkeys(("min_width", "max_width", "min_height", "max_height"), _SEEN),
    **dict.fromkeys(("min_duration_s", "max_duration_s", "max_silence_s"), _TIMED),
    **{key: {"video"} for key in ("max_black_s", "max_frozen_s", "audio_track")},
}
_BOUNDED = {
    "width": "is {:,} px wide",
    "height": "is {:,} px high",
    "duration_s": "lasts {:g} s",
    "bytes": "has {:,} bytes",
}
_ENCODER_PADDING_S = 0.15
_MAY_BE_CUT = (
    "a streamed file states no length and stops abruptly, so it may have been cut. "
    "Set min_duration_s to say how long a whole one is"
)


def _format_names(names: list[str]) -> list[str]:
    known = [each.name for each in FORMATS]
    for name in names:
        if not format_named(name):
            raise ValueError(f"unknown format `{name}`. {suggest(name, known, 'formats')}")
    return sorted({found.name for found in map(format_named, names) if found})


Count = Annotated[int | None, Field(ge=0)]
Length = Annotated[float | None, Field(ge=0)]


class MediaCheck(MediaEvaluator):
    type: Literal["media_check"]
    kind: Annotated[MediaKind | None, Lower] = None
    formats: Annotated[list[str], OneOrMany, AfterValidator(_format_names)] = []
    min_width: Count = None
    max_width: Count = None
    min_height: Count = None
    max_height: Count = None
    min_duration_s: Length = None
    max_duration_s: Length = None
    min_bytes: Count = None
    max_bytes: Count = None
    audio_track: bool | None = Field(None, description="Whether a video must have sound.")
    max_silence_s: Length = Field(None, description="The longest silence allowed.")
    silence_db: float = Field(-50, ge=-120, lt=0, description="Peaks below this are silence.")
    max_black_s: Length = Field(None, description="The longest black stretch allowed.")
    max_frozen_s: Length = Field(None, description="The longest still stretch allowed.")

    revision = 1

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        for name in _BOUNDED:
            low, high = self._bounds(name)
            if low is not None and high is not None and low > high:
                raise SettingError(f"is above `max_{name}`, so nothing can pass.", f"min_{name}")
        for key in self._inapplicable({self.kind}) if self.kind else ():
            raise SettingError(f"does not apply to `kind: {self.kind}`. Remove one of them.", key)
        return self

    def _bounds(self, name: str) -> tuple[Any, Any]:
        return getattr(self, f"min_{name}"), getattr(self, f"max_{name}")

    def _inapplicable(self, kinds: set[MediaKind]) -> list[str]:
        declared = [key for key in _APPLIES_TO if getattr(self, key) is not None]
        return [key for key in declared if not _APPLIES_TO[key] & kinds]

    def unmet_by_all(self, kinds: set[MediaKind]) -> list[str]:
        return [
            f"{key} needs {' or '.join(sorted(_APPLIES_TO[key]))}, and none was recorded"
            for key in self._inapplicable(kinds)
        ]

    async def start(self, tools: GradingContext) -> Grader:
        measurer = self.measurer(tools)
        measurer.needs_loudness |= self.max_silence_s is not None
        plain = {known.name for known in FORMATS if known.kind == "image"} | {"wav"}
        needs_video = self.kind == "video" or self._inapplicable({"image", "audio"})
        if needs_video or measurer.needs_loudness or not plain.issuperset(self.formats):
            require_ffmpeg()

        async def faults(_: Sample, item: MediaItem, found: "Measurement") -> list[str]:
            faults = [*self._type(item, found), *self._sizes(item, found), *self._contents(found)]
            if found.may_be_cut and self.min_duration_s is None and not faults:
                raise MissingEvidenceError("MediaError", _MAY_BE_CUT)
            return faults

        return self.grader(measurer, faults)

    def _type(self, item: MediaItem, found: "Measurement") -> Iterator[str]:
        name, claimed = found.format.name, format_named(item.mime_type)
        if claimed and claimed is not found.format:
            yield f"is labelled {claimed.name}, but holds {name}"
        if self.kind and found.kind != self.kind:
            yield f"is {found.kind}, not {self.kind}"
        elif self.formats and name not in self.formats:
            yield f"is {name}, not {' or '.join(self.formats)}"

    def _sizes(self, item: MediaItem, found: "Measurement") -> Iterator[str]:
        for name, phrase in _BOUNDED.items():
            low, high = self._bounds(name)
            value = item.size if name == "bytes" else getattr(found, name)
            if value is None:
                continue
            if low is not None and value < low:
                yield f"{phrase.format(value)}, below min_{name} {low:,.12g}"
            elif high is not None and value > high:
                yield f"{phrase.format(value)}, above max_{name} {high:,.12g}"
        sound_s, high = found.sound.duration_s if found.sound else 0, self.max_duration_s
        if high is not None and (found.duration_s or 0) <= high < sound_s - _ENCODER_PADDING_S:
            yield f"has sound that lasts {sound_s:g} s, above max_duration_s {high:g}"

    def _contents(self, found: "Measurement") -> Iterator[str]:
        if found.kind == "image":
            return
        if found.kind == "video" and self.audio_track not in (None, bool(found.sound)):
            yield "has an audio track" if found.sound else "has no audio track"
        lengths = found.longest_stretches(self.silence_db)
        for key, state in (("silence", "silent"), ("black", "black"), ("frozen", "frozen")):
            limit = getattr(self, f"max_{key}_s")
            if limit is None or state not in lengths:
                continue
            if lengths[state] is None:
                yield f"is {state} throughout"
            elif lengths[state] > limit:
                yield f"is {state} for {lengths[state]:g} s, above max_{key}_s {limit:g}"
