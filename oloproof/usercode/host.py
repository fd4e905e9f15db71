"""The process that user code runs in, and how it calls a function."""

import asyncio
import contextvars
import importlib
import inspect
import json
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, reduce
from importlib.util import source_from_cache
from pathlib import Path
from queue import SimpleQueue
from typing import Any, BinaryIO

import msgspec
from msgspec.structs import replace

from oloproof.files import media_root
from oloproof.model.case import Failure, MediaItem, Sample
from oloproof.model.errors import MissingEvidenceError, OloproofError
from oloproof.model.values import ABSENT, MAX_NESTING, Record, parse_json
from oloproof.usercode.declarations import (
    CurrentCase,
    Declaration,
    current,
    declaration_of,
    urls_read,
)
from oloproof.usercode.dependencies import INSTALLED, function_digest
from oloproof.usercode.opened_files import Opened

MAX_ANSWER_BYTES = 32 * 1024 * 1024


class Loaded(Record, frozen=True):
    """The host's first message: what it learnt by importing the function."""

    declaration: Declaration = Declaration()
    source_digest: str = ""
    error: str = ""
    opened: tuple[Opened, ...] = ()


class CallRequest(Record, frozen=True):
    """For a system, `case`; for an evaluator, `sample`."""

    case: CurrentCase | None = None
    sample: Sample | None = None


class CallResult(Record, frozen=True):
    value: Any = None
    failure: Failure | None = None
    media: tuple[MediaItem, ...] = ()
    latency_ms: float = 0.0
    timed_out: bool = False
    retries: int = 0
    ignored_url: bool = False
    opened: tuple[Opened, ...] = ()
    stop: tuple[int, str] | None = None
    """The exit code and message of an error that must end the run."""


def timeout_answer(timeout_s: float) -> CallResult:
    failure = Failure("TimeoutError", f"the function timed out after {timeout_s:g} s")
    return CallResult(failure=failure, timed_out=True)


def main() -> None:
    """Import the function that the arguments name, and answer requests until the pipe closes."""
    target, timeout_s = sys.argv[1], float(sys.argv[2])
    # Move the pipes off stdin and stdout, so that user code which prints or reads misses them.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.argv[1:] = []
    project = Path.cwd()
    sys.path.insert(0, str(project))

    def send(message: Any) -> None:
        replies.write(msgspec.json.encode(message) + b"\n")
        replies.flush()

    async def answer(number: int, question: CallRequest) -> None:
        reply: CallResult = await invoke(function, question, timeout_s, is_host=True)
        send((number, reply))

    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    threading.Thread(target=_listen, args=(requests, answer, loop), daemon=True).start()
    try:
        with _watching_files(all_threads=True) as opened:
            function = _load(target)
    except BaseException as error:
        send(Loaded(error=_describe(error)))
        os._exit(1)
    send(Loaded(declaration_of(function), function_digest(function), opened=tuple(opened)))
    with media_root(project):
        loop.run_forever()


def _listen(
    requests: BinaryIO, answer: Callable[..., Any], loop: asyncio.AbstractEventLoop
) -> None:
    decode = msgspec.json.Decoder(tuple[int, CallRequest]).decode
    for line in requests:
        asyncio.run_coroutine_threadsafe(answer(*decode(line)), loop)
    # The pipe has closed, so the gate has ended or was killed. End all that user code started.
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
    """Name an error in an import, and the last line of the project's own code that it passed."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if frame.filename.startswith(sys.path[0])]
    own = [frame for frame in own if not INSTALLED.search(frame.filename)]
    place = f" at {os.path.relpath(own[-1].filename)}:{own[-1].lineno}" if own else ""
    if isinstance(error, ImportError | SyntaxError | AttributeError | NameError):
        return f"{type(error).__name__}{place}: {error}"
    # Print any other message instead, since it may quote data and `egress` governs prints.
    print(f"{type(error).__name__}: {error}", file=sys.stderr, flush=True)
    return f"{type(error).__name__}{place}"


async def invoke(
    function: Callable[..., Any], question: CallRequest, timeout_s: float, is_host: bool = False
) -> CallResult:
    """Call a sync or async function. Whatever it does, the result comes within the timeout."""
    with _watching_files(is_host) as opened:
        task = asyncio.create_task(_answer(function, question))
        try:
            # Unlike `wait_for`, this does not wait on a function that swallows its cancellation.
            done, _ = await asyncio.wait([task], timeout=timeout_s)
        finally:
            task.cancel()
    answer = task.result() if done else timeout_answer(timeout_s)
    return replace(answer, opened=tuple(dict.fromkeys(opened))) if opened else answer


async def _answer(function: Callable[..., Any], question: CallRequest) -> CallResult:
    if question.case:
        current.set(question.case)
    argument = question.case.input if question.case else question.sample
    recorded = question.case.recorded if question.case else []
    started = time.perf_counter()
    try:
        if inspect.iscoroutinefunction(function):
            value = function(argument)
        else:
            value, error = await _in_thread(function, argument)
            if error:
                raise error
        if inspect.isawaitable(value):
            value = await value
        latency_ms = (time.perf_counter() - started) * 1000
        url = question.case and question.case.address
        return CallResult(
            _as_json_value(value),
            media=tuple(recorded),
            latency_ms=latency_ms,
            ignored_url=bool(url) and url not in urls_read,
        )
    except OloproofError as error:
        return CallResult(stop=(error.exit_code, str(error)))
    except MissingEvidenceError as error:
        failure = error.failure
    except BaseException as error:  # SystemExit too: user code must not end the gate.
        detail = str(error)[:100_000].encode(errors="backslashreplace").decode()
        failure = Failure(type(error).__name__, detail=detail)
    return CallResult(failure=failure, media=tuple(i for i in recorded if i.role == "input"))


def _as_json_value(value: Any) -> Any:
    try:
        text = json.dumps(msgspec.to_builtins(value, enc_hook=_to_builtin), allow_nan=False)
        if len(text) > MAX_ANSWER_BYTES:
            raise ValueError(f"larger than {MAX_ANSWER_BYTES:,} bytes")
        if (value := parse_json(text.encode())) is ABSENT:
            raise ValueError(f"nested more than {MAX_NESTING} deep")
    except (TypeError, ValueError, RecursionError) as error:
        summary = "the function returned something that cannot be stored as JSON"
        raise MissingEvidenceError("OutputError", summary, str(error)) from None
    return value


def _to_builtin(value: Any) -> Any:
    """Convert a pydantic model or a NumPy value."""
    for method in ("model_dump", "tolist"):
        if hasattr(value, method):
            return getattr(value, method)()
    raise TypeError(f"{type(value).__name__} is not a JSON value")


_Ending = tuple[Any, BaseException | None]
"""What a call returned, or what it raised. A future cannot carry StopIteration or SystemExit."""
_Call = tuple[Callable[[], Any], asyncio.Future[_Ending]]

_idle: list[SimpleQueue[_Call]] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)  # Threads do not survive a fork.


def _in_thread(function: Callable[..., Any], argument: Any) -> asyncio.Future[_Ending]:
    """Call on a daemon thread. A thread pool's would keep Python from exiting if a call hung."""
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
            ending: _Ending = call(), None
        except BaseException as error:
            ending = None, error
        _idle.append(inbox)
        with suppress(RuntimeError):  # The run has ended without it.
            future.get_loop().call_soon_threadsafe(_finish, future, ending)


def _finish(future: asyncio.Future[_Ending], ending: _Ending) -> None:
    if not future.done():
        future.set_result(ending)


_opened = contextvars.ContextVar[list[Opened] | None]("opened", default=None)
_watched_calls: list[list[Opened]] = []
"""In a host process, the lists of the calls in flight, for threads that inherit no context."""
_READS = ("open", "os.listdir", "os.scandir", "sqlite3.connect", "subprocess.Popen")


@contextmanager
def _watching_files(all_threads: bool) -> Iterator[list[Opened]]:
    """Gather each file that code in this context reads, or names to a program that it starts."""
    _add_audit_hook()
    opened: list[Opened] = []
    token = _opened.set(opened)
    if all_threads:
        _watched_calls.append(opened)
    try:
        yield opened
    finally:
        _opened.reset(token)
        _watched_calls[:] = [other for other in _watched_calls if other is not opened]


@cache
def _add_audit_hook() -> None:
    sys.addaudithook(_note_opened)


def _note_opened(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _READS:
        return
    own, caller = _opened.get(), sys._getframe(1)
    is_import = caller.f_code.co_filename.startswith("<frozen importlib")
    lists = _watched_calls[:] if own is None else [own]
    for path in _paths_read(event, arguments, is_import) if lists else ():
        importing = (
            (frame.f_code.co_filename, line)
            for frame, line in traceback.walk_stack(caller)
            if frame.f_code.co_name == "<module>" and not frame.f_code.co_filename.startswith("<")
        )
        entry = Opened(path, *next(importing, ("", 0)))
        for opened in lists:
            opened.append(entry)


def _paths_read(event: str, arguments: tuple[Any, ...], is_import: bool) -> Iterator[str]:
    """The absolute paths that an audit event reads, with a module's source for its bytecode."""
    if event == "subprocess.Popen":
        named = list(filter(os.path.isfile, arguments[1]))
    elif event == "open":
        named = [] if arguments[2] & (os.O_WRONLY | os.O_CREAT) else [arguments[0]]
    else:
        named = [] if is_import else [arguments[0] or "."]
    for name in named:
        path = "" if isinstance(name, int) else os.path.abspath(os.fsdecode(name))  # noqa: PTH100
        with suppress(ValueError):
            path = source_from_cache(path) if path.endswith(".pyc") else path
        if path and path.isprintable() and not INSTALLED.search(path):
            yield path
