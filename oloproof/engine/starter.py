"""Choose the first policy for a suite, and say what it catches and what it costs."""

import dataclasses
from typing import Any, NamedTuple

from msgspec.structs import replace

from oloproof.engine.comparison import compare_runs
from oloproof.engine.runner import RunOptions, run_suite
from oloproof.gate.sample_size import rounds_needed
from oloproof.model.errors import ConfigError
from oloproof.model.result import Result
from oloproof.model.run import Budget, Metric, Observer, Run
from oloproof.report.figures import Figures
from oloproof.suite.policy import load_policy
from oloproof.suite.suite import Suite

DEFAULT_MARGIN = 0.05
SMALL_SUITE = 200
_TYPICAL_FLIPS = 0.05


class Starter(NamedTuple):
    policy: dict[str, Any]
    """The policy file's content. It is meant for `replicates: auto`."""
    remarks: list[str]
    """What the policy catches, and last the calls that it takes."""
    itself: Result | None
    """The system against itself, by this policy and the suite's own, if it was measured."""


def propose_policy(suite: Suite, margin: float, observer: Observer | None) -> Starter:
    """Write a rule set for each criterion. With an `observer`, try it on the running system."""
    if not 0 < margin < 1:
        likely = f" Did you mean {margin / 100:g}?" if 1 <= margin < 100 else ""
        raise ConfigError(f"--margin is a fraction, such as 0.05 for five points.{likely}")
    criteria = [metric for metric in suite.outline.metrics if metric.id == metric.source]
    small = len(suite.cases) < SMALL_SUITE
    policy: dict[str, Any] = {"version": 1, "overridable": True}
    if unvalidated := [metric.id for metric in criteria if metric.judged and not metric.validation]:
        policy["require_validated_evaluators"] = False
    policy["rules"] = [rule for metric in criteria for rule in _rules(metric, margin, small)]
    itself = _against_itself(suite, policy, observer) if observer else None
    remarks = [_catches(metric, margin, small, itself) for metric in criteria]
    remarks += [
        f"{metric.id} has no rule. Add one with a limit, or with `relative_margin`."
        for metric in suite.outline.metrics
        if metric not in criteria
    ]
    remarks += [
        f"The judge of {name} is not validated. `require_validated_evaluators: false` lets it "
        "decide, and every report will say so. To validate it, label a sample with `oloproof "
        f"labels export`, run `oloproof evaluators validate {name}`, and delete that line."
        for name in unvalidated
    ]
    return Starter(policy, [*remarks, _cost(suite, margin, itself)], itself)


def _rules(metric: Metric, margin: float, small: bool) -> list[dict[str, Any]]:
    holds = {
        "id": f"{metric.id}-holds",
        "metric": metric.id,
        "kind": "non_inferiority",
        "margin": _in_its_units(metric, margin),
        "about": "these_cases",
    }
    if metric.lower_is_better:
        holds["direction"] = "max"
    rules = [holds]
    if metric.kind != "preference":
        rules.append(holds | {"id": f"{metric.id}-keeps-its-best", "against": "best"})
    if metric.kind == "rate" and small:
        none_break = {"id": f"{metric.id}-none-break", "metric": metric.id}
        rules.append(none_break | {"kind": "regression_count", "max_regressions": 0})
    return rules


def _in_its_units(metric: Metric, margin: float) -> float:
    return float(f"{margin * metric.span:.6g}")


def _against_itself(suite: Suite, starter: dict[str, Any], observer: Observer) -> Result | None:
    """Record a baseline and gate the same system against it, or return None if it is down."""
    own = suite.outline.policy
    taken = {rule.id for rule in own.rules}
    added = [rule for rule in load_policy(suite.files, [starter]).rules if rule.id not in taken]
    policy = replace(own, rules=(*own.rules, *added))
    outline = replace(suite.outline, policy=policy, auto=True, replicates=1)
    trial = dataclasses.replace(suite, outline=outline)

    # One round comes first, so that a system that is down or misread costs no more than that.
    first = replace(outline, budget=Budget(len(suite.cases), outline.budget.tokens))
    options = RunOptions(whole=True, observer=observer)
    if not _answered(run_suite(dataclasses.replace(suite, outline=first), options), observer):
        return None
    observer.notice("Recording a baseline, as a push would.")
    baseline = run_suite(trial, dataclasses.replace(options, reuse=True))
    observer.notice("Comparing with it, as a pull request would.")
    candidate = run_suite(trial, RunOptions(baseline=baseline, observer=observer))
    return compare_runs(candidate, baseline) if _answered(candidate, observer) else None


def _answered(run: Run, observer: Observer) -> bool:
    failures = [failure for record in run.cases if (failure := record.first_failure())]
    if len(failures) > len(run.cases) / 2:
        observer.notice(f"{len(failures):,} cases erred ({failures[0].cause}).")
        return False
    return True


def _catches(metric: Metric, margin: float, small: bool, itself: Result | None) -> str:
    figures = Figures(metric)
    level = itself.metrics[metric.id] if itself and metric.kind != "preference" else None
    now = f" ({figures.estimate(level)} now)" if level else ""
    caught = f"a loss of {figures.margin(_in_its_units(metric, margin))} on these cases"
    if metric.kind != "preference":
        caught += ", at once or over several merges"
    if metric.kind == "rate" and small:
        caught += ", and any case that breaks outright"
    remark = f"{metric.id}{now}: it blocks {caught}. It says nothing about other inputs."
    if level and metric.kind == "rate" and level.estimate == 0:
        remark += " No case passes yet: see `oloproof inspect latest --failures`."
    return remark


def _cost(suite: Suite, margin: float, itself: Result | None) -> str:
    if itself and itself.baseline:
        push, pull = (
            sum(len(record.all_attempts) for record in run.cases)
            for run in (itself.baseline, itself.run)
        )
        cost = f"Here a push took {push:,} calls, and an unchanged pull request {pull:,}."
        if itself.baseline.budget_spent:
            cost += " The push wanted more than `budget.calls` allows: raise that, or the margin."
        return cost
    cases = len(suite.cases)
    push = cases * rounds_needed(cases, _TYPICAL_FLIPS, margin, 0.95)
    return (
        f"The system was not measured. If {_TYPICAL_FLIPS:.0%} of its cases flip between runs, a "
        f"push takes about {push:,} calls, and a pull request under half of that."
    )
