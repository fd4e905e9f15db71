"""The process that user code runs in. It speaks JSON lines with `process.py`."""

import asyncio
import importlib
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from functools import reduce
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from oloproof.model.locations import media_root
from oloproof.model.record import Record
from oloproof.usercode.declarations import Declaration, declaration_of
from oloproof.usercode.fingerprint import function_digest
from oloproof.usercode.invoke import Answer, Question, invoke


class Loaded(Record, frozen=True):
    """The host's first line."""

    declaration: Declaration = Declaration()
    source_digest: str = ""
    error: str = ""


def main() -> None:
    target, timeout_s = sys.argv[1], float(sys.argv[2])
    # Keep the pipes to ourselves: user code that prints or reads must not touch them.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.argv[1:] = []
    project = Path.cwd()
    sys.path.insert(0, str(project))

    def send(message: Any) -> None:
        replies.write(msgspec.json.encode(message) + b"\n")
        replies.flush()

    async def answer(number: int, question: Question) -> None:
        reply: Answer = await invoke(function, question, timeout_s)
        send((number, reply))

    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    threading.Thread(target=_listen, args=(requests, answer, loop), daemon=True).start()
    try:
        function = _load(target)
    except BaseException as error:
        send(Loaded(error=_describe(error)))
        os._exit(1)
    send(Loaded(declaration_of(function), function_digest(function)))
    with media_root(project):
        loop.run_forever()


def _listen(
    requests: BinaryIO, answer: Callable[..., Any], loop: asyncio.AbstractEventLoop
) -> None:
    decode = msgspec.json.Decoder(tuple[int, Question]).decode
    for line in requests:
        asyncio.run_coroutine_threadsafe(answer(*decode(line)), loop)
    # The gate has gone, perhaps killed. Nothing may outlive it.
    if sys.platform != "win32":
        os.killpg(0, signal.SIGKILL)
    os._exit(0)


def _load(target: str) -> Callable[..., Any]:
    module, _, name = target.partition(":")
    function: object = reduce(getattr, name.split("."), importlib.import_module(module))
    if not callable(function):
        raise AttributeError(f"{name} is not a function")
    return function


def _describe(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if frame.filename.startswith(sys.path[0])]
    own = [frame for frame in own if "site-packages" not in frame.filename]
    place = f" at {os.path.relpath(own[-1].filename)}:{own[-1].lineno}" if own else ""
    if isinstance(error, ImportError | SyntaxError | AttributeError | NameError):
        return f"{type(error).__name__}{place}: {error}"
    # Other messages may quote data, so they go the way of prints, which `egress` governs.
    print(f"{type(error).__name__}: {error}", file=sys.stderr, flush=True)
    return f"{type(error).__name__}{place}"
