"""How far a judge agrees with people, and how a rule allows for its bias.

A unit counts once, and as right only if the judge was right on all its labelled outputs. So
labelling further runs of the same cases can expose a judge but never dilute its mistakes.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from msgspec.structs import replace

from oloproof import stats
from oloproof.gate.metrics import Measured, Measurer
from oloproof.model.policy import Rule
from oloproof.model.result import Estimate
from oloproof.model.run import Change, Metric
from oloproof.model.validation import (
    CHANCE,
    MIN_AGREEMENT,
    Agreement,
    Bias,
    Confusion,
    LabelledVerdict,
    Share,
    Validation,
)
from oloproof.stats import Interval

_PRACTICAL_LABELS = 5000


def agreement_of(validation: Validation, required: float) -> Agreement:
    rows = validation.comparisons
    shares = _shares(rows)
    accepted = _enough(shares, required)
    return Agreement(
        _confusion(rows),
        *shares,
        bias=bias_of(validation),
        required=required,
        accepted=accepted,
        more_labels=0 if accepted else _more_labels(shares, required),
    )


def is_validated(validation: Validation | None, required: float) -> bool:
    return validation is not None and _enough(_shares(validation.comparisons), required)


def flatters(new: Agreement, old: Agreement) -> bool:
    """Whether any rule could be easier to pass with `new`."""
    return new.accepted and (
        not old.accepted
        or new.overall.lower > old.overall.lower
        or max(new.bias.most, 0) < old.bias.most
        or min(new.bias.least, 0) > old.bias.least
        or new.bias.upper < old.bias.upper
        or new.bias.lower > old.bias.lower
    )


def bias_of(validation: Validation, confidence: float = 0.95) -> Bias:
    """Whatever is unknown counts at its worst for each end."""
    units = _by_unit(validation.comparisons)
    if not units:
        return Bias(-1, 1, -1, 1)
    least = Counter(min(int(r.verdict is True) - (r.label is not False) for r in u) for u in units)
    most = Counter(max(int(r.verdict is not False) - (r.label is True) for r in u) for u in units)
    n = len(units)
    return Bias(
        (least[1] - least[-1]) / n,
        (most[1] - most[-1]) / n,
        stats.paired_rate_interval(least[1], least[-1], n, confidence=confidence).lower,
        stats.paired_rate_interval(most[1], most[-1], n, confidence=confidence).upper,
    )


def _by_unit(rows: Iterable[LabelledVerdict]) -> list[list[LabelledVerdict]]:
    units: dict[str, list[LabelledVerdict]] = defaultdict(list)
    for row in rows:
        units[row.unit].append(row)
    return list(units.values())


def _shares(rows: Sequence[LabelledVerdict]) -> tuple[Share, Share, Share]:
    """Overall, on passes and on failures. A skipped label is taken to contradict the judge."""

    def share(chosen: Iterable[LabelledVerdict]) -> Share:
        units = _by_unit(chosen)
        right = sum(all(r.label is not None and r.label == r.verdict for r in u) for u in units)
        return _share(right, len(units))

    def label(row: LabelledVerdict) -> bool:
        return not row.verdict if row.label is None else row.label

    return share(rows), share(filter(label, rows)), share(r for r in rows if not label(r))


def _share(right: int, total: int) -> Share:
    lower, upper = stats.rate_interval(right, total) if total else (0.0, 1.0)
    return Share(right, total, lower, upper)


def _enough(shares: Sequence[Share], required: float) -> bool:
    overall, on_passes, on_failures = shares
    return overall.lower >= required and min(on_passes.lower, on_failures.lower) > CHANCE


def _more_labels(shares: Sequence[Share], required: float) -> int | None:
    seen = total = shares[0].total
    while 0 < total < seen + _PRACTICAL_LABELS:
        total += max(1, total // 25)
        # Counts round down, so that the estimate does not promise too much.
        grown = [_share(s.right * total // seen, s.total * total // seen) for s in shares]
        if _enough(grown, required):
            return total - seen
    return None


def _confusion(rows: Sequence[LabelledVerdict]) -> Confusion:
    cells = Counter((row.label, row.verdict) for row in rows)
    known = cells[True, True], cells[False, False], cells[False, True], cells[True, False]
    return Confusion(*known, unknown=len(rows) - sum(known))


def may_decide(rule: Rule, metric: Metric) -> bool:
    return not metric.judged or is_validated(metric.validation, rule.min_judge_agreement)


def judged_level(rule: Rule, measurer: Measurer) -> tuple[Measured[Estimate], float]:
    """Bound a validated judge's metric for `rule`, and say how far its bias moved the bounds."""
    metric, inference = measurer.table.metrics[rule.metric], rule.inference
    assert metric.validation
    if rule.judge_bias == "interval":
        # Two intervals are combined, so each may use half of the allowed error.
        inference = replace(inference, confidence=(1 + inference.confidence) / 2)
    bias = bias_of(metric.validation, inference.confidence)
    # A bias against the rule is never credited to it.
    off = min(bias.least, 0.0) if rule.lower_is_better else max(bias.most, 0.0)
    off_lower, off_upper = off, off
    if rule.judge_bias == "interval":
        off_lower, off_upper = max(bias.upper, off), min(bias.lower, off)
    level = measurer.level(rule.metric, rule.scope, inference)

    def at_scale(scale: float) -> Interval:
        lower, upper = level.at_scale(scale)
        return Interval(_rate(lower - off_lower), _rate(upper - off_upper))

    seen, (lower, upper) = level.bounds.estimate, at_scale(1)
    bounds = replace(
        level.bounds,
        estimate=None if seen is None else _rate(seen - off),
        lower=lower,
        upper=upper,
        confidence=rule.inference.confidence,
    )
    allowance = -off_upper if rule.lower_is_better else off_lower
    return Measured(bounds, at_scale, level.cases), abs(allowance)


def _rate(value: float) -> float:
    return min(max(value, 0.0), 1.0)


def validation_change(before: Metric, after: Metric, gated: bool) -> Iterator[Change]:
    """A first validation is free. One that now flatters the same judge needs a second look."""
    if not (before.validation and after.validation):
        action: Literal["added", "removed"] = "added" if after.validation else "removed"
        yield Change("validation", before.id, action, gated and action == "removed")
    elif set(before.validation.comparisons) != set(after.validation.comparisons):
        old, new = (agreement_of(v, MIN_AGREEMENT) for v in (before.validation, after.validation))
        counts = " → ".join(f"{a.overall.right} of {a.overall.total}" for a in (old, new))
        weakens = gated and flatters(new, old)
        yield Change("validation", before.id, "edited", weakens, f"labels agreed with: {counts}")
