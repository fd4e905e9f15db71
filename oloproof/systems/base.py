"""What the engine needs from any system, and how one is opened."""

import asyncio
import sys
from abc import ABC, abstractmethod
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from dataclasses import dataclass
from typing import Literal

from oloproof.files import ProjectFiles
from oloproof.model.case import Case, Execution
from oloproof.model.run import Observer, SystemInfo
from oloproof.model.values import is_number, lookup
from oloproof.systems.settings import SystemSettings

DEFAULT_IN_FLIGHT = 8


@dataclass(frozen=True)
class SystemContext:
    name: str
    files: ProjectFiles
    cases: tuple[Case, ...]
    sources: tuple[str, ...]
    """The `output.` and `reply.` paths that derived metrics read."""
    observer: Observer
    cleanup: AsyncExitStack
    wait_s: float | None = None
    """How long a deployment may take to come up."""
    concurrency: int | Literal["auto"] = DEFAULT_IN_FLIGHT
    is_timed: bool = False
    """A metric reads `latency_ms`."""


class System(ABC):
    info: SystemInfo
    identity: str
    """The key of its stored outputs. Anything that could change an answer changes it."""
    outage: str = ""
    """Why calling was given up, if it was."""

    slots: AbstractAsyncContextManager[None]
    """Every call is made inside one of these, which limits the calls in flight."""
    most_in_flight: int

    def __init__(self, context: SystemContext) -> None:
        if context.concurrency != "auto":
            self.most_in_flight = context.concurrency
        elif context.is_timed:
            self.most_in_flight = 1
            context.observer.notice(
                "Making one call at a time, because other calls would distort the latency metric. "
                "To measure it under load, set `concurrency.system` to a number."
            )
        else:
            self.most_in_flight = DEFAULT_IN_FLIGHT
        self.slots = asyncio.Semaphore(self.most_in_flight)

    @abstractmethod
    async def call(self, case: Case, replicate: int) -> Execution:
        """Ask one case. With no answer, the execution has a failure."""


def read_measures(sources: tuple[str, ...], **documents: object) -> dict[str, float]:
    """The number at each of the paths in `sources` that holds one. Those at a `*` are summed."""
    values = {source: lookup(documents, source) for source in sources}
    for source, value in values.items():
        if "*" in source and isinstance(value, list) and all(map(is_number, value)):
            values[source] = sum(value)
    return {s: float(v) for s, v in values.items() if is_number(v) and abs(v) < sys.float_info.max}


async def open_system(settings: SystemSettings, context: SystemContext) -> System:
    # Imported here so that each kind of system pays only for its own libraries.
    if settings.http:
        from oloproof.systems.http import HttpSystem

        return await HttpSystem.open(settings, context)
    from oloproof.systems.function import FunctionSystem

    return await FunctionSystem.open(settings, context)
