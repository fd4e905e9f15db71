"""Choose which calls come next, and say why a run stopped."""

import random
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from msgspec.structs import replace

from oloproof.model.case import CaseRecord
from oloproof.model.run import Run, unit_of
from oloproof.model.values import digest

_FIRST_LOOK = 10
_GROWTH = 1.1
"""Looking after every case would be valid too, but costs more than the calls it saves."""


class Step(NamedTuple):
    """Further calls to one case."""

    position: int
    calls: int
    confirming: bool = False


class Scheduler:
    """Calls each of the cases at `positions` a fixed number of times."""

    def __init__(self, plan: Run, positions: Sequence[int]) -> None:
        self.plan, self.positions = plan, positions
        self.budget_spent = False

    def first_steps(self) -> list[Step]:
        return [Step(position, self.plan.replicates) for position in self.positions]

    def further_steps(self, records: Sequence[CaseRecord], calls_left: float) -> list[Step]:
        """Say what to call once all earlier steps have finished. No steps ends the run."""
        return []

    def settled_prefix(self, records: list[CaseRecord]) -> list[CaseRecord] | None:
        """Return the records that the run ends with, if it should stop before its last step."""
        return None


class EarlyStop(Scheduler):
    """Calls the cases in a random order, and stops once a finished prefix settles the gate.

    Only a prefix counts, since the cases that happen to finish first are not a random sample.
    """

    def __init__(self, plan: Run, baseline: Run | None) -> None:
        self._baseline = baseline
        groups: dict[object, list[int]] = {}
        for position, record in sorted(enumerate(plan.cases), key=lambda item: item[1].id):
            groups.setdefault(unit_of(record), []).append(position)
        units = list(groups.values())
        # A new version draws a new order; running the same one again cannot re-roll it.
        random.Random(digest(plan.project, plan.system.version)).shuffle(units)
        super().__init__(plan, [position for unit in units for position in unit])
        self._unit_ends = set(accumulate(map(len, units)))
        self._done = 0
        self._next_look = _FIRST_LOOK

    def settled_prefix(self, records: list[CaseRecord]) -> list[CaseRecord] | None:
        from oloproof.gate.decide import is_settled

        while self._done < len(self.positions) - 1 and records[self.positions[self._done]].attempts:
            self._done += 1
            if self._done < self._next_look or self._done not in self._unit_ends:
                continue
            self._next_look = max(
                self._done + len(self.positions) // 500, int(self._done * _GROWTH)
            )
            prefix = list(self.plan.cases)
            for position in self.positions[: self._done]:
                prefix[position] = records[position]
            run = replace(self.plan, cases=tuple(prefix), status="stopped_early")
            if is_settled(run, self._baseline):
                return prefix
        return None
