"""A system behind an HTTP endpoint."""

import asyncio
import re
import time
import uuid
from typing import Any, Self

from oloproof import features
from oloproof.http_client import Client, ConnectionFailedError
from oloproof.model.case import Case, Execution, Failure, MediaItem
from oloproof.model.errors import MissingEvidenceError, OloproofError
from oloproof.model.run import LATENCY, SystemInfo
from oloproof.model.values import ABSENT, as_text, digest, lookup, parse_json
from oloproof.secrets import excerpt
from oloproof.systems.base import System, SystemContext, read_measures
from oloproof.systems.reply import END_OF_STREAM, read_content, status_error
from oloproof.systems.request import RequestBuilder
from oloproof.systems.settings import SystemSettings

_STREAK_TO_GIVE_UP = 50
_WRONG_ADDRESS_WEIGHT = 5
"""No single case causes a refused connection or a 401, so fewer of them settle it."""


class OutageDetector:
    def __init__(self) -> None:
        self.failure: Failure | None = None
        self._streak = 0
        self._ever_answered = False

    def answered(self) -> None:
        self._streak = 0
        self._ever_answered = True

    def failed(self, error: MissingEvidenceError) -> None:
        whole_service = isinstance(error, ConnectionFailedError) or error.failure.summary.endswith(
            ("HTTP 401", "HTTP 407")
        )
        gateway = error.failure.summary.endswith(("HTTP 502", "HTTP 503", "HTTP 504"))
        if not self._ever_answered:
            self._streak += _WRONG_ADDRESS_WEIGHT if whole_service else 1
        elif whole_service or gateway:
            # Once it has answered, other errors may belong to a stretch of hard cases.
            self._streak += 1
        if self._streak >= _STREAK_TO_GIVE_UP:
            self.failure = self.failure or error.failure


DEFAULT_READY_WAIT_S = 30
_COMMIT = re.compile(r"[0-9a-f]{7,64}")


class WrongVersionError(OloproofError):
    """The service is not the version under test, so its answers are evidence of nothing."""


class HttpSystem(System):
    def __init__(self, settings: SystemSettings, context: SystemContext) -> None:
        assert settings.http
        self._http, self._context = settings.http, context
        self._requests = RequestBuilder(self._http)
        self._version = settings.declared_version
        self._version_seen = False
        self._outage = OutageDetector()
        options: dict[str, Any] = {
            "timeout_s": self._http.timeout_s or settings.timeout_s,
            "retries": self._http.retries,
            "max_bytes": self._http.max_reply_bytes,
            "per_second": self._http.rate_limit,
            "notice": context.observer.notice,
        }
        self._media: Any = None
        if self._http.media:
            self._media = features.hook("http_media")(
                self._http.media, self._requests, context, options
            )
        self._client = self._media.client if self._media else Client("system", **options)
        name = settings.name or context.name
        self.info = SystemInfo(name, self._version or "unknown", self._requests.target)
        reading = self._http.model_dump(include={"output_path", "parse_json", "stream", "media"})
        # With no declared version nothing says what a stored output came from.
        version = self._version or uuid.uuid4().hex
        self.identity = digest(self._requests.identity, version, reading, context.sources)

    @classmethod
    async def open(cls, settings: SystemSettings, context: SystemContext) -> Self:
        system = cls(settings, context)
        await context.cleanup.enter_async_context(system._client)
        if context.wait_s is not None:
            await system._wait_until_ready(context.wait_s)
        elif system._http.ready_path:
            await system._wait_until_ready(DEFAULT_READY_WAIT_S)
        return system

    async def call(self, case: Case, replicate: int) -> Execution:
        if failure := self._outage.failure:
            raise MissingEvidenceError(failure.kind, failure.summary, "not called after that")
        try:
            execution = await self._ask(case)
        except MissingEvidenceError as error:
            self._outage.failed(error)
            if self._outage.failure and not self.outage:
                self._give_up(self._outage.failure)
            raise
        self._outage.answered()
        return execution

    async def _ask(self, case: Case) -> Execution:
        until = END_OF_STREAM if self._http.stream else None
        media: list[MediaItem] = []
        loaded = None
        if self._media:
            loaded, media = await self._media.load_inputs(case)
        reply = await self._client.send(self._requests.build(case, loaded), until)
        is_file = self._media and self._media.is_file(reply)
        output, document = (None, None) if is_file else read_content(reply, self._http)
        if self._http.version_path:
            self._check_version(document)
        if self._media:
            output, received = await self._media.record(reply, output, document, self.info.version)
            media += received
        measures = {LATENCY: round(reply.latency_ms, 3)}
        if self._context.sources:
            measures |= read_measures(self._context.sources, output=output, reply=document)
        return Execution(output, media=tuple(media), measures=measures)

    def _give_up(self, failure: Failure) -> None:
        self._outage.failure = failure
        self.outage = f"Stopped calling {self.info.target}: {failure.summary}."

    def _check_version(self, document: Any) -> None:
        value = lookup(document, self._http.version_path)
        if value is ABSENT or value is None:
            summary = f'"missing version path {self._http.version_path!r}"'
            raise MissingEvidenceError("KeyError", summary)
        reported = excerpt(as_text(value), 200)
        if self._version is None:
            self._version = reported
            self.info = SystemInfo(self.info.name, reported, self.info.target)
        if not _same_version(reported, self._version):
            cause = (
                "It was redeployed in mid-run; run again."
                if self._version_seen
                else "The deployment is stale, or the version under test is named wrongly "
                "(`version`, `--system-version` or `candidate-version`)."
            )
            raise WrongVersionError(
                f"{self.info.target} reports version `{reported}`, not `{self._version}`. {cause}"
            )
        self._version_seen = True

    async def _wait_until_ready(self, wait_s: float) -> None:
        deadline, pause = time.monotonic() + wait_s, 0.0
        while True:
            try:
                async with asyncio.timeout(max(deadline - time.monotonic(), 5)):
                    return await self._probe()
            except TimeoutError:
                return self._give_up(Failure("TimeoutError", f"not ready after {wait_s:g} s"))
            except (MissingEvidenceError, WrongVersionError) as error:
                if time.monotonic() >= deadline:
                    if isinstance(error, WrongVersionError):
                        raise
                    return self._give_up(error.failure)
            if not pause:
                self._context.observer.notice(f"Waiting up to {wait_s:g} s for {self.info.target}")
            pause = min(pause + 0.5, 5)
            await asyncio.sleep(min(pause, max(deadline - time.monotonic(), 0)))

    async def _probe(self) -> None:
        reply = await self._client.send_once(self._requests.probe())
        # Without `ready_path`, any answer from the service itself will do, even "wrong method".
        ready = reply.status < 300 if self._http.ready_path else reply.status not in (502, 503, 504)
        if not ready:
            raise status_error(reply)
        if not self._http.version_path:
            return
        document = parse_json(reply.body)
        if lookup(document, self._http.version_path) is not ABSENT:
            self._check_version(document)
            return
        try:
            await self._ask(self._context.cases[0])
        except MissingEvidenceError:
            return  # One case's error says nothing of the version; the run will check each reply.


def _same_version(reported: str, declared: str) -> bool:
    """A short commit hash names the same version as the full one."""
    if _COMMIT.fullmatch(reported) and _COMMIT.fullmatch(declared):
        return reported.startswith(declared) or declared.startswith(reported)
    return reported == declared
