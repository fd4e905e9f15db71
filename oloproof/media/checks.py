"""The model-free media evaluators: `media_check`, and the two that compare with a reference."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from oloproof.evaluators.base import (
    Evaluator,
    Grader,
    GradingContext,
    file_digest,
    no_reference_error,
    shown,
)
from oloproof.features import preload, require_extra
from oloproof.files import ProjectFiles
from oloproof.media.files import CorruptMediaError, require_ffmpeg
from oloproof.media.probe import middles
from oloproof.media_formats import FORMATS, HEAD_BYTES, format_named, format_of
from oloproof.model.case import PASSED, Case, MediaItem, MediaKind, Sample, Verdict, failed
from oloproof.model.errors import ConfigError, MissingEvidenceError, suggest
from oloproof.model.values import ABSENT, lookup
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


def _path(written: str) -> str:
    """Accept backslashes, so that a suite written on Windows names the same file anywhere."""
    return written.strip().replace("\\", "/")


class MatchesReference(MediaEvaluator):
    reference_file: str | None = Field(None, description="One reference for every case.")
    reference_field: str | None = Field(None, description="Where `expected` names a case's own.")
    max_distance: int = Field(8, ge=0, lt=64, description="Bits of the 64 that may differ.")
    max_colour_distance: int | None = Field(
        None, ge=0, lt=255, description="Levels of 255 by which a region's colour may differ."
    )

    kind: ClassVar[MediaKind]

    @model_validator(mode="after")
    def _one_reference(self) -> Self:
        self.require_one_of("reference_file", "reference_field")
        return self

    def differences(self, found: "Measurement", reference: "Measurement") -> list[str]:
        raise NotImplementedError

    def definition(self, files: ProjectFiles) -> dict[str, Any]:
        definition = super().definition(files)
        if self.reference_file is not None:
            self._check_file(files, self.reference_file, "reference_file")
            definition["reference_file"] = file_digest(files, _path(self.reference_file))
        return definition

    def _named_by(self, expected: Any) -> Any:
        return self.reference_file or lookup(expected, self.reference_field)

    def applies_to(self, case: Case) -> bool:
        return self._named_by(case.expected) is not ABSENT

    def case_files(self, case: Case) -> Sequence[str]:
        name = ABSENT if self.reference_file else self._named_by(case.expected)
        return [_path(name)] if isinstance(name, str) else []

    def check_cases(self, cases: Sequence[Case], files: ProjectFiles) -> None:
        if self.reference_file:
            return
        key, checked = "reference_field", set()
        if not any(map(self.applies_to, cases)):
            raise no_reference_error(cases, self.reference_field, key)
        for case in filter(self.applies_to, cases):
            name = self._named_by(case.expected)
            if not isinstance(name, str):
                raise SettingError(f"case `{case.id}` has {shown(name)} there, not a path.", key)
            if name not in checked:
                self._check_file(files, name, key, f"case `{case.id}`: ")
                checked.add(name)

    def _check_file(self, files: ProjectFiles, name: str, key: str, owner: str = "") -> None:
        try:
            with files.opener(files.path(_path(name))) as file:
                found = format_of(file.read(HEAD_BYTES))
        except (OSError, ValueError):
            problem = "cannot be read. Paths in a suite are relative to its config file."
        else:
            if found and (found.kind == "image") == (self.kind == "image"):
                return
            problem = f"holds no {self.kind}. If Git LFS keeps it, check out with `lfs: true`."
        raise SettingError(f"{owner}{shown(name)} {problem}", key)

    async def start(self, tools: GradingContext) -> Grader:
        measurer = self.measurer(tools)
        # Import the hash's libraries in the background, or the first case would block the rest.
        hash_loaded = asyncio.wrap_future(preload("imagehash", "scipy.fftpack"))

        async def faults(sample: Sample, _: MediaItem, found: "Measurement") -> list[str]:
            name = _path(self._named_by(sample.expected))
            await asyncio.shield(hash_loaded)
            try:
                reference = await measurer.measure_reference(tools.files.path(name))
                if reference.kind != self.kind:
                    raise CorruptMediaError(f"holds no {self.kind}")
            except CorruptMediaError as error:
                label = tools.files.label(name)
                raise ConfigError(f"{label}: this reference {error}. Replace it.") from None
            if found.kind != self.kind:
                return [f"is {found.kind}, not {self.kind}"]
            return self.differences(found, reference)

        return self.grader(measurer, faults, only=self.kind)


class ImageMatchesReference(MatchesReference):
    type: Literal["image_matches_reference"]

    kind = "image"
    revision = 1

    def differences(self, found: "Measurement", reference: "Measurement") -> list[str]:
        limits = self.max_distance, self.max_colour_distance
        (first, *later), (wanted_first, *wanted_later) = found.fingerprints, reference.fingerprints
        if fault := first.difference(wanted_first, *limits):
            return [fault]
        # A still may stand for an animation's first frame. Two animations must agree throughout,
        # give or take one moment, since another frame rate moves a cut slightly.
        for number, moment in enumerate(later if wanted_later else ()):
            near = wanted_later[max(number - 1, 0) : number + 2]
            if all(faults := [moment.difference(each, *limits) for each in near]):
                return [f"has a later frame that {faults[min(number, 1)]}"]
        return []


class VideoMatchesReference(MatchesReference):
    type: Literal["video_matches_reference"]
    frames: int = Field(8, ge=1, le=100, description="How many moments are compared.")
    duration_tolerance_s: float = Field(0.5, ge=0, description="How far the lengths may differ.")

    kind = "video"
    revision = 1

    async def start(self, tools: GradingContext) -> Grader:
        require_ffmpeg()
        self.measurer(tools).frame_counts.add(self.frames)
        return await super().start(tools)

    def differences(self, found: "Measurement", reference: "Measurement") -> list[str]:
        own, wanted = found.picture, reference.picture
        assert own
        assert wanted
        if abs(own.duration_s - wanted.duration_s) > self.duration_tolerance_s:
            return [
                f"lasts {own.duration_s:g} s and the reference {wanted.duration_s:g} s, further "
                f"apart than duration_tolerance_s {self.duration_tolerance_s:g}"
            ]
        moments = middles(own.duration_s, self.frames), middles(wanted.duration_s, self.frames)
        limits = self.max_distance, self.max_colour_distance
        for own_s, wanted_s in zip(*moments, strict=True):
            faults = (own.at(own_s).difference(near, *limits) for near in wanted.near(wanted_s))
            if (closest := next(faults)) and all(faults):
                return [f"at {own_s:.2f} s {closest}"]
        return []
