"""Run a suite against its system, storing each result as it arrives."""

import asyncio
import dataclasses
import math
import os
import uuid
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from datetime import UTC, datetime

from msgspec.structs import asdict, replace

from oloproof import features
from oloproof.engine.calls import Caller
from oloproof.engine.grading import (
    Grading,
    needs_preferences,
    regrade,
    regrading_jobs,
    with_preferences,
)
from oloproof.engine.loop import StopWorking, run_to_end, work_through
from oloproof.engine.scheduler import EarlyStop, Scheduler, Step
from oloproof.engine.shards import Shard
from oloproof.evaluators.base import GradingContext
from oloproof.features import preload
from oloproof.files import ProjectFiles, media_root
from oloproof.gate.suite_changes import suite_changes
from oloproof.model.errors import RunInterruptedError
from oloproof.model.policy import GateOptions
from oloproof.model.run import LATENCY, Alignment, Observer, Run, RunStatus, new_run_id
from oloproof.store import Store, store_folder
from oloproof.suite.suite import Suite
from oloproof.systems.base import System, SystemContext, open_system
from oloproof.usercode.opened_files import watching, with_opened
from oloproof.usercode.process import open_function

_PROCESS = uuid.uuid4().hex
_GATE = "oloproof.gate.decide"


@dataclass(frozen=True)
class RunOptions:
    baseline: Run | None = None
    reuse: bool = False
    whole: bool = False
    """Record all that a baseline needs: every case, and under `auto` enough rounds."""
    shard: Shard | None = None
    wait_s: float | None = None
    system_files: ProjectFiles | None = None
    """Where a function system's code is, if it is not in the suite's folder."""
    gate: GateOptions = field(default_factory=GateOptions)
    """How the run will be decided, which tells it when it may stop."""
    observer: Observer = field(default_factory=Observer)


class _Runner:
    """A run from its first call until it is closed in the store, however it ends."""

    def __init__(
        self,
        suite: Suite,
        options: RunOptions,
        plan: Run,
        system: System,
        caller: Caller,
        store: Store,
        tools: GradingContext,
    ) -> None:
        self._suite, self._options, self._plan = suite, options, plan
        self._system, self._caller, self._store = system, caller, store
        self._records, self._opened = list(plan.cases), tools.opened
        self._scheduler = _scheduler_for(plan, options)
        self._ending: RunStatus = "complete"

    async def run(self, workers: int) -> Run:
        observer, positions = self._options.observer, self._scheduler.positions
        self._caller.supersede(self._suite.cases[at] for at in positions)
        try:
            steps = self._scheduler.first_steps()
            while steps:
                observer.started(len(steps))
                await work_through(steps, self._take_step, workers)
                steps = self._further_steps()
        except BaseException as error:
            self._close("interrupted")
            if not isinstance(error, asyncio.CancelledError):
                raise
            done = sum(bool(record.attempts) for record in self._records)
            raise RunInterruptedError(
                f"Run {self._plan.id} was interrupted after {done:,} of {len(positions):,} cases. "
                "They are stored: run again with --reuse to call only the rest."
            ) from None
        finally:
            observer.finished()
        return self._close(self._ending)

    def _further_steps(self) -> list[Step]:
        if self._system.outage or not (
            steps := self._scheduler.further_steps(self._records, self._caller.calls_left)
        ):
            return []
        first, counts = self._records[steps[0].position], self._caller.counts
        number = len(first.attempts) + (not steps[0].confirming)
        self._options.observer.round_started(
            number, counts.execution_hits + counts.execution_misses
        )
        return steps

    async def _take_step(self, step: Step) -> None:
        case, record = self._suite.cases[step.position], self._records[step.position]
        record = await self._caller.take_step(case, record, step)
        if self._ending == "stopped_early":
            return
        self._records[step.position] = record
        self._store.put_case(self._plan.id, step.position, record)
        self._caller.save_soon()
        self._options.observer.advanced()
        if prefix := self._scheduler.settled_prefix(self._records):
            self._records, self._ending = prefix, "stopped_early"
            raise StopWorking

    def _close(self, status: RunStatus) -> Run:
        counts = self._caller.counts
        run = replace(
            self._plan,
            cases=tuple(self._records),
            replicates=max(self._plan.replicates, *(len(r.attempts) for r in self._records)),
            metrics=with_opened(self._plan.metrics, self._opened),
            status=status,
            budget_spent=self._scheduler.budget_spent or self._caller.budget_spent,
            system=self._system.info,
            job=None if counts.execution_hits else self._plan.job,
            outage=self._system.outage,
            cache=counts,
        )
        self._store.close_run(run)
        return run


def _scheduler_for(plan: Run, options: RunOptions) -> Scheduler:
    positions = (options.shard or Shard(1, 1)).positions(len(plan.cases))
    if plan.auto:
        from oloproof.engine.rounds import RoundScheduler

        return RoundScheduler(plan, positions, options.baseline, as_baseline=options.whole)
    return EarlyStop(plan, options.baseline) if plan.sequential else Scheduler(plan, positions)


def run_suite(suite: Suite, options: RunOptions) -> Run:
    return run_to_end(_run(suite, options))


def aligned(run: Run, baseline: Run, suite: Suite, observer: Observer) -> Run:
    """Grade the baseline as `run` was graded, provided that `suite` is still the one it ran."""
    if run.alignment and run.alignment.baseline_id == baseline.id:
        return run
    suite = _watching(_watching(suite, run), baseline)
    jobs = regrading_jobs(suite, baseline)
    compares_answers = needs_preferences(suite, run, baseline)
    edited = any(c.subject in ("case", "evaluator") for c in suite_changes(suite.outline, run))
    if edited or not (jobs or compares_answers):
        return run

    async def work() -> Run:
        async with AsyncExitStack() as cleanup:
            store = cleanup.enter_context(Store(store_folder(suite.files.root)))
            options = RunOptions(baseline=baseline, observer=observer)
            grading, _ = await _start_grading(suite, options, store, cleanup)
            workers = _workers(suite)
            regraded = await regrade(suite, baseline, jobs, grading, workers)
            judged = (
                await with_preferences(suite, run, grading, workers) if compares_answers else run
            )
        return replace(judged, alignment=Alignment(baseline.id, regraded))

    return run_to_end(work())


def _watching(suite: Suite, earlier: Run | None) -> Suite:
    """Add the present digests of the files that the suite's evaluators opened in an earlier run."""
    return dataclasses.replace(suite, outline=watching(suite.outline, suite.files, earlier))


def _workers(suite: Suite, in_flight: int = 8) -> int:
    """Count the cases in progress: more than the system takes, so grading never leaves it idle."""
    return in_flight + max(e.backlog(suite.config.concurrency.judge) for e in suite.evaluators)


async def _start_grading(
    suite: Suite, options: RunOptions, store: Store, cleanup: AsyncExitStack
) -> tuple[Grading, GradingContext]:
    cleanup.enter_context(media_root(suite.files.root))
    tools = GradingContext(suite.files, options.observer, cleanup, suite.config.concurrency.judge)
    grading = await Grading.start(suite, tools, store, options.reuse)
    if options.baseline:
        grading.seed_from(options.baseline, suite.cases[0].from_table)
    return grading, tools


def require_media_source(suite: Suite) -> None:
    http = suite.config.system.http
    for evaluator in suite.evaluators:
        if evaluator.needs_media and http and not http.media:
            raise suite.document.error(
                ("system", "http"),
                f"`{evaluator.criterion}` grades media, and this system records none. Add "
                "`media: true` for a binary reply, or `media: {outputs: PATH}`.",
            )


async def _run(suite: Suite, options: RunOptions) -> Run:
    require_media_source(suite)
    suite = _watching(suite, options.baseline)
    if not suite.config.system.http:
        preload(_GATE)  # A function's process takes a while to start.
    async with AsyncExitStack() as cleanup:
        store = cleanup.enter_context(Store(store_folder(suite.files.root)))
        grading, tools = await _start_grading(suite, options, store, cleanup)
        sources = [m.source for m in suite.outline.metrics if not m.graded and m.source != LATENCY]
        context = SystemContext(
            name=suite.config.project,
            files=options.system_files or suite.files,
            cases=suite.cases,
            sources=tuple(sorted(set(sources))),
            observer=options.observer,
            cleanup=cleanup,
            wait_s=options.wait_s,
            concurrency=suite.config.concurrency.system,
            is_timed=any(metric.source == LATENCY for metric in suite.outline.metrics),
        )
        system = await open_system(suite.config.system, context)
        plan = _plan(suite, options, system)
        # The merge regrades for shards, but one that confirms breaks needs the verdicts now.
        if (baseline := options.baseline) and (plan.auto or not options.shard):
            jobs = regrading_jobs(suite, baseline)
            regraded = await regrade(suite, baseline, jobs, grading, _workers(suite))
            plan = replace(plan, alignment=Alignment(baseline.id, regraded))
            grading.hits = grading.misses = 0
        most_calls = (
            math.ceil(plan.most_calls / (plan.shard_count or 1)) if plan.most_calls else math.inf
        )
        caller = Caller(system, grading, store, options.reuse, most_calls)
        gate_loaded = preload(_GATE)
        if plan.auto or context.is_timed:
            await asyncio.wrap_future(gate_loaded)  # Otherwise it slows the first calls down.
        with store.recording(plan):
            runner = _Runner(suite, options, plan, system, caller, store, tools)
            return await runner.run(_workers(suite, system.most_in_flight))


def _plan(suite: Suite, options: RunOptions, system: System) -> Run:
    shard = options.shard
    return Run(
        **asdict(suite.outline),
        id=new_run_id(),
        project=suite.config.project,
        created_at=datetime.now(UTC).isoformat(timespec="seconds"),
        status="running",
        system=system.info,
        job=os.environ.get("OLOPROOF_JOB") or f"{_PROCESS}-{os.getpid()}",
        sequential=suite.outline.stops_early and not (options.whole or shard),
        options=options.gate,
        shards=(shard.number,) if shard else (),
        shard_count=shard.total if shard else 0,
    )


def check_suite(suite: Suite, observer: Observer) -> None:
    """Expand variables and import user code, to raise what a run would, without calling."""
    require_media_source(suite)
    system = suite.config.system

    async def work() -> None:
        async with AsyncExitStack() as cleanup:
            for evaluator in suite.evaluators:
                await evaluator.start(GradingContext(suite.files, observer, cleanup, 1))
            if system.http:
                from oloproof.systems.request import RequestBuilder

                RequestBuilder(system.http).probe()
                if system.http.media:
                    features.hook("http_uploads")(system.http.media, suite.files, suite.cases)
            else:
                root = suite.files.root
                opening = open_function(system.callable, root, system.timeout_s, observer.printed)
                await cleanup.enter_async_context(opening)

    run_to_end(work())
