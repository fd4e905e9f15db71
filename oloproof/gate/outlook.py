"""How many more cases would settle an undecided rule, at the rates seen so far."""

import math
from collections.abc import Callable

from oloproof.gate.kinds import RULE_KINDS
from oloproof.model.policy import Rule, State
from oloproof.model.result import Outlook
from oloproof.stats import Interval

PRACTICAL_CASES = 50_000
"""Past this, or ten times the suite, "more cases" is not useful advice."""
_UNDECIDED = "INSUFFICIENT_EVIDENCE"


def outlook(
    rule: Rule, estimate: float, cases: int, at_scale: Callable[[float], Interval]
) -> Outlook:
    decide = RULE_KINDS[rule.kind].decide

    def state_at(total: int) -> State:
        return decide(rule, *at_scale(total / cases))[0]

    if decide(rule, estimate - 1e-9, estimate + 1e-9)[0] == _UNDECIDED:
        return Outlook(None)  # The estimate sits on the line, so no interval will clear it.
    limit = max(PRACTICAL_CASES, min(10 * cases, 1_000_000))
    too_few, enough = cases, cases
    while True:
        too_few, enough = enough, min(enough * 3, limit)
        if (state := state_at(enough)) != _UNDECIDED:
            break
        if enough >= limit:
            return Outlook(None)
    while enough - too_few > max(1, too_few // 30):
        middle = round(math.sqrt(too_few * enough) + 0.01)
        if middle in (too_few, enough):
            break
        too_few, enough = (too_few, middle) if state_at(middle) == state else (middle, enough)
    return Outlook(_round_up(enough - cases), state)


def _round_up(count: int) -> int:
    """Two significant digits: exact bounds are not smooth in n, and this is an estimate."""
    step = 10 ** max(0, len(str(count)) - 2)
    return int(math.ceil(count / step) * step)
