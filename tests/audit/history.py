"""A branch over many merges, through the real scheduler, gate and history."""

import numpy as np
from msgspec.structs import replace

from oloproof.engine.comparison import carry_history, compare_runs
from oloproof.model.policy import Policy
from tests.audit.table import Table
from tests.support.noise import HOLDS, NONE_BREAK, PROFILES, gated, simulate

CASES = 100
KEEPS_ITS_BEST = replace(HOLDS, id="keeps-its-best", against="best")
STARTER = Policy((HOLDS, KEEPS_ITS_BEST, NONE_BREAK))
LOSS_PER_MERGE = 0.015


def pushed(random, rates, previous, policy=STARTER):
    return carry_history(compare_runs(simulate(random, rates, policy), None), previous)


def points_merged(random, start, policy):
    """The loss on the branch when three changes in a row are blocked, or 21 points.

    Every case loses a little, so that none breaks outright.
    """
    baseline, lost = pushed(random, start, None, policy), 0.0
    while lost < 0.2:
        rates = start * (1 - (lost + LOSS_PER_MERGE) / start.mean())
        if all(gated(random, rates, baseline).exit_code for _ in range(3)):
            break
        baseline, lost = pushed(random, rates, baseline, policy), lost + LOSS_PER_MERGE
    return round(100 * lost, 1)


def slides_stopped(full):
    table = Table(
        f"Points lost by merges that each lose 1.5, {CASES} cases, the starter policy",
        ("Profile", "Branches", "Mean without `against: best`", "Mean", "6 or more (target 2.5%)"),
    )
    branches = 40 if full else 2
    for seed, profile in enumerate(PROFILES if full else PROFILES[:1]):
        random, rates = np.random.default_rng(seed), profile.rates(CASES)
        lost = np.array([points_merged(random, rates, STARTER) for _ in range(branches)])
        plain = Policy((HOLDS, NONE_BREAK))
        without = np.mean([points_merged(random, rates, plain) for _ in range(branches // 10 + 1)])
        share = (lost >= 6).mean()
        cells = f"{without:.1f}", f"{lost.mean():.1f}", f"{share:.1%}"
        table.add(profile.name, branches, *cells, met=share <= 0.025)
    return table


def unchanged_branches(full):
    branches, merges = (10, 100) if full else (1, 5)
    table = Table(
        f"{merges} merges of an unchanged system, {CASES} cases, the starter policy",
        ("Profile", "Branches", "Said to have slid", "Worst branch", "Blocked (target 5%)"),
    )
    for seed, profile in enumerate(PROFILES if full else PROFILES[:1]):
        random, rates = np.random.default_rng(seed), profile.rates(CASES)
        blocked, slid = np.zeros((2, branches, merges))
        for branch in range(branches):
            baseline = None
            for merge in range(merges):
                baseline = pushed(random, rates, baseline)
                slid[branch, merge] = baseline.history.marks[0].slid
                blocked[branch, merge] = gated(random, rates, baseline).exit_code > 0
        cells = (f"{x:.1%}" for x in (slid.mean(), blocked.mean(axis=1).max(), blocked.mean()))
        table.add(profile.name, branches, *cells, met=blocked.mean() <= 0.05)
    return table
