"""What every evaluator has: its settings, the cases it applies to, and the part it grades."""

import hashlib
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, cast, get_args

from msgspec.structs import replace
from pydantic import BeforeValidator, Field, field_validator

from oloproof.evaluators import search
from oloproof.files import ProjectFiles
from oloproof.media_formats import without_media
from oloproof.model.case import ROW_KEYS, Case, Sample, Verdict
from oloproof.model.errors import ConfigError, MissingEvidenceError, suggest
from oloproof.model.run import Metric, Observer
from oloproof.model.values import ABSENT, as_json, digest, lookup, parse_json, paths_in, texts_in
from oloproof.secrets import excerpt, scrub
from oloproof.settings import Name, SettingError, Settings

if TYPE_CHECKING:
    from oloproof.usercode.opened_files import OpenedFiles

NO_FIELD: dict[str, str | int] = {"field": "not found"}
"""The facts of a verdict on an output that lacks the graded field."""
JSON_HINT = "the JSON is inside a text: add `extract: json`"

Grader = Callable[[Sample], Awaitable[Verdict]]
"""Raises MissingEvidenceError when it cannot grade, and an OloproofError to stop the run."""
Checker = Callable[[Any, Sample], Verdict]
"""Grades the value of one field, at once."""

ExtractName = Literal["json", "last_number", "after_reasoning"]
_SHARED_KEYS = {"when", "extract", "expected_extract"}
_NOT_FOUND = {"json": "JSON", "last_number": "number", "after_reasoning": "answer"}


class ExtractPattern(Settings):
    pattern: str = Field(min_length=1, description="Its first group is what is graded.")


def _check_extract(given: Any) -> Any:
    if isinstance(given, dict) and list(given) == ["pattern"] and isinstance(given["pattern"], str):
        search.compile_pattern(given["pattern"])
    elif given is not None and (given := str(given).strip().lower()) not in _NOT_FOUND:
        raise ValueError(f"write {', '.join(get_args(ExtractName))} or {{pattern: '...'}}.")
    return given


Extract = Annotated[ExtractName | ExtractPattern | None, BeforeValidator(_check_extract)]


class Extractor:
    """Cuts an output or a reference down to what `extract` finds at one path."""

    def __init__(self, how: Extract, path: str | None) -> None:
        self._how, self._path, self._limit = how, path, search.pattern_time_limit()
        self.sought = _NOT_FOUND[how] if isinstance(how, str) else "match for the pattern"

    def __call__(self, whole: Any) -> Any:
        """A value in which `lookup` finds the extract at the same path, or else ABSENT."""
        if self._how is None:
            return whole
        steps = self._path.split(".") if self._path else []
        # JSON and reasoning wrap the first text on the path, and the path goes on inside.
        first = 0 if self._how in ("json", "after_reasoning") else len(steps)
        for length in range(first, len(steps) + 1):
            if isinstance(value := lookup(whole, ".".join(steps[:length])), str):
                break
        found = lookup(self._find(value), ".".join(steps[length:]))
        return {self._path: found} if steps and found is not ABSENT else found

    def _find(self, value: Any) -> Any:
        if value is ABSENT or value is None:
            return ABSENT
        if self._how in ("json", "after_reasoning") and not isinstance(value, str):
            return value
        text = "\n".join(texts_in(value))
        if isinstance(self._how, ExtractPattern):
            self._limit.restart()
            match = self._limit.search(self._how.pattern, text)
            found = match and match[1 if match.re.groups else 0]
            return ABSENT if found is None else found
        if self._how == "json" and (document := parse_json(text.encode())) is not ABSENT:
            return document
        answer = search.after_reasoning(text)
        if answer is ABSENT or self._how == "after_reasoning":
            return answer
        return search.find_json(answer) if self._how == "json" else search.last_number(answer)


@dataclass(frozen=True)
class GradingContext:
    """The files, limits and shared state of the run that an evaluator works in."""

    files: ProjectFiles
    observer: Observer
    cleanup: AsyncExitStack
    judge_concurrency: int
    shared: dict[str, Any] = field(default_factory=dict)
    """For state that several evaluators of one run use together."""
    opened: dict[str, "OpenedFiles"] = field(default_factory=dict)
    """By criterion, the files that a Python evaluator has opened."""


class Evaluator(Settings):
    """An evaluator's settings, and the grader they describe.

    The engine calls `metric`, `check_dataset`, `grades` and `open_grader`, which handle `when`
    and `extract`. A subclass overrides `definition`, `check_cases`, `applies_to` and `start`.
    """

    type: str
    criterion: Name = Field(description="Names the metric.")
    when: Name | None = Field(None, description="Grade only the cases that have this path.")
    extract: Extract = Field(None, description="What to grade within the output's text.")
    expected_extract: Extract = Field(None, description="What to take from the reference's text.")

    self_contained: ClassVar[bool] = True
    """Its version covers all that a verdict depends on, so a stored verdict is always good."""
    revision: ClassVar[int] = 0
    """Raise it when a fix changes any verdict, so that stored verdicts are graded again."""
    operational_keys: ClassVar[frozenset[str]] = frozenset()
    """Settings that cannot change a verdict, such as a timeout."""
    needs_media: ClassVar[bool] = False
    """No case can pass unless the system records media."""

    @field_validator("when")
    @classmethod
    def _starts_in_the_case(cls, path: str | None) -> str | None:
        if path and path.partition(".")[0] not in ROW_KEYS:
            raise ValueError("write a path that starts with `input`, `expected` or `metadata`.")
        return path

    @property
    def output_path(self) -> str | None:
        """Where in the output it looks. None is all of it."""
        return None

    @property
    def reference_path(self) -> str | None:
        """Where in the reference it looks. None is all of it."""
        return None

    def definition(self, files: ProjectFiles) -> dict[str, Any]:
        """All that decides a verdict. Subclasses add the contents of the files they name."""
        left_out = {"criterion", *self.operational_keys}
        given = self.model_dump(mode="json", by_alias=True, exclude=left_out, exclude_defaults=True)
        return {"type": self.type, **given}

    def metric(self, files: ProjectFiles) -> Metric:
        shared = self.model_dump(mode="json", include=_SHARED_KEYS, exclude_none=True)
        definition = self.definition(files) | shared
        name, version = self.criterion, digest(definition)
        return Metric(name, "rate", name, version, scrub(definition), revision=self.revision)

    def grades(self, case: Case) -> bool:
        """Whether the case counts for this evaluator. If not, it is excluded."""
        return self._meets_when(case) and self.applies_to(self.extracted(case))

    def check_dataset(self, cases: Sequence[Case], files: ProjectFiles) -> None:
        """Raise SettingError if this evaluator cannot work on the cases that meet `when`."""
        if not (chosen := [self.extracted(case) for case in cases if self._meets_when(case)]):
            rows = ({key: getattr(case, key) for key in ROW_KEYS} for case in cases[:1000])
            known = dict.fromkeys(path for row in rows for path in paths_in(row))
            known.pop(self.when or "", None)
            remedy = suggest(self.when or "", known, "paths")
            raise SettingError(f"no case has a value at `{self.when}`. {remedy}", "when")
        self.check_cases(chosen, files)

    async def open_grader(self, tools: GradingContext) -> Grader:
        """The grader from `start`, given only what `extract` and `expected_extract` find."""
        grade = await self.start(tools)
        if not (self.extract or self.expected_extract):
            return grade
        from_output = Extractor(self.extract, self.output_path)
        from_reference = Extractor(self.expected_extract, self.reference_path)
        metric, place = self.metric(tools.files), self.output_path or "the output"

        async def grade_extract(sample: Sample) -> Verdict:
            if (output := from_output(sample.output)) is ABSENT:
                reason = f"found no {from_output.sought} for {place} in {shown(sample.output)}"
                return replace(worst_verdict(metric, reason), facts=NO_FIELD)
            if (expected := from_reference(sample.expected)) is ABSENT:
                expected = sample.expected
            baseline = sample.baseline
            if baseline and (earlier := from_output(baseline.output)) is not ABSENT:
                baseline = replace(baseline, output=earlier)
            return await grade(replace(sample, output=output, expected=expected, baseline=baseline))

        return grade_extract

    def _meets_when(self, case: Case) -> bool:
        if self.when is None:
            return True
        root, _, path = self.when.partition(".")
        value = lookup(getattr(case, root), path)
        if isinstance(value, str):
            return value.strip().lower() not in (
                ("", "false", "null") if case.from_table else ("",)
            )
        return value is not False and value not in (ABSENT, None, [], {})

    def extracted(self, case: Case) -> Case:
        """The case with its reference cut down by `expected_extract`."""
        if self.expected_extract is None:
            return case
        extractor = Extractor(self.expected_extract, self.reference_path)
        try:
            if (expected := extractor(case.expected)) is not ABSENT:
                return replace(case, expected=expected)
            problem = f"has no {extractor.sought}"
        except MissingEvidenceError:
            problem = "takes the pattern too long"
        if lookup(case.expected, self.reference_path) in (ABSENT, None):
            return case
        message = f"the reference of case `{case.id}` {problem}. Correct it, or remove it."
        raise SettingError(message, "expected_extract")

    def applies_to(self, case: Case) -> bool:
        """Whether the case has the reference that this evaluator needs."""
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

    @property
    def output_path(self) -> str | None:
        return self.field

    def may_read_media(self) -> bool:
        # A subclass with its own `start` may read more than the field.
        return type(self).start is not FieldEvaluator.start

    def backlog(self, judge_concurrency: int) -> int:
        return judge_concurrency if self.may_read_media() else 0

    def value_in(self, output: Any) -> Any:
        return lookup(output, self.field)

    def checker(self, files: ProjectFiles) -> Checker:
        raise NotImplementedError

    async def start(self, tools: GradingContext) -> Grader:
        check = self.checker(tools.files)

        async def grade(sample: Sample) -> Verdict:
            value = self.value_in(sample.output)
            verdict = self.absent(sample.output) if value is ABSENT else check(value, sample)
            if not verdict.reason:
                return verdict
            return replace(verdict, reason=without_media(verdict.reason))

        return grade

    def absent(self, output: Any) -> Verdict:
        """The verdict on an output that lacks the field."""
        deeper = [path for path in paths_in(output) if path.endswith(f".{self.field}")]
        found = f", but has `{excerpt(deeper[0], 100)}`" if deeper else ""
        reason = f"the output has no `{self.field}`{found}"
        verdict = Verdict("failed", reason=reason, facts=NO_FIELD)
        if deeper:
            return with_hint(verdict, f"`{self.field}` lies deeper: give `field` its whole path")
        if Extractor("json", self.field)(output) is not ABSENT:
            return with_hint(verdict, JSON_HINT)
        return verdict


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
        for case in filter(self.applies_to, cases):
            if fault := self.reference_fault(lookup(case.expected, self.reference_path)):
                raise SettingError(f"the reference of case `{case.id}` {fault}")

    def reference_fault(self, reference: Any) -> str | None:
        """What is wrong with a reference and how to mend it, as the rest of a sentence."""
        return None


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


def worst_verdict(metric: Metric, reason: str) -> Verdict:
    """A failure, or for a score the worst one."""
    if metric.kind == "rate":
        return Verdict("failed", reason=reason)
    return Verdict("scored", metric.high if metric.lower_is_better else metric.low, reason)


def with_hint(verdict: Verdict, hint: str | None) -> Verdict:
    """Name the setting that would mend a mechanical failure. A hint holds no case content."""
    return replace(verdict, facts=verdict.facts | {"hint": hint}) if hint else verdict


def shown(value: Any) -> str:
    """A value as a reason quotes it."""
    return excerpt(as_json(without_media(value)), 200)
