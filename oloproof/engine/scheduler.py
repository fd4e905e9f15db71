"""Choose which calls come next, and say why a run stopped."""

import random
from itertools import accumulate

from msgspec.structs import replace

from oloproof.model.case import CaseRecord
from oloproof.model.run import Run, unit_of
from oloproof.model.values import digest

_FIRST_LOOK = 10
_GROWTH = 1.1
"""Looking after every case would be valid too, but costs more than the calls it saves."""


class EarlyStop:
    """Only a prefix counts: the cases that happen to finish first are not a random sample."""

    def __init__(self, plan: Run, baseline: Run | None) -> None:
        self._plan, self._baseline = plan, baseline
        groups: dict[object, list[int]] = {}
        for position, record in sorted(enumerate(plan.cases), key=lambda item: item[1].id):
            groups.setdefault(unit_of(record), []).append(position)
        units = list(groups.values())
        # A new version draws a new order; running the same one again cannot re-roll it.
        random.Random(digest(plan.project, plan.system.version)).shuffle(units)
        self.order = [position for unit in units for position in unit]
        self._unit_ends = set(accumulate(map(len, units)))
        self._done = 0
        self._next_look = _FIRST_LOOK

    def settled_prefix(self, records: list[CaseRecord]) -> list[CaseRecord] | None:
        """The records with all beyond the prefix blanked, if that prefix settles the gate."""
        from oloproof.gate.decide import is_settled

        while self._done < len(self.order) - 1 and records[self.order[self._done]].attempts:
            self._done += 1
            if self._done < self._next_look or self._done not in self._unit_ends:
                continue
            self._next_look = max(self._done + len(self.order) // 500, int(self._done * _GROWTH))
            prefix = list(self._plan.cases)
            for position in self.order[: self._done]:
                prefix[position] = records[position]
            run = replace(self._plan, cases=tuple(prefix), status="stopped_early")
            if is_settled(run, self._baseline):
                return prefix
        return None
