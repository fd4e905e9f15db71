"""How many cases give a paired rule an 80% chance to pass, by enumeration."""

from functools import cache
from statistics import fmean
from typing import NamedTuple

from scipy.stats import binom

from oloproof import stats
from tests.audit.table import Table

POWER = 0.8


class Scenario(NamedTuple):
    gain: float
    loss: float
    margin: float
    target: int


SCENARIOS = (
    Scenario(gain=0.12, loss=0.02, margin=0, target=106),
    Scenario(gain=0.15, loss=0.05, margin=0, target=158),
    Scenario(gain=0.03, loss=0.03, margin=0.05, target=248),
    Scenario(gain=0.25, loss=0, margin=0, target=24),
)


def against_targets(full):
    table = Table(
        f"Cases needed for a chance of {POWER:.0%} to pass",
        ("Gained, lost", "Rule", "Target", "Chance at the target", "Needed"),
    )
    for scenario in SCENARIOS:
        power = (smoothed_power if full else chance_to_pass)(scenario, scenario.target)
        table.add(
            f"{scenario.gain:.0%}, {scenario.loss:.0%}",
            f"non-inferiority, {scenario.margin:.0%}" if scenario.margin else "superiority",
            scenario.target,
            f"{power:.3f}",
            cases_needed(scenario) if full else "",
            met=power >= POWER,
        )
    return table


def cases_needed(scenario):
    """The size nearest the target at which the smoothed power crosses 80%."""
    n = scenario.target
    while smoothed_power(scenario, n) < POWER:
        n += 1
    while smoothed_power(scenario, n - 1) >= POWER:
        n -= 1
    return n


def smoothed_power(scenario, n):
    """Power is saw-toothed in n, so it is averaged over 5% (and at least 2 sizes) each way."""
    reach = max(2, n // 20)
    return fmean(chance_to_pass(scenario, size) for size in range(n - reach, n + reach + 1))


@cache
def chance_to_pass(scenario, n):
    gain, loss, margin, _ = scenario
    chance, gained = 0, 0
    for lost in range(int(binom.isf(1e-6, n, loss)) + 1):
        # Bounds are monotone, so more losses never need fewer gains.
        while gained + lost <= n and stats.paired_rate_interval(gained, lost, n).lower <= -margin:
            gained += 1
        chance += binom.pmf(lost, n, loss) * binom.sf(gained - 1, n - lost, gain / (1 - loss))
    return chance
