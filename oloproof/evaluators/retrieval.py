"""`retrieval`: how well a ranked list of ids finds the relevant ones, as trec_eval measures it."""

import math
import re
from collections.abc import Iterable
from typing import Annotated, Any, Literal

from msgspec.structs import replace
from pydantic import Field

from oloproof.evaluators.base import Checker, ReferenceEvaluator, shown, with_hint
from oloproof.evaluators.search import comparable
from oloproof.files import ProjectFiles
from oloproof.model.case import PASSED, Case, Sample, Verdict, failed
from oloproof.model.run import Metric
from oloproof.model.values import ABSENT, is_number, lookup, parse_json
from oloproof.settings import Lower


class Retrieval(ReferenceEvaluator):
    type: Literal["retrieval"]
    measure: Annotated[Literal["recall", "precision", "hit", "mrr", "ndcg"], Lower]
    k: int | None = Field(None, ge=1, description="How many ids count; default: all.")

    def metric(self, files: ProjectFiles) -> Metric:
        return replace(super().metric(files), kind="rate" if self.measure == "hit" else "score")

    def applies_to(self, case: Case) -> bool:
        return lookup(case.expected, self.reference_path) not in (ABSENT, None, "", [], {})

    def reference_fault(self, reference: Any) -> str | None:
        if isinstance(reference, str) and re.search(r"[,;|\n]|^\[", reference):
            return 'may be one id or several. Write it as a JSON list, such as ["a", "b"].'
        if _grades(reference) is None:
            return 'must be ids, such as ["a", "b"], or ids with grades, such as {"a": 2, "b": 1}.'
        return None

    def absent(self, output: Any) -> Verdict:
        return self._as_worst(super().absent(output))

    def _as_worst(self, failure: Verdict) -> Verdict:
        return failure if self.measure == "hit" else replace(failure, outcome="scored", score=0.0)

    def checker(self, files: ProjectFiles) -> Checker:
        path = self.reference_path

        def check(value: Any, sample: Sample) -> Verdict:
            if (ranked := _ids(value)) is None:
                verdict = self._as_worst(failed(f"expected a list of ids, got {shown(value)}"))
                hint = "`field` must lead to the ids, as in `sources.*.id`"
                return with_hint(verdict, None if value is None else hint)
            grades, top = _grades(lookup(sample.expected, path)) or {}, ranked[: self.k]
            score = self._score(top, grades)
            if score == 1:
                return PASSED if self.measure == "hit" else Verdict("scored", 1.0)
            reason = self._shortfall(top, grades)
            return failed(reason) if self.measure == "hit" else Verdict("scored", score, reason)

        return check

    def _score(self, top: list[str], grades: dict[str, float]) -> float:
        ranks = [rank for rank, name in enumerate(top, 1) if name in grades]
        if not ranks:
            return 0.0
        match self.measure:
            case "hit":
                return 1.0
            case "recall":
                return len(ranks) / len(grades)
            case "precision":
                return len(ranks) / (self.k or len(top))
            case "mrr":
                return 1 / ranks[0]
            case "ndcg":
                ideal = _discounted(sorted(grades.values(), reverse=True)[: self.k])
                return min(1.0, _discounted(grades.get(name, 0) for name in top) / ideal)

    def _shortfall(self, top: list[str], grades: dict[str, float]) -> str:
        came = f"the top {self.k} were {shown(top)}" if self.k else f"got {shown(top)}"
        found = set(top)
        if missed := [name for name in grades if name not in found]:
            return f"missed {shown(missed)}; {came}"
        return f"the relevant ids are {shown(list(grades))}; {came}"


def _discounted(gains: Iterable[float]) -> float:
    return sum(gain / math.log2(rank + 1) for rank, gain in enumerate(gains, 1))


def _id(value: str | float) -> str:
    """An id as text, so that 7, 7.0 and "7" are the same."""
    whole = isinstance(value, float) and value.is_integer()
    return comparable(str(int(value) if whole else value).strip())


def _ids(value: Any) -> list[str] | None:
    """The distinct ids in their order, or None if the value is neither ids nor one id."""
    if isinstance(value, str) and isinstance(parsed := parse_json(value.encode()), list):
        value = parsed
    items = value if isinstance(value, list) else [value]
    if not all(isinstance(item, str) or is_number(item) for item in items):
        return None
    return list(dict.fromkeys(map(_id, items)))


def _grades(reference: Any) -> dict[str, float] | None:
    """The grade of each relevant id, or None if the reference has another shape."""
    if not isinstance(reference, dict):
        ids = _ids(reference)
        return None if ids is None else dict.fromkeys(ids, 1.0)
    if not all(map(is_number, reference.values())):
        return None
    return {_id(name): grade for name, grade in reference.items() if grade > 0}
