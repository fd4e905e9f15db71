"""Take a planned run through its cases."""

import asyncio

from msgspec.structs import replace

from oloproof.engine.calling import Caller
from oloproof.engine.early_stop import EarlyStop
from oloproof.engine.options import RunOptions
from oloproof.engine.shards import Shard
from oloproof.engine.workers import StopWorking, work_through
from oloproof.model.errors import RunInterruptedError
from oloproof.model.run import Run, RunStatus
from oloproof.store.store import Store
from oloproof.suite.suite import Suite
from oloproof.systems.base import System


class Progress:
    """A run from its first call until it is closed in the store, however it ends."""

    def __init__(
        self,
        suite: Suite,
        options: RunOptions,
        plan: Run,
        system: System,
        caller: Caller,
        store: Store,
    ) -> None:
        self._suite, self._options, self._plan = suite, options, plan
        self._system, self._caller, self._store = system, caller, store
        self._records = list(plan.cases)
        self._early = EarlyStop(plan, options.baseline) if plan.sequential else None
        self._ending: RunStatus = "complete"

    async def run(self, workers: int) -> Run:
        shard, observer = self._options.shard or Shard(1, 1), self._options.observer
        order = self._early.order if self._early else shard.positions(len(self._records))
        self._caller.supersede((self._suite.cases[at] for at in order), self._plan.replicates)
        observer.started(len(order))
        try:
            await work_through(order, self._complete, workers)
        except BaseException as error:
            self._close("interrupted")
            if not isinstance(error, asyncio.CancelledError):
                raise
            done = sum(bool(record.attempts) for record in self._records)
            raise RunInterruptedError(
                f"Run {self._plan.id} was interrupted after {done:,} of {len(order):,} cases. "
                "They are stored: run again with --reuse to call only the rest."
            ) from None
        finally:
            observer.finished()
        return self._close(self._ending)

    async def _complete(self, position: int) -> None:
        case, plan = self._suite.cases[position], self._plan
        record = await self._caller.complete(case, plan.cases[position], plan.replicates)
        if self._ending == "stopped_early":
            return
        self._records[position] = record
        self._store.put_case(plan.id, position, record)
        self._caller.save_soon()
        self._options.observer.advanced()
        if self._early and (prefix := self._early.settled_prefix(self._records)):
            self._records, self._ending = prefix, "stopped_early"
            raise StopWorking

    def _close(self, status: RunStatus) -> Run:
        counts = self._caller.counts
        run = replace(
            self._plan,
            cases=tuple(self._records),
            status=status,
            system=self._system.info,
            job=None if counts.execution_hits else self._plan.job,
            outage=self._system.outage,
            cache=counts,
        )
        self._store.close_run(run)
        return run
