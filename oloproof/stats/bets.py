"""Grids of bets. A bet is the share of wealth staked on each unit.

Any grid chosen before seeing the data is valid; the grid decides only how tight the bound is.
"""

import math

EVEN_BETS = tuple(step / 21 for step in range(1, 21))
"""Twenty evenly spaced bets. With no small ones, it stops narrowing on large samples."""


def bets_for(planned: float) -> tuple[float, ...]:
    """Bets from the smallest that pays over `planned` noisy units up to nearly everything."""
    smallest = min(0.5, 2 / math.sqrt(max(planned, 1)))
    return tuple(0.98 * smallest ** (step / 7) for step in range(8))
