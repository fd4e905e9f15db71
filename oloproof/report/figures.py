"""Numbers and tables as people read them."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate

from rich.box import SQUARE
from rich.cells import cell_len

from oloproof.model.result import Bounds, Difference, Estimate
from oloproof.model.run import LATENCY, Metric
from oloproof.report.escape import plain


def is_share(metric: Metric) -> bool:
    """Whether the metric is a share of cases, which reads as a percentage."""
    return metric.kind not in ("score", "quantile")


def is_approximate(bounds: Bounds) -> bool:
    return bounds.method.startswith("bootstrap")


class Figures:
    """Formats one metric's values. A share is a percentage, and its change is in points."""

    def __init__(self, metric: Metric, minus: str = "-") -> None:
        self._metric, self._minus = metric, minus
        self._is_share = is_share(metric)
        self._scale = 100 if self._is_share else 1
        self.unit = "%" if self._is_share else " ms" if metric.source == LATENCY else ""
        self.change_unit = " points" if self._is_share else self.unit

    def estimate(self, bounds: Bounds) -> str:
        if bounds.estimate is None:
            return ""
        unit = self.change_unit if isinstance(bounds, Difference) else self.unit
        return self._number(bounds.estimate, bounds, round) + ("%" if is_relative(bounds) else unit)

    def interval(self, bounds: Bounds) -> str:
        """The bounds, rounded outward."""
        in_percent = is_relative(bounds) if isinstance(bounds, Difference) else self._is_share
        unit = "%" if in_percent else ""
        lower = self._number(bounds.lower, bounds, lambda x: math.floor(x + 1e-7))
        upper = self._number(bounds.upper, bounds, lambda x: math.ceil(x - 1e-7))
        return f"[{lower}{unit}, {upper}{unit}]"

    def value(self, value: float) -> str:
        """A level that comes with no interval."""
        return self.estimate(Bounds(value, value, value, 0, 0, "", 0))

    def level(self, value: float) -> str:
        """A threshold, with the digits that the user gave it."""
        return f"{value * self._scale:.10g}{self.unit}"

    def margin(self, value: float) -> str:
        text = f"{value * self._scale:.10g}{self.change_unit}"
        return "1 point" if text == "1 points" else text

    def _number(self, value: float, bounds: Bounds, to_whole: Callable[[float], int]) -> str:
        sign = "+" if isinstance(bounds, Difference) else ""
        if math.isinf(value):
            return f"{sign}∞" if value > 0 else f"{self._minus}∞"
        scale, places = (100, 1) if is_relative(bounds) else (self._scale, self._places(bounds))
        rounded = to_whole(value * scale * 10**places) / 10**places
        return f"{rounded:{sign}.{places}f}".replace("-", self._minus)

    def _places(self, bounds: Bounds) -> int:
        """Decimal places: one for a percentage, and else three significant digits."""
        if self._is_share:
            return 1
        ends = (bounds.estimate or 0, bounds.lower, bounds.upper)
        size = max(abs(end) for end in ends if math.isfinite(end))
        if self._metric.kind == "score":
            size = (self._metric.high - self._metric.low) / 2
        return min(12, max(0, 2 - math.floor(math.log10(size)))) if size else 0


def is_relative(bounds: Bounds) -> bool:
    return isinstance(bounds, Difference) and bounds.relative


def tally(bounds: Estimate | Difference) -> str:
    """Which cases an interval rests on, and which it does not."""
    rest = f"{bounds.missing} missing · {bounds.excluded} excluded"
    if isinstance(bounds, Estimate):
        if bounds.passed not in (None, bounds.observed) and bounds.method.startswith("rounds_"):
            # Over many rounds, few cases pass every call, so a fraction would read as the rate.
            return f"{bounds.observed} observed, {bounds.passed} never failed · {rest}"
        passed = "" if bounds.passed is None else f"{bounds.passed} / "
        return f"{passed}{bounds.observed} observed · {rest}"
    gaps = [(bounds.baseline_missing, "missing on the baseline"), (bounds.unpaired, "unpaired")]
    return " · ".join([f"{bounds.paired} paired", rest, *(f"{n} {why}" for n, why in gaps if n)])


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listing(items: Sequence[str], limit: int = 10, total: int | None = None) -> str:
    """The first few items, and how many of the `total` are left out."""
    rest = (len(items) if total is None else total) - len(items[:limit])
    return " and ".join(filter(None, [", ".join(items[:limit]), f"{rest:,} more" if rest else ""]))


_COLOURS = {"PASS": 32, "FAIL": 31, "INSUFFICIENT_EVIDENCE": 33, "MANUAL_REVIEW": 35}


PIPE_WIDTH = 80


def text_table(
    header: Sequence[str],
    rows: Iterable[Sequence[str]],
    colour: bool = False,
    width: int | None = None,
) -> str:
    """A table with borders. `rich.table` would take half a millisecond a row.

    If that would be wider than `width`, or 80 columns if there is none, it has no borders, and the
    columns that still do not fit go under their row.
    """
    width = width or PIPE_WIDTH
    lines = [[plain(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) + 2 for column in zip(*lines, strict=True)]

    def padded(cell: str, size: int) -> str:
        shown = f"\x1b[{_COLOURS[cell]}m{cell}\x1b[0m" if colour and cell in _COLOURS else cell
        return shown + " " * (size - cell_len(cell))

    if sum(widths) + len(widths) < width:
        inner = [size - 2 for size in widths]
        head, *body = [f"│ {' │ '.join(map(padded, line, inner))} │" for line in lines]
        rule = SQUARE.get_row(widths, "head")
        return "\n".join([SQUARE.get_top(widths), head, rule, *body, SQUARE.get_bottom(widths)])
    fitting = sum(end - 2 <= width for end in accumulate(widths))
    narrow = []
    for line in lines:
        if fitting:
            narrow.append("".join(map(padded, line[:fitting], widths)).rstrip())
        if line is not lines[0] and (rest := "  ".join(line[fitting:]).strip()):
            narrow.append(wrapped(f"  {rest}" if fitting else rest, width))
    return "\n".join([*narrow, ""])


_QUOTED_COMMAND = re.compile(r"`oloproof [^`]+`")
_SENTENCE = re.compile(rf"(?:{_QUOTED_COMMAND.pattern}|.)+?(?:\.(?= [A-Z])|$)")
_COMMAND = r"`[^`]{1,70}`|oloproof(?: [a-z]+){1,2}(?: [-A-Z]\S+)*|--[\w-]+ [A-Z]+"
_INTERVAL = r"\[[-+−]?[\d.]+%?, [-+−]?[\d.]+%?\]"
_WORD = re.compile(rf" *(?:{_QUOTED_COMMAND.pattern}|{_COMMAND}|{_INTERVAL}|[^ ])+| +$")


def wrapped(text: str, width: int | None) -> str:
    """A line of prose made inert, and folded to fit `width`, or 80 columns if there is none.

    It folds between sentences where it can, and never inside an id, URL, interval or command.
    """
    text, room = plain(text), (width or PIPE_WIDTH) - 1
    if cell_len(text) <= room:
        return text
    indent = " " * (len(text) - len(text.lstrip(" ")) + 2)
    lines, used = [""], 0
    for piece in _pieces(text, max(room - len(indent), 2)):
        if used and used + cell_len(piece) > room:
            piece, used = indent + piece.lstrip(" "), 0
            lines.append("")
        lines[-1] += piece
        used += cell_len(piece)
    return "\n".join(map(plain, lines))


def _pieces(text: str, room: int) -> Iterator[str]:
    """Cut text into the parts that stay on one line, each with the spaces before it."""
    for sentence in _SENTENCE.findall(text):
        for piece in [sentence] if cell_len(sentence) <= room else _WORD.findall(sentence):
            # Chinese and Japanese have wide characters, and no spaces to fold at.
            is_unspaced = cell_len(piece) > max(room, len(piece))
            is_copied = "://" in piece or _QUOTED_COMMAND.search(piece)
            yield from piece if is_unspaced and not is_copied else [piece]
