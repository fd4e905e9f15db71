"""`replicates: auto` as the engine does it: its scheduler and its gate, on simulated systems."""

from concurrent.futures import ProcessPoolExecutor

import numpy as np
from msgspec.structs import replace

from oloproof.gate.decide import Gatekeeper
from oloproof.gate.moves import FALSE_BREAK_CHANCE
from oloproof.model.policy import GateOptions, Policy, Rule
from oloproof.model.run import Budget
from tests.audit.simulated import SEED, most_wrong
from tests.audit.table import ALLOWED_ERROR, Table
from tests.support.noise import (
    HOLDS,
    LISTED,
    NONE_BREAK,
    PROFILES,
    calls_of,
    gated,
    losing,
    simulate,
)

MOST_CALLS = {
    "Steady": (210, 400),
    "Typical": (330, 800),
    "Noisy": (680, 1800),
    "Agent": (1000, 2700),
}
"""At 100 cases: for an unchanged pull request, and for a baseline."""
MARGIN_ONLY = Policy((HOLDS,))
TYPICAL = PROFILES[1]


def trials(function, count, *arguments):
    """Run seeded trials on every core, and return a row of results for each."""
    columns = [[np.random.default_rng([SEED, n]) for n in range(count)]]
    columns += [[argument] * count for argument in arguments]
    if count < 20:
        return np.array(list(map(function, *columns)), dtype=float)
    with ProcessPoolExecutor() as pool:
        return np.array(list(pool.map(function, *columns, chunksize=5)), dtype=float)


def _three_changes(random, rates):
    baseline, broken = simulate(random, rates), rates.copy()
    broken[0] = 0
    unchanged, one_broke = gated(random, rates, baseline), gated(random, broken, baseline)
    named = "c0" in [move.after.id for move in one_broke.broke]
    # The loss is decided by the margin alone, since the count rule would block it at once.
    lost = not _passes(random, losing(rates, 0.05), baseline)
    blocks = unchanged.exit_code != 0, one_broke.exit_code == 1 and named, lost
    return *blocks, calls_of(unchanged.run), calls_of(baseline)


def profiles(full):
    runs = 300 if full else 2
    columns = "Profile", "Cases", "Unchanged", "One case breaks", "5 points lost", "PR calls"
    table = Table(f"Share blocked under `auto`, {runs} suites each", (*columns, "Baseline calls"))
    for profile in PROFILES if full else PROFILES[:2]:
        for cases in (30, 100, 300) if full else (100,):
            found = trials(_three_changes, runs, profile.rates(cases)).mean(axis=0)
            unchanged, broke, lost, *calls = found
            met = unchanged <= (0.03 if cases >= 100 else 0.05) and broke >= 0.99 and lost >= 0.975
            if full and cases == 100:
                met &= all(np.array(calls) <= MOST_CALLS[profile.name])
            shares = [f"{share:.1%}" for share in found[:3]]
            table.add(profile.name, cases, *shares, *(f"{n:,.0f}" for n in calls), met=met)
    return table


def _passes(random, rates, baseline, policy=MARGIN_ONLY, **options):
    """Whether the policy's one rule passes. It leaves out the rest of the result, to save time."""
    run = simulate(random, rates, policy, baseline, **options)
    gatekeeper = Gatekeeper(run, policy, baseline, run.options)
    return gatekeeper.decide(gatekeeper.rules[0]).state == "PASS"


def _every_case_at_half(random):
    baseline = simulate(random, np.full(40, 0.5), MARGIN_ONLY)
    return _passes(random, np.full(40, 0.45), baseline)


def _loss_in_a_few_flaky_cases(random):
    baseline = simulate(random, TYPICAL.rates(100), MARGIN_ONLY)
    rates = TYPICAL.rates(100)
    rates[:8] -= 5 / 8
    return _passes(random, rates, baseline)


def _failures_that_err(random):
    """Half of the failures of the cases that got worse show up as errors instead."""
    rates = TYPICAL.rates(100)
    baseline, rates = simulate(random, rates, MARGIN_ONLY), rates.copy()
    rates[:10] = 0.5

    def errs(position, passed):
        return position < 10 and not passed and random.random() < 0.5

    return _passes(random, rates, baseline, errs=errs)


def _spent_budget(random):
    rates = TYPICAL.rates(100)
    baseline = simulate(random, rates, MARGIN_ONLY)
    return _passes(random, rates * (1 - 0.05 / rates.mean()), baseline, budget=Budget(450))


def _killed_and_resumed(random):
    """The first run is cut at a random call. The second reuses its answers, and calls on."""
    rates = TYPICAL.rates(100)
    baseline, worse = simulate(random, rates, MARGIN_ONLY), rates * (1 - 0.05 / rates.mean())
    killed = simulate(random, worse, MARGIN_ONLY, baseline, killed_after=random.integers(50, 500))
    return _passes(random, worse, baseline, reuse=killed)


def _floor(random):
    rates = TYPICAL.rates(50)
    policy = Policy((Rule("floor", "m", min=float(rates.mean()), inference=LISTED),))
    return _passes(random, rates, None, policy, budget=Budget(1000))


def _false_break(random, rate):
    policy, rates = Policy((NONE_BREAK,)), np.full(100, rate)
    return bool(gated(random, rates, simulate(random, rates, policy)).broke)


def hardest_cases(full):
    runs = 300 if full else 2
    title = f"Wrong answers under `auto` where they are likeliest, {runs} suites each"
    table = Table(title, ("Situation", "Wrong", "Allowed"))
    on_the_line = {
        "Every case at 50%": _every_case_at_half,
        "The loss lies in 8 cases": _loss_in_a_few_flaky_cases,
        "Failures turn into errors": _failures_that_err,
        "The budget is spent": _spent_budget,
        "Killed and resumed": _killed_and_resumed,
        "A floor, with the truth on it": _floor,
    }
    for name, trial in on_the_line.items():
        wrong = trials(trial, runs).sum()
        table.add(
            f"Passes: {name}", f"{wrong / runs:.4f}", ALLOWED_ERROR, met=wrong <= most_wrong(runs)
        )
    for rate in (0.12, 0.5):
        wrong = trials(_false_break, runs, rate).mean()
        name = f"A break is confirmed: every case unchanged at {rate:.0%}"
        table.add(name, f"{wrong:.4f}", FALSE_BREAK_CHANCE, met=wrong <= FALSE_BREAK_CHANCE)
    return table


def _attempts(random, rates, baseline, count):
    """Re-run until the gate allows, and return which attempt it was, or 0."""
    for attempt in range(1, count + 1):
        if _passes(random, rates, baseline, options=GateOptions(attempt=attempt)):
            return attempt
    return 0


def _five_attempts(random):
    rates = TYPICAL.rates(100)
    baseline = simulate(random, rates, MARGIN_ONLY)
    return _attempts(random, rates * (1 - 0.05 / rates.mean()), baseline, 5) > 0


def _innocent_attempts(random):
    rates = PROFILES[3].rates(100)
    return _attempts(random, rates, simulate(random, rates, MARGIN_ONLY), 2)


def reruns(full):
    runs = 600 if full else 2
    table = Table("Running again", ("Situation", "Found", "Target"))
    passed = trials(_five_attempts, runs // 2).mean()
    table.add("Truth on the margin: any of five passes", f"{passed:.1%}", "5%", met=passed <= 0.05)
    endings = trials(_innocent_attempts, runs)
    second, blocked = int((endings == 2).sum()), int((endings != 1).sum())
    name = "Unchanged agent, blocked once: the second passes"
    table.add(name, f"{second} of {blocked}", "most", met=2 * second >= blocked)
    return table


def _one_class_collapses(random):
    each = replace(HOLDS, for_each="class", inference=replace(LISTED, about=None))
    policy, classes = Policy((each,)), [n // 13 for n in range(77 * 13)]
    rates = random.permutation(TYPICAL.rates(len(classes)))
    rates[:13] = [1] * 9 + [0] * 4
    baseline, collapsed = simulate(random, rates, policy, slices=classes), rates.copy()
    collapsed[:13] = 0
    unchanged, fell = (gated(random, now, baseline, slices=classes) for now in (rates, collapsed))
    named = fell.exit_code == 1 and fell.decisions[0].failing_slices == ("class=0",)
    return unchanged.exit_code != 0, named, calls_of(unchanged.run)


def classes(full):
    runs = 80 if full else 1
    columns = "Unchanged: blocked", "69% to 0%: blocked and named", "Unchanged: calls"
    table = Table(f"`for_each` on 77 classes of 13 cases, {runs} suites", columns)
    blocked, named, calls = trials(_one_class_collapses, runs).mean(axis=0)
    table.add(
        f"{blocked:.1%}", f"{named:.1%}", f"{calls:,.0f}", met=blocked <= 0.025 and named == 1
    )
    return table
