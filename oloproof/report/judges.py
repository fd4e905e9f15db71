"""What a report says about model judges."""

from typing import Any

import msgspec

from oloproof.model.labels import Agreement
from oloproof.model.result import Decision, Result
from oloproof.model.run import Metric
from oloproof.report.figures import Figures, counted
from oloproof.report.tokens import tokens_text, tokens_used
from oloproof.report.validation import bias_text, share_text, shortfall
from oloproof.report.wording import Quote, metric_of


def judge_badge(result: Result, metric_id: str) -> str:
    """A few words to stand beside a judged metric's name. They hold no user text."""
    if not metric_of(result, metric_id).judged:
        return ""
    if (agreement := result.judges.get(metric_id)) is None:
        return "judge not validated"
    agrees = f"agrees with {agreement.overall.right} of {agreement.overall.total} labels"
    return f"judge {agrees}" if agreement.accepted else f"judge not validated: {agrees}"


def judge_notes(result: Result, quote: Quote) -> list[str]:
    notes = [
        _standing(metric, result.judges.get(metric.id), quote)
        for metric in result.run.metrics
        if metric.judged
    ]
    notes += [_allowance(d, result, quote) for d in result.decisions if d.bias_allowance]
    if used := tokens_used(result.run):
        notes.append(tokens_text(used))
    return notes


def judges_json(result: Result) -> dict[str, Any]:
    """The keys that judges add to the JSON result."""
    judged = [metric.id for metric in result.run.metrics if metric.judged]
    return {
        "judges": {name: msgspec.to_builtins(result.judges.get(name)) for name in judged},
        "tokens": tokens_used(result.run),
    }


def _standing(metric: Metric, agreement: Agreement | None, quote: Quote) -> str:
    judge = f"The judge of {quote(metric.id)}"
    if agreement is None or metric.validation is None:
        return f"{judge} has no validation for its current version."
    measured = f"agreement {share_text(agreement.overall)}, bias {bias_text(agreement.bias)}"
    left_out = metric.validation.uncompared
    rest = f" Not compared with it: {counted(left_out, 'label')}." if left_out else ""
    if agreement.accepted:
        return f"{judge} is validated: {measured}.{rest}"
    return f"{judge} is not validated: {measured}. {shortfall(agreement)}{rest}"


def _allowance(decision: Decision, result: Result, quote: Quote) -> str:
    assert decision.bounds
    rule, figures = decision.rule, Figures(metric_of(result, decision.rule.metric))
    moved = "adding" if rule.lower_is_better else "taking off"
    what = "largest plausible" if rule.judge_bias == "interval" else "measured"
    return (
        f"{quote(rule.id)} was decided on {figures.interval(decision.bounds)}, after {moved} "
        f"{decision.bias_allowance * 100:.1f} points: the judge's {what} bias in its favour."
    )
