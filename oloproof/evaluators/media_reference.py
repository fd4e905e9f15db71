"""What the two `*_matches_reference` evaluators share: finding and reading the reference."""

import asyncio
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

from pydantic import Field, model_validator

from oloproof.evaluators.base import Grader, Tools, file_digest, no_reference_error, shown
from oloproof.evaluators.media_base import MediaEvaluator
from oloproof.media.errors import CorruptMediaError
from oloproof.model.errors import ConfigError
from oloproof.model.evidence import Case, Sample
from oloproof.model.files import ProjectFiles
from oloproof.model.imports import preload
from oloproof.model.media import HEAD_BYTES, MediaItem, MediaKind, format_of
from oloproof.model.settings import SettingError
from oloproof.model.values import ABSENT, lookup

if TYPE_CHECKING:
    from oloproof.media.measuring import Measurement


def _path(written: str) -> str:
    """The same file whether the suite was written on Windows or not."""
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

    async def start(self, tools: Tools) -> Grader:
        measurer = self.measurer(tools)
        # The hash would import this on first use, while every other case waited.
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
