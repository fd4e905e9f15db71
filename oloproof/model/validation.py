"""People's labels, and how far a judge agrees with them."""

from typing import Literal

from oloproof.model.values import Record

MIN_AGREEMENT = 0.70
CHANCE = 0.5

JudgeKind = Literal["rate", "score", "preference"]
Value = bool | float
"""A pass or a failure, a score, or a preference: 1 for this run, -1 for the baseline, 0 a tie."""


class Draw(Record, frozen=True):
    """One output in a random sample."""

    key: str
    """A digest of the case's content and the output, so a label never passes to another output."""
    case_id: str
    position: int
    """The case's index in `Run.cases`."""
    replicate: int
    """The output's index in that case's `attempts`."""
    group: str | None = None
    weight: float = 1.0
    """Below 1 if the judge's verdict is the rarer one. It is never shown to whoever labels."""
    against: str = ""
    """For a pairwise judge, the digest of the baseline's answer."""


class Label(Record, frozen=True):
    """One thing that a person said about an output. Their latest holds, and none is erased."""

    key: str
    value: Value | None
    """None undoes this person's label."""
    by: str
    at: str
    """An ISO 8601 time in UTC."""
    settles: bool = False
    """It was made with the earlier labels in view, so it outranks them."""
    from_sheet: bool = False


class LabelledVerdict(Record, frozen=True):
    """People's label beside the judge's verdict. None is skipped, disputed or without a verdict."""

    key: str
    unit: str
    """The case's group, or the case. However many outputs it has, it counts once."""
    label: Value | None
    verdict: Value | None
    weight: float = 1.0
    """How much it counts. An output that was four times as likely to be drawn counts a quarter."""


class Validation(Record, frozen=True):
    """The evidence on one version of a judge. The gate decides whether it is enough."""

    comparisons: tuple[LabelledVerdict, ...]
    uncompared: int = 0
    """How many labels are newer than the validation, or on outputs that were not at hand."""
    known_bad: tuple[Value | None, ...] = ()
    """The judge's verdicts on outputs that were written to be bad."""
    kind: JudgeKind = "rate"
    low: float = 0.0
    high: float = 1.0


class Share(Record, frozen=True):
    """On how many units the judge was right, with the weighted rate and its 95% interval."""

    right: int
    total: int
    lower: float
    upper: float
    estimate: float | None = None


class Check(Record, frozen=True):
    """One condition of a validation: the share's lower bound must reach `needed`."""

    title: str
    share: Share
    needed: float
    met: bool


class Bias(Record, frozen=True):
    """The judge's mean minus people's. Above zero, the judge is lenient."""

    least: float
    most: float
    """The estimate. The two differ only where a label or a verdict is unknown."""
    lower: float
    upper: float


class Confusion(Record, frozen=True):
    """How many outputs had each label and verdict. A score passes from the middle of its scale."""

    both_passed: int
    both_failed: int
    lenient: int
    """Labelled a failure, and passed by the judge."""
    strict: int
    unknown: int
    """The label was skipped or disputed, or the judge gave no verdict."""


class Agreement(Record, frozen=True):
    """What a validation shows."""

    confusion: Confusion
    overall: Share
    on_passes: Share
    on_failures: Share
    bias: Bias
    required: float
    """The least that the lower bound of `overall` may be."""
    accepted: bool
    more_labels: int | None
    """About how many more would get it accepted. None if none would, at these rates."""
    checks: tuple[Check, ...]
    """The judge is accepted if it meets them all."""
    kind: JudgeKind
    more_known_bad: int | None
    """How many more known-bad outputs would get it accepted, if it failed them all."""
    slope: float | None
    """How far the judge's mean moves when people's moves by 1."""


class ValidationReport(Record, frozen=True):
    """The outcome of validating a criterion, for display. It holds no case content."""

    criterion: str
    version: str
    agreement: Agreement
    disagreed: tuple[str, ...]
    """Case ids, as are the next five."""
    skipped: tuple[str, ...]
    disputed: tuple[str, ...]
    unjudged: tuple[str, ...]
    not_at_hand: tuple[str, ...]
    """Their labels have not been compared with this version of the judge."""
    known_bad_passed: tuple[str, ...]
    disagreed_keys: tuple[str, ...]
    between_people: Share
    """Of the outputs that several people labelled, those on which they agree."""
    files: tuple[str, ...]
    """The files to commit."""
    judge_error: str = ""
    """The most common cause of a missing verdict."""
    run_outdated: bool = False
    """The latest run was graded by another version of the judge."""
    searched: bool = False
    """The runs were searched for the labelled outputs just now."""
