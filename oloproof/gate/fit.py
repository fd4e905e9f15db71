"""Check that a policy's rules make sense for the metrics they name."""

from oloproof.gate.kinds import RULE_KINDS, compares
from oloproof.model.errors import ConfigError, suggest
from oloproof.model.policy import Policy, Rule
from oloproof.model.run import LATENCY, Metric, Outline


def check_rules(policy: Policy, outline: Outline) -> None:
    metrics = {metric.id: metric for metric in outline.metrics}
    for rule in policy.rules:
        if rule.metric in metrics:
            metric = metrics[rule.metric]
            problem = (
                _misfit(rule, metric)
                or _backwards(rule, metrics.get(metric.source, metric))
                or _empty_scope(rule, outline)
            )
        else:
            problem = f"unknown metric `{rule.metric}`. {suggest(rule.metric, metrics, 'metrics')}"
            if rule.metric == LATENCY:
                problem += " Declare a quantile or a mean of it under `metrics` in the suite."
        if problem:
            raise ConfigError(f"{rule.place}: rule `{rule.id}`: {problem}")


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
    if "direction" in kind.allows and rule.direction is None and not metric.graded:
        return (
            f"say which way `{metric.id}` is better: `direction: max` when lower is better, "
            "`direction: min` when higher is."
        )
    if metric.kind == "quantile":
        return None
    limits = [(key, getattr(rule, key), metric.low, metric.high) for key in ("min", "max")]
    if rule.margin is not None and rule.margin >= metric.high - metric.low:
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


def _empty_scope(rule: Rule, outline: Outline) -> str | None:
    if rule.scope is None:
        return None
    key, value = rule.scope
    values = {record.slice_value(key) for record in outline.cases}
    if value in values:
        return None
    known = sorted(filter(None, values))
    return f"no case has `metadata.{key}` = `{value}`. {suggest(value, known, 'values')}"
