"""Grade answers, through the judgment cache."""

from collections.abc import Collection, Sequence
from typing import NamedTuple, Self

from msgspec.structs import replace

from oloproof.evaluators.base import Grader, Tools
from oloproof.model.errors import MissingEvidenceError, OloproofError
from oloproof.model.evidence import Case, CaseRecord, Execution, Failure, Sample, Verdict
from oloproof.model.run import Run
from oloproof.model.values import ABSENT, digest
from oloproof.privacy.content import scrub_verdict
from oloproof.privacy.secrets import excerpt
from oloproof.store.store import Store
from oloproof.suite.suite import Suite


class _Criterion(NamedTuple):
    name: str
    version: str
    grade: Grader
    trust_cache: bool


def judgment_key(record: CaseRecord, execution: Execution, from_table: bool) -> str:
    """Made of digests alone, so that a run file without content can still seed the cache."""
    reference = record.reference_digest, record.reference_files
    return digest(record.input_digest, reference, execution.digest, from_table)


class Grading:
    def __init__(self, criteria: Sequence[_Criterion], store: Store) -> None:
        self._criteria, self._store = criteria, store
        self._seeds: dict[str, dict[str, Verdict]] = {}
        self.hits = self.misses = 0

    @classmethod
    async def start(
        cls,
        suite: Suite,
        tools: Tools,
        store: Store,
        reuse: bool,
        only: Collection[str] | None = None,
    ) -> Self:
        versions = {metric.id: metric.version for metric in suite.outline.metrics}
        criteria = [
            _Criterion(
                e.criterion, versions[e.criterion], await e.start(tools), reuse or e.self_contained
            )
            for e in suite.evaluators
            if only is None or e.criterion in only
        ]
        return cls(criteria, store)

    def seed_from(self, baseline: Run, from_table: bool) -> None:
        """An answer that the baseline's judge already graded keeps that verdict, at no cost."""
        versions = {metric.id: metric.version for metric in baseline.metrics if metric.judged}
        for record in baseline.cases if versions else ():
            for attempt in record.attempts:
                self._seeds[judgment_key(record, attempt.execution, from_table)] = {
                    versions[name]: verdict
                    for name, verdict in attempt.verdicts.items()
                    if name in versions and verdict.outcome != "missing"
                }

    def has_all_verdicts(self, case: Case, record: CaseRecord, execution: Execution) -> bool:
        known = self._store.judgments(judgment_key(record, execution, case.from_table))
        return all(c.version in known or c.name in record.excluded for c in self._criteria)

    async def grade(
        self,
        case: Case,
        record: CaseRecord,
        execution: Execution,
        only: Collection[str] | None = None,
    ) -> dict[str, Verdict]:
        """The verdicts on an answer, scrubbed, by criterion."""
        key = judgment_key(record, execution, case.from_table)
        known = self._store.judgments(key) | self._seeds.get(key, {})
        expected = None if case.expected is ABSENT else case.expected
        sample = Sample(
            case.input, execution.output, expected, case.metadata, execution.media, case.from_table
        )
        verdicts, learnt = {}, False
        try:
            for name, version, grade, trust_cache in self._criteria:
                if name in record.excluded or (only is not None and name not in only):
                    continue
                if trust_cache and version in known:
                    self.hits += 1
                    verdicts[name] = _without_cost(known[version])
                    continue
                self.misses += 1
                verdict = verdicts[name] = scrub_verdict(await _guarded(grade, sample))
                if verdict.outcome != "missing":
                    known[version], learnt = verdict, True
        finally:
            # Also when interrupted: a verdict that was paid for is kept.
            if learnt:
                self._store.put_judgments(key, known)
        return verdicts


async def _guarded(grade: Grader, sample: Sample) -> Verdict:
    try:
        return await grade(sample)
    except MissingEvidenceError as error:
        return Verdict("missing", failure=error.failure)
    except OloproofError:
        raise
    except Exception as error:
        failure = Failure(type(error).__name__, "the evaluator erred", excerpt(str(error)))
        return Verdict("missing", failure=failure)


def _without_cost(verdict: Verdict) -> Verdict:
    """A cached verdict used no tokens in this run."""
    if not verdict.facts:
        return verdict
    return replace(verdict, facts={k: v for k, v in verdict.facts.items() if "tokens" not in k})
