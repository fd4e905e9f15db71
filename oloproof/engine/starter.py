"""Choose first rules under which the system, unchanged, passes."""

import math
from typing import Any, NamedTuple

from oloproof.engine.runner import RunOptions, run_suite
from oloproof.gate.decide import decide
from oloproof.model.result import Difference, Result
from oloproof.model.run import Metric, Observer
from oloproof.report.figures import Figures
from oloproof.suite.suite import Suite

SMALL_SUITE = 200
_HEADROOM = 2.2
"""An unchanged system's estimate wanders too. 1 + z(0.99) / z(0.975) half-widths cover both."""


class Starter(NamedTuple):
    rules: list[dict[str, Any]]
    blind_spots: list[str]
    """What these rules cannot detect."""


def run_twice(suite: Suite, observer: Observer) -> Result | None:
    """The system against itself, or None if too much of it went unanswered."""
    runs = []
    for _ in range(2):
        runs.append(run_suite(suite, RunOptions(whole=True, observer=observer)))
        failures = [failure for record in runs[-1].cases if (failure := record.first_failure())]
        if len(failures) > len(suite.cases) / 2:
            observer.notice(f"{len(failures):,} cases erred ({failures[0].cause}).")
            return None
    return decide(runs[1], suite.outline.policy, runs[0])


def starter_rules(suite: Suite, itself: Result | None) -> Starter:
    """Without a measurement, the system is taken to be deterministic."""
    starter = Starter([], [])
    for metric in suite.outline.metrics:
        noise = itself.differences.get(metric.id) if itself else None
        steady = not itself or not (itself.flaky or (noise and noise.gained + noise.lost))
        rule: dict[str, Any] = {"id": f"{metric.id}-holds", "metric": metric.id}
        if metric.judged:
            spot = "has no rule: validate its judge, then add one"
        elif itself and itself.metrics[metric.id].passed == 0:
            spot = "has no rule, since no case passes: see `oloproof inspect latest --failures`"
        elif metric.kind == "rate" and steady and (not noise or noise.paired < SMALL_SUITE):
            starter.rules.append(rule | {"kind": "regression_count", "max_regressions": 0})
            spot = "catches any listed case that breaks, and nothing about other inputs"
        elif noise and metric.id == metric.source and (margin := _margin(noise, metric)):
            rule |= {"direction": "max"} if metric.lower_is_better else {}
            starter.rules.append(rule | {"kind": "non_inferiority", "margin": margin})
            drop = f"{margin * 100:g} points" if metric.kind == "rate" else f"{margin:g}"
            spot = f"may let a drop of less than {drop} through"
        else:
            spot = "has no rule: set its limit yourself, or add cases"
        now = f" ({Figures(metric).estimate(itself.metrics[metric.id])} now)" if itself else ""
        starter.blind_spots.append(f"{metric.id}{now} {spot}.")
    return starter


def _margin(noise: Difference, metric: Metric) -> float | None:
    """Rounded up to two digits. None when it would allow any drop at all."""
    wanted = max(_HEADROOM * (noise.upper - noise.lower) / 2, -noise.lower * 1.1)
    places = 1 - math.floor(math.log10(wanted))
    margin: float = math.ceil(wanted * 10**places) / 10**places
    return margin if margin < metric.high - metric.low else None
