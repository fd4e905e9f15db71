"""Allow for a judge's bias, so that a lenient one cannot lift a result over a threshold."""

from typing import Any

from msgspec.structs import replace

from oloproof.gate.agreement import bias_of, is_validated
from oloproof.gate.kinds import RULE_KINDS
from oloproof.gate.measuring import Measured, Measurer
from oloproof.model.policy import Rule
from oloproof.model.run import Metric
from oloproof.stats import Interval


def may_decide(rule: Rule, metric: Metric) -> bool:
    return not metric.judged or is_validated(metric.validation, rule.min_judge_agreement)


def measure_for(rule: Rule, measurer: Measurer) -> tuple[Measured[Any], float]:
    """What `rule` is decided on, and how far the judge's bias moved it against the rule."""
    kind, metric = RULE_KINDS[rule.kind], measurer.table.metrics[rule.metric]
    if kind.compares:
        return measurer.difference(rule.metric, rule.scope, rule.inference), 0.0
    inference = rule.inference
    if kind.counts or metric.validation is None or not may_decide(rule, metric):
        return measurer.level(rule.metric, rule.scope, inference), 0.0
    if rule.judge_bias == "interval":
        # Two intervals are combined, so each may use half of the allowed error.
        inference = replace(inference, confidence=(1 + inference.confidence) / 2)
    bias = bias_of(metric.validation, inference.confidence)
    # A bias against the rule is never credited to it.
    off = min(bias.least, 0.0) if rule.lower_is_better else max(bias.most, 0.0)
    off_lower, off_upper = off, off
    if rule.judge_bias == "interval":
        off_lower, off_upper = max(bias.upper, off), min(bias.lower, off)
    level = measurer.level(rule.metric, rule.scope, inference)

    def at_scale(scale: float) -> Interval:
        lower, upper = level.at_scale(scale)
        return Interval(_rate(lower - off_lower), _rate(upper - off_upper))

    seen, (lower, upper) = level.bounds.estimate, at_scale(1)
    bounds = replace(
        level.bounds,
        estimate=None if seen is None else _rate(seen - off),
        lower=lower,
        upper=upper,
        confidence=rule.inference.confidence,
    )
    allowance = -off_upper if rule.lower_is_better else off_lower
    return Measured(bounds, at_scale, level.cases), abs(allowance)


def _rate(value: float) -> float:
    return min(max(value, 0.0), 1.0)
