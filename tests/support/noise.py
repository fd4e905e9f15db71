"""Simulated systems whose cases pass at known rates, run by the real scheduler and gate."""

from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from oloproof.engine.rounds import RoundScheduler
from oloproof.gate.decide import decide
from oloproof.model.case import Attempt, CaseRecord, Execution, Failure, Verdict
from oloproof.model.policy import Inference, Policy, Rule
from oloproof.model.run import Run, SystemInfo, new_run_id
from tests.support.runs import RATE

LISTED = Inference(about="these_cases")
HOLDS = Rule("holds", "m", "non_inferiority", margin=0.05, inference=LISTED)
NONE_BREAK = Rule("none-break", "m", "regression_count", max_regressions=0)
STARTER = Policy((HOLDS, NONE_BREAK))
_ATTEMPTS = {
    True: Attempt(Execution(), {"m": Verdict("passed")}),
    False: Attempt(Execution(), {"m": Verdict("failed")}),
    None: Attempt(Execution(failure=Failure("Down"))),
}


class Profile(NamedTuple):
    name: str
    pass_rate: float
    flaky_share: float

    def rates(self, cases):
        """The reliable cases come first. The flaky ones pass at rates spread from 0.1 to 0.9."""
        flaky = round(cases * self.flaky_share)
        reliable = round(cases * self.pass_rate - flaky / 2)
        spread = 0.1 + 0.8 * (np.arange(flaky) + 0.5) / max(flaky, 1)
        return np.concatenate([np.ones(reliable), spread, np.zeros(cases - reliable - flaky)])


PROFILES = (
    Profile("Steady", 0.70, 0.03),
    Profile("Typical", 0.82, 0.12),
    Profile("Noisy", 0.76, 0.32),
    Profile("Agent", 0.42, 0.52),
)


def losing(rates, points):
    """The same system, less exactly `points` of pass rate, taken from its first cases."""
    lost = np.diff(np.minimum(np.cumsum(rates), points * len(rates)), prepend=0)
    return rates - lost


def simulate(
    random,
    rates,
    policy=STARTER,
    baseline=None,
    errs=None,
    slices=None,
    killed_after=None,
    reuse=None,
    **fields,
):
    """Run under `auto`. `errs(position, passed)` may turn a call into an error.

    The run ends after `killed_after` calls. With `reuse`, that run's answers are used first.
    """
    records = [
        CaseRecord(f"c{n}", f"in{n}", "ref", slices={"class": str(slices[n])} if slices else {})
        for n in range(len(rates))
    ]
    plan = Run(
        cases=tuple(records),
        metrics=(RATE,),
        policy=policy,
        auto=True,
        id=new_run_id(),
        project="p",
        created_at="",
        status="complete",
        system=SystemInfo("s", "1"),
        **fields,
    )
    scheduler = RoundScheduler(plan, range(len(rates)), baseline, as_baseline=baseline is None)
    steps, left = scheduler.first_steps(), plan.most_calls
    while steps:
        for position, calls, confirming in steps:
            outcomes = (random.random(calls) < rates[position]).tolist()
            made = tuple(_ATTEMPTS[None if errs and errs(position, x) else x] for x in outcomes)
            record = records[position]
            if reuse:
                stored = reuse.cases[position].attempts + reuse.cases[position].confirmations
                made = (stored[len(record.attempts) + len(record.confirmations) :] + made)[:calls]
            field = "confirmations" if confirming else "attempts"
            records[position] = replace(record, **{field: getattr(record, field) + made})
            left -= calls
            if killed_after and plan.most_calls - left >= killed_after:
                return replace(plan, cases=tuple(records), status="interrupted")
        steps = scheduler.further_steps(records, left)
    rounds = max(len(record.attempts) for record in records)
    return replace(
        plan, cases=tuple(records), replicates=rounds, budget_spent=scheduler.budget_spent
    )


def gated(random, rates, baseline, policy=None, **options):
    policy = policy or baseline.policy
    return decide(simulate(random, rates, policy, baseline, **options), policy, baseline)


def calls_of(run):
    return sum(len(record.attempts) + len(record.confirmations) for record in run.cases)
