"""Decide one rule."""

from typing import Any

import numpy as np
from msgspec.structs import replace

from oloproof import features
from oloproof.gate.columns import Mask
from oloproof.gate.metrics import Measured, Measurer, outside_range
from oloproof.gate.moves import all_calls, moves_on
from oloproof.gate.rule_kinds import RULE_KINDS, compares
from oloproof.model.policy import Rule, State
from oloproof.model.result import Decision, Difference, Effect

UNSETTLED: State = "INSUFFICIENT_EVIDENCE"
_NOT_REGRADABLE = "baseline_not_regradable"
_BEYOND_CALLS = ("no_baseline", "evaluator_not_validated", "latency_not_comparable")
_LACKS_CASES = ("no_baseline", "no_observations", "too_many_missing")


def weigh_whole_run(rule: Rule, measurer: Measurer) -> Decision:
    """Weigh the evidence, and block a rule that an early stop has left unsettled."""
    decision = weigh_evidence(rule, measurer)
    if decision.state == UNSETTLED and measurer.runs.run.status == "stopped_early":
        # The run stopped for other rules' sake, and its remaining cases could fail this one.
        return replace(decision, effect="block")
    return decision


def with_review(decision: Decision, measurer: Measurer) -> Decision:
    """Ask for a person where the rule or a changed suite needs one.

    A block stays as it is, or accepting the review would clear it too.
    """
    rule, runs = decision.rule, measurer.runs
    if decision.effect == "block":
        return decision
    if compares(rule):
        shared = measurer.included(rule.metric, rule.scope) & runs.in_baseline
        if _exceeds(~runs.column(rule.metric).paired, shared, rule):
            return replace(decision, state="MANUAL_REVIEW", reason=_NOT_REGRADABLE, effect="block")
    if rule.requires_manual_review:
        effect = effect_of(rule, "MANUAL_REVIEW")
        return replace(
            decision, state="MANUAL_REVIEW", reason="policy_requires_review", effect=effect
        )
    return decision


def weigh_evidence(rule: Rule, measurer: Measurer) -> Decision:
    """Say what the cases show, before anyone is asked to review it."""
    runs, metric = measurer.runs, measurer.runs.metrics[rule.metric]
    decision = _obstacle(rule, measurer) or _weigh(rule, measurer)
    if not _is_validated(rule, measurer):
        required = rule.require_validated_evaluators
        decision = _without_judge(decision) if required else replace(decision, unvalidated=True)
    if runs.run.budget_spent and _wants_calls(decision):
        decision = replace(decision, budget_spent=True)
    if decision.state == "FAIL" and decision.effect == "block":
        return decision
    column, included = runs.column(rule.metric), measurer.included(rule.metric, rule.scope)
    if compares(rule) and _exceeds(runs.outdated, included & runs.in_baseline, rule):
        return Decision(rule, UNSETTLED, "baseline_outdated", "block", decision.bounds)
    needs_range = metric.graded or not rule.relative_margin
    if needs_range and outside_range(column.after.values[included], metric).any():
        # Counting an out-of-range value at the range's end could cause a false pass.
        return Decision(rule, UNSETTLED, "value_outside_range", "block", decision.bounds)
    return decision


def measure_for(rule: Rule, measurer: Measurer) -> tuple[Measured[Any], float]:
    """Measure what `rule` is decided on, and say how far a judge's bias moved the bounds."""
    kind, metric = RULE_KINDS[rule.kind], measurer.runs.metrics[rule.metric]
    if kind.compares:
        return measurer.difference(rule.metric, rule.scope, rule.inference), 0.0
    if kind.counts or not (metric.judged and _is_validated(rule, measurer)):
        return measurer.level(rule.metric, rule.scope, rule.inference), 0.0
    judged: tuple[Measured[Any], float] = features.hook("judged_level")(rule, measurer)
    return judged


def overlaps(decision: Decision) -> bool:
    """Whether the rule is unsettled only because its interval lies across its limit."""
    return decision.reason.startswith("interval_overlaps") and not decision.budget_spent


def _wants_calls(decision: Decision) -> bool:
    """Whether an unsettled rule would have had more calls, if the budget had allowed."""
    if decision.state != UNSETTLED or decision.reason in _BEYOND_CALLS:
        return False
    lacks_cases = decision.bounds is None or decision.bounds.missing
    return (
        bool(lacks_cases)
        or decision.rule.inference.about == "these_cases"
        or not overlaps(decision)
    )


def leans_to_fail(decision: Decision) -> bool:
    """Whether a rule is unsettled, with its estimate on the wrong side of the limit."""
    if decision.state != UNSETTLED or decision.count is not None or not decision.bounds:
        return False
    rule, estimate = decision.rule, decision.bounds.estimate or 0
    return RULE_KINDS[rule.kind].decide(rule, estimate, estimate)[0] == "FAIL"


def _is_validated(rule: Rule, measurer: Measurer) -> bool:
    metric = measurer.runs.metrics[rule.metric]
    return not metric.judged or features.hook("judge_may_decide")(rule, metric)


def _without_judge(decision: Decision) -> Decision:
    """An unvalidated judge can neither pass nor fail a rule. What always blocks still does."""
    if decision.reason in _LACKS_CASES:
        return decision
    rule = decision.rule
    effect = "block" if decision.state == "MANUAL_REVIEW" else effect_of(rule, UNSETTLED)
    return Decision(rule, UNSETTLED, "evaluator_not_validated", effect, decision.bounds)


def effect_of(rule: Rule, state: State) -> Effect:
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
        return Decision(rule, UNSETTLED, "latency_not_comparable", effect_of(rule, UNSETTLED))
    return None


def _weigh(rule: Rule, measurer: Measurer) -> Decision:
    kind = RULE_KINDS[rule.kind]
    measured, allowance = measure_for(rule, measurer)
    bounds, count = measured.bounds, None
    if bounds.estimate is None:
        return Decision(rule, UNSETTLED, "no_observations", "block", bounds)
    if kind.counts:
        count, unconfirmed, possible = _bad_cases(rule, measurer)
        state, reason = kind.decide(rule, count, possible)
        if state == UNSETTLED and kind.decide(rule, count, possible - unconfirmed)[0] == "PASS":
            reason = "break_not_confirmed"
    else:
        state, reason = kind.decide(rule, bounds.lower, bounds.upper)
    if rule.kind == "no_regression" and state == UNSETTLED and not bounds.missing:
        worse = bounds.gained if rule.lower_is_better else bounds.lost
        state, reason = (state, reason) if worse else ("PASS", "no_case_worse")
    decision = Decision(
        rule, state, reason, effect_of(rule, state), bounds, count, bias_allowance=allowance
    )
    # A count rule's own reason already says that missing cases are what blocks it.
    explained = decision.effect == "block" and (kind.counts or state == "FAIL")
    if not explained and _lacks_cases(decision, measured):
        return replace(decision, state=UNSETTLED, reason="too_many_missing", effect="block")
    return decision


def _bad_cases(rule: Rule, measurer: Measurer) -> tuple[int, int, int]:
    """Count the cases known to have failed or broken, the unconfirmed, and all that could have."""
    chosen = measurer.included(rule.metric, rule.scope)
    if compares(rule):
        moves = moves_on(measurer.runs, rule.metric)
        # A suspect whose further calls erred lacks evidence, whatever the baseline holds.
        unconfirmed = moves.unconfirmed & (moves.after.observed == moves.after.calls)
        known, possible = moves.broke, moves.could_have_broken
    else:
        after, unconfirmed = all_calls(measurer.runs, rule.metric), np.zeros_like(chosen)
        known, possible = after.passes < after.observed, after.passes < after.calls
    return int(known[chosen].sum()), int(unconfirmed[chosen].sum()), int(possible[chosen].sum())


def _lacks_cases(decision: Decision, measured: Measured[Any]) -> bool:
    """Whether too much is missing from the baseline, or from a rule that is unsettled."""
    bounds, allowed = measured.bounds, decision.rule.max_missing_fraction + 1e-12
    if isinstance(bounds, Difference):
        lost = bounds.baseline_missing
        if lost / (lost + measured.cases) > allowed:
            return True
    return decision.state == UNSETTLED and missing_share(measured) > allowed


def missing_share(measured: Measured[Any]) -> float:
    if measured.missing_share is None:
        return float(measured.bounds.missing / max(measured.cases, 1))
    return measured.missing_share
