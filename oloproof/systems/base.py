"""What the engine needs from any system."""

import sys
from abc import ABC, abstractmethod
from contextlib import AsyncExitStack
from dataclasses import dataclass

from oloproof.model.evidence import Case, Execution
from oloproof.model.files import ProjectFiles
from oloproof.model.observer import Observer
from oloproof.model.run import SystemInfo
from oloproof.model.values import is_number, lookup


@dataclass(frozen=True)
class SystemContext:
    name: str
    files: ProjectFiles
    cases: tuple[Case, ...]
    sources: tuple[str, ...]
    """The `output.` and `reply.` paths that derived metrics read."""
    observer: Observer
    cleanup: AsyncExitStack
    wait_s: float | None = None
    """How long a deployment may take to come up."""


class System(ABC):
    info: SystemInfo
    identity: str
    """Keys its stored outputs: anything that could change an answer changes this."""
    outage: str = ""
    """Why calling was given up, if it was."""

    @abstractmethod
    async def call(self, case: Case, replicate: int) -> Execution:
        """Raises MissingEvidenceError when there is no answer."""


def read_measures(sources: tuple[str, ...], **documents: object) -> dict[str, float]:
    values = {source: lookup(documents, source) for source in sources}
    return {s: float(v) for s, v in values.items() if is_number(v) and abs(v) < sys.float_info.max}
