"""`exact_match`: the field equals the reference."""

import re
import unicodedata
from collections.abc import Callable
from decimal import Decimal
from typing import Any, Literal

from pydantic import Field

from oloproof.evaluators.base import ReferenceEvaluator, shown
from oloproof.model.errors import MissingEvidenceError
from oloproof.model.evidence import PASSED, Sample, Verdict, failed
from oloproof.model.files import ProjectFiles
from oloproof.model.values import is_number, lookup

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
