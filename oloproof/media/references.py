"""`image_matches_reference` and `video_matches_reference`."""

import asyncio
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from oloproof.evaluators.base import Grader, GradingContext, file_digest, no_reference_error, shown
from oloproof.features import preload
from oloproof.files import ProjectFiles
from oloproof.media.checks import MediaEvaluator
from oloproof.media.files import CorruptMediaError, require_ffmpeg
from oloproof.media.probe import middles
from oloproof.media_formats import HEAD_BYTES, format_of
from oloproof.model.case import Case, MediaItem, MediaKind, Sample
from oloproof.model.errors import ConfigError
from oloproof.model.values import ABSENT, lookup
from oloproof.settings import SettingError

if TYPE_CHECKING:
    from oloproof.media.decode import Measurement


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
