"""Hold a run's recorded files to their digests, whether or not an evaluator reads them."""

import asyncio
import re
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from oloproof.media.errors import MediaChangedError
from oloproof.model.errors import MissingEvidenceError
from oloproof.model.evidence import Case, Execution
from oloproof.model.media import MediaItem, without_media


class RecordedFiles:
    def __init__(self) -> None:
        self._digests: dict[str, str] = {}

    async def confirm(self, items: Sequence[MediaItem]) -> None:
        """Also notices a file that one case wrote over after another had been graded on it."""
        if not items:
            return
        from oloproof.media.reading import changed

        for item in items:
            if self._digests.setdefault(item.uri, item.sha256) != item.sha256:
                raise changed(item)
        await _confirm_all(items)


async def _confirm_all(items: Iterable[MediaItem]) -> None:
    """Raises as `read_media` does."""
    from oloproof.media.reading import confirm

    def work() -> None:
        for item in items:
            confirm(item)

    await asyncio.to_thread(work)


async def all_intact(items: Iterable[MediaItem]) -> bool:
    try:
        await _confirm_all(items)
    except (MediaChangedError, MissingEvidenceError):
        return False
    return True


def case_without_media(case: Case) -> Case:
    content = [case.input, case.expected, case.metadata]
    if (kept := [without_media(part) for part in content]) == content:
        return case
    return replace(case, input=kept[0], expected=kept[1], metadata=kept[2])


def without_media_bytes(execution: Execution) -> Execution:
    """What may be stored of a call whose output or error holds a file."""
    if failure := execution.failure:
        detail = without_media(failure.detail)
        if "\0" in detail:
            detail = re.sub(r"(?s)^(HTTP \d+ \(.*?\) )?.*", r"\1binary data", detail, count=1)
        return replace(execution, failure=replace(failure, detail=detail))
    output = without_media(execution.output)
    return (
        execution
        if output == execution.output
        else replace(execution, output=output, scrubbed=True)
    )
