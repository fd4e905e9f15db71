"""What the model-free media evaluators share."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from oloproof.evaluators.base import Evaluator, Grader, Tools
from oloproof.media.errors import CorruptMediaError
from oloproof.model.evidence import PASSED, Sample, Verdict, failed
from oloproof.model.extras import require_extra
from oloproof.model.media import MediaItem, MediaKind
from oloproof.model.settings import Lower

if TYPE_CHECKING:
    from oloproof.media.measuring import Measurement, Measurer

Faults = Callable[[Sample, MediaItem, "Measurement"], Awaitable[list[str]]]
"""What is wrong with one file. Each entry completes "The file ..."."""


class MediaEvaluator(Evaluator):
    role: Annotated[Literal["input", "output", "all"], Lower] = Field(
        "output", description="Which of the recorded files to grade."
    )

    needs_media = True

    def backlog(self, judge_concurrency: int) -> int:
        return 128  # Enough to keep every core decoding; a case that waits holds no bytes.

    def measurer(self, tools: Tools) -> "Measurer":
        require_extra("media")
        from oloproof.media.measuring import Measurer

        if "measurer" not in tools.shared:
            tools.shared["measurer"] = Measurer()
            tools.cleanup.callback(tools.shared["measurer"].close)
        shared: Measurer = tools.shared["measurer"]
        return shared

    def unmet_by_all(self, kinds: set[MediaKind]) -> list[str]:
        """Faults of the files taken together, given their kinds."""
        return []

    def grader(self, measurer: "Measurer", faults: Faults, only: MediaKind | None = None) -> Grader:
        """Passes when there is a file, and none is corrupt or has a fault."""

        async def examine(sample: Sample, item: MediaItem) -> tuple[MediaKind, list[str]]:
            try:
                measurement = await measurer.measure(item)
            except CorruptMediaError as error:
                return item.kind, [str(error)]
            return measurement.kind, await faults(sample, item, measurement)

        async def grade(sample: Sample) -> Verdict:
            items = {
                label: item
                for label, item in _labelled(sample.media).items()
                if self.role in ("all", item.role) and only in (None, item.kind)
            }
            if not items:
                role = "" if self.role == "all" else f"{self.role} "
                return failed(f"no {role}{only or 'media'} was recorded")
            results = await asyncio.gather(*(examine(sample, item) for item in items.values()))
            reasons = [
                f"{label} {fault}"
                for label, (_, found) in zip(items, results, strict=True)
                for fault in found
            ] or self.unmet_by_all({kind for kind, _ in results})
            return failed("; ".join(reasons[:10])) if reasons else PASSED

        return grade


def _labelled(media: tuple[MediaItem, ...]) -> dict[str, MediaItem]:
    """By number, because a reason may travel where a file's name may not."""
    labels = {}
    for role in ("input", "output"):
        items = [item for item in media if item.role == role]
        for number, item in enumerate(items, 1):
            labels[f"the {role}" if len(items) == 1 else f"{role} {number}"] = item
    return labels
