"""Argument checks, made once by the public functions so that their helpers need none."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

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
