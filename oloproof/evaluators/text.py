"""The checks on a field's text or value: `exact_match`, `number`, `contains` and `regex`."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Any, Literal, Self

from msgspec.structs import replace
from pydantic import Field, field_validator, model_validator

from oloproof.evaluators.base import (
    JSON_HINT,
    Checker,
    FieldEvaluator,
    ReferenceEvaluator,
    shown,
    with_hint,
)
from oloproof.evaluators.search import (
    after_reasoning,
    comparable,
    compile_pattern,
    find_json,
    has_decimal_comma,
    holds_phrase,
    last_number,
    pattern_time_limit,
    read_number,
)
from oloproof.files import ProjectFiles
from oloproof.model.case import PASSED, Case, Sample, Verdict, failed
from oloproof.model.errors import MissingEvidenceError
from oloproof.model.values import (
    ABSENT,
    as_text,
    digest,
    is_number,
    lookup,
    parse_json,
    texts_in,
    values_in,
)
from oloproof.secrets import excerpt
from oloproof.settings import Lower, SettingError

MAX_CLASSES = 1000
_NUMBER_HINT = "the number is inside a text: add `extract: last_number`"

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
    unordered: bool = False

    def holds(self, value: Any, reference: Any, from_table: bool = False) -> bool:
        if isinstance(reference, str):
            if isinstance(value, str):
                return value == reference or self.text(value) == self.text(reference)
            return from_table and _cell_means(reference.strip(), value)
        if isinstance(value, dict) and isinstance(reference, dict):
            return len(value) == len(reference) and self.has_entries(value, reference, from_table)
        if isinstance(value, list) and isinstance(reference, list):
            if self.unordered:
                return len(value) == len(reference) and self._bag(value) == self._bag(reference)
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

    def _bag(self, value: Any) -> Any:
        """A hashable form of the value, in which no list has an order."""
        if isinstance(value, list):
            return list, frozenset(Counter(map(self._bag, value)).items())
        if isinstance(value, dict):
            return dict, frozenset((key, self._bag(child)) for key, child in value.items())
        return isinstance(value, bool), self.text(value) if isinstance(value, str) else value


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
    any_of: bool = Field(False, description="The reference lists the accepted answers.")
    unordered: bool = Field(False, description="Ignore the order within lists.")

    @property
    def equality(self) -> Equality:
        return Equality(self.strip, self.casefold, self.unordered)

    def reference_fault(self, reference: Any) -> str | None:
        if self.any_of and reference == []:
            return "accepts no answer. Add one, or remove the reference to exclude the case."
        return None

    def checker(self, files: ProjectFiles) -> Checker:
        path, equality = self.reference_path, self.equality
        # What a pattern or `last_number` takes out of a text has no type of its own.
        untyped = {self.extract, self.expected_extract} - {None, "json", "after_reasoning"}

        def check(value: Any, sample: Sample) -> Verdict:
            reference = lookup(sample.expected, path)
            several = self.any_of and isinstance(reference, list)
            for accepted in reference if several else [reference]:
                if equality.holds(value, accepted, sample.from_table):
                    return PASSED
                mixed = untyped and is_number(value) != is_number(accepted)
                if mixed and _same_number(value, accepted):
                    return PASSED
            wanted = f"one of {shown(reference)}" if several else shown(reference)
            verdict = failed(f"expected {wanted}, got {shown(value)}")
            return with_hint(verdict, _mismatch_hint(value, reference, equality))

        return check

    def as_labels(self) -> "LabelMatch":
        """The same check, also recording the labels that class metrics need."""
        if self.any_of or self.unordered:
            raise SettingError(
                "a class metric needs one true label, so no `any_of` or `unordered`."
            )
        return LabelMatch.model_validate(self.model_dump(exclude_unset=True))


class LabelMatch(ExactMatch):
    """An `exact_match` whose reference is the true label, and whose output the predicted one."""

    # Verdicts that were stored without their labels must be graded again.
    revision = ExactMatch.revision + 100

    def label_digest(self, label: Any) -> str:
        """What stands for a label in a run, so that class metrics work without its text."""
        whole = isinstance(label, float) and label.is_integer()
        text = self.equality.text(as_text(int(label) if whole else label))
        return digest(text.lower() if text in ("TRUE", "FALSE", "True", "False") else text)[:16]

    def true_label(self, case: Case) -> str:
        return self.label_digest(lookup(self.extracted(case).expected, self.reference_path))

    def check_labels(self, cases: Sequence[Case], label: str | None) -> None:
        """Raise SettingError unless the cases have `label`, or few enough labels to average."""
        labels = {self.true_label(case) for case in cases if self.grades(case)}
        if label is None and len(labels) > MAX_CLASSES:
            message = f"there are {len(labels):,} labels, and an average may have {MAX_CLASSES:,}."
            raise SettingError(f"{message} Check that `source` compares labels.", "source")
        if label is not None and self.label_digest(label) not in labels:
            raise SettingError("no case has this label as its reference. Check it.", "label")

    def reference_fault(self, reference: Any) -> str | None:
        if isinstance(reference, dict | list):
            return "is not one label, which a class metric needs. Set `field` to the label."
        return None

    def checker(self, files: ProjectFiles) -> Checker:
        match, path = super().checker(files), self.reference_path

        def check(value: Any, sample: Sample) -> Verdict:
            if (verdict := match(value, sample)).outcome == "passed":
                return verdict
            true, predicted = (
                excerpt(as_text(v), 80) for v in (lookup(sample.expected, path), value)
            )
            return replace(verdict, predicted=self.label_digest(value), labels=(true, predicted))

        return check


def _same_number(value: Any, reference: Any) -> bool:
    return (number := read_number(value)) is not None and number == read_number(reference)


def _mismatch_hint(value: Any, reference: Any, equality: Equality) -> str | None:
    """The setting under which these two would have matched, if there is one."""
    if _same_number(value, reference):
        return "the numbers are equal but written differently: use `type: number`"
    if Equality(casefold=True, unordered=equality.unordered).holds(value, reference):
        return "only letter case or outer spaces differ: set `casefold: true` and `strip: true`"
    if isinstance(reference, list) and any(equality.holds(value, one) for one in reference):
        return "the reference lists accepted answers: add `any_of: true`"
    if isinstance(value, str):
        return _text_hint(value, reference, equality)
    if Equality(equality.strip, equality.casefold, unordered=True).holds(value, reference):
        return "only the order differs: add `unordered: true`"
    if any(equality.holds(part, reference) for part in values_in(value)):
        return "the answer is one part of the output: set `field` to its path"
    return None


def _text_hint(text: str, reference: Any, equality: Equality) -> str | None:
    if isinstance(reference, dict | list):
        return JSON_HINT if equality.holds(find_json(text), reference) else None
    if equality.holds(after_reasoning(text), reference):
        return "reasoning comes before the answer: add `extract: after_reasoning`"
    if (number := last_number(text)) is not ABSENT:
        if _same_number(number, reference):
            return _NUMBER_HINT
        if isinstance(reference, str) and "####" in reference and number == last_number(reference):
            return "add `extract: last_number` and `expected_extract: last_number`"
    if isinstance(reference, str) and reference.strip() and holds_phrase(text, reference):
        return "the answer is inside a longer text: use `type: contains`, or `extract`"
    return None


class Number(ReferenceEvaluator):
    type: Literal["number"]
    tolerance: float = Field(0, ge=0, description="How far from the reference it may be.")
    relative_tolerance: float = Field(
        0, ge=0, lt=1, description="The same, as a share of the reference, such as 0.01."
    )

    def reference_fault(self, reference: Any) -> str | None:
        if read_number(reference) is None:
            return "is not a number. If it ends in one, add `expected_extract: last_number`."
        return None

    def check_cases(self, cases: Sequence[Case], files: ProjectFiles) -> None:
        super().check_cases(cases, files)
        references = {case.id: lookup(case.expected, self.reference_path) for case in cases}
        texts = {name: text for name, text in references.items() if isinstance(text, str)}
        if any(has_decimal_comma(re.sub(r"[^\d.,]", "", text)) for text in texts.values()):
            for name, text in texts.items():
                if re.fullmatch(r"\D*[1-9]\d{0,2}[.,]\d{3}\D*", text):
                    raise SettingError(
                        f"the reference of case `{name}` could be in thousands or in decimals, "
                        "since others have a decimal comma. Write them all with decimal points."
                    )

    def checker(self, files: ProjectFiles) -> Checker:
        path = self.reference_path
        absolute, share = Decimal(str(self.tolerance)), Decimal(str(self.relative_tolerance))

        def check(value: Any, sample: Sample) -> Verdict:
            wanted, given = read_number(lookup(sample.expected, path)), read_number(value)
            assert wanted is not None
            allowed = max(absolute, share * abs(wanted))
            if given is not None and abs(given - wanted) <= allowed:
                return PASSED
            margin = f" ± {float(allowed):g}" if allowed else ""
            verdict = failed(f"expected {wanted}{margin}, got {shown(value)}")
            if given is None and isinstance(value, str) and last_number(value) is not ABSENT:
                return with_hint(verdict, _NUMBER_HINT)
            if isinstance(value, dict | list):
                return with_hint(verdict, "the output is not one number: set `field` to its path")
            return verdict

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

    def reference_fault(self, reference: Any) -> str | None:
        wanted = self._wanted(reference)
        if not wanted or any(not as_text(item).strip() for item in wanted):
            remedy = "Fill it in, or remove it to exclude the case."
            return f"is empty, and every output contains that. {remedy}"
        return None

    def _wanted(self, reference: Any) -> list[Any]:
        """What the output must contain. A list of references means all of them."""
        wanted = self.text or reference
        return wanted if isinstance(wanted, list) else [wanted]

    def checker(self, files: ProjectFiles) -> Checker:
        equality = Equality(strip=False, casefold=self.casefold)

        def check(value: Any, sample: Sample) -> Verdict:
            texts = [equality.text(text) for text in texts_in(value)]
            for item in self._wanted(lookup(sample.expected, self.reference_path)):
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
