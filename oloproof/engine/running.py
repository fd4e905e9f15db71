"""Run a suite against its system, storing each result as it arrives."""

import asyncio
import os
import uuid
from contextlib import AsyncExitStack
from datetime import UTC, datetime

from msgspec.structs import asdict, replace

from oloproof.engine.calling import Caller
from oloproof.engine.grading import Grading
from oloproof.engine.loop import run_to_end
from oloproof.engine.options import RunOptions
from oloproof.engine.progress import Progress
from oloproof.engine.regrade import regrade, regrading_jobs
from oloproof.evaluators.base import Tools
from oloproof.gate.changes import suite_changes
from oloproof.model.imports import preload
from oloproof.model.locations import media_root
from oloproof.model.observer import Observer
from oloproof.model.run import LATENCY, Alignment, Run, new_run_id
from oloproof.store.store import Store, store_folder
from oloproof.suite.suite import Suite
from oloproof.systems.base import System, SystemContext
from oloproof.systems.opening import open_system

_PROCESS = uuid.uuid4().hex


def run_suite(suite: Suite, options: RunOptions) -> Run:
    return run_to_end(_run(suite, options))


def aligned(run: Run, baseline: Run, suite: Suite, observer: Observer) -> Run:
    """`run` with the baseline regraded, if `suite` is still the one that it was graded by."""
    if run.alignment and run.alignment.baseline_id == baseline.id:
        return run
    jobs = regrading_jobs(suite, baseline)
    if not jobs or any(
        c.subject in ("case", "evaluator") for c in suite_changes(suite.outline, run)
    ):
        return run

    async def work() -> Run:
        async with AsyncExitStack() as cleanup:
            store = cleanup.enter_context(Store(store_folder(suite.files.root)))
            grading = await _start_grading(suite, RunOptions(observer=observer), store, cleanup)
            regraded = await regrade(suite, baseline, jobs, grading, _workers(suite))
        return replace(run, alignment=Alignment(baseline.id, regraded))

    return run_to_end(work())


def _workers(suite: Suite) -> int:
    """More than the system's own limit, so that slow grading does not leave it idle."""
    limits = suite.config.concurrency
    return limits.system + max(e.backlog(limits.judge) for e in suite.evaluators)


async def _start_grading(
    suite: Suite, options: RunOptions, store: Store, cleanup: AsyncExitStack
) -> Grading:
    cleanup.enter_context(media_root(suite.files.root))
    tools = Tools(suite.files, options.observer, cleanup, suite.config.concurrency.judge)
    grading = await Grading.start(suite, tools, store, options.reuse)
    if options.baseline:
        grading.seed_from(options.baseline, suite.cases[0].from_table)
    return grading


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
    gate_loaded = preload("oloproof.gate.decide", "oloproof.stats.rate")
    async with AsyncExitStack() as cleanup:
        store = cleanup.enter_context(Store(store_folder(suite.files.root)))
        grading = await _start_grading(suite, options, store, cleanup)
        sources = [m.source for m in suite.outline.metrics if not m.graded and m.source != LATENCY]
        context = SystemContext(
            name=suite.config.project,
            files=suite.files,
            cases=suite.cases,
            sources=tuple(sorted(set(sources))),
            observer=options.observer,
            cleanup=cleanup,
            wait_s=options.wait_s,
        )
        system = await open_system(suite.config.system, context)
        plan = _plan(suite, options, system)
        if (baseline := options.baseline) and not options.shard:
            jobs = regrading_jobs(suite, baseline)
            regraded = await regrade(suite, baseline, jobs, grading, _workers(suite))
            plan = replace(plan, alignment=Alignment(baseline.id, regraded))
            grading.hits = grading.misses = 0
        caller = Caller(system, grading, store, suite.config.concurrency.system, options.reuse)
        if any(metric.source == LATENCY for metric in plan.metrics):
            await asyncio.wrap_future(gate_loaded)  # It would slow the first calls down.
        with store.recording(plan):
            return await Progress(suite, options, plan, system, caller, store).run(_workers(suite))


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
        sequential=suite.outline.policy.early_stopping and not (options.whole or shard),
        shards=(shard.number,) if shard else (),
        shard_count=shard.total if shard else 0,
    )
