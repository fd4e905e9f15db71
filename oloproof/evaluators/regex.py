"""`regex`: a pattern is found in the field, or is not."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from oloproof.evaluators.base import FieldEvaluator, shown
from oloproof.evaluators.exact_match import comparable
from oloproof.evaluators.patterns import Searcher, compile_pattern
from oloproof.model.evidence import PASSED, Sample, Verdict, failed
from oloproof.model.files import ProjectFiles
from oloproof.model.settings import Lower
from oloproof.model.values import texts_in


class Regex(FieldEvaluator):
    type: Literal["regex"]
    pattern: str = Field(min_length=1, description="Searched for anywhere in the text.")
    pass_if: Annotated[Literal["match", "no_match"], Lower] = "match"

    @field_validator("pattern")
    @classmethod
    def _compiles(cls, pattern: str) -> str:
        compile_pattern(pattern)
        return pattern

    def checker(self, files: ProjectFiles) -> Callable[[Any, Sample], Verdict]:
        searcher, pattern = Searcher(), comparable(self.pattern)

        def check(value: Any, _: Sample) -> Verdict:
            found = any(searcher.search(pattern, comparable(text)) for text in texts_in(value))
            if found == (self.pass_if == "match"):
                return PASSED
            return failed(f"the pattern {'matches' if found else 'is not in'} {shown(value)}")

        return check
