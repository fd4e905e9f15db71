"""Each one-sided error, exactly: the total chance of every outcome whose bound is wrong."""

from itertools import combinations_with_replacement

import numpy as np
from scipy.special import gammaln, xlogy
from scipy.stats import binom

from oloproof import stats
from tests.audit.table import ALLOWED_ERROR, Table

FULL_SIZES = (range(1, 21), range(21, 41), [50], [100], [200])
QUICK_SIZES = (range(1, 7), [20])


def rate_errors(full):
    return _errors("Pass rate", worst_rate_errors, full)


def paired_errors(full):
    return _errors("Paired pass rates", worst_paired_errors, full)


def _errors(name, worst_errors, full):
    table = Table(
        f"{name}: worst exact error (allowed: {ALLOWED_ERROR})",
        ("Cases", "Lower bound too high", "Upper bound too low"),
    )
    for sizes in FULL_SIZES if full else QUICK_SIZES:
        worst = np.max([worst_errors(n) for n in sizes], axis=0)
        label = f"{sizes[0]} to {sizes[-1]}" if len(sizes) > 1 else sizes[0]
        table.add(label, *(f"{error:.6f}" for error in worst), met=worst.max() <= ALLOWED_ERROR)
    return table


def worst_rate_errors(n):
    bounds = np.array([stats.rate_interval(passed, n) for passed in range(n + 1)])
    outcomes = np.arange(n + 1)
    return np.max(
        [binom.pmf(outcomes, n, rate) @ _wrong(bounds, rate) for rate in _truths(bounds, 0, 1)],
        axis=0,
    )


def worst_paired_errors(n, confidence=0.95):
    # Each outcome follows its mirror image, whose bounds are then still remembered.
    outcomes = [
        outcome
        for fewer, more in combinations_with_replacement(range(n + 1), 2)
        if fewer + more <= n
        for outcome in sorted({(fewer, more), (more, fewer)})
    ]
    bounds = np.array([stats.paired_rate_interval(*o, n, confidence=confidence) for o in outcomes])
    counts = np.array([(gained, lost, n - gained - lost) for gained, lost in outcomes]).T
    log_ways = gammaln(n + 1) - gammaln(counts + 1).sum(axis=0)
    churn = np.sin(np.linspace(0, np.pi / 2, 101)) ** 2

    def errors(difference):
        spare = 1 - abs(difference)
        gain, loss = (max(sign * difference, 0) + spare * churn / 2 for sign in (1, -1))
        rates = np.column_stack([gain, loss, spare * (1 - churn)])
        log_chances = log_ways + np.maximum(xlogy(1, rates), -1e4) @ counts
        return (np.exp(np.maximum(log_chances, -100)) @ _wrong(bounds, difference)).max(axis=0)

    return np.max([errors(difference) for difference in _truths(bounds, -1, 1)], axis=0)


def _truths(bounds, low, high):
    """An even grid, and points just outside bounds of every size: that is where error peaks."""
    outside = np.sort(bounds, axis=0) + np.array([-1e-9, 1e-9])
    spread = outside[:: 1 + len(outside) // 250].ravel()
    return np.clip(np.concatenate([np.linspace(low, high, 201), spread]), low, high)


def _wrong(bounds, truth):
    return np.column_stack([bounds[:, 0] > truth, bounds[:, 1] < truth])
