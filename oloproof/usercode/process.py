"""Open a user's function, in this process or in a host process that can be killed."""

import asyncio
import itertools
import os
import re
import signal
import sys
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Protocol, Self

import msgspec
from msgspec.structs import replace
from pydantic import PlainValidator, WithJsonSchema

from oloproof.files import ProjectFiles
from oloproof.model.case import Failure
from oloproof.model.errors import ConfigError, ExitCode, OloproofError
from oloproof.secrets import excerpt, scrub_message
from oloproof.usercode.declarations import declaration_of
from oloproof.usercode.dependencies import function_digest, source_digest
from oloproof.usercode.host import (
    MAX_ANSWER_BYTES,
    CallRequest,
    CallResult,
    Loaded,
    invoke,
    timeout_answer,
)

_TARGET = r"^[\w.-]+:[\w.]+$"


def _check(value: Any) -> Any:
    if callable(value) or (isinstance(value, str) and re.match(_TARGET, value)):
        if isinstance(value, str) and ".py:" in value:
            raise ValueError(f"name the module without `.py`: `{value.replace('.py:', ':')}`.")
        return value
    raise ValueError("write it as module:function, such as `client:extract`.")


CallableSetting = Annotated[
    Any, PlainValidator(_check), WithJsonSchema({"type": "string", "pattern": _TARGET})
]


def name_of(target: Any) -> str:
    return target if isinstance(target, str) else getattr(target, "__name__", type(target).__name__)


def code_digest(target: Any, files: ProjectFiles, with_state: bool = False) -> str:
    return (
        source_digest(target, files)
        if isinstance(target, str)
        else function_digest(target, with_state)
    )


MIN_IMPORT_TIMEOUT_S = 15
_GRACE_S = 1.0
_MAX_PRINTED_LINE = 1 << 20
_CRASHED = CallResult(failure=Failure("CrashError", "the function ended or crashed its process"))
_decode_reply = msgspec.json.Decoder(tuple[int, CallResult]).decode


class HostLostError(Exception):
    """The process died or froze during a call. `answer` stands if that call is to blame."""

    def __init__(self, answer: CallResult, was_alone: bool) -> None:
        self.answer, self.was_alone = answer, was_alone


def users_python() -> str:
    """The interpreter that runs the user's functions."""
    return os.environ.get("OLOPROOF_PYTHON") or sys.executable


class HostProcess:
    """A process that has imported the function, and answers numbered requests on a pipe."""

    loaded: Loaded

    def __init__(
        self, process: asyncio.subprocess.Process, timeout_s: float, printed: Callable[[str], None]
    ) -> None:
        assert process.stdin
        assert process.stdout
        assert process.stderr
        self._process, self._requests, self._replies = process, process.stdin, process.stdout
        self._timeout_s = timeout_s
        self._numbers = itertools.count()
        self._waiting: dict[int, asyncio.Future[CallResult | None]] = {}
        self._tasks = [asyncio.create_task(_relay(process.stderr, printed))]
        self._calls_lost = 0
        self.usable = True

    @classmethod
    async def start(
        cls, target: str, root: Path, timeout_s: float, printed: Callable[[str], None]
    ) -> Self:
        # Our own packages go last on the path, so the user's versions of shared ones win.
        own = [
            str(Path(module.__path__[0]).parent) for module in (sys.modules["oloproof"], msgspec)
        ]
        boot = f"import sys; sys.path += {own!r}; from oloproof.usercode.host import main; main()"
        python = users_python()
        process = await asyncio.create_subprocess_exec(
            *(python, "-P", "-B", "-u", "-X", "utf8", "-c", boot, target, str(timeout_s)),
            cwd=root,
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
            limit=2 * MAX_ANSWER_BYTES,
            start_new_session=True,
        )
        host = cls(process, timeout_s, printed)
        try:
            await host._await_import(target)
        except BaseException:
            await host.close()
            raise
        host._tasks.append(asyncio.create_task(host._read_replies()))
        return host

    async def _await_import(self, target: str) -> None:
        limit = max(self._timeout_s, MIN_IMPORT_TIMEOUT_S)
        try:
            line = await asyncio.wait_for(self._replies.readline(), limit)
        except TimeoutError:
            raise ConfigError(
                f"`{target}` was still importing after {limit:g} s. Move slow work out of the "
                "import, or raise `timeout_s`."
            ) from None
        ended = Loaded(error="importing it ended the process")
        self.loaded = msgspec.json.decode(line, type=Loaded) if line else ended
        if self.loaded.error:
            raise ConfigError(
                f"`{target}` cannot be loaded: {excerpt(self.loaded.error, 1000)}. Check the name "
                "(module:function, relative to the config) and that its imports are installed."
            )

    async def ask(self, question: CallRequest) -> CallResult:
        number = next(self._numbers)
        reply: asyncio.Future[CallResult | None] = asyncio.get_running_loop().create_future()
        self._waiting[number] = reply
        self._requests.write(msgspec.json.encode((number, question)) + b"\n")
        try:
            async with asyncio.timeout(self._timeout_s + _GRACE_S):
                answer = await reply
        except TimeoutError:
            self._kill()
            raise HostLostError(timeout_answer(self._timeout_s), self._calls_lost == 1) from None
        finally:
            del self._waiting[number]
        if answer is None:
            raise HostLostError(_CRASHED, self._calls_lost == 1)
        # After a timeout, kill the process once its other calls end: a thread cannot be killed.
        self.usable &= not answer.timed_out
        if not self.usable and not self._waiting:
            self._kill()
        return answer

    async def _read_replies(self) -> None:
        with suppress(ValueError):
            async for line in self._replies:
                number, answer = _decode_reply(line)
                if (reply := self._waiting.get(number)) and not reply.done():
                    reply.set_result(answer)
        self._kill()
        for reply in self._waiting.values():
            if not reply.done():
                reply.set_result(None)

    def _kill(self) -> None:
        self.usable = False
        unanswered = sum(not reply.done() or reply.cancelled() for reply in self._waiting.values())
        self._calls_lost = self._calls_lost or unanswered
        if not self._requests.is_closing():
            self._requests.close()
        with suppress(ProcessLookupError, PermissionError):
            if sys.platform == "win32":
                self._process.kill()
            elif self._process.returncode is None or not self._replies.at_eof():
                os.killpg(self._process.pid, signal.SIGKILL)

    async def close(self) -> None:
        self._kill()
        # Wait only briefly, since a detached grandchild can hold the pipes open for ever.
        waits = [*self._tasks, asyncio.create_task(self._process.wait())]
        for task in (await asyncio.wait(waits, timeout=_GRACE_S))[1]:
            task.cancel()


async def _relay(stream: asyncio.StreamReader, printed: Callable[[str], None]) -> None:
    while True:
        try:
            line = await stream.readline()
        except ValueError:
            continue  # An endless line was dropped.
        if not line:
            return
        text = scrub_message(line.decode(errors="replace").rstrip("\r\n"))
        printed(text[:_MAX_PRINTED_LINE])


Target = str | Callable[..., Any]
"""`module:function` runs in a process of its own; a function object runs in this one."""


class UserFunction(Protocol):
    loaded: Loaded

    async def ask(self, question: CallRequest) -> CallResult: ...


class _LocalFunction:
    def __init__(self, function: Callable[..., Any], timeout_s: float) -> None:
        self._function, self._timeout_s = function, timeout_s
        self.loaded = Loaded(declaration_of(function), function_digest(function))

    async def ask(self, question: CallRequest) -> CallResult:
        # Pass a copy, because the function may change its argument.
        copy = msgspec.json.decode(msgspec.json.encode(question), type=CallRequest)
        return await invoke(self._function, copy, self._timeout_s)


class _IsolatedFunction:
    """All calls share one process, so a model is loaded once.

    A call that brings down a process by itself is missing. When several were in flight, each is
    made again alone, which counts as a retry.
    """

    loaded: Loaded

    def __init__(
        self, target: str, root: Path, timeout_s: float, printed: Callable[[str], None]
    ) -> None:
        self._start = partial(HostProcess.start, target, root, timeout_s, printed)
        self._started: list[HostProcess] = []
        self._hosts: dict[str, HostProcess] = {}
        self._starting, self._alone = asyncio.Lock(), asyncio.Lock()

    async def host(self, role: str = "shared") -> HostProcess:
        async with self._starting:
            if role not in self._hosts or not self._hosts[role].usable:
                self._hosts[role] = await self._start()
                self._started.append(self._hosts[role])
            return self._hosts[role]

    async def ask(self, question: CallRequest) -> CallResult:
        shared, started = await self.host(), time.perf_counter()
        try:
            return await shared.ask(question)
        except HostLostError as lost:
            if lost.was_alone:
                return lost.answer
        lost_ms = (time.perf_counter() - started) * 1000
        async with self._alone:
            try:
                answer = await (await self.host("alone")).ask(question)
            except HostLostError as lost:
                answer = lost.answer
        return replace(answer, retries=1, latency_ms=lost_ms + answer.latency_ms)

    async def close(self) -> None:
        await asyncio.gather(*(host.close() for host in self._started))


@asynccontextmanager
async def open_function(
    target: Target, root: Path, timeout_s: float, printed: Callable[[str], None]
) -> AsyncIterator[UserFunction]:
    if not isinstance(target, str):
        yield _LocalFunction(target, timeout_s)
        return
    function = _IsolatedFunction(target, root, timeout_s, printed)
    try:
        function.loaded = (await function.host()).loaded
        yield function
    finally:
        await function.close()


async def ask(function: UserFunction, question: CallRequest) -> CallResult:
    """Call the function. Raises an error that must end the run, and scrubs any other."""
    answer = await function.ask(question)
    if answer.stop:
        exit_code, message = answer.stop
        raise (ConfigError if exit_code == ExitCode.CONFIGURATION else OloproofError)(message)
    if failure := answer.failure:
        return replace(answer, failure=replace(failure, detail=excerpt(failure.detail, 1000)))
    return answer
