"""Threads for sync functions. Not an executor, which would wait at exit for a call that hangs."""

import asyncio
import contextvars
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

Ending = tuple[Any, BaseException | None]
"""What a call returned, or what it raised. A future cannot carry StopIteration or SystemExit."""
_Call = tuple[Callable[[], Any], asyncio.Future[Ending]]

_idle: list[SimpleQueue[_Call]] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)  # Threads do not survive a fork.


def in_thread(function: Callable[..., Any], argument: Any) -> asyncio.Future[Ending]:
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = SimpleQueue()
        threading.Thread(target=_serve, args=(inbox,), daemon=True).start()
    future, context = asyncio.get_running_loop().create_future(), contextvars.copy_context()
    inbox.put((lambda: context.run(function, argument), future))
    return future


def _serve(inbox: SimpleQueue[_Call]) -> None:
    while True:
        call, future = inbox.get()
        try:
            ending: Ending = call(), None
        except BaseException as error:
            ending = None, error
        _idle.append(inbox)
        with suppress(RuntimeError):  # The run has ended without it.
            future.get_loop().call_soon_threadsafe(_finish, future, ending)


def _finish(future: asyncio.Future[Ending], ending: Ending) -> None:
    if not future.done():
        future.set_result(ending)
