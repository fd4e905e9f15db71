"""Grade answers through the judgment cache, and grade a baseline's answers again."""

import asyncio
from collections.abc import Collection, Sequence
from typing import NamedTuple, Self
from weakref import WeakValueDictionary

from msgspec.structs import replace

from oloproof import features
from oloproof.egress import scrub_verdict
from oloproof.engine.loop import work_through
from oloproof.evaluators.base import NO_FIELD, Grader, GradingContext
from oloproof.model.case import Case, CaseRecord, Execution, Failure, Sample, Verdict
from oloproof.model.errors import MissingEvidenceError, OloproofError
from oloproof.model.run import Run
from oloproof.model.values import ABSENT, digest
from oloproof.secrets import excerpt
from oloproof.store import Store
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
    def __init__(self, criteria: Sequence[_Criterion], store: Store, asks_a_model: bool) -> None:
        self._criteria, self._store, self._asks_a_model = criteria, store, asks_a_model
        self._settled: dict[str, dict[str, Verdict]] = {}
        """Verdicts that the store lacks, or has only queued."""
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self.hits = self.misses = 0

    @classmethod
    async def start(
        cls,
        suite: Suite,
        tools: GradingContext,
        store: Store,
        reuse: bool,
        only: Collection[str] | None = None,
    ) -> Self:
        versions = {metric.id: metric.version for metric in suite.outline.metrics}
        # Where the version may miss a difference, two criteria must not share their verdicts.
        for name in (e.criterion for e in suite.evaluators if not e.self_contained):
            versions[name] += f" {name}"
        criteria = [
            _Criterion(
                e.criterion, versions[e.criterion], await e.start(tools), reuse or e.self_contained
            )
            for e in suite.evaluators
            if only is None or e.criterion in only
        ]
        return cls(criteria, store, any(metric.served_by for metric in suite.outline.metrics))

    def seed_from(self, baseline: Run, from_table: bool) -> None:
        """An answer that a model graded for the baseline keeps that verdict, at no cost."""
        versions = {metric.id: metric.version for metric in baseline.metrics if metric.served_by}
        for record in baseline.cases if versions else ():
            for attempt in record.attempts:
                key = judgment_key(record, attempt.execution, from_table)
                for name, verdict in attempt.verdicts.items():
                    if name in versions and verdict.outcome != "missing":
                        self._settled.setdefault(key, {})[versions[name]] = verdict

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
        expected = None if case.expected is ABSENT else case.expected
        sample = Sample(
            case.input, execution.output, expected, case.metadata, execution.media, case.from_table
        )
        criteria = [
            criterion
            for criterion in self._criteria
            if criterion.name not in record.excluded and (only is None or criterion.name in only)
        ]
        if not self._asks_a_model:
            return await self._grade(key, sample, criteria)
        # Equal answers wait for the first, so that they share its verdict and its cost.
        async with self._turns.setdefault(key, asyncio.Lock()):
            return await self._grade(key, sample, criteria)

    async def _grade(
        self, key: str, sample: Sample, criteria: Sequence[_Criterion]
    ) -> dict[str, Verdict]:
        known = self._store.judgments(key)
        for version, verdict in self._settled.get(key, {}).items():
            # A stored copy of the same verdict may have the rationale that a run file withheld.
            if version not in known or known[version].value != verdict.value:
                known[version] = verdict
        verdicts, learnt = {}, False
        try:
            for name, version, grade, trust_cache in criteria:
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
                self._store.put_judgments(key, known, costly=self._asks_a_model)
                if self._asks_a_model:
                    self._settled[key] = known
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


Regraded = dict[str, dict[str, tuple[Verdict, ...]]]
Job = tuple[Case, CaseRecord, CaseRecord, list[str]]


def regrading_jobs(suite: Suite, baseline: Run) -> list[Job]:
    """The cases whose baseline verdicts came from another evaluator or another reference."""
    if "raw_outputs" in baseline.withheld:
        return []
    graded = [metric for metric in suite.outline.metrics if metric.id == metric.source]
    old_names = {metric.id: baseline.source_like(metric) for metric in graded}
    old_cases = {record.id: record for record in baseline.cases}
    jobs = []
    for case, new in zip(suite.cases, suite.outline.cases, strict=True):
        old = old_cases.get(new.id)
        if old is None or old.input_digest != new.input_digest:
            continue
        stale = [
            name
            for name, old_name in old_names.items()
            if name not in new.excluded and not (old_name and old.graded_like(new, old_name))
        ]
        if stale and old.attempts and not any(a.execution.scrubbed for a in old.attempts):
            jobs.append((case, new, old, stale))
    return jobs


async def _possible(suite: Suite, jobs: list[Job]) -> list[Job]:
    """With any of the baseline's files lost, nothing that may read them is graded again.

    A lost file could pass for a failure, and so for a gain; and the cases that are left over
    are no fair sample.
    """
    readers = {e.criterion for e in suite.evaluators if e.may_read_media()}
    needed = [
        item
        for _, _, old, criteria in jobs
        if readers.intersection(criteria)
        for attempt in old.attempts
        for item in attempt.execution.media
    ]
    if not needed or await features.hook("files_intact")(needed):
        return jobs
    return [(*job[:3], [name for name in job[3] if name not in readers]) for job in jobs]


async def regrade(
    suite: Suite, baseline: Run, jobs: list[Job], grading: Grading, workers: int
) -> Regraded:
    regraded: Regraded = {}

    async def one(job: Job) -> None:
        case, new, old, criteria = job
        attempts = [
            {} if a.execution.failure else await grading.grade(case, new, a.execution, criteria)
            for a in old.attempts
        ]
        regraded[new.id] = {
            name: tuple(verdicts.get(name, Verdict("missing")) for verdicts in attempts)
            for name in criteria
        }

    await work_through(await _possible(suite, jobs), one, workers)
    versions = {metric.id: metric.version for metric in suite.outline.metrics}
    for old in baseline.metrics:
        if versions.get(old.id) != old.version:
            _drop_if_renamed(regraded, old.id)
    return regraded


def _drop_if_renamed(regraded: Regraded, criterion: str) -> None:
    """Old outputs that all lack the new field would all fail, and any candidate would gain."""
    verdicts = [v for by_criterion in regraded.values() for v in by_criterion.get(criterion, ())]
    if all(verdict.facts == NO_FIELD or verdict.outcome == "missing" for verdict in verdicts):
        for by_criterion in regraded.values():
            by_criterion.pop(criterion, None)
