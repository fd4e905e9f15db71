"""A root finder that errs on the safe side. Importing `scipy.optimize` would slow every run.

Chandrupatla (1997), "A new hybrid quadratic/bisection algorithm for finding the zero of a
nonlinear function without using derivatives", Advances in Engineering Software 28.
"""

from collections.abc import Callable


def last_negative(
    rising: Callable[[float], float], start: float, stop: float, tolerance: float
) -> float:
    """The point just before `rising` reaches zero, never one past it, kept within the range."""
    newest, at_newest = start, rising(start)
    if at_newest >= 0:
        return start
    opposite, at_opposite = stop, rising(stop)
    if at_opposite < 0:
        return stop

    step = 0.5
    while (width := abs(opposite - newest)) > tolerance:
        least_step = tolerance / width / 2
        trial = newest + min(max(step, least_step), 1 - least_step) * (opposite - newest)
        if trial in (newest, opposite):
            break
        at_trial = rising(trial)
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
