"""The mean of values that lie in a known range.

At a size fixed beforehand this is Gaffke's bound: the lower end is a low quantile of the mean of
the values and one more at the bottom of the range, under flat Dirichlet weights. On passes and
failures it equals Clopper and Pearson's. See Learned-Miller and Thomas (2019), "A new confidence
interval for the mean of a bounded random variable", arXiv:1905.06208, who conjectured its coverage.
A run that may stop early is bounded by betting instead.
"""

import math

import numpy as np
from scipy.special import betaincinv, ndtri

from oloproof.stats.betting import bets_for, lowest_unrefuted_mean
from oloproof.stats.common import (
    Floats,
    Interval,
    Numbers,
    check_counts,
    check_range,
    finite_array,
    last_negative,
    one_sided_error,
    within_range,
)

_MAX_DISTINCT = 256
_STEP = 0.1
_PATH = np.arange(_STEP / 2, 12, _STEP)
"""Where the contour integral is sampled, on one half of its path."""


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
    """The interval for the mean of values that can only lie between `low` and `high`.

    `values` has each unit with anything missing at its worst, and `best` the same units with it
    at its best. `counts` says how many units each value stands for. When the units are the first
    of `planned`, the interval is valid whenever the run stops. `bets` asks for the betting
    interval with that grid of bets.
    """
    error = one_sided_error(confidence)
    check_range(low, high)
    worst = within_range("values", finite_array("values", values), low, high)
    best = worst if best is None else within_range("best", finite_array("best", best), low, high)
    given = np.ones_like(worst) if counts is None else finite_array("counts", counts)
    weights = within_range("counts", given, 0, math.inf)
    if not len(worst) == len(best) == len(weights):
        raise ValueError("values, best and counts must have the same length")
    if (best < worst).any():
        raise ValueError("best must be at least values for every unit")
    grid, span = _grid(bets, planned), high - low

    def lowest(distances: Floats) -> float:
        distinct, positions = np.unique(distances[weights > 0] / span, return_inverse=True)
        totals = np.bincount(positions, weights[weights > 0]).astype(np.float64)
        if not distinct.any():
            return 0.0
        if grid is None:
            return _gaffke_bound(distinct, totals, error)
        return lowest_unrefuted_mean(distinct, totals, grid, error)

    return Interval(
        float(low + span * lowest(worst - low)), float(high - span * lowest(high - best))
    )


def _grid(bets: Numbers | None, planned: int | None) -> Floats | None:
    if planned is not None:
        check_counts(planned=planned)
    if bets is None:
        return None if planned is None else np.array(bets_for(planned))
    grid = finite_array("bets", bets)
    if not (grid.size and grid.min() > 0 and grid.max() < 1):
        raise ValueError("bets must be one or more numbers strictly between 0 and 1")
    return grid


def _gaffke_bound(values: Floats, counts: Floats, error: float) -> float:
    """The lower bound from distinct, sorted values between 0 and 1."""
    if np.count_nonzero(values) == 1:
        # With one value above zero, its total weight has a beta distribution.
        return float(values[-1] * betaincinv(counts[-1], counts[:-1].sum() + 1, error))
    values, counts = _coarsened(values, counts)
    observed = float(np.average(values, weights=counts))
    values, counts = np.append(values, 0.0), np.append(counts, 1.0)

    def excess(mean: float) -> float:
        # On the normal scale this is nearly a straight line, so few steps find its root.
        chance = _chance_of_negative_sum(values - mean, counts)
        return float(ndtri(min(max(chance, 1e-300), 1 - 1e-15)) - ndtri(error))

    # By Chebyshev's inequality, the bound is within this reach of the weighted mean.
    centre = float(np.average(values, weights=counts))
    reach = math.sqrt(np.average((values - centre) ** 2, weights=counts) / counts.sum() / error)
    start = max(centre - reach, 1e-12)
    return last_negative(excess, start, observed, resolution=min(1e-9, reach * 1e-5))


def _coarsened(values: Floats, counts: Floats) -> tuple[Floats, Floats]:
    """Share each value's count between its two neighbours on a grid, to bound the work.

    That keeps the mean and adds a trace of spread, which can only widen the interval.
    """
    if len(values) <= _MAX_DISTINCT:
        return values, counts
    by_rank = np.quantile(values, np.linspace(0, 1, _MAX_DISTINCT // 2))
    grid = np.union1d(np.linspace(values[0], values[-1], _MAX_DISTINCT // 2), by_rank)
    left = np.clip(np.searchsorted(grid, values, "right") - 1, 0, len(grid) - 2)
    to_right = counts * (values - grid[left]) / (grid[left + 1] - grid[left])
    shared = np.bincount(left, counts - to_right, len(grid))
    shared += np.bincount(left + 1, to_right, len(grid))
    return grid[shared > 0], shared[shared > 0].astype(np.float64)


def _chance_of_negative_sum(scales: Floats, shapes: Floats) -> float:
    """The chance that independent gamma variables, each times its scale, add up to less than 0.

    It inverts the sum's moment generating function along a contour through the saddle point.
    """
    pole = 1 / scales.min()

    def slope(share: float) -> float:
        point = pole * (1 - share)
        return float(point * np.dot(shapes, scales / (1 - point * scales)) - 1)

    share = last_negative(lambda share: -math.asinh(slope(share)), 1e-9, 1 - 1e-9, resolution=1e-5)
    saddle = pole * (1 - share)
    tilted = scales / (1 - saddle * scales)
    width = 1 / math.sqrt(np.dot(shapes, tilted**2) + saddle**-2)
    # Bend the contour around the side that has fewer poles. That damps the oscillation which
    # the other side's many nearly equal terms would cause.
    left, right = shapes[scales < 0].sum(), shapes[scales > 0].sum()
    bend = math.copysign(min(0.5, 2 / math.sqrt(max(min(left, right), 1))), left - right)
    offsets = width * (1j * np.sinh(_PATH) + bend * (np.cosh(_PATH) - 1))
    tangents = width * (1j * np.cosh(_PATH) + bend * np.sinh(_PATH))
    factors = 1 - np.outer(offsets, tilted)
    logs = (np.log(np.abs(factors)) * shapes).sum(axis=1) + np.dot(
        shapes, np.log1p(-saddle * scales)
    )
    phases = (np.angle(factors) * shapes).sum(axis=1)
    terms = np.exp(-logs - 1j * phases) * tangents / -(saddle + offsets)
    return float(terms.imag.sum() * _STEP / math.pi)
