"""Estimate what a suite of another size could show, for `check` and `plan`."""

from msgspec.structs import replace

from oloproof.gate.columns import PairedRuns
from oloproof.gate.metrics import Measurer
from oloproof.gate.rule_kinds import RULE_KINDS
from oloproof.gate.rules import decide_rule, measure_for
from oloproof.model.case import Attempt, Execution, Verdict
from oloproof.model.policy import Rule
from oloproof.model.result import Decision, Plan, Projection, Result
from oloproof.model.run import Run, SuiteDefinition, SystemInfo


def unpassable_rules(outline: SuiteDefinition) -> list[Decision]:
    """The decisions that a perfect and unchanged system would still not pass."""
    decisions = [best_decision(rule, outline) for rule in outline.policy.rules]
    return [decision for decision in decisions if decision.state != "PASS"]


def best_decision(rule: Rule, outline: SuiteDefinition) -> Decision:
    metric = next(metric for metric in outline.metrics if metric.id == rule.metric)
    if metric.kind == "quantile":
        value = rule.min + 1 if rule.min is not None else (rule.max or 1) - 1
    else:
        value = metric.low if rule.lower_is_better else metric.high
    attempt = Attempt(
        Execution(measures={metric.source: value}), {metric.source: Verdict("scored", value)}
    )
    ideal = Run(
        cases=tuple(replace(c, attempts=(attempt,) * outline.replicates) for c in outline.cases),
        metrics=tuple(replace(metric, judged=False, validation=None) for metric in outline.metrics),
        policy=outline.policy,
        replicates=outline.replicates,
        id="ideal",
        project="",
        created_at="",
        status="complete",
        system=SystemInfo("", ""),
        job="ideal",
        sequential=outline.policy.early_stopping,
    )
    table = PairedRuns(ideal, ideal if RULE_KINDS[rule.kind].compares else None)
    return decide_rule(replace(rule, requires_manual_review=False), Measurer(table))


_SCALES = (1, 2, 5, 10)


def plan_rules(result: Result) -> list[Plan]:
    measurer = Measurer(PairedRuns(result.run, result.baseline))
    plans = []
    for decision in result.decisions:
        rule, projections = decision.rule, []
        if decision.outlook:
            kind = RULE_KINDS[rule.kind]
            measured, _ = measure_for(rule, measurer)
            for scale in _SCALES:
                lower, upper = measured.at_scale(scale)
                bounds = replace(measured.bounds, lower=lower, upper=upper)
                state = kind.decide(rule, lower, upper)[0]
                projections.append(Projection(measured.cases * scale, bounds, state))
        plans.append(Plan(decision, tuple(projections)))
    unchanged = [best_decision(rule, result.run) for rule in result.undecided]
    return plans + [Plan(decision, hypothetical=True) for decision in unchanged]
