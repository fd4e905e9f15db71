import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

T = TypeVar("T")


class StopWorking(Exception):
    """Raised by a job to end the others without an error."""


async def work_through(
    jobs: Iterable[T], work: Callable[[T], Awaitable[None]], workers: int
) -> None:
    """Start the jobs in order, `workers` at a time. The first error cancels the rest."""
    queue = iter(jobs)

    async def worker() -> None:
        for job in queue:
            await work(job)
            # A job served from the caches never waits, and would starve saving and Ctrl-C.
            await asyncio.sleep(0)

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(workers):
                group.create_task(worker())
    except BaseExceptionGroup as errors:
        first: BaseException = errors
        while isinstance(first, BaseExceptionGroup):
            first = first.exceptions[0]
        if not isinstance(first, StopWorking):
            raise first from first.__cause__
