"""The exact error of the bound on a mean, on every sample from two or three possible values."""

from itertools import product

import numpy as np
from scipy.stats import multinomial

from oloproof import stats
from tests.audit.table import ALLOWED_ERROR, Table

SUPPORTS = ((0, 0.5, 1), (0, 0.1, 1), (0, 0.9, 1), (0.2, 0.5, 0.6), (0, 0.02, 0.9))


def worst_error(support, n, steps):
    """The highest chance, over a grid of populations, that the lower bound is above the mean.

    The grid's edges are the populations with two values. The upper bound mirrors the lower one.
    """
    samples = np.array([(a, b, n - a - b) for a in range(n + 1) for b in range(n + 1 - a)])
    lowers = np.array([stats.mean_interval(support, 0, 1, counts=row).lower for row in samples])
    grid = [(a, b, steps - a - b) for a, b in product(range(steps + 1), repeat=2) if a + b <= steps]
    populations = np.array(grid) / steps
    chances = multinomial.pmf(samples[:, None, :], n, populations[None, :, :])
    return float((chances * (lowers[:, None] > populations @ support + 1e-12)).sum(axis=0).max())


def mean_errors(full):
    sizes, steps = ((1, 2, 3, 5, 10, 20, 40), 120) if full else ((2, 6), 20)
    title = f"Exact one-sided error of a mean, for n in {sizes} (allowed: {ALLOWED_ERROR})"
    table = Table(title, ("Possible values", "Worst error"))
    for support in SUPPORTS:
        error = max(worst_error(support, n, steps) for n in sizes)
        table.add(support, f"{error:.4f}", met=error <= ALLOWED_ERROR)
    return table
