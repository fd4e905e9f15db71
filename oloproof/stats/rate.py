"""A pass rate.

Clopper and Pearson (1934), "The use of confidence or fiducial limits illustrated in the case of
the binomial", Biometrika 26.
"""

from scipy.special import betaincinv

from oloproof.stats.common import Interval, check_parts, one_sided_error


def rate_interval(passed: int, n: int, *, missing: int = 0, confidence: float = 0.95) -> Interval:
    """The exact interval for the rate at which cases pass.

    `n` includes the `missing` cases: failures for the lower bound and passes for the upper.
    """
    check_parts(n, passed=passed, missing=missing)
    error = one_sided_error(confidence)
    return Interval(lowest_rate(passed, n, error), highest_rate(passed + missing, n, error))


def lowest_rate(count: int, n: int, error: float) -> float:
    return float(betaincinv(count, n - count + 1, error)) if count else 0.0


def highest_rate(count: int, n: int, error: float) -> float:
    return 1 - lowest_rate(n - count, n, error)
