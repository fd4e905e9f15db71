"""Say in plain words what a gate decided.

A user's text within a sentence is marked by `quote`.
"""

from collections.abc import Callable, Iterable

from oloproof.model.policy import Override, Rule
from oloproof.model.result import Decision, Difference, Result
from oloproof.model.run import LATENCY, Change, Metric
from oloproof.report.escape import quote
from oloproof.report.figures import Figures, counted, listing

Quote = Callable[[str], str]

_SEVERITY = ("FAIL", "MANUAL_REVIEW", "INSUFFICIENT_EVIDENCE", "PASS")
_FINDINGS = {
    "lower_bound_meets_minimum": "at least {limit}",
    "upper_bound_meets_maximum": "at most {limit}",
    "upper_bound_below_minimum": "below {limit}",
    "lower_bound_above_maximum": "above {limit}",
    "interval_overlaps_threshold": "may be {bad_side} {limit}",
    "observed_failures_within_limit": "{cases} failed{allowed}",
    "observed_failures_exceed_limit": "{cases} failed{allowed}",
    "regressions_within_limit": "{cases} broke{allowed}",
    "regressions_exceed_limit": "{cases} broke{allowed}",
    "missing_could_change_outcome": "its missing cases could break the limit",
    "difference_above_zero": "better",
    "difference_below_zero": "worse",
    "interval_overlaps_zero": "not shown to be better",
    "lower_bound_above_margin": "at most {margin} {worse}",
    "upper_bound_below_margin": "more than {margin} {worse}",
    "interval_overlaps_margin": "may be more than {margin} {worse}",
    "interval_within_margins": "moved by less than {margin}",
    "interval_outside_margins": "moved by more than {margin}",
    "interval_overlaps_margins": "may have moved by more than {margin}",
    "no_case_worse": "no case did worse than before",
    "no_observations": "nothing was observed",
    "no_baseline": "there is no baseline to compare with",
    "baseline_not_regradable": "the baseline cannot be graded as the suite now is",
    "baseline_outdated": "the baseline is older than the cases",
    "latency_not_comparable": "the two sides were not timed in the same job",
    "evaluator_not_validated": "its judge is not validated",
    "policy_requires_review": "the policy asks for a person's review",
    "suite_weakened": "this change weakens the suite or its policy",
    "value_outside_range": "a value is outside its declared range",
    "too_many_missing": "too many cases are missing",
    "budget_spent": "the budget ran out before it was settled",
    "break_not_confirmed": "a case may have broken, and the baseline has too few calls to tell",
    "fails_on_base_cases": "fails on the cases that the baseline has, whatever was added",
    "no_slice_fails": "no slice is shown to fail",
    "slice_fails": "fails on {slices}",
}
REASONS = tuple(_FINDINGS)
VERDICTS = {
    "ALLOW": "Allowed",
    "WARN": "Allowed, with a warning",
    "BLOCK": "Blocked",
    "UNDECIDED": "Nothing was decided",
}


def metric_of(result: Result, metric_id: str) -> Metric:
    return next(metric for metric in result.run.metrics if metric.id == metric_id)


def scope_of(rule: Rule) -> str:
    """The name of the rule's slice, which is empty for the whole suite."""
    return "=".join(rule.scope or ())


def subject(rule: Rule) -> str:
    return quote(rule.metric) + (f" where {quote(scope_of(rule))}" if rule.scope else "")


def finding(decision: Decision, result: Result) -> str:
    """What a rule found, as a phrase."""
    rule, bounds, template = decision.rule, decision.bounds, _FINDINGS[decision.reason]
    if not rule.metric:
        return template
    figures = Figures(metric_of(result, rule.metric))
    allowed, share = rule.max_failures or rule.max_regressions, rule.relative_margin
    slices = listing([quote(name) for name in decision.failing_slices], 3)
    found = template.format(
        limit=figures.level(rule.min if rule.min is not None else rule.max or 0),
        margin=figures.margin(rule.margin or 0) if share is None else f"{share * 100:.10g}%",
        worse="worse than its best" if rule.against == "best" else "worse",
        bad_side="above" if rule.lower_is_better else "below",
        cases=counted(decision.count, "case") if decision.count else "no case",
        allowed=f", {allowed or 'none'} allowed" if decision.count else "",
        slices=slices,
    )
    if is_loss(decision):
        found = f"a loss, {'but' if decision.state == 'PASS' else 'and'} {found}"
    if decision.failing_slices and decision.reason != "slice_fails":
        found += f" in {slices}"
    has_own_interval = (share is not None or rule.against == "best") and not rule.for_each
    measures = result.slices.get(scope_of(rule), result)
    if has_own_interval and bounds and bounds != measures.differences.get(rule.metric):
        found += f", at {figures.estimate(bounds)} {figures.interval(bounds)}"
    return f"{found}, by an unvalidated judge" if decision.unvalidated else found


def is_loss(decision: Decision) -> bool:
    """Whether a margin has not failed, although the whole interval is on the bad side of zero."""
    bounds = decision.bounds
    has_not_failed = decision.reason in ("lower_bound_above_margin", "interval_overlaps_margin")
    if not (bounds and has_not_failed):
        return False
    return bounds.lower > 0 if decision.rule.lower_is_better else bounds.upper < 0


def change_text(change: Change) -> str:
    detail = f" ({change.detail})" if change.detail else ""
    return f"{change.subject} {change.id} {change.action}{detail}"


def gravest_first(decisions: Iterable[Decision]) -> list[Decision]:
    return sorted(decisions, key=lambda decision: _SEVERITY.index(decision.state))


def concerns(result: Result) -> list[Decision]:
    """The decisions that block, or else those that warn, gravest first."""
    effect = "block" if result.exit_code else "warn"
    return gravest_first([decision for decision in result.decisions if decision.effect == effect])


def lower_is_better(result: Result, metric: Metric) -> bool:
    rules = (rule for rule in result.run.policy.rules if rule.metric == metric.id)
    by_nature = metric.lower_is_better or metric.source == LATENCY
    return by_nature or any(rule.lower_is_better for rule in rules)


def is_regression(decision: Decision) -> bool:
    return isinstance(decision.bounds, Difference) and decision.rule.kind != "equivalence"


def is_owed_to_earlier_changes(decision: Decision, result: Result) -> bool:
    """Whether a rule `against: best` is held back by a loss that the baseline already had."""
    rule, bounds = decision.rule, decision.bounds
    own = result.slices.get(scope_of(rule), result).differences.get(rule.metric)
    if rule.against != "best" or not (bounds and own):
        return False
    others = (d for d in result.decisions if d.rule.metric == rule.metric and d is not decision)
    if any(other.state == "FAIL" and other.rule.against != "best" for other in others):
        return False
    earlier_change = (bounds.estimate or 0) - (own.estimate or 0)
    return (-earlier_change if rule.lower_is_better else earlier_change) < -1e-9


def absent_baseline(result: Result) -> str | None:
    """The id of the baseline that the run remembers, if it was decided without it."""
    alignment = result.run.alignment
    return alignment.baseline_id if alignment and not result.baseline else None


def override_of(result: Result) -> Override | None:
    return next((decision.override for decision in result.decisions if decision.override), None)


def cause(result: Result) -> str:
    """Why the gate answered as it did, to follow a colon."""
    gravest = next(iter(concerns(result)), None)
    if result.run.status == "interrupted" and result.exit_code != 1:
        return "the run was interrupted"
    if result.run.outage and result.exit_code == 3:
        return "the system did not answer"
    if not result.exit_code and (override := override_of(result)):
        return f"overridden by {quote(override.by)}: {quote(override.reason)}"
    if absent_baseline(result) and (gravest is None or gravest.reason == "no_baseline"):
        return "its baseline is not at hand"
    if gravest is None:
        return _cause_without_concerns(result)
    if not gravest.rule.metric:
        return finding(gravest, result)
    if gravest.state == "MANUAL_REVIEW":
        return f"a person must review {subject(gravest.rule)}"
    if gravest.state != "FAIL":
        return f"not enough evidence on {subject(gravest.rule)}"
    failed = [decision for decision in concerns(result) if decision.state == "FAIL"]
    regressed = list(filter(is_regression, failed))
    names = list(dict.fromkeys(map(_what_failed, regressed or failed)))
    listed = " and ".join(names) if len(names) == 2 else listing(names, 1)
    if regressed and all(is_owed_to_earlier_changes(decision, result) for decision in regressed):
        return f"{listed} fell too far below its best"
    return f"{listed} {'regressed' if regressed else 'failed'}"


def _what_failed(decision: Decision) -> str:
    worst = decision.failing_slices[:1]
    return subject(decision.rule) + "".join(f" where {quote(name)}" for name in worst)


def _cause_without_concerns(result: Result) -> str:
    if result.exit_code:
        seen = any(level.observed for level in result.metrics.values())
        return _FINDINGS["too_many_missing" if seen else "no_observations"]
    if result.gate == "UNDECIDED" and result.undecided:
        return "every rule needs a baseline"
    if result.gate == "UNDECIDED":
        return "there is no policy (release.yaml or compare.yaml)"
    passed = sum(decision.state == "PASS" for decision in result.decisions)
    if passed == len(result.decisions):
        return {1: "its rule", 2: "both rules"}.get(passed, f"all {passed} rules") + " passed"
    accepted = any(decision.accepted_by for decision in result.decisions)
    return "the change was reviewed and accepted" if accepted else "no rule blocks"
