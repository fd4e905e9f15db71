"""The change in a quantile, which is not the quantile of the changes.

Each end combines one bound from each side, at half the error each. By Bonferroni's inequality
that holds however the two sides depend on each other.
"""

from oloproof.stats.arguments import Numbers, one_sided_error
from oloproof.stats.interval import Interval
from oloproof.stats.quantile import quantile_interval


def confidence_for_each_side(confidence: float) -> float:
    return 1 - one_sided_error(confidence)


def difference_of(old: Interval, new: Interval) -> Interval:
    return Interval(new.lower - old.upper, new.upper - old.lower)


def quantile_difference_interval(
    before: Numbers,
    after: Numbers,
    quantile: float,
    *,
    missing: int = 0,
    planned: int | None = None,
    confidence: float = 0.95,
) -> Interval:
    """The interval for the quantile of `after` minus that of `before`.

    `missing` more `after` values could be anything. With `planned`, the interval is valid
    whenever either side stops.
    """
    each = confidence_for_each_side(confidence)
    old = quantile_interval(before, quantile, planned=planned, confidence=each)
    new = quantile_interval(after, quantile, missing=missing, planned=planned, confidence=each)
    return difference_of(old, new)
