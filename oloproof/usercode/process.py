"""One host process, seen from the gate."""

import asyncio
import itertools
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Self

import msgspec

from oloproof.model.errors import ConfigError
from oloproof.privacy.secrets import excerpt, scrub_message
from oloproof.usercode.host import Loaded
from oloproof.usercode.invoke import MAX_ANSWER_BYTES, Answer, Question, timeout_answer

MIN_IMPORT_TIMEOUT_S = 15
_GRACE_S = 1.0
_MAX_PRINTED_LINE = 1 << 20
_decode_reply = msgspec.json.Decoder(tuple[int, Answer]).decode


class HostLostError(Exception):
    """The process died or froze. Any of the calls in flight may be to blame."""

    def __init__(self, answer: Answer | None = None) -> None:
        self.answer = answer


class HostProcess:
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
        self._waiting: dict[int, asyncio.Future[Answer | None]] = {}
        self._tasks = [asyncio.create_task(_relay(process.stderr, printed))]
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
        python = os.environ.get("OLOPROOF_PYTHON") or sys.executable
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

    async def ask(self, question: Question) -> Answer:
        number = next(self._numbers)
        reply: asyncio.Future[Answer | None] = asyncio.get_running_loop().create_future()
        self._waiting[number] = reply
        self._requests.write(msgspec.json.encode((number, question)) + b"\n")
        try:
            async with asyncio.timeout(self._timeout_s + _GRACE_S):
                answer = await reply
        except TimeoutError:
            self._kill()
            raise HostLostError(timeout_answer(self._timeout_s)) from None
        finally:
            del self._waiting[number]
        if answer is None:
            raise HostLostError
        # A thread cannot be killed, so its process goes once the other calls are done.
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
        if not self._requests.is_closing():
            self._requests.close()
        with suppress(ProcessLookupError, PermissionError):
            if sys.platform == "win32":
                self._process.kill()
            elif self._process.returncode is None or not self._replies.at_eof():
                os.killpg(self._process.pid, signal.SIGKILL)

    async def close(self) -> None:
        self._kill()
        # A detached grandchild can hold the pipes open for ever.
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
