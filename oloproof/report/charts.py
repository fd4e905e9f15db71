"""The history chart and the confusion table, which the offline report and the pages draw."""

import math

from oloproof.model.history import History, Level, Point
from oloproof.model.result import Bounds
from oloproof.model.run import Metric, Run
from oloproof.model.values import Record
from oloproof.report.figures import Figures
from oloproof.report.plot import Plot, Scale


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
    if mark.best is None:
        return Chart(
            metric.id, readings, readings[-1].plot.estimate, mark.run_id, "The mark starts here"
        )
    line = scale.plot(_bounds(Level(mark.best, None, None)), ())
    caption = f"Best {figures.value(mark.best)} at {mark.commit[:7] or mark.run_id[:14]}"
    if mark.slid:
        caption += ", and has slid since"
    return Chart(metric.id, readings, line.estimate if line else None, mark.run_id, caption)


def _bounds(level: Level) -> Bounds:
    lower = -math.inf if level.lower is None else level.lower
    upper = math.inf if level.upper is None else level.upper
    return Bounds(level.estimate, lower, upper, 0, 0, "", 0)
