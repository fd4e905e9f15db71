"""Which paired outcomes count as at least as good as the one seen.

Outcomes are ranked by the lower limit of the score interval of Tango (1998), "Equivalence test
and confidence interval for the difference in proportions for the paired-sample design",
Statistics in Medicine 17. The ranking decides how tight the exact bound is, not whether it holds.
"""

import numpy as np
from scipy.special import ndtri

from oloproof.stats.arguments import Floats, Integers
from oloproof.stats.roots import last_negative

# Outcomes that tie up to rounding are all counted, which can only widen the interval.
_TIE = 1e-12


def gains_to_match(gained: int, lost: int, n: int, error: float, changed: Integers) -> Integers:
    """For each number of changed pairs, the fewest gains that rank with (gained, lost) or above.

    Where no outcome does, the answer is one more than the number changed.
    """
    z = -float(ndtri(error))
    limit = last_negative(
        lambda difference: -float(_surplus(gained, lost, n, difference, z)),
        start=-1 + _TIE,
        stop=(gained - lost) / n,
        resolution=_TIE,
    )
    too_few, enough = np.full_like(changed, -1), changed + 1
    while (unsettled := enough - too_few > 1).any():
        gains = np.maximum((too_few + enough) // 2, 0)
        matches = _surplus(gains, changed - gains, n, limit - _TIE, z) >= 0
        enough = np.where(unsettled & matches, gains, enough)
        too_few = np.where(unsettled & ~matches, gains, too_few)
    return enough


def _surplus(
    gained: int | Integers, lost: int | Integers, n: int, difference: float, z: float
) -> Floats:
    """Net gains beyond those the score test needs to reject `difference`."""
    if difference > 0:
        # The variance is symmetric, and this form has no cancellation near a difference of 1.
        variance = _variance(gained, lost, n, difference)
    else:
        variance = _variance(lost, gained, n, -difference)
    surplus: Floats = gained - lost - n * difference - z * np.sqrt(n * variance)
    return surplus


def _variance(gained: int | Integers, lost: int | Integers, n: int, difference: float) -> Floats:
    """One pair's variance at the likeliest rates that have this non-negative difference."""
    spread = difference * (1 - difference)
    linear = gained + lost - (2 * n - gained + lost) * difference
    loss_rate = (linear + np.sqrt(linear * linear + 8.0 * n * lost * spread)) / (4 * n)
    variance: Floats = np.asarray(2 * loss_rate + spread)
    return variance
