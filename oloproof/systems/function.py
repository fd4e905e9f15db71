"""A system that is a Python function."""

from typing import Self

from oloproof.model.case import Case, Execution
from oloproof.model.errors import ConfigError
from oloproof.model.run import LATENCY, SystemInfo
from oloproof.model.values import digest
from oloproof.systems.base import System, SystemContext, read_measures
from oloproof.systems.settings import SystemSettings
from oloproof.usercode.declarations import CurrentCase
from oloproof.usercode.host import CallRequest
from oloproof.usercode.process import UserFunction, ask, code_digest, name_of, open_function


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
        self.identity = digest(self.info, source, context.sources)

    @classmethod
    async def open(cls, settings: SystemSettings, context: SystemContext) -> Self:
        opening = open_function(
            settings.callable, context.files.root, settings.timeout_s, context.observer.printed
        )
        return cls(settings, context, await context.cleanup.enter_async_context(opening))

    async def call(self, case: Case, replicate: int) -> Execution:
        asked = CurrentCase(case.id, case.input, case.metadata, replicate, self._url)
        answer = await ask(self._function, CallRequest(case=asked))
        if answer.ignored_url:
            raise ConfigError(
                f"{self.info.target} answered without reading `current_case().url`, so it did not "
                "test that deployment. Call that URL in the function, or leave the URL out."
            )
        measures = {}
        if not answer.failure:
            measures[LATENCY] = answer.latency_ms
            measures |= read_measures(
                self._context.sources, output=answer.value, reply=answer.value
            )
        return Execution(
            answer.value, answer.failure, answer.media, measures, retries=answer.retries
        )
