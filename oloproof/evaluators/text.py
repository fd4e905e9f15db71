"""The checks on a field's text or value: `exact_match`, `contains` and `regex`."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import lru_cache
from typing import Annotated, Any, Literal, Self

import regex
from pydantic import Field, field_validator, model_validator

from oloproof.evaluators.base import FieldEvaluator, ReferenceEvaluator, shown
from oloproof.files import ProjectFiles
from oloproof.model.case import PASSED, Case, Sample, Verdict, failed
from oloproof.model.errors import MissingEvidenceError
from oloproof.model.values import as_text, is_number, lookup, texts_in
from oloproof.settings import Lower, SettingError

_TIMEOUT_S = 1.0
_PATIENCE = 3
_TIMEOUT_AFTER_PATIENCE_S = 0.02
"""A pattern that keeps timing out gets less time, or a large suite would still take hours."""


@lru_cache(maxsize=1024)
def compile_pattern(pattern: str) -> regex.Pattern[str]:
    try:
        return regex.compile(pattern)
    except (regex.error, RecursionError, OverflowError) as error:
        raise ValueError(f"not a valid regular expression ({error}).") from None


class Searcher:
    def __init__(self) -> None:
        self._timeouts = 0

    def search(self, pattern: str, text: str) -> regex.Match[str] | None:
        limit = _TIMEOUT_S if self._timeouts < _PATIENCE else _TIMEOUT_AFTER_PATIENCE_S
        try:
            return compile_pattern(pattern).search(text, timeout=limit)
        except TimeoutError:
            self._timeouts += 1
            summary = "a pattern took too long; avoid nested repeats such as (a+)+"
            raise MissingEvidenceError("TimeoutError", summary) from None


# No leading zeros: `0042` is a code, not the number 42.
_NUMERAL = re.compile(r"[+-]?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]{1,3})?")
# As spreadsheets write them: commas between thousands, or a decimal comma.
_WITH_COMMAS = (
    (re.compile(r"[+-]?[1-9][0-9]{0,2}(,[0-9]{3})+(\.[0-9]+)?"), str.maketrans("", "", ",")),
    (re.compile(r"[+-]?(0|[1-9][0-9]*(\.[0-9]{3})*),[0-9]+"), str.maketrans(",", ".", ".")),
)


def comparable(text: str, *, strip: bool = False, casefold: bool = False) -> str:
    text = text.strip() if strip else text
    if casefold:
        text = unicodedata.normalize("NFD", text).casefold()
    return unicodedata.normalize("NFC", text)


class ExactMatch(ReferenceEvaluator):
    type: Literal["exact_match"]
    strip: bool = Field(True, description="Ignore white space around text.")
    casefold: bool = Field(False, description="Ignore letter case.")

    def checker(self, files: ProjectFiles) -> Callable[[Any, Sample], Verdict]:
        path = self.reference_path

        def check(value: Any, sample: Sample) -> Verdict:
            reference = lookup(sample.expected, path)
            if self._equal(value, reference, sample.from_table):
                return PASSED
            return failed(f"expected {shown(reference)}, got {shown(value)}")

        return check

    def _equal(self, value: Any, reference: Any, from_table: bool) -> bool:
        if isinstance(reference, str):
            if isinstance(value, str):
                return value == reference or self._text(value) == self._text(reference)
            return from_table and _cell_means(reference.strip(), value)
        if isinstance(value, dict) and isinstance(reference, dict):
            return value.keys() == reference.keys() and all(
                self._equal(value[key], reference[key], from_table) for key in value
            )
        if isinstance(value, list) and isinstance(reference, list):
            return len(value) == len(reference) and all(
                self._equal(*pair, False) for pair in zip(value, reference, strict=True)
            )
        return isinstance(value, bool) == isinstance(reference, bool) and bool(value == reference)

    def _text(self, text: str) -> str:
        return comparable(text, strip=self.strip, casefold=self.casefold)


def _cell_means(cell: str, value: Any) -> bool:
    if isinstance(value, bool):
        return cell.lower() == str(value).lower()
    if not is_number(value):
        return False
    if _NUMERAL.fullmatch(cell):
        return Decimal(cell) == Decimal(str(value))
    readings = {
        Decimal(cell.translate(signs)) for form, signs in _WITH_COMMAS if form.fullmatch(cell)
    }
    if len(readings) > 1 and Decimal(str(value)) in readings:
        summary = "a reference such as 1,500 may mean 1500 or 1.5; write it without the comma"
        raise MissingEvidenceError("ReferenceError", summary)
    return Decimal(str(value)) in readings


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
