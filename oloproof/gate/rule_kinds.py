"""The kinds of rule, and the checks that a rule fits its metric."""

from collections.abc import Callable
from typing import NamedTuple

from oloproof.model.errors import ConfigError, suggest
from oloproof.model.policy import Policy, Rule, State, slice_name
from oloproof.model.run import LATENCY, Metric, SuiteDefinition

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
    assert rule.either_margin is not None
    worst, best = _as_gain(rule, lower, upper)
    reasons = "lower_bound_above_margin", "upper_bound_below_margin", "interval_overlaps_margin"
    return _ruling(worst > -rule.either_margin, best < -rule.either_margin, *reasons)


def _no_regression(rule: Rule, lower: float, upper: float) -> Ruling:
    assert rule.either_margin is not None
    worst, best = _as_gain(rule, lower, upper)
    reasons = "lower_bound_above_margin", "difference_below_zero", "interval_overlaps_margin"
    return _ruling(worst > -rule.either_margin, best < 0, *reasons)


def _equivalence(rule: Rule, lower: float, upper: float) -> Ruling:
    assert rule.either_margin is not None
    within = -rule.either_margin < lower and upper < rule.either_margin
    outside = upper < -rule.either_margin or lower > rule.either_margin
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


METRICS_WITH_ROUNDS = ("rate", "score", "quantile", "preference")
"""The kinds of metric whose intervals can speak of the listed cases."""
_HAVE_RATIOS = ("rate", "score", "quantile")
_MARGINS = ("margin", "relative_margin")
COULD_CHANGE = "missing_could_change_outcome"

RULE_KINDS = {
    "interval_threshold": RuleKind(_threshold, needs=("min", "max")),
    "observed_count": RuleKind(_observed_count, needs=("max_failures",), counts=True),
    "superiority": RuleKind(_superiority, allows=("direction",), compares=True),
    "non_inferiority": RuleKind(_non_inferiority, _MARGINS, ("direction",), compares=True),
    "no_regression": RuleKind(_no_regression, _MARGINS, ("direction",), compares=True),
    "equivalence": RuleKind(_equivalence, needs=_MARGINS, compares=True),
    "regression_count": RuleKind(
        _regression_count, needs=("max_regressions",), compares=True, counts=True
    ),
}


def compares(rule: Rule) -> bool:
    """Also takes the rule that the gate adds for a weakened suite, which has no listed kind."""
    return rule.kind in RULE_KINDS and RULE_KINDS[rule.kind].compares


def check_rules(policy: Policy, outline: SuiteDefinition) -> None:
    metrics = {metric.id: metric for metric in outline.metrics}
    for rule in policy.rules:
        if rule.metric in metrics:
            metric = metrics[rule.metric]
            problem = _misfit(rule, metric) or _backwards(rule, metrics.get(metric.source, metric))
        else:
            problem = f"unknown metric `{rule.metric}`. {suggest(rule.metric, metrics, 'metrics')}"
            if rule.metric == LATENCY:
                problem += " Declare a quantile or a mean of it under `metrics` in the suite."
        if problem:
            raise ConfigError(f"{rule.place}: rule `{rule.id}`: {problem}")
        _check_scope(rule, outline)


def require_applicable_rule(policy: Policy, has_baseline: bool) -> None:
    if policy.rules and not has_baseline and all(map(compares, policy.rules)):
        raise ConfigError(
            f"{policy.rules[0].place}: no rule applies, because each compares with a baseline "
            "and there is none. Pass --baseline RUN, add a rule on the run itself, or record "
            "a baseline with --out FILE."
        )


def _misfit(rule: Rule, metric: Metric) -> str | None:
    kind = RULE_KINDS[rule.kind]
    if kind.counts and metric.kind != "rate":
        return f"{rule.kind} counts failed cases, and `{metric.id}` is a number. Use another kind."
    if metric.kind == "preference" and not kind.compares:
        return f"`{metric.id}` is a difference from the baseline. Use a rule that compares."
    if rule.inference.about == "these_cases" and metric.kind not in METRICS_WITH_ROUNDS:
        return f"`{metric.id}` has no interval for the listed cases alone. Remove `about`."
    if rule.against == "best" and not metric.can_have_mark:
        return f"`{metric.id}` cannot be compared with an older run. Remove `against`."
    if rule.relative_margin and (metric.low < 0 or metric.kind not in _HAVE_RATIOS):
        return f"`{metric.id}` has no ratio to take a share of. Use `margin`."
    if "direction" in kind.allows and rule.direction is None and not metric.graded:
        return (
            f"say which way `{metric.id}` is better: `direction: max` when lower is better, "
            "`direction: min` when higher is."
        )
    if metric.kind == "quantile":
        return None
    limits = [(key, getattr(rule, key), metric.low, metric.high) for key in ("min", "max")]
    if rule.margin is not None and rule.margin >= metric.span:
        limits.append(("margin", rule.margin, 0, 0))
    for key, value, low, high in limits:
        if value is not None and not low <= value <= high:
            likely = (
                f" Did you mean {value / 100:g}?" if metric.high == 1 and 0 < value <= 100 else ""
            )
            return (
                f"`{key}: {value:g}` does not fit `{metric.id}`, which runs from "
                f"{metric.low:g} to {metric.high:g}.{likely}"
            )
    return None


def _backwards(rule: Rule, source: Metric) -> str | None:
    """The default direction would pass a rise in an error rate as a gain."""
    if source.lower_is_better and not rule.lower_is_better and rule.kind != "equivalence":
        remedy = "Add `direction: max`" if compares(rule) else "Use `max`"
        return f"lower is better for `{rule.metric}`. {remedy}."
    return None


def _check_scope(rule: Rule, outline: SuiteDefinition) -> None:
    if rule.for_each and all(record.slice_value(rule.for_each) is None for record in outline.cases):
        raise ConfigError(
            f"{rule.place}: rule `{rule.id}`: no case has `{slice_name(rule.for_each)}`. Check it."
        )
    if rule.scope is None:
        return
    key, value = rule.scope
    values = {record.slice_value(key) for record in outline.cases}
    if value not in values:
        problem = f"{rule.place}: rule `{rule.id}`: no case has `{slice_name(key)}` = `{value}`."
        remedy = suggest(value, sorted(filter(None, values)), "values")
        public = f"{problem} Run `oloproof check` to see the values that exist."
        raise ConfigError(f"{problem} {remedy}", public)
