"""`concurrency: {system: auto}`: find how many calls at once a service can bear."""

import asyncio
import bisect
import itertools
import math
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from oloproof.http_client import MAX_WAIT_S, Reply, retry_after, worth_retrying
from oloproof.model.errors import MissingEvidenceError
from oloproof.systems.base import DEFAULT_IN_FLIGHT

MOST_IN_FLIGHT = 512
_FASTEST_GROWTH = 4.0
_CAUTIOUS_GROWTH = 1.1
_SLOWDOWN = 1.5
"""How many times its usual latency a service may take before it counts as queueing."""
_TIMEOUT_MARGIN = 3
"""The limit grows only so far that a full queue would take a third of the timeout."""
_FIRST_PAUSE_S = 0.02
_EXTRA_TRIES = 8
"""Tries that a refused request gets beyond `retries`, since the limit was to blame."""


@dataclass
class _Round:
    """The first requests to start under one limit, whose median latency decides the next."""

    size: int
    started: int = 0
    last_start: float = 0.0
    latencies: list[float] = field(default_factory=list)

    def median(self, now: float) -> float | None:
        """The median, as soon as no request that is still running could lower it."""
        middle = self.size // 2
        if self.started < self.size or len(self.latencies) <= middle:
            return None
        return self.latencies[middle] if self.latencies[middle] <= now - self.last_start else None


class AdaptiveLimit:
    """A semaphore whose size follows the service.

    The limit grows after each round in which latency held, and shrinks when latency rises. When
    the service refuses requests, it drops to the number that the service is still working on.
    """

    def __init__(self, timeout_s: float) -> None:
        self.limit = DEFAULT_IN_FLIGHT
        self._timeout_s = timeout_s
        self._in_flight = 0
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._round = _Round(self.limit)
        self._growth = _FASTEST_GROWTH
        self._usual_latency = math.inf
        self._good_limit = self.limit
        """The last limit at which latency was no higher than usual."""
        self._last_failed: object = None
        self._is_released = False
        self._rounds_to_rest = self._rest = 0
        """After a cut, the rounds that are left without growth, and how many there were."""

    async def __aenter__(self) -> None:
        await self._acquire(self._waiting.append)

    async def __aexit__(self, *_: object) -> None:
        self._in_flight -= 1
        self._admit()

    async def supervise(self, send: Callable[[], Awaitable[Reply]], repeatable: bool) -> Reply:
        """Make one try from inside a slot, and learn from it.

        A request that is refused while others are in flight gives up its slot and is sent again.
        """
        for retries in itertools.count():
            try:
                reply = await self._timed(send)
            except MissingEvidenceError as error:
                self._note_failure(send, lowest=DEFAULT_IN_FLIGHT)
                error.retries = retries
                raise
            reply.retries = retries
            if not worth_retrying(reply) or self._is_released:
                break
            is_refusal = reply.status in (429, 503, 529)
            self._note_failure(send, lowest=1 if is_refusal else DEFAULT_IN_FLIGHT)
            # A 503 means "full" only from a service that has already made us cut the limit.
            is_full = reply.status == 429 or (is_refusal and repeatable and self._rest > 0)
            wait = retry_after(reply.headers) or _FIRST_PAUSE_S * 2**retries
            if not is_full or self._in_flight == 1 or retries == _EXTRA_TRIES or wait > MAX_WAIT_S:
                break
            await self._step_aside(wait)
        return reply

    def release_all(self) -> None:
        """Stop limiting, so that the calls which are left after an outage end together."""
        self._is_released = True
        self._admit()

    async def _timed(self, send: Callable[[], Awaitable[Reply]]) -> Reply:
        """Send a request, and change the limit if its latency completes the round."""
        clock, its_round = asyncio.get_running_loop().time, self._round
        started, counts = clock(), its_round.started < its_round.size
        if counts:
            its_round.started, its_round.last_start = its_round.started + 1, started
        reply = None
        try:
            reply = await send()
        finally:
            if counts and (reply is None or worth_retrying(reply)):
                its_round.started -= 1  # Another request will take its place in the round.
        if not worth_retrying(reply):
            self._last_failed = None
            if counts:
                bisect.insort(its_round.latencies, clock() - started)
            if (median := self._round.median(clock())) is not None:
                self._set_limit(self._next_limit(median))
        return reply

    def _next_limit(self, latency: float) -> float:
        if latency > _SLOWDOWN * self._usual_latency:
            if self.limit > self._good_limit:
                # By Little's law, this is how many calls the service works on while others queue.
                capacity = self.limit * self._usual_latency / latency
                self._growth = _CAUTIOUS_GROWTH
                return max(capacity, self._good_limit)
            # This limit was borne before, so it is the cases that have become slower.
            self._usual_latency = math.inf
        # The median of a few calls may be low by chance, so allow for its standard error.
        usual = latency * (1 + 1 / math.sqrt(self._round.size))
        if latency <= self._usual_latency or self.limit < self._good_limit:
            self._good_limit = self.limit
        self._usual_latency = min(self._usual_latency, usual)
        if self._rounds_to_rest or not self._waiting:
            self._rounds_to_rest = max(self._rounds_to_rest - 1, 0)
            return self.limit
        growth = min(self._growth, self._timeout_s / (_TIMEOUT_MARGIN * latency or 1e-9))
        self._growth = min(self._growth**2, _FASTEST_GROWTH)
        return max(math.ceil(self.limit * growth), self.limit)

    def _note_failure(self, request: object, lowest: int) -> None:
        """Cut the limit when two different requests fail in a row.

        One may fail by chance or by its own fault, but a full service refuses the next as well.
        """
        is_second, self._last_failed = self._last_failed not in (None, request), request
        limit = max(self._in_flight - 1, lowest)
        if is_second and limit < self.limit:
            # Wait longer before each new attempt to grow, unless everything is being refused.
            if not self._rounds_to_rest:
                self._rest = min(2 * self._rest + 1, 31)
            self._rounds_to_rest = self._rest = self._rest if limit > 1 else 0
            self._growth = _CAUTIOUS_GROWTH
            self._set_limit(limit)

    def _set_limit(self, limit: float) -> None:
        self.limit = min(round(limit), MOST_IN_FLIGHT)
        self._round = _Round(max(self.limit, DEFAULT_IN_FLIGHT))
        self._admit()

    async def _step_aside(self, seconds: float) -> None:
        """Give up the slot for a while, and then take the next one that is free."""
        await self.__aexit__()
        try:
            await asyncio.sleep(seconds)
            await self._acquire(self._waiting.appendleft)
        except asyncio.CancelledError:
            self._in_flight += 1  # The caller's `async with` will release it.
            raise

    async def _acquire(self, enqueue: Callable[[asyncio.Future[None]], None]) -> None:
        turn = asyncio.get_running_loop().create_future()
        enqueue(turn)
        self._admit()
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                await self.__aexit__()
            raise

    def _admit(self) -> None:
        while self._waiting and (self._in_flight < self.limit or self._is_released):
            if not (turn := self._waiting.popleft()).done():
                self._in_flight += 1
                turn.set_result(None)
