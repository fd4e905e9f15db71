"""Scores of how close an answer is to its reference: `retrieval` and `similarity`."""

import math
import operator
import re
from collections.abc import Callable, Iterable
from typing import Annotated, Any, Literal, Self

from msgspec.structs import replace
from pydantic import Field, model_validator

from oloproof import features
from oloproof.evaluators.base import (
    Checker,
    Grader,
    GradingContext,
    ReferenceEvaluator,
    shown,
    with_hint,
)
from oloproof.evaluators.search import comparable, words
from oloproof.files import ProjectFiles
from oloproof.model.case import PASSED, Case, Sample, Verdict, failed
from oloproof.model.errors import MissingEvidenceError
from oloproof.model.run import Metric
from oloproof.model.values import ABSENT, digest, is_number, lookup, parse_json, texts_in
from oloproof.settings import Lower, Name, Seconds, SettingError, Settings

MAX_CHARACTERS = 100_000
_CASES_PER_EMBEDDING_CALL = 16
_ROUNDING_DIGITS = 12
"""Scores are rounded, so that one which is exactly `min` is never lost to arithmetic."""


class Retrieval(ReferenceEvaluator):
    """How well a ranked list of ids finds the relevant ones, as trec_eval measures it."""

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
    if isinstance(value, str):
        return comparable(value.strip())
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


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


class EmbedderSettings(Settings):
    model: Name
    base_url: str | None = Field(None, min_length=1, description="Default: OpenAI.")
    api_key_env: str | None = Field(None, description="The variable that holds the key.")
    timeout_s: Seconds = 120
    retries: int = Field(2, ge=0, le=10)

    @model_validator(mode="after")
    def _names_a_variable(self) -> Self:
        if self.api_key_env is not None and not self.api_key_env.isidentifier():
            raise SettingError("write the variable's name, and not the key.", "api_key_env")
        return self

    @property
    def key_variable(self) -> str | None:
        """OpenAI's key goes to another server only when the suite names it."""
        return self.api_key_env or (None if self.base_url else "OPENAI_API_KEY")


class Similarity(ReferenceEvaluator):
    """How close a text is to the reference, by its characters, words or meaning."""

    type: Literal["similarity"]
    method: Annotated[Literal["fuzzy", "token_f1", "rouge_l", "chrf", "embedding"], Lower]
    embedder: EmbedderSettings | None = None
    min: float | None = Field(None, gt=0, le=1, description="Pass from this score upward.")

    @model_validator(mode="after")
    def _embeds_with_a_model(self) -> Self:
        if (self.method == "embedding") != (self.embedder is not None):
            raise SettingError("`method: embedding` and `embedder` go together.", "method")
        return self

    def definition(self, files: ProjectFiles) -> dict[str, Any]:
        model = {"embedder": {"model": self.embedder.model}} if self.embedder else {}
        return super().definition(files) | model

    def metric(self, files: ProjectFiles) -> Metric:
        address = digest(self.embedder.base_url) if self.embedder else ""
        kind = "rate" if self.min else "score"
        return replace(super().metric(files), kind=kind, served_by=address)

    def key_variables(self) -> list[str]:
        return [name] if self.embedder and (name := self.embedder.key_variable) else []

    def may_read_media(self) -> bool:
        return False

    def backlog(self, judge_concurrency: int) -> int:
        return _CASES_PER_EMBEDDING_CALL * judge_concurrency if self.embedder else 0

    def reference_fault(self, reference: Any) -> str | None:
        texts = _references(reference)
        if not texts or not all(texts):
            return "is empty. Fill it in, or remove it to exclude the case."
        if sum(map(len, texts)) > MAX_CHARACTERS:
            return f"has more than {MAX_CHARACTERS:,} characters. Split the case."
        return None

    async def start(self, tools: GradingContext) -> Grader:
        embed = self.embedder and features.hook("open_embedder")(self.embedder, tools)
        measure = None if embed else _MEASURES[self.method]()

        async def grade(sample: Sample) -> Verdict:
            if (value := lookup(sample.output, self.field)) is ABSENT:
                verdict = self.absent(sample.output)
                return verdict if self.min else replace(verdict, outcome="scored", score=0.0)
            text, reference = _text(value), lookup(sample.expected, self.reference_path)
            if len(text) > MAX_CHARACTERS:
                summary = f"the output has more than {MAX_CHARACTERS:,} characters"
                raise MissingEvidenceError("LimitError", summary)
            score, usage, wanted = 0.0, None, _references(reference)
            if text and measure:
                score = 1.0 if text in wanted else max(measure(text, one) for one in wanted)
            elif text and embed:
                (own, *others), usage = await embed([text, *wanted])
                score = max(_cosine(own, other) for other in others)
            verdict = self._verdict(round(score, _ROUNDING_DIGITS), value, reference)
            return replace(verdict, usage=usage) if usage and usage.calls else verdict

        return grade

    def _verdict(self, score: float, value: Any, reference: Any) -> Verdict:
        if score >= (self.min or 1):
            return Verdict("passed") if self.min else Verdict("scored", 1.0)
        reason = f"expected {shown(reference)}, got {shown(value)}"
        if self.min:
            return Verdict("failed", reason=f"{score:.3f} is below {self.min:g}: {reason}")
        return Verdict("scored", score, reason)


def _text(value: Any) -> str:
    return comparable((value if isinstance(value, str) else " ".join(texts_in(value))).strip())


def _references(reference: Any) -> list[str]:
    """A list holds several references, of which the closest counts."""
    return [_text(one) for one in (reference if isinstance(reference, list) else [reference])]


def _cosine(one: Any, other: Any) -> float:
    """The cosine of two embeddings, with opposite ones counted as 0."""
    lengths = math.hypot(*one) * math.hypot(*other)
    if len(one) != len(other) or not 0 < lengths < math.inf:
        raise MissingEvidenceError("ReplyError", "the embedder gave vectors that do not compare")
    return min(1.0, max(0.0, float(sum(map(operator.mul, one, other))) / lengths))


Measure = Callable[[str, str], float]


def _fuzzy() -> Measure:
    from rapidfuzz.distance import Indel

    return Indel.normalized_similarity


def _tokens(text: str) -> list[str]:
    """The words of a text, or the text itself if it has none, such as an emoji."""
    return words(text) or [text]


def _token_f1() -> Measure:
    from rapidfuzz.distance import Indel

    def bag(text: str) -> list[str]:
        # English articles do not count, as in SQuAD, unless they are the whole answer.
        tokens = _tokens(text)
        return sorted([token for token in tokens if token not in ("a", "an", "the")] or tokens)

    def measure(text: str, reference: str) -> float:
        # The longest common subsequence of two sorted lists holds all that they share.
        given, wanted = bag(text), bag(reference)
        return Indel.similarity(given, wanted) / (len(given) + len(wanted))

    return measure


def _rouge_l() -> Measure:
    from rapidfuzz.distance import Indel

    # Over words, this is the F1 of the longest common subsequence.
    return lambda text, reference: Indel.normalized_similarity(_tokens(text), _tokens(reference))


def _chrf() -> Measure:
    from sacrebleu.metrics.chrf import CHRF

    chrf = CHRF()
    return lambda text, reference: chrf.sentence_score(text, [reference]).score / 100


_MEASURES = {"fuzzy": _fuzzy, "token_f1": _token_f1, "rouge_l": _rouge_l, "chrf": _chrf}
"""Each imports its library, and returns a function from two texts to a score from 0 to 1."""
