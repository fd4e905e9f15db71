"""What a page or a comment draws: intervals on an axis, the history, and confusions."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import astuple

from oloproof.model.history import History, Level, Point
from oloproof.model.policy import Rule
from oloproof.model.result import Bounds, Result
from oloproof.model.run import Metric, Run
from oloproof.model.values import Record
from oloproof.report.figures import Figures, is_relative, is_share

Limit = tuple[float, bool]
"""A value, and whether the bad side is above it."""


class Plot(Record, frozen=True):
    """Each position is a percentage of the axis's length."""

    lower: float
    estimate: float
    upper: float
    ticks: list[tuple[float, str]]
    zero: float | None
    limits: list[Limit]


def limits_of(rule: Rule, bounds: Bounds) -> list[Limit]:
    """Where a rule's limits lie, if it is decided on an interval like `bounds`."""
    if rule.for_each or rule.against == "best" or rule.inference.relative != is_relative(bounds):
        return []
    margin = rule.either_margin or 0
    if rule.kind == "equivalence":
        return [(-margin, False), (margin, True)]
    if rule.kind in ("superiority", "non_inferiority", "no_regression"):
        return [(margin if rule.lower_is_better else -margin, rule.lower_is_better)]
    sides = (rule.min, False), (rule.max, True)
    return [(value, bad_above) for value, bad_above in sides if value is not None]


class Scale:
    """An axis with round ticks that covers `values`. An axis of changes has zero in its middle."""

    def __init__(self, metric: Metric, values: Iterable[float], of_changes: bool) -> None:
        self._is_share, self._of_changes = is_share(metric), of_changes
        self._ends: list[float] = []
        self.cover(values)

    def cover(self, values: Iterable[float]) -> None:
        """Widen the axis to hold these values too."""
        finite = sorted([*self._ends, *filter(math.isfinite, values)])
        self._ends = finite[:1] + finite[-1:]
        low, high = self._ends or (0, 0)
        if self._of_changes:
            high = max(high, -low)
            low = -high
        rough = (high - low or abs(high) or 1) / 4
        power = 10 ** math.floor(math.log10(rough))
        step = next(power * factor for factor in (1, 2, 2.5, 5, 10) if power * factor >= rough)
        first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
        if first == last:
            first, last = first - 1, last + 1
        self._ticks = [number * step for number in range(first, last + 1)]

    def plot(self, bounds: Bounds, limits: Iterable[Limit]) -> Plot | None:
        if bounds.estimate is None:
            return None
        return Plot(
            lower=self._place(bounds.lower),
            estimate=self._place(bounds.estimate),
            upper=self._place(bounds.upper),
            ticks=[(self._place(tick), self._label(tick)) for tick in self._ticks],
            zero=self._place(0) if self._of_changes else None,
            limits=[(self._place(value), bad_above) for value, bad_above in limits],
        )

    def _place(self, value: float) -> float:
        low, high = self._ticks[0], self._ticks[-1]
        return round(100 * min(max((value - low) / (high - low), 0), 1), 2)

    def _label(self, value: float) -> str:
        sign = "+" if self._of_changes and value else ""
        unit = "%" if self._is_share and not self._of_changes else ""
        return f"{value * (100 if self._is_share else 1):{sign}.8g}{unit}".replace("-", "−")


_WIDTH = 15
_BARS = "▁▂▃▄▅▆▇█"


def axis_text(plot: Plot) -> str:
    """The labels that stand above `plot_text`."""
    left, right, half = plot.ticks[0][1], plot.ticks[-1][1], _WIDTH // 2
    return f"{left:<{half}}{' ' if plot.zero is None else '0'}{right:>{half}}"


def plot_text(plot: Plot) -> str:
    """The interval in characters, against zero if it is a change and else against its limit."""

    def cell(position: float) -> int:
        return round(position / 100 * (_WIDTH - 1))

    cells = ["·"] * _WIDTH
    first, last = cell(plot.lower), cell(plot.upper)
    cells[first : last + 1] = "─" * (last + 1 - first)
    for line in [limit for limit, _ in plot.limits] if plot.zero is None else [plot.zero]:
        cells[cell(line)] = "┼" if first < cell(line) < last else "┊"
    cells[first], cells[last] = "├", "┤"
    cells[cell(plot.estimate)] = "●"
    return "".join(cells)


def sparkline(levels: Sequence[Level]) -> str:
    """A bar for each estimate. The scale covers their intervals, so that noise looks flat."""
    ends = [end for level in levels for end in astuple(level) if end is not None]
    low, span = min(ends), max(ends) - min(ends) or 1
    heights = (
        None if level.estimate is None else (level.estimate - low) / span for level in levels
    )
    return "".join("·" if height is None else _BARS[round(height * 7)] for height in heights)


class Reading(Record, frozen=True):
    """One metric at one baseline."""

    point: Point
    x: float
    """Its place along the chart, as a percentage."""
    plot: Plot
    text: str


class Chart(Record, frozen=True):
    metric: str
    readings: list[Reading]
    best: float | None
    """The height of the best mark, as a percentage, if the metric has one."""
    best_run: str
    caption: str


def history_of(run: Run, baseline: Run | None) -> History:
    """The run's own history or, for a pull request, that of its baseline."""
    return run.history or (baseline and baseline.history) or History()


def history_charts(history: History, run: Run) -> list[Chart]:
    """A chart for each of the run's metrics that was measured at a baseline."""
    charts = (_chart(history, metric) for metric in run.metrics)
    return [chart for chart in charts if chart]


def _chart(history: History, metric: Metric) -> Chart | None:
    levels = [point.levels.get(metric.id) for point in history.points]
    measured = {n: _bounds(level) for n, level in enumerate(levels) if level}
    mark = next((m for m in history.marks if m.metric == metric.id and not m.scope), None)
    best = mark.best if mark else None
    ends = [end for b in measured.values() for end in (b.lower, b.estimate, b.upper)]
    scale = Scale(metric, [end for end in (*ends, best) if end is not None], of_changes=False)
    figures, readings = Figures(metric, minus="−"), []
    for number, bounds in measured.items():
        if plot := scale.plot(bounds, ()):
            x = round(100 * (number + 0.5) / len(levels), 2)
            text = f"{figures.estimate(bounds)} {figures.interval(bounds)}"
            readings.append(Reading(history.points[number], x, plot, text))
    if not readings:
        return None
    if mark is None:
        return Chart(metric.id, readings, None, "", "")
    if best is None:
        height = readings[-1].plot.estimate
        return Chart(metric.id, readings, height, mark.run_id, "The mark starts here")
    line = scale.plot(_bounds(Level(best, None, None)), ())
    caption = f"The mark is {figures.value(best)}"
    if mark.slid:
        caption += ", and the metric has slid from it"
    return Chart(metric.id, readings, line.estimate if line else None, mark.run_id, caption)


def _bounds(level: Level) -> Bounds:
    lower = -math.inf if level.lower is None else level.lower
    upper = math.inf if level.upper is None else level.upper
    return Bounds(level.estimate, lower, upper, 0, 0, "", 0)


_MOST_CLASSES = 200
_MOST_ANSWERS = 12


class Confusions(Record, frozen=True):
    """What a classifier answered for each true label. The worst labels come first."""

    criterion: str
    cases: dict[str, dict[str, list[int]]]
    """The positions of the cases, by true label and then by answer."""
    totals: dict[str, int]
    before: dict[tuple[str, str], tuple[int, int]]
    """For a confusion that grew, its count in the baseline and in this run, on the paired cases."""


def confusion_tables(result: Result) -> Iterator[Confusions]:
    """A table for each criterion that a class metric reads, of its worst labels."""
    from oloproof.gate.classes import confusions, predictions

    for criterion, grown in confusions(result.run, result.baseline).items():
        cases: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
        for position, true, predicted in predictions(result.run, criterion):
            cases[true][predicted].append(position)
        totals = {true: sum(map(len, row.values())) for true, row in cases.items()}
        recall = {true: len(row.get(true, ())) / totals[true] for true, row in cases.items()}
        shown = {}
        for true in sorted(sorted(cases), key=recall.__getitem__)[:_MOST_CLASSES]:
            answers = sorted(cases[true].items(), key=lambda x: (x[0] != true, -len(x[1])))
            shown[true] = dict(answers[:_MOST_ANSWERS])
        before = {(c.true, c.predicted): (c.before, c.after) for c in grown if c.before is not None}
        yield Confusions(criterion, shown, totals, before)
