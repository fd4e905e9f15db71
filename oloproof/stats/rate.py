"""Exact intervals for a pass rate, and for its change between two runs of the same cases.

A rate follows Clopper and Pearson (1934), "The use of confidence or fiducial limits illustrated in
the case of the binomial", Biometrika 26.

For a change, the lower bound is the smallest difference that some rates of gain and loss can have
while giving an outcome at least as good as the one seen more than the allowed chance: Buehler
(1957), "Confidence intervals for the product of two binomial parameters", JASA 52. A sliver of the
error is spent on ruling out implausible rates first: Berger and Boos (1994), "P values maximized
over a confidence set for the nuisance parameter", JASA 89.

Only gain rates that are too low and loss rates that are too high are ruled out. Another gain, or
one loss fewer, then shrinks both the rates and the outcomes considered, so the bound is monotone.

Outcomes are ranked by the lower limit of the score interval of Tango (1998), "Equivalence test
and confidence interval for the difference in proportions for the paired-sample design",
Statistics in Medicine 17. The ranking decides how tight the exact bound is, not whether it holds.
"""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np
from scipy.special import betainc, betaincinv, gammaln, ndtri

from oloproof.stats.common import (
    Floats,
    Integers,
    Interval,
    check_parts,
    last_negative,
    one_sided_error,
)

# Outcomes that tie up to rounding are all counted, which can only widen the interval.
_TIE = 1e-12


def rate_interval(passed: int, n: int, *, missing: int = 0, confidence: float = 0.95) -> Interval:
    """The exact interval for the rate at which cases pass.

    `n` includes the `missing` cases: failures for the lower bound and passes for the upper.
    """
    check_parts(n, passed=passed, missing=missing)
    error = one_sided_error(confidence)
    return Interval(lowest_rate(passed, n, error), highest_rate(passed + missing, n, error))


def lowest_rate(count: int, n: int, error: float) -> float:
    return float(betaincinv(count, n - count + 1, error)) if count else 0.0


def highest_rate(count: int, n: int, error: float) -> float:
    return 1 - lowest_rate(n - count, n, error)


def gains_to_match(gained: int, lost: int, n: int, error: float, changed: Integers) -> Integers:
    """For each number of changed pairs, the fewest gains that rank with (gained, lost) or above.

    Where no outcome does, the answer is one more than the number changed.
    """
    z = -float(ndtri(error))
    limit = last_negative(
        lambda difference: -float(_surplus(gained, lost, n, difference, z)),
        start=-1 + _TIE,
        stop=(gained - lost) / n,
        resolution=_TIE,
    )
    too_few, enough = np.full_like(changed, -1), changed + 1
    while (unsettled := enough - too_few > 1).any():
        gains = np.maximum((too_few + enough) // 2, 0)
        matches = _surplus(gains, changed - gains, n, limit - _TIE, z) >= 0
        enough = np.where(unsettled & matches, gains, enough)
        too_few = np.where(unsettled & ~matches, gains, too_few)
    return enough


def _surplus(
    gained: int | Integers, lost: int | Integers, n: int, difference: float, z: float
) -> Floats:
    """Net gains beyond those the score test needs to reject `difference`."""
    if difference > 0:
        # The variance is symmetric, and this form has no cancellation near a difference of 1.
        variance = _variance(gained, lost, n, difference)
    else:
        variance = _variance(lost, gained, n, -difference)
    surplus: Floats = gained - lost - n * difference - z * np.sqrt(n * variance)
    return surplus


def _variance(gained: int | Integers, lost: int | Integers, n: int, difference: float) -> Floats:
    """One pair's variance at the likeliest rates that have this non-negative difference."""
    spread = difference * (1 - difference)
    linear = gained + lost - (2 * n - gained + lost) * difference
    loss_rate = (linear + np.sqrt(linear * linear + 8.0 * n * lost * spread)) / (4 * n)
    variance: Floats = np.asarray(2 * loss_rate + spread)
    return variance


# Keeps logarithms finite at rates of exactly 0 and 1.
_EDGE = 1e-15


def likely_counts(n: int, lowest_rate: float, highest_rate: float) -> Integers:
    """Every count out of `n` that matters at these rates: the rest have a chance below 1e-11."""

    def reach(rate: float) -> float:
        return 7 * math.sqrt(n * rate * (1 - rate)) + 12

    first = max(0, math.floor(n * lowest_rate - reach(lowest_rate)))
    last = min(n, math.ceil(n * highest_rate + reach(highest_rate)))
    return np.arange(first, last + 1, dtype=np.int64)


class PairedTail:
    """The outcomes of `n` pairs with at least `needed[i]` gains when `changed[i]` pairs changed.

    `changed` is consecutive, and from one to the next `needed` stays or rises by one.
    """

    def __init__(self, n: int, changed: Integers, needed: Integers) -> None:
        self._changed = _Binomial(changed, n - changed)
        self._first = int(needed[0]), int(changed[0] - needed[0] + 1)
        # One more changed pair moves a single outcome across the edge: out by a loss where
        # `needed` rises, and otherwise in by a gain. So a running sum gives every binomial tail.
        rises = np.diff(needed)
        gains = needed[:-1] - 1 + rises
        losses = changed[:-1] - gains
        possible = (gains >= 0) & (losses >= 0)
        self._crossing = _Binomial(gains * possible, losses * possible)
        self._leaves, self._enters = rises * possible, (1 - rises) * possible

    def chance(self, gain_rates: Floats, loss_rates: Floats) -> Floats:
        """The chance of these outcomes under each pair of true rates."""
        change_rates = np.maximum(gain_rates + loss_rates, _EDGE)
        gain_shares = np.clip(gain_rates / change_rates, 0, 1)
        shares = gain_shares[:, None]
        steps = self._crossing.chances(gain_shares)
        steps *= shares * self._enters - (1 - shares) * self._leaves
        weights = self._changed.chances(change_rates)
        chance: Floats = self._first_tail(gain_shares) * weights.sum(axis=1)
        chance += np.einsum("ij,ij->i", weights[:, 1:], steps.cumsum(axis=1))
        # The running sum can round to just below zero.
        return np.maximum(chance, 0)

    def _first_tail(self, gain_shares: Floats) -> Floats | float:
        gains_needed, losses_too_many = self._first
        if gains_needed == 0 or losses_too_many == 0:
            return float(gains_needed == 0)
        tail: Floats = betainc(gains_needed, losses_too_many, gain_shares)
        return tail


class _Binomial:
    """Fixed binomial outcomes, whose chances are wanted at many rates."""

    def __init__(self, hits: Integers, misses: Integers) -> None:
        self._hits, self._misses = hits.astype(np.float64), misses.astype(np.float64)
        self._log_ways = gammaln(hits + misses + 1) - gammaln(hits + 1) - gammaln(misses + 1)

    def chances(self, rates: Floats) -> Floats:
        """A row for each rate and a column for each outcome."""
        column = np.clip(rates, _EDGE, 1 - _EDGE)[:, None]
        logs: Floats = self._log_ways + np.log(column) * self._hits
        logs += np.log1p(-column) * self._misses
        # Underflow is many times slower than the arithmetic it replaces.
        return np.exp(np.maximum(logs, -200))


# Shares of the allowed error: for ruling out each of the two rates, and for numerical error.
_RULING_OUT_SHARE = 0.002
_NUMERICAL_SHARE = 0.0001

# Dense at both ends, where one kind of pair is rare and the chance changes fastest.
_GRID = (1 - np.cos(np.linspace(0, np.pi, 65))) / 2
_ZOOM = np.linspace(0, 1, 9)
_ZOOMS = 2


def paired_rate_interval(
    gained: int,
    lost: int,
    n: int,
    *,
    could_gain: int = 0,
    could_lose: int = 0,
    confidence: float = 0.95,
) -> Interval:
    """The exact unconditional interval for the candidate's pass rate minus the baseline's.

    Of `n` pairs, `gained` went from fail to pass and `lost` from pass to fail. `n` includes pairs
    whose candidate is missing: the baseline failed `could_gain` of those and passed `could_lose`.
    """
    check_parts(n, gained=gained, lost=lost, could_gain=could_gain, could_lose=could_lose)
    error = one_sided_error(confidence)
    return Interval(
        _lower_bound(int(gained), int(lost + could_lose), int(n), error),
        0.0 - _lower_bound(int(lost), int(gained + could_gain), int(n), error),
    )


@lru_cache(maxsize=4096)
def _lower_bound(gained: int, lost: int, n: int, error: float) -> float:
    if lost == n:
        return -1.0
    least_gain = lowest_rate(gained, n, error * _RULING_OUT_SHARE)
    most_loss = highest_rate(lost, n, error * _RULING_OUT_SHARE)
    allowed = error * (1 - 2 * _RULING_OUT_SHARE - _NUMERICAL_SHARE)
    estimate = (gained - lost) / n

    changed = likely_counts(
        n, max(least_gain, 2 * least_gain - estimate), min(1, 2 * most_loss + estimate)
    )
    tail = PairedTail(n, changed, gains_to_match(gained, lost, n, error, changed))

    def excess_chance(difference: float) -> float:
        first, last = max(0, least_gain - difference), min(most_loss, (1 - difference) / 2)
        chance = _maximum(lambda losses: tail.chance(losses + difference, losses), first, last)
        # On the normal scale this is nearly a straight line, so few steps find its root.
        return float(ndtri(min(max(chance, 1e-300), 1 - 1e-15)) - ndtri(allowed))

    return last_negative(excess_chance, least_gain - most_loss, estimate, resolution=1e-5 / n)


def _maximum(function: Callable[[Floats], Floats], first: float, last: float) -> float:
    """The highest value of a smooth function with a few peaks: a grid, then a zoom on each."""
    points = first + (last - first) * _GRID
    heights = function(points)
    padded = np.concatenate(([-1], heights, [-1]))
    peaks = np.flatnonzero(
        (heights > padded[:-2]) & (heights >= padded[2:]) & (heights >= 0.95 * heights.max())
    )
    rows, windows = np.zeros_like(peaks), points[None, :]
    for _ in range(_ZOOMS):
        left = windows[rows, np.maximum(peaks - 1, 0)]
        right = windows[rows, np.minimum(peaks + 1, windows.shape[1] - 1)]
        windows = left[:, None] + (right - left)[:, None] * _ZOOM
        heights = function(windows.ravel()).reshape(windows.shape)
        rows, peaks = np.arange(len(peaks)), heights.argmax(axis=1)
    return float(heights.max())
