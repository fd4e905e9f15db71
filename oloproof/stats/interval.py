"""What every method returns."""

from typing import NamedTuple


class Interval(NamedTuple):
    """A confidence interval. A side that the data cannot bound is infinite."""

    lower: float
    upper: float
