"""The exact error of quantile bounds, which is the same for every continuous distribution.

The values 1 to n make each bound its own rank. It is wrong or right according to how many values
fall below the true quantile, and that count is binomial.
"""

import numpy as np

from oloproof import stats
from tests.audit.table import ALLOWED_ERROR, Table


def quantile_errors(full):
    size = 2000 if full else 150
    table = Table(
        f"Quantiles: exact error (allowed: {ALLOWED_ERROR})",
        ("Quantile", "Cases", "Lower bound too high", "Upper bound too low"),
    )
    for quantile in (0.5, 0.95, 0.99):
        for planned, label in ((None, "worst size up to"), (size, "stopping anywhere up to")):
            errors = _errors(quantile, size, planned)
            cells = (f"{error:.6f}" for error in errors)
            table.add(quantile, f"{label} {size}", *cells, met=errors.max() <= ALLOWED_ERROR)
    return table


def _errors(quantile, size, planned):
    chances = np.ones((2, 1))
    errors = []
    for n in range(1, size + 1):
        chances = np.array([np.convolve(side, [1 - quantile, quantile]) for side in chances])
        lower, upper = stats.quantile_interval(np.arange(1, n + 1), quantile, planned=planned)
        below = np.arange(n + 1)
        wrong = np.array([below < lower, below >= upper])
        errors.append((chances * wrong).sum(axis=1))
        if planned:
            # A run stops the first time its bound is wrong.
            chances[wrong] = 0
    return np.sum(errors, axis=0) if planned else np.max(errors, axis=0)
