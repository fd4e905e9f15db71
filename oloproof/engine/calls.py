"""Get one attempt at a case: call the system or reuse its answer, and grade it."""

import asyncio
import re
import sqlite3
from collections.abc import Iterable

from msgspec.structs import replace

from oloproof import features
from oloproof.egress import scrub_case, scrub_execution
from oloproof.engine.grading import Grading
from oloproof.engine.scheduler import Step
from oloproof.media_formats import without_media
from oloproof.model.case import Attempt, Case, CaseRecord, Execution, Failure
from oloproof.model.errors import MediaChangedError, MissingEvidenceError
from oloproof.model.run import CacheCounts
from oloproof.model.values import digest
from oloproof.store import Store
from oloproof.systems.base import System

_SAVE_WITHIN_S = 0.02
_NO_BUDGET = Failure("BudgetError", "the budget was spent before this call")


def case_without_media(case: Case) -> Case:
    content = [case.input, case.expected, case.metadata]
    if (kept := [without_media(part) for part in content]) == content:
        return case
    return replace(case, input=kept[0], expected=kept[1], metadata=kept[2])


def without_media_bytes(execution: Execution) -> Execution:
    """What may be stored of a call whose output or error holds a file."""
    if failure := execution.failure:
        detail = without_media(failure.detail)
        if "\0" in detail:
            detail = re.sub(r"(?s)^(HTTP \d+ \(.*?\) )?.*", r"\1binary data", detail, count=1)
        return replace(execution, failure=replace(failure, detail=detail))
    output = without_media(execution.output)
    return (
        execution
        if output == execution.output
        else replace(execution, output=output, scrubbed=True)
    )


class Caller:
    def __init__(
        self,
        system: System,
        grading: Grading,
        store: Store,
        reuse: bool,
        most_calls: float,
    ) -> None:
        self._system, self._grading, self._store, self._reuse = system, grading, store, reuse
        self._slots = system.slots
        self._hits = self._misses = self._reusable = 0
        self._in_flight, self._unsaved = system.most_in_flight, 0
        self._timer: asyncio.TimerHandle | None = None
        self._write_error: Exception | None = None
        self._most_calls, self._refused = most_calls, False
        self._files = features.hook("recorded_files")()

    @property
    def counts(self) -> CacheCounts:
        grading = self._grading
        reusable = min(self._reusable, self._misses)
        return CacheCounts(self._hits, self._misses, grading.hits, grading.misses, reusable)

    @property
    def calls_left(self) -> float:
        return 0 if self._grading.budget_spent else self._most_calls - self._misses

    @property
    def budget_spent(self) -> bool:
        """A call to the system or to a model was refused, because the budget was used up."""
        return self._refused or self._grading.budget_spent

    async def take_step(self, case: Case, record: CaseRecord, step: Step) -> CaseRecord:
        """Make a step's calls, and return the case's record with them added."""
        made = len(record.all_attempts)
        if step.calls == 1:
            attempts = [await self._attempt(case, record, made)]
        else:
            async with asyncio.TaskGroup() as group:
                numbers = range(made, made + step.calls)
                tasks = [group.create_task(self._attempt(case, record, n)) for n in numbers]
            attempts = [task.result() for task in tasks]
        if made:
            # A further call that the budget refused was never due, so it is not missing.
            attempts = [a for a in attempts if a.execution.failure != _NO_BUDGET]
        else:
            record = replace(record, case=scrub_case(case_without_media(case)))
        if step.confirming:
            return replace(record, confirmations=(*record.confirmations, *attempts))
        return replace(record, attempts=(*record.attempts, *attempts))

    def save_soon(self, answers: int = 0) -> None:
        """Answers that arrive together share a commit, but never more than were in flight."""
        if self._write_error:
            raise self._write_error
        self._unsaved += answers
        if self._unsaved >= self._in_flight:
            self._flush()
        elif self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_SAVE_WITHIN_S, self._flush_later)

    def _flush_later(self) -> None:
        """Save from the timer. An error there is kept, to end the run at its next answer."""
        try:
            self._flush()
        except (sqlite3.Error, OSError) as error:
            self._write_error = error

    def _flush(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer, self._unsaved = None, 0
        self._store.flush()

    def _key_prefix(self, case: Case) -> str:
        # The id leads, so that neighbouring cases are written to the same page of the index.
        return f"{self._system.identity[:8]} {case.id[:40]} "

    def _key(self, case: Case, replicate: int) -> str:
        # The id is in the key so that cases with equal inputs never borrow each other's answer.
        asked = digest(self._system.identity, case.id, case.input, case.metadata, replicate)
        return self._key_prefix(case) + asked

    def supersede(self, cases: Iterable[Case]) -> None:
        """Drop all of the system's stored outputs if a file that it read has changed.

        On a fresh run, drop those of its cases too. Otherwise resuming it would mix in answers
        from an earlier deployment of the version.
        """
        if files := self._system.files_read:
            system = self._system.identity[:8]
            stored = self._store.files_read(system)
            if any(files.digest_of(name) != seen for name, seen in stored.items()):
                self._store.drop_executions([system])
        if not self._reuse:
            self._reusable = self._store.drop_executions(map(self._key_prefix, cases))

    async def _attempt(self, case: Case, record: CaseRecord, replicate: int) -> Attempt:
        key = self._key(case, replicate)
        received = stored = await self._reusable_execution(key, case, record)
        reused = received.media if received else ()
        if received is None or stored is None:
            received = await self._call(case, replicate)
            stored = without_media_bytes(scrub_execution(received))
            if files := self._system.files_read:
                self._store.put_files_read(self._system.identity[:8], files.take_new())
            self._store.put_execution(key, stored)
            self.save_soon(answers=1)
        if received.failure:
            return Attempt(stored)
        try:
            await self._files.confirm(reused)
            # Grading sees the answer as it came, or a check for leaks could never fail.
            verdicts = await self._grading.grade(case, record, received, replicate=replicate)
            # Afterwards, so a file that was just read is not read again, and one whose
            # verdicts all came from the cache is still looked at.
            await self._files.confirm(received.media)
        except MissingEvidenceError as error:
            self._forget(key)
            return Attempt(replace(stored, failure=error.failure))
        except MediaChangedError as error:
            self._forget(key)
            raise MediaChangedError(f"Case `{case.id}`: {error}") from None
        return Attempt(stored, verdicts)

    def _forget(self, key: str) -> None:
        """An output whose files are lost cannot be reused, so the next run calls again."""
        self._store.put_execution(key, Execution(failure=Failure("MediaError")))

    async def _reusable_execution(
        self, key: str, case: Case, record: CaseRecord
    ) -> Execution | None:
        if not self._reuse:
            return None
        stored = self._store.execution(key)
        if stored is None or (
            stored.scrubbed and not self._grading.has_all_verdicts(case, record, stored)
        ):
            return None
        # With another file under the same name, it is the answer to another input.
        inputs = [item for item in stored.media if item.role == "input"]
        if inputs and not await features.hook("files_intact")(inputs):
            return None
        self._hits += 1
        return replace(stored, retries=0)

    async def _call(self, case: Case, replicate: int) -> Execution:
        async with self._slots:
            if self.calls_left <= 0:
                self._refused = True
                return Execution(failure=_NO_BUDGET)
            self._misses += 1
            execution = await self._system.call(case, replicate)
        if execution.failure:
            return execution
        media = [(item.role, item.sha256, item.mime_type) for item in execution.media]
        return replace(execution, digest=digest(execution.output, media))
