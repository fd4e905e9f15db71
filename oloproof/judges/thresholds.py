"""Bound a judged metric by what people would have said, for a threshold to be decided on.

People's mean is the judge's mean minus its bias. The run gives an interval for the first and the
labels one for the second, and their margins are added in quadrature (Zou and Donner 2008,
"Construction of confidence limits about effect measures", Statistics in Medicine 27). That is
conservative here, because a sample that overstates the judge's mean overstates its bias too.

Splitting the labels by the judge's verdict would assume that a pass is as often right in every
run. That fails exactly when the system regresses, so the bias is instead allowed to grow with the
fall since the labelled run.

Only judges whose labels looked good get this far, so the labels' interval is drawn at a fraction
of the allowed error. `make audit` measures the error among validated judges.
"""

import math

from msgspec.structs import replace

from oloproof.gate.columns import PairedRuns
from oloproof.gate.metrics import Measured, Measurer
from oloproof.judges.agreement import bias_of, error_shares, mean_verdict
from oloproof.judges.files import unit_of
from oloproof.model.policy import Rule
from oloproof.model.result import Estimate
from oloproof.model.validation import CHANCE, Share, Validation
from oloproof.stats import Interval

_LABELS_SHARE_OF_ERROR = 1 / 5


def judged_level(rule: Rule, measurer: Measurer) -> tuple[Measured[Estimate], float]:
    """Bound a validated judge's metric for `rule`, and say how far its bias moved the bounds."""
    metric, confidence = measurer.runs.metrics[rule.metric], rule.inference.confidence
    judged = measurer.level(rule.metric, rule.scope, rule.inference)
    validation, seen = metric.validation, judged.bounds.estimate
    if validation is None or seen is None:
        return judged, 0.0
    # Passing needs the labels of the rule's own slice, where the judge may err more. Failing does
    # not, or a slice with few labels could never be shown to fail.
    own = _within_scope(validation, rule, measurer)
    inference = replace(rule.inference, confidence=confidence_for_cases(confidence))
    bias = bias_of(validation, confidence)
    in_favour = min(bias.least, 0.0) if rule.lower_is_better else max(bias.most, 0.0)

    def at_scale(scale: float) -> Interval:
        if rule.judge_bias == "estimate":
            lower, upper = (end - in_favour for end in judged.at_scale(scale))
        else:
            strict, lenient = (people_s(labels, scale) for labels in (own, validation))
            lower = (lenient if rule.lower_is_better else strict).lower
            upper = (strict if rule.lower_is_better else lenient).upper
        return Interval(clip(lower), clip(upper))

    def people_s(labels: Validation, scale: float) -> Interval:
        if metric.quantile:
            return _quantile_by_labels(rule, measurer, labels, scale)
        level = measurer.level(rule.metric, rule.scope, inference).at_scale(scale)
        return mean_by_labels(labels, seen, level, confidence, complete=not judged.bounds.missing)

    def clip(value: float) -> float:
        return min(max(value, validation.low), validation.high)

    lower, upper = at_scale(1)
    estimate = min(max(seen - in_favour, lower), upper)
    bounds = replace(judged.bounds, estimate=estimate, lower=lower, upper=upper)
    if rule.lower_is_better:
        allowance = upper - clip(judged.bounds.upper)
    else:
        allowance = clip(judged.bounds.lower) - lower
    if rule.judge_bias == "estimate":
        allowance = abs(in_favour)
    return judged._replace(bounds=bounds, at_scale=at_scale), max(allowance, 0.0)


def confidence_for_cases(confidence: float) -> float:
    return 1 - (1 - confidence) * (1 - _LABELS_SHARE_OF_ERROR)


def _confidence_for_labels(confidence: float) -> float:
    return 1 - (1 - confidence) * _LABELS_SHARE_OF_ERROR


def _within_scope(validation: Validation, rule: Rule, measurer: Measurer) -> Validation:
    if rule.scope is None:
        return validation
    cases = zip(measurer.runs.run.cases, measurer.within(rule.scope), strict=True)
    units = {unit_of(record.id, record.group_id) for record, inside in cases if inside}
    return replace(
        validation, comparisons=tuple(r for r in validation.comparisons if r.unit in units)
    )


def mean_by_labels(
    validation: Validation, seen: float, level: Interval, confidence: float, complete: bool = True
) -> Interval:
    """The interval for people's mean, where the judge's is `seen`, with the interval `level`.

    It always holds the judge's own interval: a bias against a rule is never credited to it. If
    the run is not `complete`, part of `level` is not chance, and the margins are simply added.
    """
    bias = bias_of(validation, _confidence_for_labels(confidence))
    labelled = mean_verdict(validation.comparisons)
    fall = 0.0 if labelled is None else labelled - seen
    passes, failures = error_shares(validation)

    def margin(of_level: float, of_bias: float, move: float, unseen: float) -> float:
        """The margin on one side, toward which the judge's mean has moved by `move`."""
        move = max(move, 0.0)
        of_level += unseen * min(move, of_level)  # The size of the move is uncertain too.
        return unseen * move + (math.hypot(of_level, of_bias) if complete else of_level + of_bias)

    unseen_fall, unseen_rise = (
        _unseen(validation, failures, passes),
        _unseen(validation, passes, failures),
    )
    below = margin(seen - level.lower, bias.upper - bias.most, fall, unseen_fall)
    above = margin(level.upper - seen, bias.least - bias.lower, -fall, unseen_rise)
    return Interval(
        min(seen - bias.most - below, level.lower), max(seen - bias.least + above, level.upper)
    )


def _unseen(validation: Validation, growing: Share, shrinking: Share) -> float:
    """How much further people's mean may have moved, for each point that the judge's has.

    A judge that misses a fifth of the failures shows only four fifths of a fall since the labelled
    run. Its misses are taken at their upper bound, up to the half that a validation allows.
    """
    missed = CHANCE
    if validation.kind == "rate":
        missed = min(CHANCE, (1 - growing.lower) + (1 - (shrinking.estimate or 0)))
    return missed / (1 - missed)


def _quantile_by_labels(
    rule: Rule, measurer: Measurer, validation: Validation, scale: float
) -> Interval:
    """Bound people's quantile by two of the judge's, which lie as far out as it may misplace cases.

    If the judge overrates at most a tenth of the outputs, people's median is at least the judge's
    40th percentile.
    """
    run, metric = measurer.runs.run, measurer.runs.metrics[rule.metric]
    confidence, chosen = rule.inference.confidence, measurer.within(rule.scope)
    inference = replace(rule.inference, confidence=confidence_for_cases(confidence))
    assert metric.quantile

    def judged(quantile: float) -> Interval:
        if not 0 < quantile < 1:
            return Interval(-math.inf, math.inf)
        moved = replace(run, metrics=(replace(metric, quantile=quantile),))
        return (
            Measurer(PairedRuns(moved, None), chosen)
            .level(metric.id, None, inference)
            .at_scale(scale)
        )

    def misplaced(sign: int) -> float:
        """The upper bound of the share of outputs that the judge overrates, or underrates."""
        rows = tuple(
            replace(
                row,
                label=False,
                verdict=row.label is None
                or row.verdict is None
                or sign * (row.verdict - row.label) > 0,
            )
            for row in validation.comparisons
        )
        return bias_of(Validation(rows), _confidence_for_labels(confidence)).upper

    quantile = metric.quantile
    return Interval(judged(quantile - misplaced(1)).lower, judged(quantile + misplaced(-1)).upper)
