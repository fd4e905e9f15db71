"""Find rules that could not pass at this suite's size, however well the system did."""

from msgspec.structs import replace

from oloproof.gate.columns import Table
from oloproof.gate.kinds import RULE_KINDS
from oloproof.gate.measuring import Measurer
from oloproof.gate.rules import decide_rule
from oloproof.model.evidence import Attempt, Execution, Verdict
from oloproof.model.policy import Rule
from oloproof.model.result import Decision
from oloproof.model.run import Outline, Run, SystemInfo


def unpassable_rules(outline: Outline) -> list[Decision]:
    """The decisions that a perfect and unchanged system would still not pass."""
    decisions = [best_decision(rule, outline) for rule in outline.policy.rules]
    return [decision for decision in decisions if decision.state != "PASS"]


def best_decision(rule: Rule, outline: Outline) -> Decision:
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
    table = Table(ideal, ideal if RULE_KINDS[rule.kind].compares else None)
    return decide_rule(replace(rule, requires_manual_review=False), Measurer(table))
