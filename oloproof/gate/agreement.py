"""How far a judge agrees with people, and whether that earns it the right to decide.

A unit counts once, and as right only if the judge was right on all its labelled outputs. So
labelling further runs of the same cases can expose a judge but never dilute its mistakes.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from oloproof import stats
from oloproof.model.labels import (
    CHANCE,
    Agreement,
    Bias,
    Comparison,
    Confusion,
    Share,
    Validation,
)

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


def _by_unit(rows: Iterable[Comparison]) -> list[list[Comparison]]:
    units: dict[str, list[Comparison]] = defaultdict(list)
    for row in rows:
        units[row.unit].append(row)
    return list(units.values())


def _shares(rows: Sequence[Comparison]) -> tuple[Share, Share, Share]:
    """Overall, on passes and on failures. A skipped label is taken to contradict the judge."""

    def share(chosen: Iterable[Comparison]) -> Share:
        units = _by_unit(chosen)
        right = sum(all(r.label is not None and r.label == r.verdict for r in u) for u in units)
        return _share(right, len(units))

    def label(row: Comparison) -> bool:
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


def _confusion(rows: Sequence[Comparison]) -> Confusion:
    cells = Counter((row.label, row.verdict) for row in rows)
    known = cells[True, True], cells[False, False], cells[False, True], cells[True, False]
    return Confusion(*known, unknown=len(rows) - sum(known))
