"""Grade a baseline's stored outputs the way the candidate is graded."""

from oloproof.engine.grading import Grading
from oloproof.engine.recorded import all_intact
from oloproof.engine.workers import work_through
from oloproof.evaluators.base import NO_FIELD
from oloproof.model.evidence import Case, CaseRecord, Verdict
from oloproof.model.run import Run
from oloproof.suite.suite import Suite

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
    if not needed or await all_intact(needed):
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
