"""What a gate concluded. Every report is drawn from one `Result`."""

from typing import Literal

from oloproof.model.case import CaseRecord
from oloproof.model.policy import Override, Rule, State
from oloproof.model.run import Change, Run
from oloproof.model.validation import Agreement
from oloproof.model.values import Record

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
    relative: bool = False
    """The figures are shares of the baseline's value."""


class Outlook(Record, frozen=True):
    """How an undecided rule would end if further cases looked like those seen."""

    more_cases: int | None
    """None when no suite of a practical size would settle it."""
    state: State = "INSUFFICIENT_EVIDENCE"
    replicates: int | None = None
    """How many calls a case would settle it instead, as a claim about the listed cases."""
    calls_with_cases: int | None = None
    calls_with_replicates: int | None = None
    """What one run would cost, each way."""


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
    override: Override | None = None
    overridable: bool = False
    """It blocks, and a person may override it."""
    failing_slices: tuple[str, ...] = ()
    """For `for_each`: the slices that block, worst first. `bounds` are the first one's."""
    unsettled_slices: tuple[str, ...] = ()
    """For `for_each`: the slices that are too small to tell."""
    unvalidated: bool = False
    """A judge that is not validated decided it, because the policy allows that."""
    budget_spent: bool = False
    """It would have had more calls but for the budget. A `Result` gives that as the reason."""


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


class Passes(Record, frozen=True):
    """How many of a case's observed calls passed."""

    passed: int
    calls: int


class Calls(Record, frozen=True):
    """The calls that a run made. Reused outputs and cached verdicts are not calls."""

    system: int
    judge: int
    retried: int


class CaseMove(Record, frozen=True):
    """A case worth a look, with the criteria on which it is."""

    criteria: tuple[str, ...]
    after: CaseRecord
    before: CaseRecord | None = None
    """The baseline's case, with its verdicts under the candidate's grading."""
    passes: tuple[Passes, Passes] | None = None
    """The record on the first criterion, before and after, confirming calls included."""
    values: tuple[float, float] | None = None
    """For a score: the case's mean before and after."""


class Result(Measures, frozen=True, kw_only=True):
    run: Run
    baseline: Run | None
    gate: Gate
    exit_code: int
    decisions: tuple[Decision, ...]
    undecided: tuple[Rule, ...]
    """Comparison rules that had no baseline to apply to."""
    slices: dict[str, Measures]
    """By `KEY=VALUE`, worst first."""
    changes: tuple[Change, ...]
    broke: tuple[CaseMove, ...]
    fixed: tuple[CaseMove, ...]
    flaky: tuple[CaseMove, ...]
    missing_causes: dict[str, tuple[CaseRecord, ...]]
    judges: dict[str, Agreement] = {}
    """For each judged metric that has a validation, accepted or not."""
    calls: Calls = Calls(0, 0, 0)
    unconfirmed: tuple[CaseMove, ...] = ()
    """Under `auto`: cases that passed before and have not now, in too few calls to be sure."""
    worsened: dict[str, tuple[CaseMove, ...]] = {}
    """By scored metric, the cases that fell, the largest fall first."""
    collapsed: tuple[tuple[str, str], ...] = ()
    """The metric and the name of each slice that has clearly collapsed, worst first."""
    copies: int = 0
    """Cases that are identical to an earlier one, and so add no evidence about traffic."""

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
