"""The interval type, argument checks and root finder that every method shares.

Chandrupatla (1997), "A new hybrid quadratic/bisection algorithm for finding the zero of a
nonlinear function without using derivatives", Advances in Engineering Software 28.
"""

import math
from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray


class Interval(NamedTuple):
    """A confidence interval. A side that the data cannot bound is infinite."""

    lower: float
    upper: float


Floats: TypeAlias = NDArray[np.float64]
Integers: TypeAlias = NDArray[np.int64]
Numbers: TypeAlias = Sequence[float] | NDArray[Any]


def one_sided_error(confidence: float) -> float:
    """The chance that each end of an interval is allowed to be wrong."""
    check_fraction("confidence", confidence)
    return (1 - confidence) / 2


def check_fraction(name: str, value: float) -> None:
    if not 0 < value < 1:
        raise ValueError(f"{name} must be strictly between 0 and 1, not {value!r}")


def check_counts(**counts: int) -> None:
    for name, count in counts.items():
        if not isinstance(count, Integral) or count < 0:
            raise ValueError(f"{name} must be a whole number, 0 or more, not {count!r}")


def check_parts(n: int, **parts: int) -> None:
    """Check counts of separate kinds of case among `n`."""
    check_counts(n=n, **parts)
    if (total := sum(parts.values())) > n:
        raise ValueError(f"{' + '.join(parts)} is {total}, which is more than n ({n})")


def finite_array(name: str, numbers: Numbers) -> Floats:
    problem = f"{name} must be a flat sequence of finite numbers"
    try:
        array = np.asarray(numbers, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(problem) from error
    if array.ndim != 1 or not np.isfinite(array).all():
        raise ValueError(problem)
    return array


def last_negative(
    rising: Callable[[float], float], start: float, stop: float, resolution: float
) -> float:
    """The last multiple of `resolution` at which `rising` is negative, kept within the range.

    Keeping to multiples makes the answer independent of the path taken, so that bounds which are
    equal or ordered in theory stay so in floating point.
    """
    newest, at_newest = start, rising(start)
    if at_newest >= 0:
        return start
    opposite, at_opposite = stop, rising(stop)
    if at_opposite < 0:
        return stop

    step = 0.5
    first, last = math.floor(start / resolution) + 1, math.ceil(stop / resolution) - 1
    while first <= last:
        guess = newest + step * (opposite - newest)
        multiple = min(max(round(guess / resolution), first), last)
        trial = multiple * resolution
        at_trial = rising(trial)
        first, last = (multiple + 1, last) if at_trial < 0 else (first, multiple - 1)
        if (at_trial < 0) == (at_newest < 0):
            dropped, at_dropped = newest, at_newest
        else:
            dropped, at_dropped = opposite, at_opposite
            opposite, at_opposite = newest, at_newest
        newest, at_newest = trial, at_trial
        step = _next_step(
            (newest - opposite) / (dropped - opposite), at_newest, at_opposite, at_dropped
        )
    return min(newest, opposite)


def _next_step(position: float, at_newest: float, at_opposite: float, at_dropped: float) -> float:
    """How far across the bracket to go: by inverse quadratic interpolation if safe, else half."""
    height = (at_newest - at_opposite) / (at_dropped - at_opposite)
    if not (height * height < position and (1 - height) * (1 - height) < 1 - position):
        return 0.5
    to_opposite = at_dropped / (at_opposite - at_newest) / (at_opposite - at_dropped)
    to_dropped = at_opposite / (at_dropped - at_newest) / (at_dropped - at_opposite)
    return at_newest * (to_opposite + (1 - 1 / position) * to_dropped)


def check_range(low: float, high: float) -> None:
    if not (low < high and math.isfinite(high - low)):
        raise ValueError(f"low must be below high and both finite, not {low!r} and {high!r}")


def within_range(name: str, array: Floats, low: float, high: float) -> Floats:
    """Check that values lie in a range. An average that rounds to just past it is moved back."""
    clipped = np.clip(array, low, high)
    if (outside := array[~np.isclose(array, clipped, rtol=1e-12, atol=0)]).size:
        raise ValueError(f"{name} must be between {low} and {high}, not {outside[0]}")
    return clipped
