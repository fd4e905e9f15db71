"""Decide one rule."""

import math
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from oloproof import features
from oloproof.gate.metrics import Measured, Measurer
from oloproof.gate.rule_kinds import RULE_KINDS, compares
from oloproof.model.policy import Rule, State
from oloproof.model.result import Decision, Difference, Effect, Outlook
from oloproof.model.run import Metric
from oloproof.stats import Interval

PRACTICAL_CASES = 50_000
"""Past this, or ten times the suite, "more cases" is not useful advice."""
_UNDECIDED: State = "INSUFFICIENT_EVIDENCE"


def outlook(
    rule: Rule, estimate: float, cases: int, at_scale: Callable[[float], Interval]
) -> Outlook:
    decide = RULE_KINDS[rule.kind].decide

    def state_at(total: int) -> State:
        return decide(rule, *at_scale(total / cases))[0]

    if decide(rule, estimate - 1e-9, estimate + 1e-9)[0] == _UNDECIDED:
        return Outlook(None)  # The estimate sits on the line, so no interval will clear it.
    limit = max(PRACTICAL_CASES, min(10 * cases, 1_000_000))
    too_few, enough = cases, cases
    while True:
        too_few, enough = enough, min(enough * 3, limit)
        if (state := state_at(enough)) != _UNDECIDED:
            break
        if enough >= limit:
            return Outlook(None)
    while enough - too_few > max(1, too_few // 30):
        middle = round(math.sqrt(too_few * enough) + 0.01)
        if middle in (too_few, enough):
            break
        too_few, enough = (too_few, middle) if state_at(middle) == state else (middle, enough)
    return Outlook(_round_up(enough - cases), state)


def _round_up(count: int) -> int:
    """Two significant digits: exact bounds are not smooth in n, and this is an estimate."""
    step = 10 ** max(0, len(str(count)) - 2)
    return int(math.ceil(count / step) * step)


_NOT_REGRADABLE = "baseline_not_regradable"


def decide_rule(rule: Rule, measurer: Measurer) -> Decision:
    decision = weigh_evidence(rule, measurer, with_outlook=True)
    if decision.effect == "block":
        return decision
    if decision.state == _UNDECIDED and measurer.table.run.status == "stopped_early":
        # The run stopped for other rules' sake, and its remaining cases could fail this one.
        return replace(decision, effect="block")
    lost = measurer.unpairable_share(rule.metric, rule.scope) if compares(rule) else 0
    if lost > rule.max_missing_fraction:
        return replace(decision, state="MANUAL_REVIEW", reason=_NOT_REGRADABLE, effect="block")
    if rule.requires_manual_review:
        effect = _effect(rule, "MANUAL_REVIEW")
        return replace(
            decision, state="MANUAL_REVIEW", reason="policy_requires_review", effect=effect
        )
    return decision


def weigh_evidence(rule: Rule, measurer: Measurer, with_outlook: bool) -> Decision:
    """What the cases say, before anyone is asked to review it."""
    decision = _obstacle(rule, measurer) or _weigh(rule, measurer, with_outlook)
    if not may_decide(rule, measurer.table.metrics[rule.metric]):
        return _withheld(decision)
    if decision.state != "FAIL" and measurer.leaves_range(rule.metric, rule.scope):
        # Counting it at the range's end, like a missing case, is known to be too kind.
        return Decision(rule, _UNDECIDED, "value_outside_range", "block", decision.bounds)
    return decision


def may_decide(rule: Rule, metric: Metric) -> bool:
    return not metric.judged or features.hook("judge_may_decide")(rule, metric)


def measure_for(rule: Rule, measurer: Measurer) -> tuple[Measured[Any], float]:
    """Measure what `rule` is decided on, and say how far a judge's bias moved the bounds."""
    kind, metric = RULE_KINDS[rule.kind], measurer.table.metrics[rule.metric]
    if kind.compares:
        return measurer.difference(rule.metric, rule.scope, rule.inference), 0.0
    if kind.counts or metric.validation is None or not may_decide(rule, metric):
        return measurer.level(rule.metric, rule.scope, rule.inference), 0.0
    judged: tuple[Measured[Any], float] = features.hook("judged_level")(rule, measurer)
    return judged


def _withheld(decision: Decision) -> Decision:
    """An unvalidated judge can neither pass nor fail a rule. What always blocks still does."""
    if decision.reason in ("no_baseline", "no_observations", "too_many_missing"):
        return decision
    rule = decision.rule
    effect = "block" if decision.state == "MANUAL_REVIEW" else _effect(rule, _UNDECIDED)
    return Decision(rule, _UNDECIDED, "evaluator_not_validated", effect, decision.bounds)


def _effect(rule: Rule, state: State) -> Effect:
    return "block" if state in rule.block_on else "warn" if state in rule.warn_on else "allow"


def _obstacle(rule: Rule, measurer: Measurer) -> Decision | None:
    """A reason why a comparison cannot be weighed at all."""
    if not RULE_KINDS[rule.kind].compares:
        return None
    if measurer.table.baseline is None:
        return Decision(rule, _UNDECIDED, "no_baseline", "block")
    level = measurer.level(rule.metric, rule.scope, rule.inference)
    if not level.bounds.observed:
        return Decision(rule, _UNDECIDED, "no_observations", "block")
    if not measurer.comparable(rule.metric, rule.scope):
        # First, because accepting the review must not clear it too.
        if level.bounds.missing / level.cases > rule.max_missing_fraction:
            return Decision(rule, _UNDECIDED, "too_many_missing", "block")
        return Decision(rule, "MANUAL_REVIEW", _NOT_REGRADABLE, "block")
    if not measurer.timed_alike(rule.metric):
        return Decision(rule, _UNDECIDED, "latency_not_comparable", _effect(rule, _UNDECIDED))
    return None


def _weigh(rule: Rule, measurer: Measurer, with_outlook: bool) -> Decision:
    kind = RULE_KINDS[rule.kind]
    measured, allowance = measure_for(rule, measurer)
    bounds, count = measured.bounds, None
    if bounds.estimate is None:
        return Decision(rule, _UNDECIDED, "no_observations", "block", bounds)
    if kind.counts:
        count, possible = measurer.failures(rule.metric, rule.scope, kind.compares)
        state, reason = kind.decide(rule, count, possible)
    else:
        state, reason = kind.decide(rule, bounds.lower, bounds.upper)
    decision = Decision(
        rule, state, reason, _effect(rule, state), bounds, count, bias_allowance=allowance
    )
    # A count rule's own reason already says that missing cases are what blocks it.
    said = decision.effect == "block" and (kind.counts or state == "FAIL")
    if not said and _too_many_missing(decision, measured):
        return replace(decision, state=_UNDECIDED, reason="too_many_missing", effect="block")
    if state == _UNDECIDED and with_outlook and not kind.counts:
        ahead = outlook(rule, bounds.estimate, measured.cases, measured.at_scale)
        return replace(decision, outlook=ahead)
    return decision


def _too_many_missing(decision: Decision, measured: Measured[Any]) -> bool:
    bounds, allowed = measured.bounds, decision.rule.max_missing_fraction + 1e-12
    if isinstance(bounds, Difference):
        lost = bounds.baseline_missing
        if lost / (lost + measured.cases) > allowed:
            return True
    return decision.state == _UNDECIDED and bounds.missing / measured.cases > allowed
