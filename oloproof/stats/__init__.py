"""Numbers in, confidence intervals out.

Each end of an interval is wrong with probability at most (1 - confidence) / 2, at any sample
size, provided the units are independent draws from the population being asked about.
"""

from oloproof.stats.betting import EVEN_BETS, rounds_interval
from oloproof.stats.common import Interval
from oloproof.stats.mean import mean_interval
from oloproof.stats.quantile import (
    quantile_difference_interval,
    quantile_estimate,
    quantile_interval,
)
from oloproof.stats.rate import paired_rate_interval, rate_interval

__all__ = [
    "EVEN_BETS",
    "Interval",
    "mean_interval",
    "paired_rate_interval",
    "quantile_difference_interval",
    "quantile_estimate",
    "quantile_interval",
    "rate_interval",
    "rounds_interval",
]
