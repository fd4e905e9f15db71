"""Early stopping as the engine does it: its order, its looks and its gate."""

from collections import Counter

import numpy as np
from msgspec.structs import replace

from oloproof.engine.scheduler import EarlyStop
from oloproof.gate.decide import decide
from oloproof.model.run import SystemInfo
from oloproof.suite.config import Concurrency
from tests.audit.simulated import SEED, most_wrong
from tests.audit.table import ALLOWED_ERROR, Table
from tests.support.runs import policy_of, run_of

MARGIN = 0.05
POLICY = policy_of(kind="non_inferiority", margin=MARGIN)
IN_FLIGHT = Concurrency().system + Concurrency().judge
"""Calls that may have started beyond the prefix that settles a run."""


def calls_used(full):
    cases, runs = 2000, 100 if full else 3
    title = f"Early stopping on {cases} cases, margin 5 points, mean of {runs} runs"
    table = Table(title, ("Cases that broke", "Decisions", "Calls", "Share", "Target"))
    for broke, target in ((0.2, 0.25), (0.0, 1.0)):
        calls, states = _simulate(cases, broke, runs)
        share = calls / cases
        cells = f"{broke:.0%}", dict(states), f"{calls:.0f}", f"{share:.1%}", f"{target:.0%}"
        table.add(*cells, met=share <= target)
    return table


def wrong_decisions(full):
    """With the truth exactly on the margin, a PASS and a FAIL are each an error."""
    cases, runs = 500, 400 if full else 8
    title = f"Early stopping with the true change on the margin (allowed: {ALLOWED_ERROR} each)"
    table = Table(title, ("Cases", "Runs", "Wrong PASS", "Wrong FAIL"))
    _, states = _simulate(cases, MARGIN, runs)
    wrong = states["PASS"], states["FAIL"]
    table.add(cases, runs, *(f"{n / runs:.4f}" for n in wrong), met=max(wrong) <= most_wrong(runs))
    return table


def _simulate(cases, broke, runs):
    random, baseline = np.random.default_rng(SEED), run_of([1] * cases)
    calls, states = [], Counter()
    for number in range(runs):
        outcomes = (random.random(cases) >= broke).astype(int).tolist()
        run = run_of(outcomes, policy=POLICY, sequential=True, system=SystemInfo("s", str(number)))
        plan = replace(run, cases=tuple(replace(case, attempts=()) for case in run.cases))
        if prefix := EarlyStop(plan, baseline).settled_prefix(list(run.cases)):
            run = replace(run, cases=tuple(prefix), status="stopped_early")
        calls.append(min(cases, sum(bool(case.attempts) for case in run.cases) + IN_FLIGHT))
        states[decide(run, POLICY, baseline).decisions[0].state] += 1
    return np.mean(calls), states
