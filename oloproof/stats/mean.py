"""The mean of bounded values: every mean that betting cannot refute (see `wealth`).

Any grid chosen before seeing the data is valid; the grid decides only how tight the bound is.

If the mean is right the game is fair, so by Ville's inequality the chance that wealth ever
reaches 1 / error is at most that error. Waudby-Smith and Ramdas (2024), "Estimating means of
bounded random variables by betting", JRSS B 86: their diversified Kelly strategy.
"""

import math

import numpy as np

from oloproof.stats.common import (
    Floats,
    Interval,
    Numbers,
    check_counts,
    finite_array,
    last_negative,
    one_sided_error,
)

EVEN_BETS = tuple(step / 21 for step in range(1, 21))
"""Twenty evenly spaced bets. With no small ones, it stops narrowing on large samples."""


_LARGEST = 0.99
_STEPS = 19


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


# As a share of the range from low to high.
_RESOLUTION = 1e-12


def mean_interval(
    values: Numbers,
    low: float,
    high: float,
    *,
    best: Numbers | None = None,
    counts: Numbers | None = None,
    planned: int | None = None,
    bets: Numbers | None = None,
    confidence: float = 0.95,
) -> Interval:
    """The betting interval for the mean of values that can only lie between `low` and `high`.

    `values` has each unit with anything missing at its worst, and `best` the same units with it
    at its best. `counts` says how many units each value stands for. When the units are the first
    of `planned`, the interval is valid whenever the run stops. `bets` replaces the grid of bets.
    """
    error = one_sided_error(confidence)
    if not (low < high and math.isfinite(high - low)):
        raise ValueError(f"low must be below high and both finite, not {low!r} and {high!r}")
    worst = _within("values", values, low, high)
    best = worst if best is None else _within("best", best, low, high)
    counts = np.ones_like(worst) if counts is None else _within("counts", counts, 0, math.inf)
    if not len(worst) == len(best) == len(counts):
        raise ValueError("values, best and counts must have the same length")
    if (best < worst).any():
        raise ValueError("best must be at least values for every unit")
    grid = _grid(bets, planned, units=math.fsum(counts))

    span = high - low
    return Interval(
        float(low + span * _lower_bound((worst - low) / span, counts, grid, error)),
        float(high - span * _lower_bound((high - best) / span, counts, grid, error)),
    )


def _within(name: str, numbers: Numbers, low: float, high: float) -> Floats:
    array = finite_array(name, numbers)
    clipped = np.clip(array, low, high)
    # An average of values at a limit can round to just past it.
    if (outside := array[~np.isclose(array, clipped, rtol=1e-12, atol=0)]).size:
        raise ValueError(f"{name} must be between {low} and {high}, not {outside[0]}")
    return clipped


def _grid(bets: Numbers | None, planned: int | None, units: float) -> Floats:
    if planned is not None:
        check_counts(planned=planned)
    if bets is None:
        return np.array(bets_for(units if planned is None else planned))
    grid = finite_array("bets", bets)
    if not (grid.size and grid.min() > 0 and grid.max() < 1):
        raise ValueError("bets must be one or more numbers strictly between 0 and 1")
    return grid


def _lower_bound(values: Floats, counts: Floats, bets: Floats, error: float) -> float:
    """The highest refuted mean of values in [0, 1]. Wealth only falls as the mean rises."""
    distinct, positions = np.unique(values, return_inverse=True)
    totals = np.bincount(positions, weights=counts).astype(np.float64)
    if not totals.any():
        return 0.0
    observed = float(np.average(distinct, weights=totals))
    if observed <= _RESOLUTION:
        return 0.0

    def shortfall(mean: float) -> float:
        # Log wealth grows about as the square of the distance, so its root is found in few steps.
        wealth = max(log_wealth(distinct, totals, mean, bets), 0)
        return math.sqrt(-math.log(error)) - math.sqrt(wealth)

    bound = last_negative(shortfall, _RESOLUTION, observed, resolution=_RESOLUTION)
    return bound if bound > _RESOLUTION else 0.0
