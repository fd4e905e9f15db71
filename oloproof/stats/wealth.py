"""The evidence against a mean, as the wealth won by betting that values will exceed it.

If the mean is right the game is fair, so by Ville's inequality the chance that wealth ever
reaches 1 / error is at most that error. Waudby-Smith and Ramdas (2024), "Estimating means of
bounded random variables by betting", JRSS B 86: their diversified Kelly strategy.
"""

import numpy as np

from oloproof.stats.arguments import Floats


def log_wealth(values: Floats, counts: Floats, mean: float, bets: Floats) -> float:
    """The log of what 1, split evenly among constant `bets`, becomes on non-negative `values`."""
    growth = np.log1p(np.outer(bets, values / mean - 1))
    by_bet = np.einsum("ij,j->i", growth, counts)
    return float(np.logaddexp.reduce(by_bet) - np.log(len(bets)))
