"""Estimate what more evidence would show, for "Next", `check` and `plan`."""

import math
from collections.abc import Callable

from msgspec.structs import replace

from oloproof.gate.columns import PairedRuns
from oloproof.gate.metrics import Measurer
from oloproof.gate.rule_kinds import METRICS_WITH_ROUNDS, RULE_KINDS, compares
from oloproof.gate.rules import UNSETTLED, measure_for, overlaps, weigh_whole_run
from oloproof.model.case import Attempt, Execution, Verdict
from oloproof.model.policy import Rule, State
from oloproof.model.result import Decision, Outlook, Plan, Projection, Result
from oloproof.model.run import MAX_REPLICATES, Run, SuiteDefinition, SystemInfo
from oloproof.stats import Interval

PRACTICAL_CASES = 50_000
"""Past this, or ten times the suite, "more cases" is not useful advice."""

MIN_BASELINE_ROUNDS = 3
"""With fewer, confirming that a case has broken would take hundreds of calls."""

_SCALES = (1, 2, 5, 10)


def rounds_needed(cases: int, noise: float, margin: float, confidence: float) -> int:
    """Count the rounds in which an unchanged system passes a margin about 99 times in 100.

    `margin` is a share of the range. `noise` is the variance of a call's change in the same
    units, which for a pass rate is the share of cases that flip between two runs. The constants
    were fitted to simulated suites.
    """
    strictness = math.log(2 / (1 - confidence)) / math.log(40)
    calls = strictness * (9 / margin + 29.25 * noise / margin**2)
    return max(MIN_BASELINE_ROUNDS, math.ceil(calls / max(cases, 1)))


def with_outlook(decision: Decision, measurer: Measurer) -> Decision:
    """Add how many more cases, or how many replicates, would settle a rule that is unsettled."""
    rule, run = decision.rule, measurer.runs.run
    if rule.for_each or not overlaps(decision):
        return decision
    measured, _ = measure_for(rule, measurer)
    estimate, cases = measured.bounds.estimate, measured.cases
    if RULE_KINDS[rule.kind].decide(rule, estimate - 1e-9, estimate + 1e-9)[0] == UNSETTLED:
        return replace(decision, outlook=Outlook(None))  # No interval clears a line it sits on.
    limit = max(PRACTICAL_CASES, min(10 * cases, 1_000_000))
    enough, state = _size_that_settles(rule, measured.at_scale, cases, limit)
    outlook = Outlook(None)
    if enough:
        more = _round_up(enough - cases)
        outlook = Outlook(more, state, calls_with_cases=(len(run.cases) + more) * measured.rounds)
    if measurer.runs.metrics[rule.metric].kind in METRICS_WITH_ROUNDS and not run.sequential:
        listed = replace(rule, inference=replace(rule.inference, about="these_cases"))
        measured, _ = measure_for(listed, measurer)
        rounds, ending = _size_that_settles(
            listed, measured.at_scale, measured.rounds, MAX_REPLICATES
        )
        if rounds and state in (ending, UNSETTLED):
            calls = rounds * len(run.cases)
            outlook = replace(outlook, state=ending, replicates=rounds, calls_with_replicates=calls)
    return replace(decision, outlook=outlook)


def _size_that_settles(
    rule: Rule, at_scale: Callable[[float], Interval], size: int, limit: int
) -> tuple[int | None, State]:
    """Search upward from `size` for the first that settles the rule, to within a thirtieth."""

    def state_at(total: int) -> State:
        return RULE_KINDS[rule.kind].decide(rule, *at_scale(total / size))[0]

    if size >= limit:
        return None, UNSETTLED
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
    decisions = [best_decision(rule, suite) for rule in suite.policy.rules if not rule.for_each]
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
    rounds = suite.replicates
    if suite.most_calls and suite.auto:
        rounds = min(max(suite.most_calls // len(suite.cases), 1), MAX_REPLICATES)
        rounds = rounds if rule.inference.about == "these_cases" else 1
    attempts = (Attempt(execution, {metric.source: verdict}),) * rounds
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
        sequential=suite.stops_early,
    )
    measurer = Measurer(PairedRuns(ideal, ideal if compares(rule) else None))
    return with_outlook(weigh_whole_run(rule, measurer), measurer)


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
    unchanged = [best_decision(r, result.run) for r in result.undecided if not r.for_each]
    return plans + [Plan(decision, hypothetical=True) for decision in unchanged]
