"""Class metrics: precision, recall and F1, for one label or as a macro average, and confusions.

Labels are known here by their digests, so everything works when their text is withheld.
"""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import cache
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from oloproof import stats
from oloproof.gate.columns import Floats, Integers, PairedRuns
from oloproof.gate.methods import Method, Observations, Selection, mean_difference, mean_level
from oloproof.model.case import MISSING, CaseRecord
from oloproof.model.run import CLASS_KINDS, Run
from oloproof.model.values import ABSENT, as_text, lookup
from oloproof.stats import Interval
from oloproof.stats.common import last_negative

_ERROR_WEIGHTS = {"precision": (1.0, 0.0), "recall": (0.0, 1.0), "f1": (0.5, 0.5)}
"""Each measure is TP / (TP + a × FP + b × FN), with these a and b."""
_DRAWS = 2000
_MAX_BLOCKS = 1000
_LEANS = 3
"""With small classes the draws lean away from the estimate, and the estimate leans the same way
from the truth, up to twice as far in simulation. One end of the interval allows for all that."""
_OTHER = -1


class _Calls(NamedTuple):
    """Each call of each case. Classes go by number, and _OTHER is none of those measured."""

    true: Integers
    predicted: Integers
    values: Floats
    """1 for right, 0 for wrong, and NaN for missing."""


def _calls(selection: Selection, side: Observations) -> tuple[_Calls, int]:
    """Lay out one side against the true labels, and count the classes measured."""
    source, label = selection.metric.source, selection.metric.settings.get("label_digest")
    labels = side.true_labels()
    numbers = {name: at for at, name in enumerate([label] if label else sorted({*labels}))}
    true = np.array([numbers.get(name, _OTHER) for name in labels], dtype=np.int64)[:, None]
    predicted = np.where(side.values == 1, true, _OTHER)
    for row, call in np.argwhere(side.values == 0).tolist():
        number = numbers.get(side.record(row).attempts[call].verdicts[source].predicted, _OTHER)
        # A failure is never a hit, even where "1" and 1 share a digest.
        predicted[row, call] = _OTHER if number == true[row, 0] else number
    return _Calls(np.broadcast_to(true, predicted.shape), predicted, side.values), len(numbers)


def class_level(selection: Selection, side: Observations) -> Method:
    if as_rate := _as_pass_rate(selection):
        return mean_level(as_rate, side)
    calls, classes = _calls(selection, side)
    if "label_digest" in selection.metric.settings:
        return _share_of_hits(selection, calls)
    return _Bootstrap(selection, classes, calls).method()


def class_difference(selection: Selection, before: Observations, after: Observations) -> Method:
    if as_rate := _as_pass_rate(selection):
        return mean_difference(as_rate, before, after)
    new, classes = _calls(selection, after)
    return _Bootstrap(selection, classes, new, _calls(selection, before)[0]).method()


def _as_pass_rate(selection: Selection) -> Selection | None:
    """One label's recall is a pass rate, because only that label's cases are selected for it."""
    metric = selection.metric
    if metric.kind != "recall" or "label_digest" not in metric.settings:
        return None
    return dataclasses.replace(selection, metric=replace(metric, kind="rate"))


def _share_of_hits(selection: Selection, calls: _Calls) -> Method:
    """Bound one label's precision, or its F1, which is 2J / (1 + J) for J = TP / (TP + FP + FN).

    Both rest on the share of hits among the calls that count. A share t is ruled out when the
    mean is shown to differ from t, with the calls that do not count scored as t. With one call a
    case, that is the Clopper-Pearson interval.
    """
    is_f1, confidence = selection.metric.kind == "f1", selection.inference.confidence
    own, missing = calls.true != _OTHER, np.isnan(calls.values)
    hits = own & (calls.values == 1)
    counted = (calls.predicted != _OTHER) | (own & ~missing & is_f1)
    worst = hits, counted | (missing & (~own | is_f1))
    best = hits | (own & missing), counted | (own & missing)
    is_exact = selection.has_one_value_a_unit(calls.values) and not selection.planned

    def means(calls: Any) -> Floats:
        return selection.unit_means(calls.mean(axis=1))

    def lower_bound(good: Floats, total: Floats, scale: float) -> float:
        if not selection.planned:
            good, total = good[total > 0], total[total > 0]
        if not good.any():
            return 0.0
        if is_exact:
            passed, n = round(good.sum() * scale), round(len(good) * scale)
            return stats.rate_interval(passed, n, confidence=confidence).lower
        counts, planned = np.full(len(good), scale), selection.planned_at(scale)

        def excess(share: float) -> float:
            values = np.clip(good + share * (1 - total), 0, 1)
            bounds = stats.mean_interval(
                values, 0, 1, counts=counts, planned=planned, confidence=confidence
            )
            return share - bounds.lower

        return last_negative(excess, 0, good.sum() / total.sum(), 1e-4)

    def as_measure(share: float) -> float:
        return float(2 * share / (1 + share) if is_f1 else share)

    def interval(scale: float) -> Interval:
        lower = lower_bound(means(worst[0]), means(worst[1]), scale)
        upper = 1 - lower_bound(means(best[1] & ~best[0]), means(best[1]), scale)
        return Interval(as_measure(lower), as_measure(upper))

    estimate = as_measure(means(hits).sum() / means(counted).sum()) if counted.any() else None
    bound = "sequential_betting" if selection.planned else "gaffke"
    return Method("clopper_pearson@1" if is_exact else f"{bound}_share@1", estimate, interval)


class _Counts(NamedTuple):
    """A column for each class, and a row for each block of cases or each draw."""

    hits: Floats
    false_alarms: Floats
    misses: Floats
    unknown: Floats
    """Calls that are missing, by their true class. The last column is for all of them."""


class _Bootstrap:
    """An approximate interval for a macro average, or for a paired change in any class metric.

    It is Rubin's Bayesian bootstrap over the units of evidence. Like Gaffke's bound, each end adds
    one imagined case that goes as badly as any could. Without it, a small class that happens to
    have no error would look certain.
    """

    def __init__(
        self, selection: Selection, classes: int, after: _Calls, before: _Calls | None = None
    ) -> None:
        self._selection, self._classes = selection, classes
        self._alarm_weight, self._miss_weight = _ERROR_WEIGHTS[selection.metric.kind]
        units = selection.unit_count
        # A large suite is resampled in random blocks, which costs less and changes little.
        self._blocks = min(units, _MAX_BLOCKS)
        self._block_of = np.random.default_rng(0).permutation(units) % _MAX_BLOCKS
        self._after = self._count(after)
        self._before = before and self._count(before, observed_only=True)

    def method(self) -> Method:
        selection = self._selection
        quantity = "difference" if self._before else "level"
        name, whole = f"bootstrap_{quantity}@1", Interval(-1.0 if self._before else 0.0, 1.0)
        if not (self._blocks and self._classes):
            return Method(name, None, lambda _: whole)
        totals = self._weighted(np.ones((1, self._blocks)))
        estimate = float(self._change(*totals)[0])
        if selection.planned and selection.unit_count < selection.planned:
            # A bootstrap does not allow for stopping early, so it waits for the whole suite.
            return Method(name, estimate, lambda _: whole)
        return Method(name, estimate, cache(lambda scale: self._interval(estimate, whole, scale)))

    def _count(self, calls: _Calls, observed_only: bool = False) -> _Counts:
        units, missing = self._selection.units, np.isnan(calls.values)
        # Each unit weighs 1, shared among its cases and their calls.
        due = ~missing if observed_only else np.ones_like(missing)
        weights = due / (due.sum(axis=1) * np.bincount(units)[units])[:, None]
        blocks = np.broadcast_to(self._block_of[units][:, None], missing.shape)

        def count(classes: Integers, chosen: Any, width: int = self._classes) -> Floats:
            chosen = chosen & (classes != _OTHER)
            cells = blocks[chosen] * width + classes[chosen]
            totals = np.bincount(cells, weights[chosen], self._blocks * width)
            return totals.reshape(self._blocks, width).astype(np.float64)

        wrong = calls.values == 0
        unknown = [count(calls.true, missing), count(np.zeros_like(calls.true), missing, 1)]
        return _Counts(
            hits=count(calls.true, calls.values == 1),
            false_alarms=count(calls.predicted, wrong),
            misses=count(calls.true, wrong),
            unknown=np.hstack(unknown),
        )

    def _weighted(self, weights: Floats) -> tuple[_Counts, _Counts | None]:
        def totals(counts: _Counts) -> _Counts:
            return _Counts(*(weights @ part for part in counts))

        return totals(self._after), self._before and totals(self._before)

    def _scores(self, counts: _Counts, hits: Any = 0, alarms: Any = 0, misses: Any = 0) -> Floats:
        """Each class's measure after some further calls. It is 0 where nothing counts."""
        errors = self._alarm_weight * (counts.false_alarms + alarms)
        errors += self._miss_weight * (counts.misses + misses)
        total = counts.hits + hits + errors
        return np.asarray((counts.hits + hits) / np.where(total > 0, total, 1))

    def _change(self, after: _Counts, before: _Counts | None) -> Floats:
        old = self._scores(before).mean(axis=1) if before else 0
        return np.asarray(self._scores(after).mean(axis=1) - old)

    def _interval(self, estimate: float, whole: Interval, scale: float) -> Interval:
        random = np.random.default_rng(0)
        after, before = self._weighted(random.standard_gamma(scale, (_DRAWS, self._blocks)))
        imagined = random.standard_exponential((_DRAWS, 1))
        unknown, all_unknown = after.unknown[:, :-1], after.unknown[:, -1:]
        worst = after._replace(misses=after.misses + unknown)
        best = after._replace(hits=after.hits + unknown)
        # A missing call may also have been a false alarm, for the class that it harms most.
        alarm = self._scores(worst) - self._scores(worst, alarms=np.minimum(all_unknown, scale))
        alarms = alarm.max(axis=1) * np.maximum(all_unknown[:, 0] / scale, 1) / self._classes
        lows = self._change(worst, before) - alarms - self._greatest_swing(worst, before, imagined)
        highs = self._change(best, before) + self._greatest_swing(before, best, imagined)
        lean = _LEANS * (float(self._change(after, before).mean()) - estimate)
        tail = (1 - self._selection.inference.confidence) / 2
        lower = _low_quantile(lows, tail) - max(lean, 0)
        upper = -_low_quantile(-highs, tail) - min(lean, 0)
        return Interval(max(min(lower, estimate), whole.lower), min(max(upper, estimate), 1.0))

    def _greatest_swing(self, errs: _Counts | None, hits: _Counts | None, weight: Floats) -> Floats:
        """How far one more case could part two runs, if the first errs on it and the other hits."""
        own, other = np.zeros((2, _DRAWS, self._classes))
        if errs:
            now = self._scores(errs)
            own += now - self._scores(errs, misses=weight)
            other += now - self._scores(errs, alarms=weight)
        if hits:
            own += self._scores(hits, hits=weight) - self._scores(hits)
        # An error harms its true class and the predicted one, of which a label is only one.
        combine = np.add if self._classes > 1 else np.maximum
        return np.asarray(combine(own.max(axis=1), other.max(axis=1)) / self._classes)


def _low_quantile(draws: Floats, tail: float) -> float:
    """A low quantile. Beyond what the draws can resolve, a normal curve extends them."""
    least = 20 / _DRAWS
    beyond = max(NormalDist().inv_cdf(least) - NormalDist().inv_cdf(tail), 0)
    return float(np.quantile(draws, max(tail, least)) - 1.5 * beyond * draws.std())


class Confusion(NamedTuple):
    """One label taken for another, with the number of cases on which that happened."""

    true: str
    predicted: str
    before: int | None
    """None without a baseline."""
    after: int
    case_ids: tuple[str, ...]


def confusions(run: Run, baseline: Run | None) -> dict[str, list[Confusion]]:
    """By criterion, the confusions that grew most, or without a baseline the commonest."""
    runs, found = PairedRuns(run, baseline), {}
    for criterion in dict.fromkeys(m.source for m in run.metrics if m.kind in CLASS_KINDS):
        column, name = runs.column(criterion), _label_names(run, criterion)
        before: Counter[tuple[str, str]] = Counter()
        after: dict[tuple[str, str], list[str]] = defaultdict(list)
        compared = column.paired & (column.before.observed > 0) if baseline else column.included
        erred = (column.after.values == 0).any(axis=1) | (column.before.values == 0).any(axis=1)
        for position in np.flatnonzero(compared & erred).tolist():
            record = run.cases[position]
            true = record.labels.get(criterion, "")
            if (predicted := _usual_mistake(record, criterion)) is not None:
                after[true, predicted].append(record.id)
            old = runs.baseline_case(position)
            if old and (predicted := _usual_mistake(old, criterion)) is not None:
                before[true, predicted] += 1
        grown = [
            Confusion(
                name(pair[0]),
                name(pair[1]),
                before[pair] if baseline else None,
                len(ids),
                tuple(ids),
            )
            for pair, ids in after.items()
            if len(ids) > before[pair]
        ]
        found[criterion] = sorted(grown, key=lambda c: (c.before or 0) - c.after)
    return found


def predictions(run: Run, criterion: str) -> Iterator[tuple[int, str, str]]:
    """For each observed case: its position, and its true and its predicted label as shown."""
    name = _label_names(run, criterion)
    for position, record in enumerate(run.cases):
        verdicts = (attempt.verdicts.get(criterion, MISSING) for attempt in record.attempts)
        if criterion in record.labels and any(v.outcome != "missing" for v in verdicts):
            true, mistake = record.labels[criterion], _usual_mistake(record, criterion)
            yield position, name(true), name(true if mistake is None else mistake)


def _usual_mistake(record: CaseRecord, criterion: str) -> str | None:
    """The commonest wrong label, if at least half of the case's observed calls were wrong."""
    verdicts = [attempt.verdicts.get(criterion, MISSING) for attempt in record.attempts]
    wrong = Counter(verdict.predicted for verdict in verdicts if verdict.outcome == "failed")
    right = sum(verdict.outcome == "passed" for verdict in verdicts)
    return wrong.most_common(1)[0][0] if wrong and wrong.total() >= right else None


def _label_names(run: Run, criterion: str) -> Callable[[str], str]:
    """A function from a label's digest to its text, or to a stand-in where that is withheld."""
    settings = next(metric.settings for metric in run.metrics if metric.id == criterion)
    path = settings.get("expected_field", settings.get("field"))
    names = {"": "(no label)"}
    for record in run.cases:
        if (true := record.labels.get(criterion)) is None:
            continue
        for attempt in record.attempts:
            if labels := (verdict := attempt.verdicts.get(criterion, MISSING)).labels:
                names[true] = labels[0]
                names.setdefault(verdict.predicted, labels[1] or "(empty)")
        if true not in names and record.case:
            label = lookup(record.case.expected, path)
            names[true] = "" if label is ABSENT else as_text(label)[:80]
    return lambda digest: names.get(digest) or f"withheld-{digest[:6]}"
