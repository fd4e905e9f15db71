"""Grade answers through the judgment cache, and grade a baseline's answers again."""

import asyncio
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager
from typing import NamedTuple, Self
from weakref import WeakValueDictionary

from msgspec.structs import replace

from oloproof import features
from oloproof.egress import scrub_verdict
from oloproof.engine.loop import work_through
from oloproof.evaluators.base import NO_FIELD, Grader, GradingContext
from oloproof.model.case import (
    MISSING,
    Attempt,
    Case,
    CaseRecord,
    Execution,
    Failure,
    Sample,
    Verdict,
)
from oloproof.model.errors import MissingEvidenceError, OloproofError
from oloproof.model.run import Metric, Run
from oloproof.model.values import ABSENT, digest
from oloproof.secrets import excerpt
from oloproof.store import Store
from oloproof.suite.suite import Suite

AGAINST = "against"
"""The fact in which a preference keeps the digest of the baseline's answer."""


class ModelCalls:
    """Holds all of a run's calls to models to `concurrency.judge` and to `budget.tokens`."""

    @classmethod
    def of(cls, tools: GradingContext) -> "ModelCalls":
        calls: ModelCalls = tools.shared.setdefault("model calls", cls(tools.judge_concurrency))
        return calls

    def __init__(self, concurrency: int) -> None:
        self.budget: int | None = None
        self.tokens = 0
        self.refused = False
        self._concurrency, self._in_flight, self._largest = concurrency, 0, 0
        self._call_ended, self._queue = asyncio.Event(), asyncio.Lock()

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """Wait until a call may start. Raises MissingEvidenceError if the budget is spent."""
        async with self._queue:  # Only the first in line wakes when a call ends.
            while not self._has_room():
                if not self._in_flight:
                    self.refused = True
                    raise MissingEvidenceError("BudgetError", "`budget.tokens` is spent")
                self._call_ended.clear()
                await self._call_ended.wait()
            self._in_flight += 1
        try:
            yield
        finally:
            self._in_flight -= 1
            self._call_ended.set()

    def spend(self, tokens: int) -> None:
        self.tokens += tokens
        self._largest = max(self._largest, tokens)

    def _has_room(self) -> bool:
        if self.budget is None:
            return self._in_flight < self._concurrency
        # A call's cost is known only afterwards. So the first goes alone, and each later one is
        # taken to cost as much as the largest so far.
        if self._in_flight >= (self._concurrency if self._largest else 1):
            return False
        return self.tokens + (self._in_flight + 1) * max(self._largest, 1) <= self.budget


class _Criterion(NamedTuple):
    metric: Metric
    cache_name: str
    grade: Grader
    trust_cache: bool


def judgment_key(record: CaseRecord, execution: Execution, from_table: bool) -> str:
    """The cache's key. It is made of digests, so a run file without content can seed the cache."""
    reference = record.reference_digest, record.reference_files
    return digest(record.input_digest, reference, execution.digest, from_table)


def _cache_name(metric: Metric) -> str:
    return f"{metric.version} r{metric.revision}" if metric.revision else metric.version


def _sample(case: Case, execution: Execution) -> Sample:
    expected = None if case.expected is ABSENT else case.expected
    return Sample(
        case.input, execution.output, expected, case.metadata, execution.media, case.from_table
    )


def _saw_other_text(metric: Metric, verdict: Verdict, case: Case, execution: Execution) -> bool:
    """Whether a stored verdict may have been given on text that masking had altered."""
    return metric.judged and features.hook("judged_on_altered_text")(verdict, case, execution)


class Grading:
    """The suite's evaluators, started, behind the cache of their verdicts."""

    def __init__(self, criteria: Sequence[_Criterion], store: Store, tools: GradingContext) -> None:
        self._criteria, self._store = criteria, store
        self._calls, self._opened = ModelCalls.of(tools), tools.opened
        self._asks_a_model = any(criterion.metric.served_by for criterion in criteria)
        self._settled: dict[str, dict[str, Verdict]] = {}
        """Verdicts that the store lacks, or has only queued."""
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._baseline_cases: dict[str, CaseRecord] = {}
        self._baseline_withheld = False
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
        metrics = {metric.id: metric for metric in suite.outline.metrics}
        criteria = []
        for evaluator in suite.evaluators:
            if only is None or evaluator.criterion in only:
                metric = metrics[evaluator.criterion]
                name = _cache_name(metric)
                if not evaluator.self_contained:
                    # Its version may miss a difference, so it shares no verdict with another.
                    name += (
                        f" {metric.id} {digest(metric.files)}" if metric.files else f" {metric.id}"
                    )
                trusted = reuse or evaluator.self_contained
                criteria.append(
                    _Criterion(metric, name, await evaluator.open_grader(tools), trusted)
                )
        ModelCalls.of(tools).budget = suite.outline.budget.tokens
        return cls(criteria, store, tools)

    @property
    def tokens_spent(self) -> int:
        return self._calls.tokens

    @property
    def budget_spent(self) -> bool:
        """Whether a verdict is missing because `budget.tokens` did not allow its call."""
        return self._calls.refused

    def seed_from(self, baseline: Run, from_table: bool) -> None:
        """Take in the verdicts that the baseline paid for, and its answers to compare with."""
        if any(criterion.metric.kind == "preference" for criterion in self._criteria):
            self._baseline_cases = {record.id: record for record in baseline.cases}
            self._baseline_withheld = "raw_outputs" in baseline.withheld
        paid = {
            metric.id: _cache_name(metric)
            for metric in baseline.metrics
            if metric.served_by and metric.kind != "preference"
        }
        for record in baseline.cases if paid else ():
            for attempt in record.all_attempts:
                key = judgment_key(record, attempt.execution, from_table)
                for name, verdict in attempt.verdicts.items():
                    if name in paid and verdict.outcome != "missing":
                        self._settled.setdefault(key, {})[paid[name]] = verdict

    def has_all_verdicts(self, case: Case, record: CaseRecord, execution: Execution) -> bool:
        """Whether the cache can grade this answer without reading its output."""
        known = self._store.judgments(judgment_key(record, execution, case.from_table))
        return all(
            name in known
            and not (known[name].outdated or _saw_other_text(metric, known[name], case, execution))
            for metric, name, _, _ in self._criteria
            if metric.id not in record.excluded
        )

    async def grade(
        self,
        case: Case,
        record: CaseRecord,
        execution: Execution,
        only: Collection[str] | None = None,
        replicate: int = 0,
        against: Execution | None = None,
    ) -> dict[str, Verdict]:
        """The verdicts on an answer, scrubbed, by criterion.

        A preference is for this answer over `against`, which by default is the baseline's answer
        in the same replicate. Without either, it has no verdict.
        """
        key = judgment_key(record, execution, case.from_table)
        against = against or self._baseline_answer(record, replicate)
        criteria = [
            criterion
            for criterion in self._criteria
            if criterion.metric.id not in record.excluded
            and (only is None or criterion.metric.id in only)
            and (against or criterion.metric.kind != "preference")
        ]
        if not self._asks_a_model:
            return await self._grade(key, case, execution, against, criteria)
        # Equal answers wait for the first, so that they share its verdict and its cost.
        async with self._turns.setdefault(key, asyncio.Lock()):
            return await self._grade(key, case, execution, against, criteria)

    def _baseline_answer(self, record: CaseRecord, replicate: int) -> Execution | None:
        old = self._baseline_cases.get(record.id)
        if old is None or old.input_digest != record.input_digest:
            return None
        answers = [a.execution for a in old.attempts if not a.execution.failure]
        if not answers:
            return None
        answer = answers[replicate % len(answers)]
        return replace(answer, output=ABSENT) if self._baseline_withheld else answer

    async def _grade(
        self,
        key: str,
        case: Case,
        execution: Execution,
        against: Execution | None,
        criteria: Sequence[_Criterion],
    ) -> dict[str, Verdict]:
        known, sample = self._known(key, case, execution), _sample(case, execution)
        verdicts, learnt = {}, False
        try:
            for metric, name, grade, trust_cache in criteria:
                pair = against if metric.kind == "preference" else None
                cache_name = f"{name} {pair.digest}" if pair else name
                if trust_cache and (cached := known.get(cache_name)) and not cached.outdated:
                    self.hits += 1
                    verdicts[metric.id] = replace(cached, usage=None) if cached.usage else cached
                    continue
                self.misses += 1
                if pair:
                    verdict = await _preference(grade, sample, execution, pair)
                else:
                    verdict = await _guarded(grade, sample)
                verdict = verdicts[metric.id] = scrub_verdict(verdict)
                # A verdict is not cached if it rests on a project file, which may change, or on
                # a stored copy from which something was removed.
                reads_files = metric.id in self._opened and self._opened[metric.id].names
                if verdict.outcome != "missing" and not (reads_files or execution.scrubbed):
                    known[cache_name], learnt = verdict, True
        finally:
            # This also runs on an interruption, so that a verdict that was paid for is kept.
            if learnt:
                self._store.put_judgments(key, known, costly=self._asks_a_model)
                if self._asks_a_model:
                    self._settled[key] = known
        return verdicts

    def _known(self, key: str, case: Case, execution: Execution) -> dict[str, Verdict]:
        """The usable verdicts on an answer. The baseline's outrank the store's."""
        known = self._store.judgments(key)
        if not self._asks_a_model:
            return known
        settled = dict(self._settled.get(key, {}))
        for metric, name, _, _ in self._criteria:
            for found in (known, settled):
                if name in found and _saw_other_text(metric, found[name], case, execution):
                    del found[name]
        for name, verdict in settled.items():
            # A stored copy of the same verdict may have the rationale that a run file withheld.
            if name not in known or known[name].value != verdict.value:
                known[name] = verdict
        return known


async def _guarded(grade: Grader, sample: Sample) -> Verdict:
    """The grader's verdict, or a missing one if it errs."""
    try:
        return await grade(sample)
    except MissingEvidenceError as error:
        return Verdict("missing", failure=error.failure)
    except OloproofError:
        raise
    except Exception as error:
        failure = Failure(type(error).__name__, "the evaluator erred", excerpt(str(error)))
        return Verdict("missing", failure=failure)


async def _preference(grade: Grader, sample: Sample, new: Execution, old: Execution) -> Verdict:
    """Equal answers tie without a call, even if the baseline's content was withheld."""
    if new.digest == old.digest:
        verdict = Verdict("scored", 0.0)
    else:
        verdict = await _guarded(grade, replace(sample, baseline=old))
    return replace(verdict, facts={**verdict.facts, AGAINST: old.digest})


def _preference_names(suite: Suite) -> list[str]:
    return [metric.id for metric in suite.outline.metrics if metric.kind == "preference"]


def needs_preferences(suite: Suite, run: Run, baseline: Run) -> bool:
    """Whether `run` was made without this baseline, and a pairwise judge can still compare them."""
    compared = run.alignment and run.alignment.baseline_id == baseline.id
    return bool(_preference_names(suite)) and not compared and "raw_outputs" not in run.withheld


async def with_preferences(suite: Suite, run: Run, grading: Grading, workers: int) -> Run:
    """`run` with each answer compared with that of the baseline that seeded `grading`."""
    names, records = _preference_names(suite), list(run.cases)
    cases = {case.id: case for case in suite.cases}

    async def compare(position: int) -> None:
        record, attempts = records[position], []
        for replicate, attempt in enumerate(record.attempts):
            verdicts = {name: v for name, v in attempt.verdicts.items() if name not in names}
            if not attempt.execution.failure:
                case = cases[record.id]
                verdicts |= await grading.grade(case, record, attempt.execution, names, replicate)
            attempts.append(Attempt(attempt.execution, verdicts))
        records[position] = replace(record, attempts=tuple(attempts))

    await work_through(range(len(records)), compare, workers)
    return replace(run, cases=tuple(records))


Regraded = dict[str, dict[str, tuple[Verdict, ...]]]


class RegradingJob(NamedTuple):
    case: Case
    new: CaseRecord
    old: CaseRecord
    criteria: list[str]
    readable: bool
    """The baseline holds the outputs as they were received. If not, its verdicts are missing."""


def regrading_jobs(suite: Suite, baseline: Run) -> list[RegradingJob]:
    """The cases whose baseline verdicts came from another evaluator, reference or text."""
    graded = [m for m in suite.outline.metrics if m.id == m.source and m.kind != "preference"]
    old_names = {metric.id: baseline.source_like(metric) for metric in graded}
    old_cases = {record.id: record for record in baseline.cases}
    withheld = "raw_outputs" in baseline.withheld
    jobs = []
    for case, new in zip(suite.cases, suite.outline.cases, strict=True):
        old = old_cases.get(new.id)
        if old is None or old.input_digest != new.input_digest or not old.attempts:
            continue
        readable = not (withheld or any(a.execution.scrubbed for a in old.attempts))
        stale = []
        for metric in (metric for metric in graded if metric.id not in new.excluded):
            old_name = old_names[metric.id]
            if old_name and old.graded_like(new, old_name):
                if metric.judged and any(
                    _saw_other_text(metric, attempt.verdicts[old_name], case, attempt.execution)
                    for attempt in old.attempts
                    if old_name in attempt.verdicts
                ):
                    stale.append(metric.id)
            elif readable:
                stale.append(metric.id)
        if stale:
            jobs.append(RegradingJob(case, new, old, stale, readable))
    return jobs


async def regrade(
    suite: Suite, baseline: Run, jobs: list[RegradingJob], grading: Grading, workers: int
) -> Regraded:
    """A new verdict for each of the baseline's `attempts`, by case and criterion."""
    regraded: Regraded = {}

    async def regrade_case(job: RegradingJob) -> None:
        graded = [
            await grading.grade(job.case, job.new, attempt.execution, job.criteria)
            if job.readable and not attempt.execution.failure
            else {}
            for attempt in job.old.attempts
        ]
        regraded[job.new.id] = {
            name: tuple(verdicts.get(name, MISSING) for verdicts in graded) for name in job.criteria
        }

    await work_through(await _without_lost_media(suite, jobs), regrade_case, workers)
    versions = {metric.id: metric.version for metric in suite.outline.metrics}
    for old in baseline.metrics:
        if versions.get(old.id) != old.version:
            _drop_if_field_renamed(regraded, old.id)
    return regraded


async def _without_lost_media(suite: Suite, jobs: list[RegradingJob]) -> list[RegradingJob]:
    """Leave out every criterion that may read media, if any of the baseline's files is lost.

    A lost file would look like a failure, and so give the candidate a gain. The cases whose files
    remain are not a random sample either.
    """
    readers = {e.criterion for e in suite.evaluators if e.may_read_media()}
    needed = [
        item
        for job in jobs
        if job.readable and readers.intersection(job.criteria)
        for attempt in job.old.attempts
        for item in attempt.execution.media
    ]
    if not needed or await features.hook("files_intact")(needed):
        return jobs
    return [
        job._replace(criteria=[name for name in job.criteria if name not in readers])
        if job.readable
        else job
        for job in jobs
    ]


def _drop_if_field_renamed(regraded: Regraded, criterion: str) -> None:
    """Drop a criterion if no old output has its field, since any candidate would gain on it."""
    verdicts = [v for by_criterion in regraded.values() for v in by_criterion.get(criterion, ())]
    if all(NO_FIELD.items() <= v.facts.items() or v.outcome == "missing" for v in verdicts):
        for by_criterion in regraded.values():
            by_criterion.pop(criterion, None)
