"""Lay out a video evaluation's sections for a terminal, or as Markdown."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from oloproof.report.inert import code, plain, shorten
from oloproof.report.videoeval_outline import Point

_ONLY_WORDS = re.compile(r"[^\W\d_]+(?: [^\W\d_]+)*|No\. \d+")


class Limits(NamedTuple):
    """How much of each section is shown."""

    lines: int = 60
    items: int = 8
    characters: int = 600


WHOLE = Limits(*[2**31] * 3)


class Layout:
    """For a terminal. Each of the service's texts goes through `quote`."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self.trimmed = False

    def quote(self, text: str) -> str:
        self.trimmed |= len(text) > self._limits.characters
        return self._inert(shorten(text, self._limits.characters))

    def title(self, text: str) -> str:
        return text

    def section(self, heading: str, points: Sequence[Point]) -> str:
        lines = list(self._lines(points, ""))
        if (hidden := len(lines) - self._limits.lines) > 0:
            self.trimmed = True
            lines[-hidden:] = ["- … and more"]
        return self._headed(heading, lines)

    def _lines(self, points: Sequence[Point], indent: str) -> Iterator[str]:
        for number, point in enumerate(points):
            if point.is_item and number >= self._limits.items:
                self.trimmed = True
                yield f"{indent}- … and {len(points) - number:,} more"
                return
            parts = point.label and self._label(point.label), point.text and self.quote(point.text)
            yield f"{indent}- {' '.join(filter(None, parts))}"
            yield from self._lines(point.under, indent + "  ")

    def _inert(self, text: str) -> str:
        return plain(text)

    def _label(self, label: str) -> str:
        return f"{self.quote(label)}:"

    def _headed(self, heading: str, lines: list[str]) -> str:
        return "\n  ".join([heading, *lines])


class MarkdownLayout(Layout):
    def title(self, text: str) -> str:
        return f"### {text}"

    def _inert(self, text: str) -> str:
        return code(text, len(text))

    def _label(self, label: str) -> str:
        # Letters and spaces alone can be no markup, link or mention.
        if len(label) <= 60 and _ONLY_WORDS.fullmatch(label):
            return f"**{label}:**"
        return super()._label(label)

    def _headed(self, heading: str, lines: list[str]) -> str:
        return "\n".join([f"#### {heading}", "", *lines])
