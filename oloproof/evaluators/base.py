"""What every evaluator provides."""

import hashlib
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import Any, ClassVar, cast

from msgspec.structs import replace
from pydantic import Field

from oloproof.files import ProjectFiles
from oloproof.media_formats import without_media
from oloproof.model.case import Case, Sample, Verdict
from oloproof.model.errors import ConfigError, suggest
from oloproof.model.run import Metric, Observer
from oloproof.model.values import ABSENT, as_json, digest, lookup, paths_in
from oloproof.secrets import excerpt, scrub
from oloproof.settings import Name, SettingError, Settings

NO_FIELD: dict[str, str | int] = {"field": "absent"}
"""The facts of a verdict on an output that lacks the graded field."""

Grader = Callable[[Sample], Awaitable[Verdict]]
"""Raises MissingEvidenceError when it cannot grade, and an OloproofError to stop the run."""
Checker = Callable[[Any, Sample], Verdict]
"""Grades the value of one field, at once."""


@dataclass(frozen=True)
class GradingContext:
    """The files, limits and shared state of the run that an evaluator works in."""

    files: ProjectFiles
    observer: Observer
    cleanup: AsyncExitStack
    judge_concurrency: int
    shared: dict[str, Any] = field(default_factory=dict)
    """For state that several evaluators of one run use together."""


class Evaluator(Settings):
    """An evaluator's settings, and the grader they describe."""

    type: str
    criterion: Name = Field(description="Names the metric.")

    self_contained: ClassVar[bool] = True
    """Its version covers all that a verdict depends on, so a stored verdict is always good."""
    revision: ClassVar[int] = 0
    """Raise it when a fix changes any verdict, so that stored verdicts are graded again."""
    operational_keys: ClassVar[frozenset[str]] = frozenset()
    """Settings that cannot change a verdict, such as a timeout."""
    needs_media: ClassVar[bool] = False
    """No case can pass unless the system records media."""

    def definition(self, files: ProjectFiles) -> dict[str, Any]:
        """All that decides a verdict. Subclasses add the contents of the files they name."""
        left_out = {"criterion", *self.operational_keys}
        given = self.model_dump(mode="json", by_alias=True, exclude=left_out, exclude_defaults=True)
        return {"type": self.type, **given}

    def metric(self, files: ProjectFiles) -> Metric:
        definition = self.definition(files)
        name, version = self.criterion, digest(definition)
        return Metric(name, "rate", name, version, scrub(definition), revision=self.revision)

    def applies_to(self, case: Case) -> bool:
        """Whether the case has the reference that this evaluator needs. If not, it is excluded."""
        return True

    def case_files(self, case: Case) -> Sequence[str]:
        """Files that belong to the case's reference, so that editing one edits the case."""
        return ()

    def may_read_media(self) -> bool:
        """Whether grading may open recorded files. If not, it works after they are gone."""
        return True

    def key_variables(self) -> list[str]:
        """The environment variables that hold the keys it needs."""
        return []

    def backlog(self, judge_concurrency: int) -> int:
        """How many answers may wait on this evaluator while the system goes on."""
        return judge_concurrency

    def check_cases(self, cases: Sequence[Case], files: ProjectFiles) -> None:
        """Raise SettingError if this evaluator cannot work on the dataset."""

    async def start(self, tools: GradingContext) -> Grader:
        """Open whatever grading needs, and return the function that grades."""
        raise NotImplementedError


class FieldEvaluator(Evaluator):
    """Grades one field of the output, at once and without I/O."""

    field: str | None = Field(None, description="Dotted path in the output; null for all of it.")

    def may_read_media(self) -> bool:
        # A subclass with its own `start` may read more than the field.
        return type(self).start is not FieldEvaluator.start

    def backlog(self, judge_concurrency: int) -> int:
        return judge_concurrency if self.may_read_media() else 0

    def checker(self, files: ProjectFiles) -> Checker:
        raise NotImplementedError

    async def start(self, tools: GradingContext) -> Grader:
        check, path = self.checker(tools.files), self.field

        async def grade(sample: Sample) -> Verdict:
            value = lookup(sample.output, path)
            verdict = self.absent(sample.output) if value is ABSENT else check(value, sample)
            if not verdict.reason:
                return verdict
            return replace(verdict, reason=without_media(verdict.reason))

        return grade

    def absent(self, output: Any) -> Verdict:
        """The verdict on an output that lacks the field."""
        deeper = [path for path in paths_in(output) if path.endswith(f".{self.field}")]
        hint = f", but has `{excerpt(deeper[0], 100)}`" if deeper else ""
        return Verdict("failed", reason=f"the output has no `{self.field}`{hint}", facts=NO_FIELD)


class ReferenceEvaluator(FieldEvaluator):
    """Grades a field against the case's reference."""

    expected_field: str | None = Field(None, description="Path in `expected`; default: `field`.")

    @property
    def reference_path(self) -> str | None:
        return self.expected_field if "expected_field" in self.model_fields_set else self.field

    def definition(self, files: ProjectFiles) -> dict[str, Any]:
        definition = super().definition(files)
        definition.pop("expected_field", None)
        if self.reference_path != self.field:
            definition["expected_field"] = self.reference_path
        return definition

    def applies_to(self, case: Case) -> bool:
        return lookup(case.expected, self.reference_path) is not ABSENT

    def check_cases(self, cases: Sequence[Case], files: ProjectFiles) -> None:
        if not any(map(self.applies_to, cases)):
            key = "expected_field" if self.expected_field else "field"
            raise no_reference_error(cases, self.reference_path, key)


def no_reference_error(cases: Sequence[Case], path: str | None, key: str) -> SettingError:
    if all(case.expected is ABSENT for case in cases):
        return SettingError("no case has `expected`. Add references to the dataset.", key)
    objects = (case.expected for case in cases[:1000] if isinstance(case.expected, dict))
    known = dict.fromkeys(found for expected in objects for found in paths_in(expected))
    remedy = (
        suggest(path or "", known, "keys under `expected`")
        if known
        else "To compare with the whole of `expected`, set `expected_field: null`."
    )
    return SettingError(f"no case has `expected.{path}`. {remedy}", key)


def file_digest(files: ProjectFiles, name: str) -> str:
    """The sha256 of a reference file, which may be a long video."""
    try:
        with files.opener(files.path(name)) as file:
            return hashlib.file_digest(cast(Any, file), "sha256").hexdigest()
    except OSError as error:
        raise ConfigError(f"{files.label(name)}: cannot be read ({error.strerror}).") from None


def shown(value: Any) -> str:
    """A value as a reason quotes it."""
    return excerpt(as_json(without_media(value)), 200)
