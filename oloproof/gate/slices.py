"""Decide a rule on every slice, and find the slices that did worst."""

from collections.abc import Iterator

from msgspec.structs import replace

from oloproof.gate.metrics import Measurer
from oloproof.gate.moves import direction_of
from oloproof.gate.rule_kinds import RULE_KINDS, compares
from oloproof.gate.rules import (
    UNSETTLED,
    effect_of,
    leans_to_fail,
    overlaps,
    weigh_evidence,
    weigh_whole_run,
)
from oloproof.gate.sample_size import MIN_BASELINE_ROUNDS
from oloproof.model.policy import Policy, Rule, Scope
from oloproof.model.result import Bounds, Decision, Measures
from oloproof.model.run import Metric, Run

_COLLAPSE, _SURE_COLLAPSE = 0.25, 0.1
"""A slice has collapsed if it lost this share of the range, and surely lost the second."""


def weigh_each_slice(rule: Rule, measurer: Measurer) -> Decision:
    """Weigh a `for_each` rule. It blocks only when some slice is shown to fail."""
    # The whole suite shows whatever stops any slice from being decided, such as a lost baseline.
    whole = weigh_whole_run(replace(narrowed(None, rule, measurer), block_on=()), measurer)
    found = sorted(slice_decisions(rule, measurer), key=_how_well)
    failing = [d for d in found if d.state == "FAIL"]
    unsettled = [d for d in found if d.state == UNSETTLED]
    if compares(rule) and _was_cut_short(measurer.runs.baseline):
        unsettled = [replace(d, budget_spent=True) if overlaps(d) else d for d in unsettled]
    lacking = [d for d in unsettled if _hides_a_failure(d)]

    def outcome(decision: Decision, blocking: list[Decision]) -> Decision:
        others = [d for d in unsettled if d not in blocking]
        return replace(
            decision, rule=rule, failing_slices=_names(blocking), unsettled_slices=_names(others)
        )

    if failing and "FAIL" in rule.block_on:
        return outcome(replace(failing[0], reason="slice_fails"), failing)
    # Some slice must fail if the whole does, even when each is too small to show it.
    whole_fails = whole.state == "FAIL" and not RULE_KINDS[rule.kind].counts
    if whole_fails and "FAIL" in rule.block_on:
        return outcome(replace(whole, effect="block"), [])
    if lacking and not (whole.effect == "block" and whole.state == UNSETTLED):
        return outcome(replace(lacking[0], effect="block"), lacking)
    if whole.effect == "block":
        return replace(whole, rule=rule)
    if failing:
        return outcome(replace(failing[0], reason="slice_fails"), failing)
    if whole_fails:
        return outcome(replace(whole, effect=effect_of(rule, "FAIL")), [])
    if whole.reason in ("evaluator_not_validated", "latency_not_comparable"):
        return replace(whole, rule=rule, effect=effect_of(rule, UNSETTLED))
    passed = replace(whole, state="PASS", reason="no_slice_fails", effect="allow", count=None)
    return outcome(passed, [])


def slice_decisions(rule: Rule, measurer: Measurer) -> Iterator[Decision]:
    """Weigh the rule on each slice that has cases to decide it by."""
    assert rule.for_each
    for value in measurer.runs.slice_values(rule.for_each):
        cases = measurer.included(rule.metric, (rule.for_each, value))
        if (cases & measurer.runs.in_baseline if compares(rule) else cases).any():
            yield weigh_evidence(narrowed((rule.for_each, value), rule, measurer), measurer)


def narrowed(scope: Scope, rule: Rule, measurer: Measurer) -> Rule:
    """Narrow a `for_each` rule to one slice, or to the whole, at its share of the error."""
    tests = len(measurer.runs.slice_values(rule.for_each or "")) + 1
    inference = replace(rule.inference, confidence=1 - (1 - rule.inference.confidence) / tests)
    return replace(rule, for_each=None, scope=scope, inference=inference)


def _was_cut_short(baseline: Run | None) -> bool:
    """Whether a baseline's budget ended it before the rounds that any comparison may count on."""
    return bool(baseline and baseline.budget_spent and baseline.replicates < MIN_BASELINE_ROUNDS)


def _hides_a_failure(decision: Decision) -> bool:
    """Whether an unsettled slice lacks evidence, rather than being too small to tell."""
    bounds = decision.bounds
    if decision.budget_spent and bounds and (bounds.missing or leans_to_fail(decision)):
        return True
    if decision.reason == "too_many_missing" and bounds:
        # In a slice of ten cases, one passing error is already over the usual allowance.
        return bounds.missing + getattr(bounds, "baseline_missing", 0) > 1
    lacks_calls = RULE_KINDS[decision.rule.kind].counts and decision.count is not None
    return lacks_calls or decision.reason in ("no_observations", "too_many_missing")


def _how_well(decision: Decision) -> float:
    if decision.count is not None:
        return -decision.count
    estimate = (decision.bounds and decision.bounds.estimate) or 0.0
    if decision.rule.kind == "equivalence":
        return -abs(estimate)
    return -estimate if decision.rule.lower_is_better else estimate


def _names(decisions: list[Decision]) -> tuple[str, ...]:
    return tuple("=".join(decision.rule.scope or ()) for decision in decisions)


def measure_slices(
    measurer: Measurer, policy: Policy
) -> tuple[dict[str, Measures], tuple[tuple[str, str], ...]]:
    """Measure every slice, worst first, and name the metrics and slices that collapsed."""
    run = measurer.runs.run
    scopes = sorted({scope for record in run.cases for scope in record.slices.items()})
    measured = {"=".join(scope): measurer.measures(policy, scope) for scope in scopes}
    directed = [
        (metric, direction)
        for metric in run.metrics
        if metric.kind != "quantile" and (direction := direction_of(metric, policy))
    ]
    worst: dict[str, float] = {}
    collapses = []
    for name, measures in measured.items():
        figures = measures.differences if measurer.runs.baseline else measures.metrics
        for metric, direction in directed:
            if (bounds := figures.get(metric.id)) and bounds.estimate is not None:
                estimate, at_best = _as_shares(bounds, metric, direction)
                worst[name] = min(worst.get(name, estimate), estimate)
                fell = estimate <= -_COLLAPSE and at_best < -_SURE_COLLAPSE
                if fell and measurer.runs.baseline:
                    collapses.append((estimate, metric.id, name))
    ordered = sorted(measured, key=lambda name: worst.get(name, float("inf")))
    return {n: measured[n] for n in ordered}, tuple((m, n) for _, m, n in sorted(collapses))


def _as_shares(bounds: Bounds, metric: Metric, direction: int) -> tuple[float, float]:
    """The estimate and the best end of its interval as shares of the range. Higher is better."""
    span = 1 if getattr(bounds, "relative", False) else metric.span
    at_best = bounds.upper if direction > 0 else bounds.lower
    return direction * (bounds.estimate or 0) / span, direction * at_best / span
