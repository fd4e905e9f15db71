"""A system behind an HTTP endpoint: wait until it is up, call it, and give up if it is down."""

import asyncio
import itertools
import re
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

from msgspec.structs import replace

from oloproof import features
from oloproof.http_client import Client
from oloproof.model.case import Case, Execution, Failure, MediaItem
from oloproof.model.errors import MissingEvidenceError, OloproofError
from oloproof.model.run import LATENCY, SystemInfo
from oloproof.model.values import ABSENT, as_text, digest, lookup, parse_json
from oloproof.secrets import excerpt
from oloproof.systems.base import System, SystemContext, read_measures
from oloproof.systems.concurrency import MOST_IN_FLIGHT, AdaptiveLimit
from oloproof.systems.reply import END_OF_STREAM, Content, read_content, read_state, status_error
from oloproof.systems.request import RequestBuilder, shown_url
from oloproof.systems.settings import SystemSettings
from oloproof.systems.template import Conversation, Values, paths_named, turns_of, values_of

DEFAULT_READY_WAIT_S = 30
_HEAD_TIMEOUT_S = 3
_COMMIT = re.compile(r"[0-9a-f]{7,64}")
_NOT_UP = re.compile(r"connection failed|HTTP 50[234]$")
"""The summaries of failures in which the service itself did not answer."""

_FAILURES_TO_GIVE_UP = 50
_WRONG_ADDRESS_WEIGHT = 5
_MOST_WEIGHT = 10
_REPLICATE_WEIGHT = 0.04
"""What a further failure of the same case counts for. No one case can end a run."""


class WrongVersionError(OloproofError):
    """The service is not the version under test, so its answers are evidence of nothing."""


@dataclass
class _Exchange:
    """What the requests for one case have gathered so far."""

    media: list[MediaItem] = field(default_factory=list)
    latency_ms: float = 0.0
    retries: int = 0
    step: str = ""
    """Which request of a conversation is being made, for the message if it fails."""


class HttpSystem(System):
    def __init__(self, settings: SystemSettings, context: SystemContext) -> None:
        assert settings.http
        super().__init__(context)
        self._http, self._context = settings.http, context
        self._requests = RequestBuilder(self._http)
        self._version = settings.declared_version
        self._version_seen = False
        self._is_conversation = bool(self._http.turns or self._http.after)
        self._names_session = "session" in paths_named(self._http.model_dump())
        self._streak = _FailureStreak()
        self._given_up: Failure | None = None
        self._probe_answers: dict[tuple[str, int], Execution] = {}
        options: dict[str, Any] = {
            "timeout_s": self._http.timeout_s or settings.timeout_s,
            "retries": self._http.retries,
            "max_bytes": self._http.max_reply_bytes,
            "per_second": self._http.rate_limit,
            "notice": context.observer.notice,
        }
        if context.concurrency == "auto" and not context.is_timed:
            self.slots = AdaptiveLimit(options["timeout_s"])
            self.most_in_flight, options["supervisor"] = MOST_IN_FLIGHT, self.slots.supervise
        self._media: Any = None
        if self._http.media:
            self._media = features.hook("http_media")(
                self._http.media, self._requests, context, options
            )
        self._client = self._media.client if self._media else Client("system", **options)
        name = settings.name or context.name
        self.info = SystemInfo(name, self._version or "unknown", shown_url(self._requests.url))
        reading = self._http.model_dump(include={"output_path", "parse_json", "stream", "media"})
        if self._http.stream or self._http.stream_event:
            reading["stream_event"] = self._http.stream_event
        # Without a declared version, no later run can tell that it may reuse these outputs.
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
        if failure := self._given_up:
            return Execution(failure=replace(failure, detail="not called after that"))
        probed = self._probe_answers.pop((case.id, replicate), None)
        execution = probed or await self._ask(case, replicate)
        if self._streak.shows_outage(case.id, execution) and execution.failure:
            self._give_up(execution.failure)
        return execution

    async def _ask(self, case: Case, replicate: int) -> Execution:
        exchange = _Exchange()
        try:
            session = str(uuid.uuid4()) if self._names_session else ""
            values = values_of(case, session=session, replicate=replicate)
            with_files = None
            if self._media:
                loaded, exchange.media = await self._media.load_inputs(case)
                with_files = loaded and values | values_of(loaded)
            ask = self._converse if self._is_conversation else self._ask_once
            output, document = await ask(values, with_files, exchange)
        except MissingEvidenceError as error:
            where_and_why = exchange.step, error.failure.detail
            failure = replace(error.failure, detail=": ".join(filter(None, where_and_why)))
            inputs = tuple(item for item in exchange.media if item.role == "input")
            return Execution(None, failure, inputs, retries=exchange.retries + error.retries)
        measures = {LATENCY: round(exchange.latency_ms, 3)}
        if self._context.sources:
            measures |= read_measures(self._context.sources, output=output, reply=document)
        return Execution(output, None, tuple(exchange.media), measures, retries=exchange.retries)

    async def _converse(
        self, values: Values, with_files: Values | None, exchange: _Exchange
    ) -> Content:
        """Send each turn in order, and then ask for the end state."""
        conversation, turns = Conversation(), turns_of(with_files or values, self._http.turns)
        for number, turn in enumerate(turns, 1):
            exchange.step = f"turn {number} of {len(turns)}"
            said = conversation.say(turn)
            values, with_files = values | said, with_files and with_files | said
            conversation.hear(*await self._ask_once(values, with_files, exchange))
        state = None
        if after := self._http.after:
            exchange.step = "the `after` request"
            request = self._requests.after(values)
            reply = await self._client.send(request, repeatable=after.method == "GET")
            exchange.retries += reply.retries
            state = read_state(reply)
        return Content(*conversation.ending_in(state))

    async def _ask_once(
        self, values: Values, with_files: Values | None, exchange: _Exchange
    ) -> Content:
        request = self._requests.build(values, with_files)
        until = END_OF_STREAM if self._http.stream else None
        reply = await self._client.send(request, until, repeatable=not self._is_conversation)
        exchange.latency_ms += reply.latency_ms
        exchange.retries += reply.retries
        is_file = self._media and self._media.is_file(reply)
        content = Content(None, None) if is_file else read_content(reply, self._http)
        if self._http.version_path:
            self._check_version(content.document)
        if not self._media:
            return content
        output, received = await self._media.record(reply, *content, self.info.version)
        exchange.media += received
        return Content(output, content.document)

    def _give_up(self, failure: Failure) -> None:
        if not self._given_up:
            self._given_up = failure
            self.outage = f"Stopped calling {self.info.target}: {failure.summary}."
        if isinstance(self.slots, AdaptiveLimit):
            self.slots.release_all()

    def _check_version(self, document: Any) -> None:
        value = lookup(document, self._http.version_path)
        if value is ABSENT or value is None:
            summary = f'"missing version path {self._http.version_path!r}"'
            raise MissingEvidenceError("KeyError", summary)
        reported = as_text(value).strip()
        if self._version is None:
            self._version = reported
            self.info = SystemInfo(self.info.name, excerpt(reported, 200), self.info.target)
        if not _same_version(reported, self._version):
            cause = (
                "It was redeployed in mid-run; run again."
                if self._version_seen
                else "The deployment is stale, or the version under test is named wrongly "
                "(`version`, `--system-version` or `candidate-version`)."
            )
            raise WrongVersionError(
                f"{self.info.target} reports version `{excerpt(reported, 200)}`, not "
                f"`{self.info.version}`. {cause}"
            )
        self._version_seen = True

    async def _wait_until_ready(self, wait_s: float) -> None:
        deadline, pause = time.monotonic() + wait_s, 0.0
        for case in itertools.cycle(self._context.cases):
            try:
                async with asyncio.timeout(max(deadline - time.monotonic(), 5)):
                    if not await self._is_shown_ready():
                        await self._probe_with(case)
                    return
            except TimeoutError:
                self._give_up(Failure("TimeoutError", f"not ready after {wait_s:g} s"))
                return
            except (MissingEvidenceError, WrongVersionError) as error:
                if time.monotonic() >= deadline:
                    if isinstance(error, WrongVersionError):
                        raise
                    self._give_up(error.failure)
                    return
            if not pause:
                self._context.observer.notice(f"Waiting up to {wait_s:g} s for {self.info.target}")
            pause = min(pause + 0.5, 5)
            await asyncio.sleep(min(pause, max(deadline - time.monotonic(), 0)))

    async def _is_shown_ready(self) -> bool:
        """Ask `ready_path`, or send a HEAD. Raises if not ready, or says if that settled it."""
        probe = self._client.send_once(self._requests.probe())
        if not self._http.ready_path:
            # Any answer from the service itself will do, even "wrong method". Some drop a HEAD.
            with suppress(MissingEvidenceError, TimeoutError):
                reply = await asyncio.wait_for(probe, _HEAD_TIMEOUT_S)
                return reply.status not in (502, 503, 504) and not self._http.version_path
            return False
        reply = await probe
        if reply.status >= 300:
            raise status_error(reply)
        if self._http.version_path:
            if lookup(document := parse_json(reply.body), self._http.version_path) is ABSENT:
                return False
            self._check_version(document)
        return True

    async def _probe_with(self, case: Case) -> None:
        """Ask a case, and raise if the service is not up. The run uses the answer."""
        execution = await self._ask(case, 0)
        if (failure := execution.failure) and _NOT_UP.search(failure.summary):
            raise MissingEvidenceError(failure.kind, failure.summary, failure.detail)
        self._probe_answers[case.id, 0] = execution


class _FailureStreak:
    """Weighs the failures since the last answer, to tell an outage from some bad cases."""

    def __init__(self) -> None:
        self._weight = 0.0
        self._failed_cases: set[str] = set()
        self._ever_answered = False

    def shows_outage(self, case_id: str, execution: Execution) -> bool:
        if not execution.failure:
            self._weight, self._ever_answered = 0, True
            self._failed_cases.clear()
            return False
        share = _REPLICATE_WEIGHT if case_id in self._failed_cases else 1
        self._failed_cases.add(case_id)
        self._weight += share * self._weight_of(execution.failure, execution.retries)
        return self._weight >= _FAILURES_TO_GIVE_UP

    def _weight_of(self, failure: Failure, retries: int) -> int:
        if failure.summary.endswith("HTTP 429"):
            return min(1 + retries, _MOST_WEIGHT)
        unreachable = re.search(r"connection failed|HTTP 40[17]$", failure.summary)
        if not self._ever_answered:
            return _WRONG_ADDRESS_WEIGHT if unreachable else 1
        # Once it has answered, other errors may belong to a stretch of hard cases.
        is_down = unreachable or _NOT_UP.search(failure.summary) or failure.kind == "TimeoutError"
        return 1 if is_down else 0


def _same_version(reported: str, declared: str) -> bool:
    """A short commit hash names the same version as the full one."""
    if _COMMIT.fullmatch(reported) and _COMMIT.fullmatch(declared):
        return reported.startswith(declared) or declared.startswith(reported)
    return reported == declared
