"""Intervals drawn in text, since a GitHub comment can hold no picture of its own."""

from collections.abc import Iterable

from oloproof.model.result import Bounds

_WIDTH = 15
_REACHES = (0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75, 1.0)
_NO_BREAK_SPACE = "\xa0"


class Axis:
    def __init__(self, low: float, high: float, labels: tuple[str, str, str]) -> None:
        self._low, self._high, self._labels = low, high, labels

    @classmethod
    def of_changes(cls, changes: Iterable[Bounds]) -> "Axis":
        furthest = max((abs(end) for c in changes for end in (c.lower, c.upper)), default=0)
        reach = next((reach for reach in _REACHES if reach >= furthest), 1.0)
        return cls(-reach, reach, (f"−{reach * 100:g}", "0", f"+{reach * 100:g}"))

    @classmethod
    def of_rates(cls) -> "Axis":
        return cls(0, 1, ("0", "", "100%"))

    @property
    def title(self) -> str:
        left, middle, right = self._labels
        half = _WIDTH // 2
        return f"`{left:<{half}}{middle:1}{right:>{half}}`".replace(" ", _NO_BREAK_SPACE)

    def draw(self, bounds: Bounds, line: float | None) -> str:
        """`line` is what the interval is read against: no change, or a threshold."""
        if bounds.estimate is None:
            return ""
        cells = ["·"] * _WIDTH
        first, last = self._cell(bounds.lower), self._cell(bounds.upper)
        cells[first : last + 1] = "─" * (last + 1 - first)
        if line is not None:
            cells[self._cell(line)] = "┼" if first < self._cell(line) < last else "┊"
        cells[first], cells[last] = "├", "┤"
        cells[self._cell(bounds.estimate)] = "●"
        return f"`{''.join(cells)}`"

    def _cell(self, value: float) -> int:
        share = (value - self._low) / (self._high - self._low)
        return round(min(max(share, 0), 1) * (_WIDTH - 1))
