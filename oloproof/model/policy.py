"""Release rules, with each file's defaults already applied."""

from typing import Literal, get_args

from msgspec.structs import replace

from oloproof.model.validation import MIN_AGREEMENT
from oloproof.model.values import Record

Unpassed = Literal["FAIL", "INSUFFICIENT_EVIDENCE", "MANUAL_REVIEW"]
State = Literal["PASS", Unpassed]
DifferenceMethod = Literal["exact_paired_difference@1", "bounded_paired_difference@1"]
About = Literal["traffic", "these_cases"]
Scope = tuple[str, str] | None
"""A key and the value that selects a slice, or None for every case."""
JudgeBias = Literal["estimate", "interval"]

UNPASSED_STATES: tuple[Unpassed, ...] = get_args(Unpassed)


class Inference(Record, frozen=True):
    """How an interval is drawn."""

    confidence: float = 0.95
    difference_method: DifferenceMethod = "exact_paired_difference@1"
    about: About | None = None
    """What the interval speaks of: inputs like the cases, or only the listed cases.

    None leaves it to the gate, whose decisions always say which it took.
    """
    relative: bool = False
    """A change is measured as a share of the baseline's value."""


class Rule(Record, frozen=True):
    id: str
    metric: str
    kind: str = "interval_threshold"
    min: float | None = None
    max: float | None = None
    margin: float | None = None
    direction: Literal["min", "max"] | None = None
    max_failures: int | None = None
    max_regressions: int | None = None
    scope: Scope = None
    max_missing_fraction: float = 0.05
    requires_manual_review: bool = False
    block_on: tuple[State, ...] = UNPASSED_STATES
    warn_on: tuple[State, ...] = UNPASSED_STATES
    inference: Inference = Inference()
    min_judge_agreement: float = MIN_AGREEMENT
    judge_bias: JudgeBias | None = None
    """None in a run that did not record it. It is then decided as `interval`."""
    require_validated_evaluators: bool = True
    relative_margin: float | None = None
    """A margin as a share of the baseline's value."""
    against: Literal["baseline", "best"] = "baseline"
    for_each: str | None = None
    """The key whose every slice the rule is decided on."""
    overridable: bool = False
    place: str = ""
    """File and line, for messages."""

    @property
    def either_margin(self) -> float | None:
        return self.margin or self.relative_margin

    @property
    def may_be_about_these_cases(self) -> bool:
        """It says so, or is of a sort that the gate decides that way when cases have repeats."""
        stated = self.inference.about == "these_cases"
        return stated or bool(self.for_each) or self.kind == "no_regression"

    @property
    def passes_when_unsure(self) -> bool:
        """Then a wider interval or a stricter validation only makes a block harder to reach."""
        return bool(self.for_each) or "INSUFFICIENT_EVIDENCE" not in self.block_on

    @property
    def lower_is_better(self) -> bool:
        return self.direction == "max" or self.max is not None


class Policy(Record, frozen=True):
    rules: tuple[Rule, ...] = ()
    early_stopping: bool = False
    files: tuple[str, ...] = ()
    """Relative to the suite's folder."""
    named: bool = False
    """Its sources were named, instead of being the default files."""

    def inference_for(self, metric: str) -> Inference:
        """Say how a metric is shown: as the first rule on its whole interval decides it."""
        counts = ("observed_count", "regression_count")
        ranked = sorted(self.rules, key=lambda rule: rule.kind in counts or bool(rule.for_each))
        if own := [rule for rule in ranked if rule.metric == metric]:
            return own[0].inference
        return replace(ranked[0].inference, relative=False) if ranked else Inference()

    def agreement_for(self, metric: str) -> float:
        """The most that any rule asks of the metric's judge."""
        rules = [rule for rule in self.rules if rule.metric == metric] or self.rules
        return max((rule.min_judge_agreement for rule in rules), default=MIN_AGREEMENT)


class Override(Record, frozen=True):
    """A person's decision to merge although a rule blocks."""

    by: str
    reason: str


class GateOptions(Record, frozen=True):
    """What a decision depends on, apart from the runs and the policy."""

    baseline_required: bool = False
    """Without a baseline, comparison rules block instead of being listed as undecided."""
    review_changes: bool = True
    accepted_by: str | None = None
    override: Override | None = None
    overridable: tuple[str, ...] | None = None
    """The ids of the rules that the base branch lets a person override. Default: the baseline's."""
    attempt: int = 1
    """Which try at the same files it is. Each is allowed half the error of the one before."""


def slice_name(key: str) -> str:
    """Write a slice's key as a suite does. Keys under `metadata` are stored without that word."""
    return key if key.startswith(("expected.", "input.")) else f"metadata.{key}"
