"""The one HTTP client: deadlines, retries, pacing, size caps and trusted certificates."""

import asyncio
import os
import random
import re
import ssl
import time
import urllib.request
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from functools import partial
from typing import Self

import aiohttp
import certifi
import httpx
import yarl

from oloproof.files import MB
from oloproof.model.errors import ConfigError, MissingEvidenceError
from oloproof.secrets import excerpt

USER_AGENT = "oloproof"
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


class ConnectionFailedError(MissingEvidenceError):
    """The peer could not be reached, or did not speak HTTP to the end."""

    latency_ms = 0.0


Supervisor = Callable[[Callable[[], Awaitable[Reply]], bool], Awaitable[Reply]]
"""Makes one try by calling its first argument. The second says whether it is repeatable."""


def worth_retrying(reply: Reply) -> bool:
    return reply.status in _RETRY_STATUSES


class Client:
    """Never follows a redirect and keeps no cookies, so credentials go only where they are sent.

    httpx builds the requests, and aiohttp sends them for a fraction of httpx's own CPU time.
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
        self._sessions: dict[tuple[str, str], aiohttp.ClientSession] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        for session in self._sessions.values():
            await session.close()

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
        """One try. `until` ends the body early, for streams that stay open after their end."""
        await self._pacer.take_turn()
        url = yarl.URL(str(request.url), encoded=True)
        origin = url.scheme, url.raw_authority
        if origin not in self._sessions:
            self._sessions[origin] = _open_session(request.url)
        started = time.perf_counter()
        try:
            async with (
                asyncio.timeout(self._timeout_s),
                self._sessions[origin].request(
                    request.method,
                    url,
                    headers=[(k.decode(), v.decode()) for k, v in request.headers.raw],
                    data=_content_of(request),
                    allow_redirects=False,
                ) as response,
            ):
                reply = Reply(response.status, response.headers, b"", 0)
                reply.body = await self._read_body(reply, response.content.iter_any(), until)
        except TimeoutError:
            summary = f"{self._peer} timed out after {self._timeout_s:g} s"
            raise MissingEvidenceError("TimeoutError", summary) from None
        except MissingEvidenceError:
            raise
        except Exception as error:
            is_lost = isinstance(error, aiohttp.ClientConnectionError)
            kind = "ConnectError" if is_lost else "RemoteProtocolError"
            summary = f"{self._peer} connection failed ({kind})"
            detail = excerpt(re.sub(r" ssl:<.*?>", "", str(error)))
            failed = ConnectionFailedError("TransientError", summary, detail)
            failed.latency_ms = (time.perf_counter() - started) * 1000
            raise failed from None
        reply.latency_ms = (time.perf_counter() - started) * 1000
        return reply

    async def _read_body(
        self, reply: Reply, chunks: AsyncIterator[bytes], until: bytes | None
    ) -> bytes:
        """Gather the decompressed body of a reply whose status and headers have arrived."""
        body = bytearray()
        async for chunk in chunks:
            body += chunk
            if len(body) > self._max_bytes:
                reply.body = bytes(body)
                summary = f"{self._peer} reply is larger than {self._max_bytes:,} bytes"
                raise MissingEvidenceError("ReplyError", summary, reply.describe())
            if until and body[-64:].rstrip().endswith(until):
                break
        return bytes(body)


def _content_of(request: httpx.Request) -> object:
    """The request's bytes, or a stream if it uploads files that should not be read into memory."""
    if isinstance(request.stream, httpx.ByteStream):
        return request.read() or None
    request.headers.pop("transfer-encoding", None)  # aiohttp sets it.
    return request.stream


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


def _open_session(url: httpx.URL) -> aiohttp.ClientSession:
    """The connections to one origin, through the proxy that the environment names for it."""
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all") or ""
    if proxy and urllib.request.proxy_bypass(url.netloc.decode()):
        proxy = ""
    try:
        proxy_url = yarl.URL(proxy if "://" in proxy else f"http://{proxy}") if proxy else None
        # Plain HTTP skips loading the certificates, which takes tens of milliseconds.
        is_secure = url.scheme == "https" or proxy.startswith("https:")
        trust = _trust() if is_secure else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    except (OSError, ValueError) as error:
        raise ConfigError(
            f"The environment's proxy or CA setting cannot be used ({excerpt(str(error))}). "
            "Check HTTPS_PROXY, HTTP_PROXY, SSL_CERT_FILE and REQUESTS_CA_BUNDLE."
        ) from None
    session = aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=4, ssl=trust),
        proxy=proxy_url,
        headers={"user-agent": USER_AGENT},
        skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type"),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(),
    )
    # Keep aiohttp from silently repeating a GET, PUT or DELETE whose connection drops.
    session._retry_connection = False
    return session


def ca_bundles() -> list[str]:
    """The files of trusted certificates: the public roots, then those the environment names."""
    named = (os.environ.get(name) for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"))
    return list(dict.fromkeys([certifi.where(), *filter(None, named)]))


def _trust() -> ssl.SSLContext:
    public_roots, *others = ca_bundles()
    context = ssl.create_default_context(cafile=public_roots, capath=os.getenv("SSL_CERT_DIR"))
    for bundle in others:
        context.load_verify_locations(bundle)
    return context
