"""How far a judge agrees with people's labels."""

from oloproof.model.values import Record

MIN_AGREEMENT = 0.70
CHANCE = 0.5


class Draw(Record, frozen=True):
    """One output in a random sample. It says nothing of the judge's verdict."""

    key: str
    """Of the case's content and the output, so a label never passes to another output."""
    case_id: str
    position: int
    """In `Run.cases`."""
    replicate: int
    """In that case's `attempts`."""


class Label(Record, frozen=True):
    key: str
    passed: bool
    by: str
    at: str
    """An ISO 8601 time in UTC. Of two labels on one output, the later holds."""


class LabelledVerdict(Record, frozen=True):
    """A person's label beside the judge's verdict. None is a skipped label, or no verdict."""

    key: str
    unit: str
    """The case's group, or the case. However many outputs it has, it counts once."""
    label: bool | None
    verdict: bool | None


class Validation(Record, frozen=True):
    """The evidence on one version of a judge. Whether it is enough is the gate's question."""

    comparisons: tuple[LabelledVerdict, ...]
    uncompared: int = 0
    """Labels that are newer than the validation, or whose outputs were not at hand."""


class Share(Record, frozen=True):
    """On how many units the judge was right, with the 95% interval of that rate."""

    right: int
    total: int
    lower: float
    upper: float


class Bias(Record, frozen=True):
    """The judge's pass rate minus the people's: above zero is lenient."""

    least: float
    most: float
    """The estimate. The two differ only where a label or a verdict is unknown or disputed."""
    lower: float
    upper: float


class Confusion(Record, frozen=True):
    """Outputs, by label and verdict."""

    both_passed: int
    both_failed: int
    lenient: int
    """Labelled a failure, and passed by the judge."""
    strict: int
    unknown: int
    """The label was skipped, or the judge gave no verdict."""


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
    """About how many more would get it accepted; None if none would, at these rates."""


class ValidationReport(Record, frozen=True):
    """The outcome of validating a criterion, for display. It holds no case content."""

    criterion: str
    version: str
    agreement: Agreement
    disagreed: tuple[str, ...]
    """Case ids, as are the next three."""
    skipped: tuple[str, ...]
    unjudged: tuple[str, ...]
    not_at_hand: tuple[str, ...]
    files: tuple[str, ...]
    """What to commit."""
