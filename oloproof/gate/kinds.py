"""The rule kinds. Each turns the bounds on its quantity into a state and a reason."""

from collections.abc import Callable
from typing import NamedTuple

from oloproof.model.policy import Rule, State

Ruling = tuple[State, str]


class RuleKind(NamedTuple):
    decide: Callable[[Rule, float, float], Ruling]
    needs: tuple[str, ...] = ()
    """Exactly one of these must be given."""
    allows: tuple[str, ...] = ()
    compares: bool = False
    counts: bool = False
    """The bounds are numbers of cases: those known to be bad, and those that could be."""

    @property
    def fields(self) -> tuple[str, ...]:
        return self.needs + self.allows


def _ruling(passes: bool, fails: bool, *reasons: str) -> Ruling:
    if passes or fails:
        return ("PASS", reasons[0]) if passes else ("FAIL", reasons[1])
    return "INSUFFICIENT_EVIDENCE", reasons[2]


def _as_gain(rule: Rule, lower: float, upper: float) -> tuple[float, float]:
    return (-upper, -lower) if rule.lower_is_better else (lower, upper)


def _threshold(rule: Rule, lower: float, upper: float) -> Ruling:
    overlaps = "interval_overlaps_threshold"
    if rule.min is not None:
        reasons = "lower_bound_meets_minimum", "upper_bound_below_minimum", overlaps
        return _ruling(lower >= rule.min, upper < rule.min, *reasons)
    assert rule.max is not None
    reasons = "upper_bound_meets_maximum", "lower_bound_above_maximum", overlaps
    return _ruling(upper <= rule.max, lower > rule.max, *reasons)


def _superiority(rule: Rule, lower: float, upper: float) -> Ruling:
    worst, best = _as_gain(rule, lower, upper)
    reasons = "difference_above_zero", "difference_below_zero", "interval_overlaps_zero"
    return _ruling(worst > 0, best < 0, *reasons)


def _non_inferiority(rule: Rule, lower: float, upper: float) -> Ruling:
    assert rule.margin is not None
    worst, best = _as_gain(rule, lower, upper)
    reasons = "lower_bound_above_margin", "upper_bound_below_margin", "interval_overlaps_margin"
    return _ruling(worst > -rule.margin, best < -rule.margin, *reasons)


def _equivalence(rule: Rule, lower: float, upper: float) -> Ruling:
    assert rule.margin is not None
    within = -rule.margin < lower and upper < rule.margin
    outside = upper < -rule.margin or lower > rule.margin
    reasons = "interval_within_margins", "interval_outside_margins", "interval_overlaps_margins"
    return _ruling(within, outside, *reasons)


def _observed_count(rule: Rule, known: float, possible: float) -> Ruling:
    assert rule.max_failures is not None
    reasons = "observed_failures_within_limit", "observed_failures_exceed_limit", COULD_CHANGE
    return _ruling(possible <= rule.max_failures, known > rule.max_failures, *reasons)


def _regression_count(rule: Rule, known: float, possible: float) -> Ruling:
    assert rule.max_regressions is not None
    reasons = "regressions_within_limit", "regressions_exceed_limit", COULD_CHANGE
    return _ruling(possible <= rule.max_regressions, known > rule.max_regressions, *reasons)


COULD_CHANGE = "missing_could_change_outcome"

RULE_KINDS = {
    "interval_threshold": RuleKind(_threshold, needs=("min", "max")),
    "observed_count": RuleKind(_observed_count, needs=("max_failures",), counts=True),
    "superiority": RuleKind(_superiority, allows=("direction",), compares=True),
    "non_inferiority": RuleKind(_non_inferiority, ("margin",), ("direction",), compares=True),
    "equivalence": RuleKind(_equivalence, needs=("margin",), compares=True),
    "regression_count": RuleKind(
        _regression_count, needs=("max_regressions",), compares=True, counts=True
    ),
}


def compares(rule: Rule) -> bool:
    """Also takes the rule that the gate adds for a weakened suite, which has no listed kind."""
    return rule.kind in RULE_KINDS and RULE_KINDS[rule.kind].compares
