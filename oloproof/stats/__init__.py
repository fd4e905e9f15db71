"""Numbers in, confidence intervals out.

Each end of an interval is wrong with probability at most (1 - confidence) / 2, at any sample
size, provided the units are independent draws from the population being asked about.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from oloproof.stats.bets import EVEN_BETS
from oloproof.stats.interval import Interval

if TYPE_CHECKING:
    from oloproof.stats.mean import mean_interval
    from oloproof.stats.paired_rate import paired_rate_interval
    from oloproof.stats.quantile import quantile_estimate, quantile_interval
    from oloproof.stats.quantile_difference import quantile_difference_interval
    from oloproof.stats.rate import rate_interval
else:
    # Loaded on first use: NumPy and SciPy take longer to import than most commands take to run.
    _MODULES = {
        "mean_interval": "mean",
        "paired_rate_interval": "paired_rate",
        "quantile_difference_interval": "quantile_difference",
        "quantile_estimate": "quantile",
        "quantile_interval": "quantile",
        "rate_interval": "rate",
    }

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


__all__ = [
    "EVEN_BETS",
    "Interval",
    "mean_interval",
    "paired_rate_interval",
    "quantile_difference_interval",
    "quantile_estimate",
    "quantile_interval",
    "rate_interval",
]
