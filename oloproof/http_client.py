"""The one HTTP client: deadlines, retries, pacing and size caps."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from functools import partial
from typing import Self

import httpx

from oloproof.connections import Connections, TransferError
from oloproof.files import MB
from oloproof.model.errors import MissingEvidenceError
from oloproof.secrets import excerpt

MAX_WAIT_S = 120
"""The longest `Retry-After` that is honoured."""
RATE_LIMIT_PATIENCE_S = 60
"""How long a 429 without `Retry-After` is waited out. Most rate limits are by the minute."""

_RETRY_STATUSES = frozenset({408, 429, 500, 502, 503, 504, 529})
_ASKED_TO_WAIT_FACTOR = 4
"""Multiplies the retries when a server asks us to slow down, which shows that it is alive."""
_MAX_PAUSE_S = 16
_EXCERPT_BYTES = 65536


@dataclass(slots=True)
class Reply:
    status: int
    headers: Mapping[str, str]
    body: bytes
    latency_ms: float
    """The time of all tries, without the pauses between them."""
    retries: int = 0

    @property
    def content_type(self) -> str:
        return self.headers.get("content-type", "").partition(";")[0].strip().lower()

    @property
    def text(self) -> str:
        headers = {b"content-type": self.headers.get("content-type", "").encode(errors="replace")}
        return httpx.Response(self.status, headers=headers, content=self.body).text

    def describe(self) -> str:
        """Status, content type and the start of the body, scrubbed."""
        start = excerpt(self.body[:_EXCERPT_BYTES].decode(errors="replace")) or "empty body"
        return f"HTTP {self.status} ({excerpt(self.content_type, 60) or 'no type'}) {start}"


class ReplyReader:
    """Gathers a reply as it arrives. `until` ends a stream that stays open after its last event."""

    reply: Reply

    def __init__(self, peer: str, max_bytes: int, until: bytes | None) -> None:
        self._peer, self._max_bytes, self._until = peer, max_bytes, until
        self._body = bytearray()

    def begin(self, status: int, headers: dict[str, str]) -> None:
        self.reply = Reply(status, headers, b"", 0)

    def add(self, piece: bytes) -> bool:
        self._body += piece
        if len(self._body) > self._max_bytes:
            summary = f"{self._peer} reply is larger than {self._max_bytes:,} bytes"
            raise MissingEvidenceError("ReplyError", summary, self.finish().describe())
        return self._until is not None and self._body[-64:].rstrip().endswith(self._until)

    def finish(self) -> Reply:
        self.reply.body = bytes(self._body)
        return self.reply

    def discard(self) -> None:
        """Let go of a reply that did not arrive whole."""


class ConnectionFailedError(MissingEvidenceError):
    """The peer could not be reached, or did not speak HTTP to the end."""

    latency_ms = 0.0


Supervisor = Callable[[Callable[[], Awaitable[Reply]], bool], Awaitable[Reply]]
"""Makes one try by calling its first argument. The second says whether it is repeatable."""


def worth_retrying(reply: Reply) -> bool:
    return reply.status in _RETRY_STATUSES


class Client:
    """Never follows a redirect and keeps no cookies, so credentials go only where they are sent.

    httpx builds the requests, and libcurl sends them for a fraction of httpx's own CPU time.
    """

    def __init__(
        self,
        peer: str,
        *,
        timeout_s: float = 60,
        retries: int = 2,
        first_pause_s: float = 0.25,
        max_bytes: int = 32 * MB,
        per_second: float | None = None,
        retryable: Callable[[Reply], bool] = worth_retrying,
        notice: Callable[[str], None] = lambda _: None,
        supervisor: Supervisor = lambda send, _repeatable: send(),
    ) -> None:
        """`peer` names the other side in messages. The pause between tries doubles each time."""
        self._peer = peer
        self._timeout_s = timeout_s
        self._retries = retries
        self._first_pause_s = first_pause_s
        self._max_bytes = max_bytes
        self._retryable = retryable
        self._notice = notice
        self._supervisor = supervisor
        self._pacer = _Pacer(per_second)
        self._connections = Connections(timeout_s)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._connections.close()

    async def send(
        self, request: httpx.Request, until: bytes | None = None, repeatable: bool = True
    ) -> Reply:
        """The last reply, whatever its status. Raises MissingEvidenceError if there is none.

        A timeout is not retried, since the server may still be doing the work. A request that
        is not `repeatable` is sent again only after a 429, which says that nothing was done.
        """
        send = partial(self.send_once, request, until)
        tries, retries, spent_ms, paused_s = 0, 0, 0.0, 0.0
        while True:
            try:
                reply = await self._supervisor(send, repeatable)
            except MissingEvidenceError as error:
                retries = error.retries = retries + error.retries
                may_retry = repeatable and tries < self._retries
                if not (may_retry and isinstance(error, ConnectionFailedError)):
                    raise
                spent_ms += error.latency_ms
                pause: float | None = _backoff(self._first_pause_s, tries)
            else:
                retries = reply.retries = retries + reply.retries
                spent_ms = reply.latency_ms = spent_ms + reply.latency_ms
                may_retry = self._retryable(reply) and (repeatable or reply.status == 429)
                pause = self._pause_after(reply, tries, paused_s) if may_retry else None
            if pause is None:
                return reply
            await asyncio.sleep(pause)
            tries, retries, paused_s = tries + 1, retries + 1, paused_s + pause

    def _pause_after(self, reply: Reply, earlier_tries: int, paused_s: float) -> float | None:
        """Seconds to wait before sending a refused request again, or None to give up."""
        asked = retry_after(reply.headers)
        if asked is None and reply.status != 429:
            may_retry = earlier_tries < self._retries
            return _backoff(self._first_pause_s, earlier_tries) if may_retry else None
        if earlier_tries >= self._retries * _ASKED_TO_WAIT_FACTOR:
            return None
        if asked is None:
            may_retry = paused_s < RATE_LIMIT_PATIENCE_S
            return _backoff(2 * self._first_pause_s, earlier_tries) if may_retry else None
        if asked > MAX_WAIT_S:
            return None
        if self._pacer.hold(asked):
            self._notice(f"The {self._peer} answered HTTP {reply.status}; waiting {asked:.3g} s.")
        return asked

    async def send_once(self, request: httpx.Request, until: bytes | None = None) -> Reply:
        """One try. `until` is that of `ReplyReader`."""
        await self._pacer.take_turn()
        reader, reply, started = self._reader(until), None, time.perf_counter()
        try:
            await self._connections.send(request, reader)
            reply = reader.finish()
        except TimeoutError:
            summary = f"{self._peer} timed out after {self._timeout_s:g} s"
            raise MissingEvidenceError("TimeoutError", summary) from None
        except TransferError as error:
            kind = "RemoteProtocolError" if error.answered else "ConnectError"
            summary = f"{self._peer} connection failed ({kind})"
            failed = ConnectionFailedError("TransientError", summary, excerpt(str(error)))
            failed.latency_ms = (time.perf_counter() - started) * 1000
            raise failed from None
        finally:
            if reply is None:
                reader.discard()
        reply.latency_ms = (time.perf_counter() - started) * 1000
        return reply

    def _reader(self, until: bytes | None) -> ReplyReader:
        return ReplyReader(self._peer, self._max_bytes, until)


def _backoff(first_pause_s: float, retries: int) -> float:
    return min(_MAX_PAUSE_S, first_pause_s * 2.0**retries) * random.uniform(0.75, 1.25)


def retry_after(headers: Mapping[str, str]) -> float | None:
    """Seconds the server asked for, as a number or a date."""
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after-ms"]) / 1000)
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after"]))
    with suppress(KeyError, ValueError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None


class _Pacer:
    """Spaces requests evenly, and holds all of them when the server asks one to wait."""

    def __init__(self, per_second: float | None) -> None:
        self._gap = 1 / per_second if per_second else 0.0
        self._next_turn = 0.0
        self._queue = asyncio.Lock()

    async def take_turn(self) -> None:
        if not self._gap and self._next_turn <= time.monotonic():
            return
        async with self._queue:
            while (delay := self._next_turn - time.monotonic()) > 0:  # noqa: ASYNC110
                await asyncio.sleep(delay)
            self._next_turn = time.monotonic() + self._gap

    def hold(self, seconds: float) -> bool:
        """Delay every request. Returns whether this starts a wait, rather than joining one."""
        now = time.monotonic()
        starts = self._next_turn <= now + self._gap
        self._next_turn = max(self._next_turn, now + seconds)
        return starts
