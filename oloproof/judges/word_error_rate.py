"""`word_error_rate`: how far a text, or recorded speech, is from the reference words."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, Self

import jiwer
from msgspec.structs import replace
from pydantic import Field, model_validator

from oloproof.evaluators.base import Grader, GradingContext, ReferenceEvaluator
from oloproof.evaluators.search import words
from oloproof.files import ProjectFiles
from oloproof.judges.cost import total_usage
from oloproof.judges.transcripts import Transcriber, TranscriberSettings
from oloproof.media.files import CorruptMediaError
from oloproof.model.case import Case, Sample, Usage, Verdict
from oloproof.model.run import Metric
from oloproof.model.values import ABSENT, digest, lookup
from oloproof.settings import SettingError

MAX_REFERENCE_WORDS = 50_000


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

    def checker(self, files: ProjectFiles) -> Callable[[Any, Sample], Verdict]:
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
            usage = total_usage(spent) if spent else None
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
    edits = jiwer.process_words(" ".join(reference), " ".join(given))
    reason = (
        f"{edits.substitutions} substituted, {edits.deletions} deleted and {edits.insertions} "
        f"inserted, against {len(reference):,} words"
    )
    return Verdict("scored", min(1.0, edits.wer), reason)
