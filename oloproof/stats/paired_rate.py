"""The change in a pass rate between two runs of the same cases.

The lower bound is the smallest difference that some rates of gain and loss can have while giving
an outcome at least as good as the one seen more than the allowed chance: Buehler (1957),
"Confidence intervals for the product of two binomial parameters", JASA 52. A sliver of the error
is spent on ruling out implausible rates first: Berger and Boos (1994), "P values maximized over a
confidence set for the nuisance parameter", JASA 89.

Only gain rates that are too low and loss rates that are too high are ruled out. Another gain, or
one loss fewer, then shrinks both the rates and the outcomes considered, so the bound is monotone.
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from scipy.special import ndtri

from oloproof.stats.arguments import Floats, check_parts, one_sided_error
from oloproof.stats.interval import Interval
from oloproof.stats.paired_ordering import gains_to_match
from oloproof.stats.paired_tail import PairedTail, likely_counts
from oloproof.stats.rate import highest_rate, lowest_rate
from oloproof.stats.roots import last_negative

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
