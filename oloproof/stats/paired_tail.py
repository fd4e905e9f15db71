"""The exact chance of a paired outcome at least as good as the one seen."""

import math

import numpy as np
from scipy.special import betainc, gammaln

from oloproof.stats.arguments import Floats, Integers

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
