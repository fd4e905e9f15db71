"""How far a judge agrees with people, and whether that is enough for it to decide rules.

A unit counts once, and as right only if the judge was right on all its labelled outputs. So
labelling further runs of the same cases can expose a judge, but never dilute its mistakes.

A weighted output counts as that fraction of an observation. This undoes its greater chance of
being drawn, and makes an interval no narrower than leaving out the rest at random would.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np

from oloproof import stats
from oloproof.judges.files import standing
from oloproof.model.policy import Rule
from oloproof.model.run import Change, Metric
from oloproof.model.validation import (
    CHANCE,
    MIN_AGREEMENT,
    Agreement,
    Bias,
    Check,
    Confusion,
    Label,
    LabelledVerdict,
    Share,
    Validation,
    Value,
)

_PRACTICAL_LABELS = 5000
_PRACTICAL_KNOWN_BAD = 20
_MOST_CREDIT = 4
"""In a test against chance, a weighted output counts for up to this many times its weight."""


class _Tally(NamedTuple):
    """How many units the judge got right and wrong, by number and by weight."""

    right: int = 0
    wrong: int = 0
    right_weight: float = 0.0
    wrong_weight: float = 0.0

    @classmethod
    def of(cls, outcomes: Iterable[tuple[bool, float]]) -> "_Tally":
        weights: dict[bool, list[float]] = {True: [], False: []}
        for is_right, weight in outcomes:
            weights[is_right].append(weight)
        return cls(len(weights[True]), len(weights[False]), sum(weights[True]), sum(weights[False]))

    def grown(self, factor: float) -> "_Tally":
        """The same rates in a larger sample. Rounding is against the judge."""
        total, right = (
            int((self.right + self.wrong) * factor + 1e-9),
            int(self.right * factor + 1e-9),
        )
        wrong = total - right if self.wrong else 0
        return _Tally(
            right,
            wrong,
            self.right_weight * right / max(self.right, 1),
            self.wrong_weight * wrong / max(self.wrong, 1),
        )

    @property
    def share(self) -> Share:
        """The weighted rate, with Clopper and Pearson's interval."""
        right, total = self.right_weight, self.right_weight + self.wrong_weight
        return Share(
            self.right,
            self.right + self.wrong,
            lower=stats.rate.lowest_rate(right, total, 0.025),  # type: ignore[arg-type]
            upper=stats.rate.highest_rate(right, total, 0.025),  # type: ignore[arg-type]
            estimate=right / total if total else None,
        )


def agree(scale: Metric | Validation, one: Value | None, other: Value | None) -> bool:
    """Whether two values are within a quarter of the range. Only scores can differ and agree."""
    if one is None or other is None:
        return False
    return abs(one - other) <= (scale.high - scale.low) / 4 + 1e-9


def passes(scale: Metric | Validation, value: Value) -> bool:
    """Whether a value is in the upper half of its range."""
    return value >= (scale.low + scale.high) / 2


def people_agreement(metric: Metric, history: Iterable[Label]) -> Share:
    """Of the outputs that several people labelled, the share on which all of them agree."""
    labelled = standing(history).values()
    values = [[x.value for x in by.values() if x.value is not None] for by in labelled]
    return _Tally.of((agree(metric, min(v), max(v)), 1) for v in values if len(v) > 1).share


def _by_unit(rows: Iterable[LabelledVerdict]) -> list[list[LabelledVerdict]]:
    units: dict[str, list[LabelledVerdict]] = defaultdict(list)
    for row in rows:
        units[row.unit].append(row)
    return list(units.values())


def _worst_rows(validation: Validation, rows: Iterable[LabelledVerdict]) -> list[LabelledVerdict]:
    """For each unit, the output on which the judge did worst."""

    def badness(row: LabelledVerdict) -> tuple[bool, float]:
        wrong = not agree(validation, row.label, row.verdict)
        return wrong, row.weight if wrong else -row.weight

    return [max(unit, key=badness) for unit in _by_unit(rows)]


def _tally(validation: Validation, rows: Iterable[LabelledVerdict]) -> _Tally:
    worst = _worst_rows(validation, rows)
    return _Tally.of((agree(validation, row.label, row.verdict), row.weight) for row in worst)


def _on_side(validation: Validation, passing: bool) -> _Tally:
    """The judge's record on the labelled passes or failures. A skipped label contradicts it."""

    def labelled_a_pass(row: LabelledVerdict) -> bool:
        if row.label is None:
            return row.verdict is None or not passes(validation, row.verdict)
        return passes(validation, row.label)

    return _tally(validation, (r for r in validation.comparisons if labelled_a_pass(r) == passing))


def _on_distant_scores(validation: Validation) -> _Tally:
    """Pair the lowest label with the highest, and so on inward, while the two disagree.

    The judge is right about a pair if it puts at least half of people's gap between the two.
    """
    rows = _worst_rows(validation, validation.comparisons)
    ranked = sorted((row.label, row.key, row.verdict) for row in rows if row.label is not None)
    outcomes = []
    for (low, _, at_low), (high, _, at_high) in zip(ranked, reversed(ranked), strict=True):
        if high < low or agree(validation, low, high):
            break
        gap = 0.0 if at_low is None or at_high is None else at_high - at_low
        outcomes.append((gap >= (high - low) / 2, 1.0))
    return _Tally.of(outcomes)


class _Evidence(NamedTuple):
    """The judge's overall record, and its records on what a constant judge would get wrong."""

    overall: _Tally
    against_chance: dict[str, _Tally]
    """By title. Known-bad outputs add to the last."""
    known_bad: _Tally

    @classmethod
    def of(cls, validation: Validation) -> "_Evidence":
        rows = validation.comparisons
        if validation.kind == "score":
            tests = {"On far-apart scores": _on_distant_scores(validation)}
        elif validation.kind == "preference":
            decided = (row for row in rows if row.label != 0)
            tests = {"On labelled preferences": _tally(validation, decided)}
        else:
            tests = {
                "On labelled passes": _on_side(validation, passing=True),
                "On labelled failures": _on_side(validation, passing=False),
            }
        failed = (v is not None and not passes(validation, v) for v in validation.known_bad)
        return cls(_tally(validation, rows), tests, _Tally.of((right, 1) for right in failed))

    def checks(self, required: float) -> tuple[Check, ...]:
        overall = self.overall.share
        checks = [Check("Agreement", overall, required, overall.lower >= required)]
        for number, (title, tally) in enumerate(self.against_chance.items(), 1):
            known_bad = self.known_bad if number == len(self.against_chance) else _Tally()
            share = _against_chance(tally, known_bad)
            checks.append(Check(title, share, CHANCE, share.lower > CHANCE))
        return tuple(checks)

    def is_enough(self, required: float) -> bool:
        return all(check.met for check in self.checks(required))


def _against_chance(sampled: _Tally, known_bad: _Tally) -> Share:
    """Pool the sample with the known-bad outputs, which cannot outvote a sample that fails."""
    credit = min(sampled.right / sampled.right_weight, _MOST_CREDIT) if sampled.right else 1
    right, wrong = credit * sampled.right_weight, credit * sampled.wrong_weight
    helpful = known_bad.right if right > wrong or not sampled.wrong else 0
    counts = sampled.right + helpful, sampled.wrong + known_bad.wrong
    return _Tally(*counts, right + helpful, wrong + known_bad.wrong).share


def _more_labels(evidence: _Evidence, required: float) -> int | None:
    seen = total = evidence.overall.right + evidence.overall.wrong
    while 0 < total < seen + _PRACTICAL_LABELS:
        total += max(1, total // 25)
        tests = {title: t.grown(total / seen) for title, t in evidence.against_chance.items()}
        grown = _Evidence(evidence.overall.grown(total / seen), tests, evidence.known_bad)
        if grown.is_enough(required):
            return total - seen
    return None


def _more_known_bad(evidence: _Evidence, required: float) -> int | None:
    known = evidence.known_bad
    if known.wrong and known.wrong >= known.right:
        return None
    for more in range(1, _PRACTICAL_KNOWN_BAD + 1):
        grown = known._replace(right=known.right + more, right_weight=known.right + more)
        if evidence._replace(known_bad=grown).is_enough(required):
            return more
    return None


@lru_cache(maxsize=256)
def bias_of(validation: Validation, confidence: float = 0.95) -> Bias:
    """The judge's mean minus people's. Whatever is unknown counts at its worst for each end."""
    low, high = validation.low, validation.high
    units = _by_unit(validation.comparisons)
    if not units:
        return Bias(low - high, high - low, low - high, high - low)

    def end(for_judge: float, for_people: float, sign: int) -> tuple[float, stats.Interval]:
        """The estimate and interval, from each unit's most extreme error on the side of `sign`."""

        def error(row: LabelledVerdict) -> float:
            verdict = for_judge if row.verdict is None else row.verdict
            return verdict - (for_people if row.label is None else row.label)

        rows = [max(unit, key=lambda r: (sign * error(r) * r.weight, -r.weight)) for unit in units]
        weights = defaultdict[float, float](float)
        for row in rows:
            weights[error(row)] += row.weight
        binomial = validation.kind == "rate" and all(row.weight == 1 for row in rows)
        interval = _error_interval(tuple(sorted(weights.items())), high - low, binomial, confidence)
        return float(np.average(list(weights), weights=list(weights.values()))), interval

    (least, below), (most, above) = end(low, high, -1), end(high, low, 1)
    return Bias(least, most, below.lower, above.upper)


@lru_cache(maxsize=4096)
def _error_interval(
    weights: tuple[tuple[float, float], ...], span: float, binomial: bool, confidence: float
) -> stats.Interval:
    """The interval for the mean error, from the total weight of each size of error."""
    errors, counts = zip(*weights, strict=True)
    if not binomial:
        return stats.mean_interval(errors, -span, span, counts=counts, confidence=confidence)
    lenient, strict = (int(dict(weights).get(error, 0)) for error in (1, -1))
    return stats.paired_rate_interval(lenient, strict, int(sum(counts)), confidence=confidence)


def error_shares(validation: Validation) -> tuple[Share, Share]:
    """How often the judge agrees on all passing outputs and on all failing ones, by the sample."""
    return _on_side(validation, passing=True).share, _on_side(validation, passing=False).share


def _slope(validation: Validation) -> float | None:
    """The weighted least-squares slope of verdicts on labels.

    For passes and failures it is sensitivity plus specificity minus one.
    """
    rows = [(r.label, r.verdict, r.weight) for r in validation.comparisons]
    known = np.array([row for row in rows if None not in row], dtype=float).reshape(-1, 3)
    labels, verdicts, weights = known.T
    if validation.kind != "preference" and len(known):
        labels = labels - np.average(labels, weights=weights)
    spread = float(weights @ labels**2)
    return float(weights @ (labels * verdicts)) / spread if spread > 1e-9 else None


def _confusion(validation: Validation) -> Confusion:
    cells = Counter(
        (passes(validation, row.label), passes(validation, row.verdict))
        for row in validation.comparisons
        if row.label is not None and row.verdict is not None
    )
    known = cells[True, True], cells[False, False], cells[False, True], cells[True, False]
    return Confusion(*known, unknown=len(validation.comparisons) - sum(known))


@lru_cache(maxsize=64)
def agreement_of(validation: Validation, required: float) -> Agreement:
    evidence = _Evidence.of(validation)
    accepted = evidence.is_enough(required)
    takes_known_bad = not accepted and validation.kind != "preference"
    return Agreement(
        _confusion(validation),
        evidence.overall.share,
        *error_shares(validation),
        bias=bias_of(validation),
        required=required,
        accepted=accepted,
        more_labels=0 if accepted else _more_labels(evidence, required),
        checks=evidence.checks(required),
        kind=validation.kind,
        more_known_bad=_more_known_bad(evidence, required) if takes_known_bad else None,
        slope=_slope(validation),
    )


def may_decide(rule: Rule, metric: Metric) -> bool:
    """Whether a metric needs no validation, or has one that is good enough for this rule."""
    if not (metric.judged and metric.validation):
        return not metric.judged
    return agreement_of(metric.validation, rule.min_judge_agreement).accepted


def mean_verdict(rows: Sequence[LabelledVerdict]) -> float | None:
    """The judge's weighted mean over the labelled outputs."""
    judged = [(row.verdict, row.weight) for row in rows if row.verdict is not None]
    weight = sum(weight for _, weight in judged)
    return sum(verdict * weight for verdict, weight in judged) / weight if judged else None


def _flatters(new: Agreement, old: Agreement) -> bool:
    """Whether any rule could be easier to pass with the new agreement than with the old."""
    return (
        not old.accepted
        or new.overall.lower > old.overall.lower
        or new.on_passes.lower > old.on_passes.lower
        or new.on_failures.lower > old.on_failures.lower
        or max(new.bias.most, 0) < old.bias.most
        or min(new.bias.least, 0) > old.bias.least
        or new.bias.upper < old.bias.upper
        or new.bias.lower > old.bias.lower
    )


def validation_change(before: Metric, after: Metric, gated: bool) -> Iterator[Change]:
    """List a change to a validation. One in the judge's favour needs review, unless it is new."""
    old, new = before.validation, after.validation
    if not (old and new):
        action: Literal["added", "removed"] = "added" if new else "removed"
        yield Change("validation", before.id, action, gated and action == "removed")
    elif (set(old.comparisons), old.known_bad) != (set(new.comparisons), new.known_bad):
        was, now = agreement_of(old, MIN_AGREEMENT), agreement_of(new, MIN_AGREEMENT)
        counts = " → ".join(f"{a.overall.right} of {a.overall.total}" for a in (was, now))
        # Other outputs or verdicts can also help a rule, through a slice or the labelled mean.
        sampled = [
            {(r.key, r.unit, r.verdict, r.weight) for r in v.comparisons} for v in (old, new)
        ]
        weakens = gated and now.accepted and (sampled[0] != sampled[1] or _flatters(now, was))
        yield Change("validation", before.id, "edited", weakens, f"labels agreed with: {counts}")
