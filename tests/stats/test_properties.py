"""What holds for every input. A comparison with NaN is false, so ordering also rules those out."""

from statistics import mean

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oloproof import stats

seeded = settings(max_examples=60)
confidences = st.sampled_from([0.8, 0.95, 0.99, 0.9999])
plans = st.sampled_from([None, 60, 5000])
quantiles = st.sampled_from([0.01, 0.25, 0.5, 0.95])
scores = st.floats(-1, 1) | st.sampled_from([-1, 0, 1])
samples = st.lists(scores, min_size=1, max_size=8) | st.lists(scores, min_size=30, max_size=50)
hidden_scores = st.lists(scores, max_size=4)
counts = st.integers(0, 5) | st.integers(0, 3000)
few = st.integers(0, 3)


def inside(inner, outer):
    return outer.lower <= inner.lower <= inner.upper <= outer.upper


def mirrored(interval):
    return -interval.upper, -interval.lower


@seeded
@given(counts, counts, few, few, confidences)
def test_rates(passed, failed, hidden_passes, hidden_failures, confidence):
    missing = hidden_passes + hidden_failures
    n = passed + failed + missing
    reported = stats.rate_interval(passed, n, missing=missing, confidence=confidence)
    filled = stats.rate_interval(passed + hidden_passes, n, confidence=confidence)
    swapped = stats.rate_interval(failed, n, missing=missing, confidence=confidence)

    assert 0 <= filled.lower <= (passed + hidden_passes) / max(n, 1) <= filled.upper <= 1
    assert inside(filled, reported)
    assert swapped == pytest.approx((1 - reported.upper, 1 - reported.lower))


@seeded
@given(counts, counts, counts, st.tuples(few, few, few, few), confidences)
def test_paired_rates(gained, lost, same, hidden, confidence):
    hidden_gains, still_failing, hidden_losses, still_passing = hidden
    n = gained + lost + same + sum(hidden)
    reported = stats.paired_rate_interval(
        gained,
        lost,
        n,
        could_gain=hidden_gains + still_failing,
        could_lose=hidden_losses + still_passing,
        confidence=confidence,
    )
    gained, lost = gained + hidden_gains, lost + hidden_losses
    filled = stats.paired_rate_interval(gained, lost, n, confidence=confidence)

    assert -1 <= filled.lower <= (gained - lost) / max(n, 1) <= filled.upper <= 1
    assert inside(filled, reported)
    assert stats.paired_rate_interval(lost, gained, n, confidence=confidence) == mirrored(filled)


@seeded
@given(samples, hidden_scores, plans, confidences)
def test_means(seen, hidden, planned, confidence):
    def interval(values, best=None):
        return stats.mean_interval(values, -1, 1, best=best, planned=planned, confidence=confidence)

    values = seen + hidden
    filled = interval(values)

    assert -1 <= filled.lower <= mean(values) <= filled.upper <= 1
    assert inside(filled, interval(seen + [-1] * len(hidden), best=seen + [1] * len(hidden)))
    assert interval([-value for value in values]) == mirrored(filled)
    assert interval(sorted(values)) == filled


@seeded
@given(samples, hidden_scores, quantiles, plans, confidences)
def test_quantiles(seen, hidden, quantile, planned, confidence):
    options = {"planned": planned, "confidence": confidence}
    values = seen + hidden
    reported = stats.quantile_interval(seen, quantile, missing=len(hidden), **options)
    filled = stats.quantile_interval(values, quantile, **options)
    negated = stats.quantile_interval([-value for value in values], 1 - quantile, **options)

    assert reported.lower <= stats.quantile_estimate(seen, quantile) <= reported.upper
    assert inside(filled, reported)
    assert negated == mirrored(filled)
    assert stats.quantile_interval(sorted(values), quantile, **options) == filled


@seeded
@given(samples, samples, hidden_scores, quantiles, plans)
def test_quantile_differences(before, seen, hidden, quantile, planned):
    def interval(old, new, missing=0):
        return stats.quantile_difference_interval(
            old, new, quantile, missing=missing, planned=planned
        )

    after = seen + hidden
    filled = interval(before, after)
    estimate = stats.quantile_estimate(after, quantile) - stats.quantile_estimate(before, quantile)

    assert filled.lower <= estimate <= filled.upper
    assert inside(filled, interval(before, seen, missing=len(hidden)))
    assert interval(after, before) == mirrored(filled)
    assert interval(sorted(before), after[::-1]) == filled
