"""A user's function behind one interface, wherever it runs."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import msgspec

from oloproof.model.errors import ConfigError, ExitCode, MissingEvidenceError, OloproofError
from oloproof.model.evidence import Failure
from oloproof.privacy.secrets import excerpt
from oloproof.usercode.declarations import declaration_of
from oloproof.usercode.fingerprint import function_digest
from oloproof.usercode.host import Loaded
from oloproof.usercode.invoke import Answer, Question, invoke
from oloproof.usercode.process import HostLostError, HostProcess

Target = str | Callable[..., Any]
"""`module:function` runs in a process of its own; a function object runs in this one."""

_CRASHED = Answer(failure=Failure("CrashError", "the function ended or crashed its process"))


class UserFunction(Protocol):
    loaded: Loaded

    async def ask(self, question: Question) -> Answer: ...


class _LocalFunction:
    def __init__(self, function: Callable[..., Any], timeout_s: float) -> None:
        self._function, self._timeout_s = function, timeout_s
        self.loaded = Loaded(declaration_of(function), function_digest(function))

    async def ask(self, question: Question) -> Answer:
        # A copy, because the function may change its argument.
        copy = msgspec.json.decode(msgspec.json.encode(question), type=Question)
        return await invoke(self._function, copy, self._timeout_s)


class _IsolatedFunction:
    """All calls share one process, so a model is loaded once.

    When that process is lost, each call that was in flight is made again alone. Only the
    one that brings down a process by itself goes missing.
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

    async def ask(self, question: Question) -> Answer:
        try:
            return await (await self.host()).ask(question)
        except HostLostError:
            pass
        async with self._alone:
            try:
                return await (await self.host("alone")).ask(question)
            except HostLostError as lost:
                return lost.answer or _CRASHED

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


async def answer_of(function: UserFunction, question: Question) -> Answer:
    """A good answer, or the error that the function's outcome stands for."""
    answer = await function.ask(question)
    if answer.stop:
        exit_code, message = answer.stop
        raise (ConfigError if exit_code == ExitCode.CONFIGURATION else OloproofError)(message)
    if failure := answer.failure:
        raise MissingEvidenceError(failure.kind, failure.summary, excerpt(failure.detail, 1000))
    return answer
