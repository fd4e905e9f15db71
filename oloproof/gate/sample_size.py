"""Estimate what more evidence would show, for "Next", `check` and `plan`."""

import math
from collections.abc import Callable

from msgspec.structs import replace

from oloproof.gate.columns import PairedRuns
from oloproof.gate.metrics import Measurer
from oloproof.gate.rule_kinds import RULE_KINDS, compares
from oloproof.gate.rules import UNSETTLED, decide_rule, measure_for
from oloproof.model.case import Attempt, Execution, Verdict
from oloproof.model.policy import Rule, State
from oloproof.model.result import Decision, Outlook, Plan, Projection, Result
from oloproof.model.run import Run, SuiteDefinition, SystemInfo
from oloproof.stats import Interval

PRACTICAL_CASES = 50_000
"""Past this, or ten times the suite, "more cases" is not useful advice."""

_SCALES = (1, 2, 5, 10)


def with_outlook(decision: Decision, measurer: Measurer) -> Decision:
    """Add how much more evidence would settle a rule whose interval overlaps its limit."""
    if not decision.reason.startswith("interval_overlaps"):
        return decision
    rule, (measured, _) = decision.rule, measure_for(decision.rule, measurer)
    estimate, cases = measured.bounds.estimate, measured.cases
    if RULE_KINDS[rule.kind].decide(rule, estimate - 1e-9, estimate + 1e-9)[0] == UNSETTLED:
        return replace(decision, outlook=Outlook(None))  # No interval clears a line it sits on.
    limit = max(PRACTICAL_CASES, min(10 * cases, 1_000_000))
    enough, state = _size_that_settles(rule, measured.at_scale, cases, limit)
    return replace(decision, outlook=Outlook(enough and _round_up(enough - cases), state))


def _size_that_settles(
    rule: Rule, at_scale: Callable[[float], Interval], size: int, limit: int
) -> tuple[int | None, State]:
    """Search upward from `size` for the first that settles the rule, to within a thirtieth."""

    def state_at(total: int) -> State:
        return RULE_KINDS[rule.kind].decide(rule, *at_scale(total / size))[0]

    too_few, enough = size, min(size * 3, limit)
    while (state := state_at(enough)) == UNSETTLED:
        if enough >= limit:
            return None, state
        too_few, enough = enough, min(enough * 3, limit)
    while enough - too_few > max(1, too_few // 30):
        middle = round(math.sqrt(too_few * enough) + 0.01)
        if middle in (too_few, enough):
            break
        too_few, enough = (too_few, middle) if state_at(middle) == state else (middle, enough)
    return enough, state


def _round_up(count: int) -> int:
    """Round up to two significant digits, since the figure is only an estimate."""
    step = 10 ** max(0, len(str(count)) - 2)
    return int(math.ceil(count / step) * step)


def unpassable_rules(suite: SuiteDefinition) -> list[Decision]:
    """List the decisions that a perfect and unchanged system would still not pass."""
    decisions = [best_decision(rule, suite) for rule in suite.policy.rules]
    return [decision for decision in decisions if decision.state != "PASS"]


def best_decision(rule: Rule, suite: SuiteDefinition) -> Decision:
    """Decide a rule on an imagined run in which every call goes as well as it can."""
    metric = next(metric for metric in suite.metrics if metric.id == rule.metric)
    if metric.kind == "quantile":
        value = rule.min + 1 if rule.min is not None else (rule.max or 2) - 1
    elif metric.kind == "preference":
        value = 0
    else:
        value = metric.low if rule.lower_is_better else metric.high
    verdict = Verdict("scored", value, facts={"against": "ideal"})
    execution = Execution(measures={metric.source: value}, digest="ideal")
    attempts = (Attempt(execution, {metric.source: verdict}),) * suite.replicates
    ideal = Run(
        cases=tuple(replace(record, attempts=attempts) for record in suite.cases),
        metrics=tuple(replace(metric, judged=False, validation=None) for metric in suite.metrics),
        policy=suite.policy,
        replicates=len(attempts),
        id="ideal",
        project="",
        created_at="",
        status="complete",
        system=SystemInfo("", ""),
        job="ideal",
        sequential=suite.policy.early_stopping,
    )
    measurer = Measurer(PairedRuns(ideal, ideal if compares(rule) else None))
    return with_outlook(
        decide_rule(replace(rule, requires_manual_review=False), measurer), measurer
    )


def plan_rules(result: Result) -> list[Plan]:
    """Project each unsettled rule's interval onto larger suites that look like this one."""
    measurer = Measurer(PairedRuns(result.run, result.baseline))
    plans = []
    for decision in result.decisions:
        rule, projections = decision.rule, []
        if decision.outlook:
            measured, _ = measure_for(rule, measurer)
            for scale in _SCALES:
                lower, upper = measured.at_scale(scale)
                bounds = replace(measured.bounds, lower=lower, upper=upper)
                state = RULE_KINDS[rule.kind].decide(rule, lower, upper)[0]
                projections.append(Projection(measured.cases * scale, bounds, state))
        plans.append(Plan(decision, tuple(projections)))
    unchanged = [best_decision(rule, result.run) for rule in result.undecided]
    return plans + [Plan(decision, hypothetical=True) for decision in unchanged]
