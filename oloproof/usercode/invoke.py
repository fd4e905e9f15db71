"""Call a user's function in this process and turn whatever happens into an `Answer`."""

import asyncio
import inspect
import json
import time
from collections.abc import Callable
from typing import Any

import msgspec

from oloproof.model.errors import MissingEvidenceError, OloproofError
from oloproof.model.evidence import Failure, Sample
from oloproof.model.media import MediaItem
from oloproof.model.record import Record
from oloproof.model.values import MAX_NESTING, nested_too_deeply
from oloproof.usercode.declarations import CurrentCase, current
from oloproof.usercode.threads import in_thread

MAX_ANSWER_BYTES = 32 * 1024 * 1024


class Question(Record, frozen=True):
    """For a system, `case`; for an evaluator, `sample`."""

    case: CurrentCase | None = None
    sample: Sample | None = None


class Answer(Record, frozen=True):
    value: Any = None
    failure: Failure | None = None
    media: tuple[MediaItem, ...] = ()
    latency_ms: float = 0.0
    timed_out: bool = False
    stop: tuple[int, str] | None = None
    """The exit code and message of an error that must end the run."""


def timeout_answer(timeout_s: float) -> Answer:
    failure = Failure("TimeoutError", f"the function timed out after {timeout_s:g} s")
    return Answer(failure=failure, timed_out=True)


async def invoke(function: Callable[..., Any], question: Question, timeout_s: float) -> Answer:
    task = asyncio.create_task(_answer(function, question))
    try:
        # Not `wait_for`, which would wait on a function that swallows its cancellation.
        done, _ = await asyncio.wait([task], timeout=timeout_s)
        return task.result() if done else timeout_answer(timeout_s)
    finally:
        task.cancel()


async def _answer(function: Callable[..., Any], question: Question) -> Answer:
    if question.case:
        current.set(question.case)
    argument = question.case.input if question.case else question.sample
    started = time.perf_counter()
    try:
        if inspect.iscoroutinefunction(function):
            value = function(argument)
        else:
            value, error = await in_thread(function, argument)
            if error:
                raise error
        if inspect.isawaitable(value):
            value = await value
        latency_ms = (time.perf_counter() - started) * 1000
        media = tuple(question.case.recorded) if question.case else ()
        return Answer(_as_json_value(value), media=media, latency_ms=latency_ms)
    except MissingEvidenceError as error:
        return Answer(failure=error.failure)
    except OloproofError as error:
        return Answer(stop=(error.exit_code, str(error)))
    except BaseException as error:  # SystemExit too: user code must not end the gate.
        detail = str(error)[:100_000].encode(errors="backslashreplace").decode()
        return Answer(failure=Failure(type(error).__name__, detail=detail))


def _plain(value: Any) -> Any:
    """Pydantic models and NumPy values."""
    for method in ("model_dump", "tolist"):
        if hasattr(value, method):
            return getattr(value, method)()
    raise TypeError(f"{type(value).__name__} is not a JSON value")


def _as_json_value(value: Any) -> Any:
    try:
        text = json.dumps(msgspec.to_builtins(value, enc_hook=_plain), allow_nan=False)
        if len(text) > MAX_ANSWER_BYTES:
            raise ValueError(f"larger than {MAX_ANSWER_BYTES:,} bytes")
        value = msgspec.json.decode(text)
        if nested_too_deeply(value):
            raise ValueError(f"nested more than {MAX_NESTING} deep")
    except (TypeError, ValueError, RecursionError) as error:
        summary = "the function returned something that cannot be stored as JSON"
        raise MissingEvidenceError("OutputError", summary, str(error)) from None
    return value
