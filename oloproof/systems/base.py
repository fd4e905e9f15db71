"""What the engine needs from a system, how one is opened, and the kind that is a function."""

import asyncio
import sys
from abc import ABC, abstractmethod
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from dataclasses import dataclass
from typing import Literal, Self

from oloproof.files import ProjectFiles
from oloproof.model.case import Case, Execution
from oloproof.model.errors import ConfigError
from oloproof.model.run import LATENCY, Observer, SystemInfo
from oloproof.model.values import digest, is_number, lookup
from oloproof.systems.settings import SystemSettings
from oloproof.usercode.declarations import CurrentCase
from oloproof.usercode.dependencies import helper_digests
from oloproof.usercode.host import CallRequest
from oloproof.usercode.opened_files import SystemFiles
from oloproof.usercode.process import UserFunction, ask, code_digest, name_of, open_function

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
    files_read: SystemFiles | None = None
    """What else its stored outputs depend on. Only running a function shows that."""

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
    """The number at each of the paths in `sources` that holds one. A `*` sums a full list."""
    values = {source: lookup(documents, source) for source in sources}
    for source, value in values.items():
        if "*" in source and isinstance(value, list) and all(map(is_number, value)):
            elements = lookup(documents, source.partition(".*")[0])
            values[source] = sum(value) if len(value) >= len(elements) else None
    return {s: float(v) for s, v in values.items() if is_number(v) and abs(v) < sys.float_info.max}


async def open_system(settings: SystemSettings, context: SystemContext) -> System:
    if settings.http:
        # Imported here, so that a function does not wait for the HTTP libraries to load.
        from oloproof.systems.http import HttpSystem

        return await HttpSystem.open(settings, context)
    return await FunctionSystem.open(settings, context)


class FunctionSystem(System):
    def __init__(
        self, settings: SystemSettings, context: SystemContext, function: UserFunction
    ) -> None:
        super().__init__(context)
        self._function, self._context = function, context
        self._url, target = None, name_of(settings.callable)
        if settings.url:
            from oloproof.systems.request import expand_variables, parse_url, shown_url

            self._url = expand_variables(settings.url, "url")
            target += f" at {shown_url(parse_url(self._url))}"
        declared = function.loaded.declaration
        source = digest(
            code_digest(settings.callable, context.files), function.loaded.source_digest
        )
        self.info = SystemInfo(
            name=settings.name or declared.name or context.name,
            version=settings.version or declared.version or f"source-{source[:8]}",
            target=target,
        )
        parts: list[object] = [self.info, source, context.sources]
        if not isinstance(code := settings.callable, str):
            parts += [code_digest(code, context.files, with_state=True), helper_digests(code)]
        self.identity = digest(*parts)
        self.files_read: SystemFiles = SystemFiles(code, context.files)
        self.files_read.add(function.loaded.opened)

    @classmethod
    async def open(cls, settings: SystemSettings, context: SystemContext) -> Self:
        opening = open_function(
            settings.callable, context.files.root, settings.timeout_s, context.observer.printed
        )
        return cls(settings, context, await context.cleanup.enter_async_context(opening))

    async def call(self, case: Case, replicate: int) -> Execution:
        asked = CurrentCase(case.id, case.input, case.metadata, replicate, self._url)
        answer = await ask(self._function, CallRequest(case=asked))
        self.files_read.add(answer.opened, answer.media)
        if answer.ignored_url:
            raise ConfigError(
                f"{self.info.target} answered without reading `current_case().url`, so it did not "
                "test that deployment. Call that URL in the function, or leave the URL out."
            )
        if answer.failure:
            return Execution(None, answer.failure, answer.media, retries=answer.retries)
        measures = {LATENCY: answer.latency_ms}
        measures |= read_measures(self._context.sources, output=answer.value, reply=answer.value)
        return Execution(answer.value, None, answer.media, measures, retries=answer.retries)
