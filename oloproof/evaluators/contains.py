"""`contains`: the field includes a given text."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from oloproof.evaluators.base import ReferenceEvaluator, shown
from oloproof.evaluators.exact_match import comparable
from oloproof.model.evidence import PASSED, Case, Sample, Verdict, failed
from oloproof.model.files import ProjectFiles
from oloproof.model.settings import SettingError
from oloproof.model.values import as_text, lookup, texts_in


class Contains(ReferenceEvaluator):
    type: Literal["contains"]
    text: str | None = Field(None, min_length=1, description="Look for this in every case.")
    casefold: bool = Field(False, description="Ignore letter case.")

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.text and self.expected_field:
            raise SettingError("give `text` or `expected_field`, not both.", "text")
        return self

    def applies_to(self, case: Case) -> bool:
        return self.text is not None or super().applies_to(case)

    def check_cases(self, cases: Sequence[Case], files: ProjectFiles) -> None:
        super().check_cases(cases, files)
        for case in filter(self.applies_to, cases):
            wanted = self._wanted(case.expected)
            if not wanted or any(not as_text(item).strip() for item in wanted):
                raise SettingError(
                    f"the reference of case `{case.id}` is empty, and every output contains "
                    "that. Fill it in, or remove it to exclude the case."
                )

    def _wanted(self, expected: Any) -> list[Any]:
        """A list of references means all of them."""
        reference = self.text or lookup(expected, self.reference_path)
        return reference if isinstance(reference, list) else [reference]

    def checker(self, files: ProjectFiles) -> Callable[[Any, Sample], Verdict]:
        def check(value: Any, sample: Sample) -> Verdict:
            texts = [comparable(text, casefold=self.casefold) for text in texts_in(value)]
            for item in self._wanted(sample.expected):
                if item is None:
                    found = value is None
                else:
                    wanted = comparable(as_text(item), casefold=self.casefold)
                    found = any(wanted in text for text in texts)
                if not found:
                    return failed(f"{shown(item)} is not in {shown(value)}")
            return PASSED

        return check
