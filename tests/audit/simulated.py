"""Each one-sided error, by seeded simulation."""

import numpy as np
from scipy.stats import binom

from tests.audit.populations import POPULATIONS
from tests.audit.table import ALLOWED_ERROR, Table

COLUMNS = ("Population", "Units", "Lower bound too high", "Upper bound too low")
SEED = 1934


def fixed_size_errors(full):
    sizes, runs = ((30, 300), 2000) if full else ((100,), 60)
    table = _table("Fixed size", runs)
    for population in POPULATIONS:
        for n in sizes:
            _simulate(table, population, runs, looks=[n], planned=None)
    return table


def stopping_errors(full):
    """A run counts as wrong if its bound is wrong at any look: the worst rule for stopping."""
    looks, runs = (25, 300) if full else (4, 15)
    planned = 2000
    table = _table(f"Stopping at any of {looks} looks", runs)
    sizes = np.geomspace(10, planned, looks).round().astype(int)
    for population in POPULATIONS:
        _simulate(table, population, runs, looks=sizes, planned=planned)
    return table


def _table(name, runs):
    limit = f"allowed: {ALLOWED_ERROR}, or {most_wrong(runs) / runs:.4f} with sampling noise"
    return Table(f"{name}: error in {runs} runs ({limit})", COLUMNS)


def most_wrong(runs):
    """A bound with exactly the allowed error is wrong more often in one simulation in 1,000."""
    return binom.isf(0.001, runs, ALLOWED_ERROR)


def _simulate(table, population, runs, looks, planned):
    random = np.random.default_rng(SEED)
    wrong = np.zeros(2)
    for _ in range(runs):
        units = population.draw(random, looks[-1])
        lowers, uppers = np.array([population.interval(units[:n], planned) for n in looks]).T
        wrong += lowers.max() > population.truth, uppers.min() < population.truth
    errors = (f"{count / runs:.4f}" for count in wrong)
    table.add(population.name, looks[-1], *errors, met=wrong.max() <= most_wrong(runs))
