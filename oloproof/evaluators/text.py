"""The checks on a field's text or value: `exact_match`, `contains` and `regex`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from oloproof.evaluators.base import Checker, FieldEvaluator, ReferenceEvaluator, shown
from oloproof.evaluators.search import comparable, compile_pattern, holds_phrase, pattern_time_limit
from oloproof.files import ProjectFiles
from oloproof.model.case import PASSED, Case, Sample, Verdict, failed
from oloproof.model.errors import MissingEvidenceError
from oloproof.model.values import as_text, is_number, lookup, parse_json, texts_in, values_in
from oloproof.settings import Lower, SettingError

# No leading zeros: `0042` is a code, not the number 42.
_NUMERAL = re.compile(r"[+-]?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]{1,3})?")
# As spreadsheets write them: commas between thousands, or a decimal comma.
_WITH_COMMAS = (
    (re.compile(r"[+-]?[1-9][0-9]{0,2}(,[0-9]{3})+(\.[0-9]+)?"), str.maketrans("", "", ",")),
    (re.compile(r"[+-]?(0|[1-9][0-9]*(\.[0-9]{3})*),[0-9]+"), str.maketrans(",", ".", ".")),
)


@dataclass(frozen=True)
class Equality:
    """Compares a value in an output with one in a reference."""

    strip: bool = True
    casefold: bool = False

    def holds(self, value: Any, reference: Any, from_table: bool = False) -> bool:
        if isinstance(reference, str):
            if isinstance(value, str):
                return value == reference or self.text(value) == self.text(reference)
            return from_table and _cell_means(reference.strip(), value)
        if isinstance(value, dict) and isinstance(reference, dict):
            return len(value) == len(reference) and self.has_entries(value, reference, from_table)
        if isinstance(value, list) and isinstance(reference, list):
            return len(value) == len(reference) and all(map(self.holds, value, reference))
        return isinstance(value, bool) == isinstance(reference, bool) and bool(value == reference)

    def has_entries(self, value: Any, reference: dict[str, Any], from_table: bool) -> bool:
        """Whether `value` is an object with each key of `reference`, and an equal value there."""
        return isinstance(value, dict) and all(
            key in value and self.holds(value[key], wanted, from_table)
            for key, wanted in reference.items()
        )

    def text(self, text: str) -> str:
        return comparable(text.strip() if self.strip else text, casefold=self.casefold)


def _cell_means(cell: str, value: Any) -> bool:
    """Whether a spreadsheet's cell, which has no type, spells this number or boolean."""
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


class ExactMatch(ReferenceEvaluator):
    type: Literal["exact_match"]
    strip: bool = Field(True, description="Ignore white space around text.")
    casefold: bool = Field(False, description="Ignore letter case.")

    def checker(self, files: ProjectFiles) -> Checker:
        path, equality = self.reference_path, Equality(self.strip, self.casefold)

        def check(value: Any, sample: Sample) -> Verdict:
            reference = lookup(sample.expected, path)
            if equality.holds(value, reference, sample.from_table):
                return PASSED
            return failed(f"expected {shown(reference)}, got {shown(value)}")

        return check


class Contains(ReferenceEvaluator):
    type: Literal["contains"]
    text: str | None = Field(None, min_length=1, description="Look for this in every case.")
    casefold: bool = Field(False, description="Ignore letter case.")

    revision = 1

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
        """What the output must contain. A list of references means all of them."""
        reference = self.text or lookup(expected, self.reference_path)
        return reference if isinstance(reference, list) else [reference]

    def checker(self, files: ProjectFiles) -> Checker:
        equality = Equality(strip=False, casefold=self.casefold)

        def check(value: Any, sample: Sample) -> Verdict:
            texts = [equality.text(text) for text in texts_in(value)]
            for item in self._wanted(sample.expected):
                phrase = equality.text(as_text(item))
                as_phrase = item is not None and any(holds_phrase(t, phrase) for t in texts)
                if not (as_phrase or _holds_value(value, item, equality, sample.from_table)):
                    return failed(f"{shown(item)} is not in {shown(value)}")
            return PASSED

        return check


def _holds_value(output: Any, item: Any, equality: Equality, from_table: bool) -> bool:
    """Whether some part of the output equals `item`, or is an object with all of its entries."""
    if item is None:
        return output is None
    if isinstance(output, str) and isinstance(item, dict | list):
        output = parse_json(output.encode())
    if isinstance(item, dict) and item:
        return any(equality.has_entries(part, item, from_table) for part in values_in(output))
    return any(equality.holds(part, item, from_table) for part in values_in(output))


class Regex(FieldEvaluator):
    type: Literal["regex"]
    pattern: str = Field(min_length=1, description="Searched for anywhere in the text.")
    pass_if: Annotated[Literal["match", "no_match"], Lower] = "match"

    revision = 1

    @field_validator("pattern")
    @classmethod
    def _compiles(cls, pattern: str) -> str:
        compile_pattern(pattern)
        return pattern

    def checker(self, files: ProjectFiles) -> Checker:
        limit, pattern = pattern_time_limit(), comparable(self.pattern)

        def check(value: Any, _: Sample) -> Verdict:
            texts = [comparable(text) for text in texts_in(value)]
            if not texts and None in values_in(value):
                return failed(f"expected text, got {shown(value)}")
            limit.restart()
            found = any(limit.search(pattern, text) for text in texts)
            if found == (self.pass_if == "match"):
                return PASSED
            return failed(f"the pattern {'matches' if found else 'is not in'} {shown(value)}")

        return check
