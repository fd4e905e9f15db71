"""Decide one rule."""

from typing import Any

import numpy as np
from msgspec.structs import replace

from oloproof import features
from oloproof.gate.columns import Mask
from oloproof.gate.metrics import Measured, Measurer, outside_range
from oloproof.gate.moves import moves_on
from oloproof.gate.rule_kinds import RULE_KINDS, compares
from oloproof.model.policy import Rule, State
from oloproof.model.result import Decision, Difference, Effect

UNSETTLED: State = "INSUFFICIENT_EVIDENCE"
_NOT_REGRADABLE = "baseline_not_regradable"
_LACKS_CASES = ("no_baseline", "no_observations", "too_many_missing")


def decide_rule(rule: Rule, measurer: Measurer) -> Decision:
    """Weigh the evidence, then ask for a person where the rule or a changed suite needs one."""
    decision, runs = weigh_evidence(rule, measurer), measurer.runs
    if decision.effect == "block":
        return decision
    if decision.state == UNSETTLED and runs.run.status == "stopped_early":
        # The run stopped for other rules' sake, and its remaining cases could fail this one.
        return replace(decision, effect="block")
    if compares(rule):
        shared = measurer.included(rule.metric, rule.scope) & runs.in_baseline
        if _exceeds(~runs.column(rule.metric).paired, shared, rule):
            return replace(decision, state="MANUAL_REVIEW", reason=_NOT_REGRADABLE, effect="block")
    if rule.requires_manual_review:
        effect = _effect(rule, "MANUAL_REVIEW")
        return replace(
            decision, state="MANUAL_REVIEW", reason="policy_requires_review", effect=effect
        )
    return decision


def weigh_evidence(rule: Rule, measurer: Measurer) -> Decision:
    """Say what the cases show, before anyone is asked to review it."""
    runs, metric = measurer.runs, measurer.runs.metrics[rule.metric]
    decision = _obstacle(rule, measurer) or _weigh(rule, measurer)
    if not _may_decide(rule, measurer):
        decision = _without_judge(decision)
    if decision.state == "FAIL" and decision.effect == "block":
        return decision
    column, included = runs.column(rule.metric), measurer.included(rule.metric, rule.scope)
    if compares(rule) and _exceeds(runs.outdated, included & runs.in_baseline, rule):
        return Decision(rule, UNSETTLED, "baseline_outdated", "block", decision.bounds)
    if outside_range(column.after.values[included], metric).any():
        # Counting an out-of-range value at the range's end could cause a false pass.
        return Decision(rule, UNSETTLED, "value_outside_range", "block", decision.bounds)
    return decision


def measure_for(rule: Rule, measurer: Measurer) -> tuple[Measured[Any], float]:
    """Measure what `rule` is decided on, and say how far a judge's bias moved the bounds."""
    kind, metric = RULE_KINDS[rule.kind], measurer.runs.metrics[rule.metric]
    if kind.compares:
        return measurer.difference(rule.metric, rule.scope, rule.inference), 0.0
    if kind.counts or not (metric.judged and _may_decide(rule, measurer)):
        return measurer.level(rule.metric, rule.scope, rule.inference), 0.0
    judged: tuple[Measured[Any], float] = features.hook("judged_level")(rule, measurer)
    return judged


def leans_to_fail(decision: Decision) -> bool:
    """Whether a rule's interval overlaps its limit, with the estimate on the wrong side."""
    if not (decision.reason.startswith("interval_overlaps") and decision.bounds):
        return False
    rule, estimate = decision.rule, decision.bounds.estimate or 0
    return RULE_KINDS[rule.kind].decide(rule, estimate, estimate)[0] == "FAIL"


def _may_decide(rule: Rule, measurer: Measurer) -> bool:
    metric = measurer.runs.metrics[rule.metric]
    return not metric.judged or features.hook("judge_may_decide")(rule, metric)


def _without_judge(decision: Decision) -> Decision:
    """An unvalidated judge can neither pass nor fail a rule. What always blocks still does."""
    if decision.reason in _LACKS_CASES:
        return decision
    rule = decision.rule
    effect = "block" if decision.state == "MANUAL_REVIEW" else _effect(rule, UNSETTLED)
    return Decision(rule, UNSETTLED, "evaluator_not_validated", effect, decision.bounds)


def _effect(rule: Rule, state: State) -> Effect:
    if state in rule.block_on:
        return "block"
    return "warn" if state in rule.warn_on else "allow"


def _exceeds(lacking: Mask, among: Mask, rule: Rule) -> bool:
    """Whether more of `among` lack evidence than the rule allows."""
    return bool((lacking & among).sum() > rule.max_missing_fraction * among.sum() + 1e-9)


def _obstacle(rule: Rule, measurer: Measurer) -> Decision | None:
    """Find a reason why a comparison cannot be weighed at all."""
    if not compares(rule):
        return None
    if measurer.runs.baseline is None:
        return Decision(rule, UNSETTLED, "no_baseline", "block")
    drawn = measurer.included(rule.metric, rule.scope) & measurer.runs.sampled
    after = measurer.runs.column(rule.metric).after
    if not after.observed[drawn].any():
        return Decision(rule, UNSETTLED, "no_observations", "block")
    if not measurer.comparable(rule.metric, rule.scope):
        # Missing cases come first, because accepting the review must not clear them too.
        if _exceeds(after.incomplete, drawn, rule):
            return Decision(rule, UNSETTLED, "too_many_missing", "block")
        return Decision(rule, "MANUAL_REVIEW", _NOT_REGRADABLE, "block")
    if not measurer.timed_alike(rule.metric):
        return Decision(rule, UNSETTLED, "latency_not_comparable", _effect(rule, UNSETTLED))
    return None


def _weigh(rule: Rule, measurer: Measurer) -> Decision:
    kind = RULE_KINDS[rule.kind]
    measured, allowance = measure_for(rule, measurer)
    bounds, count = measured.bounds, None
    if bounds.estimate is None:
        return Decision(rule, UNSETTLED, "no_observations", "block", bounds)
    if kind.counts:
        count, possible = _bad_cases(rule, measurer)
        state, reason = kind.decide(rule, count, possible)
    else:
        state, reason = kind.decide(rule, bounds.lower, bounds.upper)
    decision = Decision(
        rule, state, reason, _effect(rule, state), bounds, count, bias_allowance=allowance
    )
    # A count rule's own reason already says that missing cases are what blocks it.
    explained = decision.effect == "block" and (kind.counts or state == "FAIL")
    if not explained and lacks_cases(decision, measured.cases):
        return replace(decision, state=UNSETTLED, reason="too_many_missing", effect="block")
    return decision


def _bad_cases(rule: Rule, measurer: Measurer) -> tuple[int, int]:
    """Count the cases that are known to have failed or broken, and those that could have."""
    if compares(rule):
        moves = moves_on(measurer.runs, rule.metric)
        known, possible = moves.broke, moves.could_have_broken
    else:
        after = measurer.runs.column(rule.metric).after
        known, possible = after.passes < after.observed, after.passes < after.calls
    chosen = measurer.included(rule.metric, rule.scope)
    return int(np.sum(known & chosen)), int(np.sum(possible & chosen))


def lacks_cases(decision: Decision, cases: int) -> bool:
    """Whether too much is missing from the baseline, or from a rule that did not pass."""
    bounds, allowed = decision.bounds, decision.rule.max_missing_fraction + 1e-12
    assert bounds
    if isinstance(bounds, Difference):
        lost = bounds.baseline_missing
        if lost / (lost + cases) > allowed:
            return True
    return decision.state == UNSETTLED and bounds.missing / cases > allowed
