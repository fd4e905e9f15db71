"""The one HTTP client: deadlines, retries, pacing and size caps."""

import asyncio
import os
import random
import re
import ssl
import time
import urllib.request
from collections.abc import Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Self

import httpx
from httpx_aiohttp import AiohttpTransport

from oloproof.files import MB
from oloproof.model.errors import ConfigError, MissingEvidenceError
from oloproof.secrets import excerpt

MAX_WAIT_S = 120
"""The longest `Retry-After` that is honoured."""


class Pacer:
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
        """Returns whether this starts a wait, rather than joining one."""
        now = time.monotonic()
        starts = self._next_turn <= now + self._gap
        self._next_turn = max(self._next_turn, now + seconds)
        return starts


def retry_after(headers: httpx.Headers) -> float | None:
    """Seconds the server asked for, as a number or a date."""
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after-ms"]) / 1000)
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after"]))
    with suppress(KeyError, ValueError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None


_RETRY_STATUSES = frozenset({408, 429, 500, 502, 503, 504, 529})
_ASKED_TO_WAIT_FACTOR = 4
"""A server that says when to come back is healthy, so it is given more tries."""


@dataclass(slots=True)
class Reply:
    status: int
    headers: httpx.Headers
    body: bytes
    latency_ms: float

    @property
    def content_type(self) -> str:
        return str(self.headers.get("content-type", "")).partition(";")[0].strip().lower()

    @property
    def text(self) -> str:
        headers = {"content-type": self.headers.get("content-type", "")}
        return httpx.Response(self.status, headers=headers, content=self.body).text

    def describe(self) -> str:
        """Status, content type and the start of the body, scrubbed."""
        start = excerpt(self.body[:65536].decode(errors="replace")) or "empty body"
        return f"HTTP {self.status} ({excerpt(self.content_type, 60) or 'no type'}) {start}"


class ConnectionFailedError(MissingEvidenceError):
    """The peer could not be reached, or did not speak HTTP to the end."""


def worth_retrying(reply: Reply) -> bool:
    return reply.status in _RETRY_STATUSES


class Client:
    """Never follows a redirect and keeps no cookies, so credentials go only where they are sent.

    Requests go straight to the transport: through `httpx.AsyncClient` each costs twice the CPU.
    """

    def __init__(
        self,
        peer: str,
        *,
        timeout_s: float = 60,
        retries: int = 2,
        max_bytes: int = 32 * MB,
        per_second: float | None = None,
        retryable: Callable[[Reply], bool] = worth_retrying,
        notice: Callable[[str], None] = lambda _: None,
    ) -> None:
        """`peer` names the other side in messages: "system", "judge"."""
        self._peer = peer
        self._timeout_s = timeout_s
        self._retries = retries
        self._max_bytes = max_bytes
        self._retryable = retryable
        self._notice = notice
        self._pacer = Pacer(per_second)
        self._transports: dict[tuple[str, bytes], AiohttpTransport] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        for transport in self._transports.values():
            await transport.aclose()

    async def send(self, request: httpx.Request, until: bytes | None = None) -> Reply:
        """The last reply, whatever its status. Raises MissingEvidenceError if there is none.

        A timeout is not retried: the server may still be doing the work.
        """
        tries, spent_ms = 0, 0.0
        while True:
            tries += 1
            try:
                reply = await self.send_once(request, until)
            except ConnectionFailedError:
                if tries > self._retries:
                    raise
            else:
                # A slow failure and its retry are one slow answer.
                reply.latency_ms = spent_ms = spent_ms + reply.latency_ms
                if not self._retryable(reply):
                    return reply
                if (wait := retry_after(reply.headers)) is not None:
                    if wait > MAX_WAIT_S or tries > self._retries * _ASKED_TO_WAIT_FACTOR:
                        return reply
                    self._hold(reply, wait)
                    continue
                if tries > self._retries:
                    return reply
            await asyncio.sleep(min(8, 0.25 * 2 ** (tries - 1)) * random.uniform(0.75, 1.25))

    async def send_once(self, request: httpx.Request, until: bytes | None = None) -> Reply:
        """`until` ends the body early, for streams that stay open after their last event."""
        await self._pacer.take_turn()
        transport = self._transport_for(request.url)
        started = time.perf_counter()
        try:
            async with asyncio.timeout(self._timeout_s):
                response = await transport.handle_async_request(request)
                async with aclosing(response):
                    body = await self._read(response, until)
        except TimeoutError:
            summary = f"{self._peer} timed out after {self._timeout_s:g} s"
            raise MissingEvidenceError("TimeoutError", summary) from None
        except MissingEvidenceError:
            raise
        except Exception as error:
            # The transport leaves some of aiohttp's errors untranslated, such as a non-HTTP reply.
            name = type(error).__name__ if isinstance(error, httpx.HTTPError) else None
            summary = f"{self._peer} connection failed ({name or 'RemoteProtocolError'})"
            detail = excerpt(re.sub(r" ssl:<.*?>", "", str(error)))
            raise ConnectionFailedError("TransientError", summary, detail) from None
        latency_ms = (time.perf_counter() - started) * 1000
        return Reply(response.status_code, response.headers, body, latency_ms)

    async def _read(self, response: httpx.Response, until: bytes | None) -> bytes:
        body = bytearray()
        # httpx's layers of decoding are a tenth of a fast run, and most replies need none.
        plain = "content-encoding" not in response.headers
        assert isinstance(response.stream, httpx.AsyncByteStream)
        async for chunk in response.stream if plain else response.aiter_bytes():
            body += chunk
            if len(body) > self._max_bytes:
                start = Reply(response.status_code, response.headers, bytes(body[:65536]), 0)
                summary = f"{self._peer} reply is larger than {self._max_bytes:,} bytes"
                raise MissingEvidenceError("ReplyError", summary, start.describe())
            if until and body[-64:].rstrip().endswith(until):
                break
        return bytes(body)

    def _hold(self, reply: Reply, wait: float) -> None:
        if self._pacer.hold(wait):
            self._notice(f"The {self._peer} answered HTTP {reply.status}; waiting {wait:.3g} s.")

    def _transport_for(self, url: httpx.URL) -> AiohttpTransport:
        origin = url.scheme, url.netloc
        if origin not in self._transports:
            self._transports[origin] = _open_transport(url)
        return self._transports[origin]


def _open_transport(url: httpx.URL) -> AiohttpTransport:
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if proxy and urllib.request.proxy_bypass(url.netloc.decode()):
        proxy = None
    try:
        return AiohttpTransport(
            # Loading the CA bundle takes tens of milliseconds that plain HTTP need not pay.
            verify=_trust() if url.scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
            proxy=httpx.Proxy(proxy if "://" in proxy else f"http://{proxy}") if proxy else None,
            limits=httpx.Limits(max_connections=None, keepalive_expiry=4),
        )
    except (OSError, ValueError, httpx.InvalidURL) as error:
        raise ConfigError(
            f"The environment's proxy or CA setting cannot be used ({excerpt(str(error))}). "
            "Check HTTPS_PROXY, HTTP_PROXY, SSL_CERT_FILE and REQUESTS_CA_BUNDLE."
        ) from None


def _trust() -> ssl.SSLContext:
    context = httpx.create_ssl_context()
    if bundle := os.environ.get("REQUESTS_CA_BUNDLE"):
        context.load_verify_locations(bundle)
    return context
