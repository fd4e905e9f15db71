"""Reduce cases to independent units. Repeats and related cases never count as new ones."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oloproof.gate.columns import Floats


@dataclass(frozen=True)
class Units:
    groups: NDArray[np.int64]
    """The unit of each case, numbered from 0 without gaps."""
    planned: int | None
    """Under early stopping, the number of units that the whole suite has."""

    @property
    def count(self) -> int:
        return int(self.groups.max(initial=-1)) + 1

    @property
    def are_cases(self) -> bool:
        return self.count == len(self.groups)

    def means(self, per_case: Floats) -> Floats:
        """Each unit's mean over its cases that are not NaN."""
        seen = ~np.isnan(per_case)
        totals = np.bincount(self.groups[seen], per_case[seen], self.count)
        return _divide(totals, np.bincount(self.groups[seen], minlength=self.count))

    def planned_at(self, scale: float) -> int | None:
        return self.planned and max(self.planned, round(self.count * scale))


def case_means(values: Floats, missing_as: float | None = None) -> Floats:
    """Each case's mean over its replicates: the observed ones, or all with the missing filled."""
    absent = np.isnan(values)
    if missing_as is not None:
        return np.asarray(np.where(absent, missing_as, values).mean(axis=1))
    return _divide(np.nansum(values, axis=1), (~absent).sum(axis=1))


def _divide(totals: NDArray[Any], counts: NDArray[Any]) -> Floats:
    out = np.full(len(totals), np.nan)
    return np.asarray(np.divide(totals, counts, out=out, where=counts.astype(bool)))
