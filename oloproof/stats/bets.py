"""Grids of bets. A bet is the share of wealth staked on each unit.

Any grid chosen before seeing the data is valid; the grid decides only how tight the bound is.
"""

import math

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
