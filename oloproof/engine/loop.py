"""Run the engine's coroutines from ordinary code, a limited number at a time."""

import asyncio
import signal
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")
_PAUSE_EVERY_S = 0.005


def run_to_end(work: Coroutine[Any, Any, T]) -> T:
    """Ctrl-C and SIGTERM cancel `work`, so that it can save what it has.

    It runs on a thread of its own, which also serves callers that are inside an event loop.
    """
    loop = asyncio.new_event_loop()
    task = loop.create_task(work)

    def cancel(*_: object) -> None:
        with suppress(RuntimeError):
            loop.call_soon_threadsafe(task.cancel)

    def run() -> T:
        try:
            return loop.run_until_complete(task)
        finally:
            _wind_down(loop)

    on_main_thread = threading.current_thread() is threading.main_thread()
    signals = (signal.SIGINT, signal.SIGTERM) if on_main_thread else ()
    previous = {number: signal.signal(number, cancel) for number in signals}
    try:
        with ThreadPoolExecutor(1) as thread:
            outcome = thread.submit(run)
            # A signal may land on any thread, and only a main thread that wakes can handle it.
            while wait([outcome], timeout=0.2).not_done:
                pass
            return outcome.result()
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _wind_down(loop: asyncio.AbstractEventLoop) -> None:
    """Like the end of `asyncio.run`, without waiting on user code that ignores cancellation."""
    if leftovers := asyncio.all_tasks(loop):
        for task in leftovers:
            task.cancel()
        loop.run_until_complete(asyncio.wait(leftovers, timeout=1))
    loop.run_until_complete(loop.shutdown_asyncgens())
    loop.close()


class StopWorking(Exception):
    """Raised by a job to end the others without an error."""


async def work_through(
    jobs: Iterable[T], work: Callable[[T], Awaitable[None]], workers: int
) -> None:
    """Start the jobs in order, `workers` at a time. The first error cancels the rest."""
    queue, next_pause = iter(jobs), 0.0

    async def worker() -> None:
        nonlocal next_pause
        for job in queue:
            await work(job)
            # Let other tasks run. A job served from the caches never waits, and would starve
            # saving and Ctrl-C.
            if time.monotonic() > next_pause:
                await asyncio.sleep(0)
                next_pause = time.monotonic() + _PAUSE_EVERY_S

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
