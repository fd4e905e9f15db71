"""When the next request may leave."""

import asyncio
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime

import httpx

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
