"""What a gate concluded. Every report is drawn from one `Result`."""

from typing import Literal

from oloproof.model.evidence import CaseRecord
from oloproof.model.labels import Agreement
from oloproof.model.policy import Rule, State
from oloproof.model.record import Record
from oloproof.model.run import Change, Run

Gate = Literal["ALLOW", "WARN", "BLOCK", "UNDECIDED"]
Effect = Literal["allow", "warn", "block"]

SUITE_CHANGES = "suite-changes"
"""The id of the decision that the gate adds when a change weakens the measure."""


class Bounds(Record, frozen=True):
    """An estimate with its interval. A side with no bound is infinite."""

    estimate: float | None
    lower: float
    upper: float
    missing: int
    excluded: int
    method: str
    confidence: float


class Estimate(Bounds, frozen=True):
    observed: int
    passed: int | None
    """Cases that passed every replicate; None unless the metric is a rate."""


class Difference(Bounds, frozen=True):
    """Candidate minus baseline. `missing` counts the candidate's side."""

    paired: int
    gained: int
    lost: int
    baseline_missing: int
    unpaired: int


class Outlook(Record, frozen=True):
    """How an undecided rule would end if further cases looked like those seen."""

    more_cases: int | None
    """None when no suite of a practical size would settle it."""
    state: State = "INSUFFICIENT_EVIDENCE"


class Decision(Record, frozen=True):
    rule: Rule
    state: State
    reason: str
    effect: Effect
    bounds: Estimate | Difference | None = None
    count: int | None = None
    """Failures or regressions, for a rule that counts them."""
    outlook: Outlook | None = None
    accepted_by: str | None = None
    bias_allowance: float = 0.0
    """How far `bounds` were moved against the rule, for the judge's bias in its favour."""


class Projection(Record, frozen=True):
    cases: int
    bounds: Bounds
    state: State


class Plan(Record, frozen=True):
    decision: Decision
    projections: tuple[Projection, ...] = ()
    hypothetical: bool = False
    """There is no baseline, so the decision is the one an unchanged system would get."""


class Measures(Record, frozen=True):
    """Every metric over one set of cases."""

    metrics: dict[str, Estimate]
    baseline_metrics: dict[str, Estimate] = {}
    """The baseline on the paired cases, graded as the candidate was."""
    differences: dict[str, Difference] = {}


class CaseMove(Record, frozen=True):
    """A case worth a look, with the criteria on which it is."""

    criteria: tuple[str, ...]
    after: CaseRecord
    before: CaseRecord | None = None


class Result(Measures, frozen=True, kw_only=True):
    run: Run
    baseline: Run | None
    gate: Gate
    exit_code: int
    decisions: tuple[Decision, ...]
    undecided: tuple[Rule, ...]
    """Comparison rules that had no baseline to apply to."""
    slices: dict[str, Measures]
    changes: tuple[Change, ...]
    broke: tuple[CaseMove, ...]
    fixed: tuple[CaseMove, ...]
    flaky: tuple[CaseMove, ...]
    missing_causes: dict[str, tuple[CaseRecord, ...]]
    judges: dict[str, Agreement] = {}
    """For each judged metric that has a validation, accepted or not."""

    @property
    def run_id(self) -> str:
        return self.run.id

    def __repr__(self) -> str:
        # The default would print every case.
        levels = "".join(
            f" {name}={m.estimate:.3g} [{m.lower:.3g}, {m.upper:.3g}]"
            for name, m in self.metrics.items()
            if m.estimate is not None
        )
        return f"<Result {self.run.id} {self.gate} (exit {self.exit_code}){levels}>"
