"""What differs between the workbench and a workspace: who visits, and where content lives."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from starlette.requests import Request

from oloproof.model.labels import Draw, Label
from oloproof.model.media import MediaItem
from oloproof.model.run import Run
from oloproof.workbench.library import Library


class Site(ABC):
    hosted: bool
    library: Library

    @abstractmethod
    def origin_for(self, request: Request) -> str | None:
        """The site's own origin, or None if the request's Host is not one of its names."""

    @abstractmethod
    def person(self, request: Request) -> str | None:
        """Who is asking, or None if they must sign in."""

    @abstractmethod
    def why_hidden(self, item: MediaItem) -> str:
        """Why this site does not serve a file; empty if it does."""

    def remote(self, run: Run, position: int, person: str, blind: bool) -> dict[str, str]:
        """See `CaseView.remote`."""
        return {}

    @abstractmethod
    def labels(self, run: Run, criterion: str) -> dict[str, Label]: ...

    @abstractmethod
    def save_label(self, run: Run, criterion: str, drawn: Sequence[Draw], label: Label) -> None:
        """`drawn` is the sample as far as the labelled output."""

    @abstractmethod
    def remove_label(self, run: Run, criterion: str, key: str) -> None: ...
