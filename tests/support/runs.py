"""Runs made from a row of outcomes, for testing the gate alone."""

from oloproof.model.case import Attempt, CaseRecord, Execution, Failure, Verdict
from oloproof.model.policy import Policy, Rule
from oloproof.model.run import Metric, Run, SystemInfo, new_run_id

RATE = Metric("m", "rate", "m", "v1")
SCORE = Metric("m", "score", "m", "v1", low=0, high=10)
MEDIAN = Metric("m", "quantile", "latency_ms", "v1", quantile=0.5)


def _attempt(value):
    if value is None:
        return Attempt(Execution(failure=Failure("Down")))
    return Attempt(Execution(measures={"latency_ms": value}), {"m": Verdict("scored", value)})


def run_of(values, metric=RATE, groups=None, ids=None, **fields):
    """A value is a number, None for missing, or a tuple of those for replicates."""
    rows = [value if isinstance(value, tuple) else (value,) for value in values]
    cases = tuple(
        CaseRecord(
            f"c{n}",
            f"in{n}",
            "ref",
            group_id=groups and str(groups[at]),
            attempts=tuple(map(_attempt, row)),
        )
        for at, (n, row) in enumerate(zip(ids or range(len(rows)), rows, strict=True))
    )
    about = {
        "id": new_run_id(),
        "project": "p",
        "created_at": "",
        "status": "complete",
        "job": "one",
    }
    about |= {"system": SystemInfo("s", "1"), "policy": Policy(), "replicates": len(rows[0])}
    return Run(cases=cases, metrics=(metric,), **(about | fields))


def policy_of(**rule):
    return Policy((Rule("r", "m", **rule),))
