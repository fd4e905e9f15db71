"""What user code imports: the two decorators and the handle on the current case."""

from collections.abc import Callable, Iterable
from contextvars import ContextVar
from dataclasses import dataclass, field
from os import PathLike
from typing import Any, TypeVar, overload

from oloproof.model.case import MediaItem
from oloproof.model.errors import OloproofError
from oloproof.model.values import Record

Function = TypeVar("Function", bound=Callable[..., Any])
_MARK = "__oloproof__"


class Declaration(Record, frozen=True):
    """What a decorator said about a function."""

    name: str | None = None
    version: str | None = None
    records: tuple[str, ...] = ()
    score_range: tuple[float, float] | None = None


def declaration_of(function: Callable[..., Any]) -> Declaration:
    declared = getattr(function, _MARK, None)
    return declared if isinstance(declared, Declaration) else Declaration()


def _declare(function: Function | None, declaration: Declaration) -> Any:
    def mark(function: Function) -> Function:
        setattr(function, _MARK, declaration)
        return function

    return mark(function) if function else mark


@overload
def system(function: Function, /) -> Function: ...
@overload
def system(
    *, name: str | None = None, version: str | None = None, records: Iterable[str] = ()
) -> Callable[[Function], Function]: ...
def system(
    function: Function | None = None,
    /,
    *,
    name: str | None = None,
    version: str | None = None,
    records: Iterable[str] = (),
) -> Any:
    """Mark a function, sync or async, that takes a case's input and returns its output."""
    kinds = (records,) if isinstance(records, str) else tuple(records)
    if set(kinds) - {"media/v1"}:
        raise ValueError(f"records may hold only 'media/v1', not {kinds!r}")
    return _declare(function, Declaration(name, version, kinds))


@overload
def evaluator(function: Function, /) -> Function: ...
@overload
def evaluator(
    *,
    criterion: str | None = None,
    version: str | None = None,
    score_range: tuple[float, float] | None = None,
) -> Callable[[Function], Function]: ...
def evaluator(
    function: Function | None = None,
    /,
    *,
    criterion: str | None = None,
    version: str | None = None,
    score_range: tuple[float, float] | None = None,
) -> Any:
    """Mark a function that takes a `Sample` and returns a bool or a score, or one with a reason."""
    return _declare(function, Declaration(criterion, version, score_range=score_range))


@dataclass
class CurrentCase:
    """The case being answered. It has no `expected`: a system must not see its reference."""

    id: str
    input: Any
    metadata: dict[str, Any]
    replicate: int = 0
    address: str | None = None
    recorded: list[MediaItem] = field(default_factory=list)

    @property
    def url(self) -> str | None:
        """The deployment to call: `system.url`, or the URL that the run was given."""
        urls_read.add(self.address)
        return self.address

    def media(self, items: MediaItem | Iterable[MediaItem]) -> None:
        """Record files that this case received or produced."""
        for item in [items] if isinstance(items, MediaItem | str | PathLike) else items:
            if not isinstance(item, MediaItem):
                raise TypeError("media() takes the items that media_file(path) returns")
            self.recorded.append(item)


urls_read: set[str | None] = set()
"""The URLs that user code in this process has asked for."""
current: ContextVar[CurrentCase] = ContextVar("oloproof_case")


def current_case() -> CurrentCase:
    try:
        return current.get()
    except LookupError:
        raise OloproofError(
            "current_case() works only while a system answers a case. For a thread of your own, "
            "call it first and pass the result in."
        ) from None
