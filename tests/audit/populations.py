"""Populations with a known truth, each with the way to draw units and to bound it from them."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.stats import norm

from oloproof import stats


@dataclass(frozen=True)
class Population:
    name: str
    truth: float
    draw: Callable  # (random generator, number of units) -> an array with a row for each unit
    interval: Callable  # (units, planned=None) -> Interval


def _mean(name, truth, draw, low=0):
    def interval(units, planned=None):
        return stats.mean_interval(units, low, 1, planned=planned)

    return Population(name, truth, draw, interval)


def _changes(gain, loss):
    def draw(random, n):
        return random.choice([1, -1, 0], n, p=[gain, loss, 1 - gain - loss])

    return _mean(f"Paired passes, {gain:.0%} gained, {loss:.0%} lost", gain - loss, draw, low=-1)


def _rare_zeros(random, n):
    return np.where(random.random(n) < 0.04, 0, 0.95)


def _score_changes(random, n):
    before = random.beta(8, 2, n)
    return np.where(random.random(n) < 0.2, random.beta(2, 2, n), before) - before


def _replicates(random, n):
    """Each case has its own pass rate, so its five repeats are correlated."""
    return random.binomial(5, random.beta(0.8, 0.2, n)) / 5


def _groups(random, n):
    """Groups of 1 to 12 cases that share a pass rate."""
    sizes = random.integers(1, 13, n)
    return random.binomial(sizes, random.beta(1.4, 0.6, n)) / sizes


def _with_missing(units, planned=None):
    """The lowest scores are the ones that go missing, which flatters those that are left."""
    worst, best = (np.where(units < 0.05, limit, units) for limit in (0, 1))
    return stats.mean_interval(worst, 0, 1, best=best, planned=planned)


def _latency(quantile):
    def interval(units, planned=None):
        return stats.quantile_interval(units, quantile, planned=planned)

    return Population(
        f"p{quantile * 100:.0f} of a log-normal",
        math.exp(norm.ppf(quantile)),
        lambda random, n: random.lognormal(size=n),
        interval,
    )


def _latency_change(quantile, correlation):
    def draw(random, n):
        covariance = [[1, correlation], [correlation, 1]]
        return np.exp(random.multivariate_normal([0, 0.2], covariance, n))

    def interval(units, planned=None):
        return stats.quantile_difference_interval(*units.T, quantile, planned=planned)

    return Population(
        f"Change in p{quantile * 100:.0f}, correlation {correlation}",
        math.exp(norm.ppf(quantile)) * math.expm1(0.2),
        draw,
        interval,
    )


POPULATIONS = (
    _mean("Scores, skewed", 0.8, lambda random, n: random.beta(8, 2, n)),
    _mean("Scores, 0 or 1", 0.5, lambda random, n: random.integers(0, 2, n)),
    _mean("Scores, rare zeros", 0.96 * 0.95, _rare_zeros),
    Population("Scores, the worst missing", 0.5, lambda random, n: random.random(n), _with_missing),
    _mean("Paired scores, 20% changed", 0.2 * (0.5 - 0.8), _score_changes, low=-1),
    _changes(0.03, 0.03),
    _changes(0, 0.05),
    _mean("Replicates, 5 a case", 0.8, _replicates),
    _mean("Groups of 1 to 12", 0.7, _groups),
    _latency(0.5),
    _latency(0.95),
    _latency_change(0.5, -0.99),
    _latency_change(0.95, 0.8),
)
