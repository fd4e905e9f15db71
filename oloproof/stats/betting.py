"""Bounds on a mean that stay valid whenever the run stops.

The evidence against a mean is the wealth won by betting that values will exceed it. A bet is the
share of wealth staked on each value. If the mean is right the game is fair, so by Ville's
inequality the chance that wealth ever reaches 1 / error is at most that error. Any bets chosen
before seeing the data are valid: they decide only how tight the bound is. See Waudby-Smith and
Ramdas (2024), "Estimating means of bounded random variables by betting", JRSS B 86.
"""

import math
from collections.abc import Callable

import numpy as np

from oloproof.stats.common import (
    Floats,
    Interval,
    check_range,
    last_negative,
    one_sided_error,
    within_range,
)

EVEN_BETS = tuple(step / 21 for step in range(1, 21))
"""Twenty evenly spaced bets. With no small ones, it stops narrowing on large samples."""


_LARGEST = 0.99
_STEPS = 19
_RESOLUTION = 1e-12

# For rounds: the bets, and the shares of the starting wealth that each bet and strategy gets.
# They were tuned on simulated suites of 30 to 300 cases, to settle a 5-point margin soonest.
_ROUND_BETS = np.array([0.97, 0.8, 0.55, 0.35, 0.22, 0.1, 0.035, 0.01])
_ROUND_BET_SHARES = (0.12, 0.22, 0.21, 0.23, 0.18, 0.025, 0.01, 0.005)
_PAIRED_SHARES = (0.56, 0.39, 0.05)
_LEVEL_SHARES = (0.2, 0.4, 0.4)


def bets_for(planned: float, mean_to_deviation: float = 0.3) -> tuple[float, ...]:
    """Twenty bets, from nearly everything down to the smallest that `planned` units call for.

    The best bet on n units is about 2.5 / sqrt(n) times their mean over their standard deviation.
    The default is that ratio for the noisiest values worth planning for: 0 or 1, with 8% of ones.
    """
    smallest = min(0.5, 2.5 * mean_to_deviation / math.sqrt(max(planned, 1)))
    # Crowded towards the top, where values that barely vary and runs that stop early need them.
    return tuple(_LARGEST * smallest ** ((step / _STEPS) ** 2.5) for step in range(_STEPS + 1))


def log_wealth(values: Floats, counts: Floats, mean: float, bets: Floats) -> float:
    """The log of what 1, split evenly among constant `bets`, becomes on non-negative `values`."""
    growth = np.log1p(np.outer(bets, values / mean - 1))
    by_bet = np.einsum("ij,j->i", growth, counts)
    return float(np.logaddexp.reduce(by_bet) - np.log(len(bets)))


def lowest_unrefuted_mean(values: Floats, counts: Floats, bets: Floats, error: float) -> float:
    """The lower bound from values between 0 and 1, each drawn `counts` times."""
    observed = float(np.average(values, weights=counts))
    return _last_refuted(lambda mean: log_wealth(values, counts, mean, bets), observed, error)


def _last_refuted(
    wealth_against: Callable[[float], float],
    stop: float,
    error: float,
    resolution: float = _RESOLUTION,
) -> float:
    """Find the highest mean that the log wealth refutes. Wealth only falls as the mean rises."""

    def shortfall(mean: float) -> float:
        # Log wealth grows about as the square of the distance, so its root is found in few steps.
        return math.sqrt(-math.log(error)) - math.sqrt(max(wealth_against(mean), 0))

    if stop <= resolution:
        return 0.0
    bound = last_negative(shortfall, resolution, stop, resolution=resolution)
    return bound if bound > resolution else 0.0


def rounds_interval(
    worst: Floats,
    best: Floats,
    low: float,
    high: float,
    *,
    paired: bool = False,
    scale: float = 1,
    confidence: float = 0.95,
) -> Interval:
    """The interval for the mean over a fixed list of cases, each called once in every round.

    The arrays have a row for each case and a column for each round, with anything missing at its
    worst and at its best. Calls must be independent, but each case may have a mean of its own.
    The interval is valid after whichever round the run stops. `paired` says that the values are
    changes, which mostly lie at zero. `scale` projects it onto that many times the rounds.
    """
    error, span = one_sided_error(confidence), high - low
    check_range(low, high)
    if not worst.size:
        return Interval(low, high)
    above = _rounds_bound(
        (within_range("worst", worst, low, high) - low) / span, paired, scale, error
    )
    below = _rounds_bound(
        (high - within_range("best", best, low, high)) / span, paired, scale, error
    )
    # Each end is the best of all rounds, so by rare chance the two can cross.
    return Interval(*sorted([low + span * above, high - span * below]))


def _rounds_bound(values: Floats, paired: bool, scale: float, error: float) -> float:
    """The highest mean that the wealth refuted after any whole round.

    Within a round every case gets the same bet. By the AM-GM inequality the round is then no
    better than fair when the cases' means average to the mean under test, however they differ.
    A case that always differs from the rest would count as noise, so further strategies first
    take off its mean over earlier rounds. That leaves the round's total as it was.
    """
    rounds, earlier = values.shape[1], _centres(values)
    # Centring a high case lowers the worst outcome and so the bets. One strategy leaves those.
    centres = [np.zeros_like(values), np.minimum(earlier, np.median(earlier, axis=0)), earlier]
    shares = np.log(np.outer(_ROUND_BET_SHARES, _PAIRED_SHARES if paired else _LEVEL_SHARES))
    game = _Game(values, np.array(centres))

    def wealth_against(mean: float) -> float:
        growth = game.growth(mean).reshape(*shares.shape, rounds)
        # The first round has no centres, so a strategy that relies on them sits it out.
        growth[:, 2 if paired else 1 :, 0] = 0
        logs = np.cumsum(growth, axis=2) * scale + shares[:, :, None]
        top = logs.max(axis=(0, 1))
        wealth = top + np.log(np.exp(logs - top).sum(axis=(0, 1)))
        return float(wealth.max() if scale == 1 else wealth[-1])

    return _last_refuted(wealth_against, float(values.mean(axis=0).max()), error, 1e-7)


def _centres(values: Floats) -> Floats:
    """Each case's mean over earlier rounds, shrunk by the share of such means that is noise."""
    seen = np.arange(1, values.shape[1])
    means = np.cumsum(values, axis=1)[:, :-1] / seen
    within = (np.cumsum(values**2, axis=1)[:, :-1] / seen - means**2).mean(axis=0)
    noise = within / np.maximum(seen - 1, 1)
    kept = np.clip(1 - noise / np.maximum(means.var(axis=0), _RESOLUTION), 0, 1)
    return np.hstack([np.zeros((len(values), 1)), means * kept])


class _Game:
    """For each strategy, bets on each value less its case's centre, plus the average centre."""

    def __init__(self, values: Floats, centres: Floats) -> None:
        top = centres.max(axis=1, keepdims=True)
        # A row for each strategy and round. Equal values in a row are worked out only once.
        rows = np.sort((values + (top - centres)).transpose(0, 2, 1).reshape(-1, len(values)))
        is_new = np.ones(rows.shape, dtype=np.bool_)
        is_new[:, 1:] = rows[:, 1:] != rows[:, :-1]
        starts = np.flatnonzero(is_new)
        self._above_floor, self._counts = rows.ravel()[starts], np.diff(starts, append=rows.size)
        floors = np.minimum(centres.mean(axis=1, keepdims=True) - top, 0).ravel()
        self._floors = floors[starts // len(values)]
        self._row_starts = np.flatnonzero(starts % len(values) == 0)

    def growth(self, mean: float) -> Floats:
        """The log of what each bet multiplies wealth by, for each strategy and round."""
        logs = np.log1p(_ROUND_BETS[:, None] * (self._above_floor / (mean - self._floors) - 1))
        return np.add.reduceat(logs * self._counts, self._row_starts, axis=1)
