"""What is known about one case: its content, the system's answers and their verdicts."""

from functools import lru_cache
from typing import Any, Literal
from unicodedata import normalize

from msgspec.structs import astuple, force_setattr

from oloproof.model.values import ABSENT, Record, as_text, lookup

MediaKind = Literal["image", "audio", "video"]
MediaRole = Literal["input", "output"]
Outcome = Literal["passed", "failed", "scored", "missing"]
CaseState = Literal["passed", "failed", "missing"]

ROW_KEYS = ("id", "input", "expected", "metadata", "group_id")
_OUTCOME_VALUES = {"passed": 1.0, "failed": 0.0, "missing": None}


class MediaItem(Record, frozen=True):
    """A `media/v1` record: a file known by reference. Its bytes are never stored."""

    kind: MediaKind
    mime_type: str
    """What the file's name or its reply claimed, if it claimed a format; else what it holds."""
    uri: str
    """Relative to the project when the file is inside it; empty when withheld."""
    sha256: str
    size: int
    role: MediaRole
    name: str
    width: int | None = None
    height: int | None = None
    duration_s: float | None = None


class Case(Record, frozen=True):
    """One row of a dataset."""

    id: str
    input: Any
    expected: Any = ABSENT
    metadata: dict[str, Any] = {}
    group_id: str | None = None
    from_table: bool = False
    """Spreadsheet cells have no types, so the reference `1042` may be text or a number."""

    def slice_value(self, key: str) -> str | None:
        """The text at `expected.KEY` or `input.KEY`, or at any other key under `metadata`."""
        value = lookup(self.metadata, key)
        root, _, path = key.partition(".")
        if value is ABSENT and path and root in ("expected", "input"):
            value = lookup(getattr(self, root), path)
        return None if value is ABSENT or value is None else normalize("NFC", as_text(value))


class Failure(Record, frozen=True):
    """Why evidence is missing. Only `detail` may hold a user's or a model's text."""

    kind: str
    summary: str = ""
    detail: str = ""

    @property
    def cause(self) -> str:
        return f"{self.kind}: {self.summary}" if self.summary else self.kind

    def __str__(self) -> str:
        return f"{self.cause}: {self.detail}" if self.detail else self.cause


class Execution(Record, frozen=True):
    """One call to the system."""

    output: Any = None
    failure: Failure | None = None
    media: tuple[MediaItem, ...] = ()
    measures: dict[str, float] = {}
    """Numbers for derived metrics by source, such as `latency_ms`."""
    digest: str = ""
    """The digest of the output and media as they were received."""
    scrubbed: bool = False
    """A secret was removed, so `output` is no longer what was graded."""
    retries: int = 0
    """Further tries that the call took, after an error, a lost connection or a crash."""


class Usage(Record, frozen=True):
    """What one verdict cost in calls to models. A cached verdict has none."""

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    transcriber_tokens: int = 0
    embedding_tokens: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))

    @property
    def tokens(self) -> int:
        other = self.transcriber_tokens + self.embedding_tokens
        return self.input_tokens + self.output_tokens + other


class Verdict(Record, frozen=True):
    """What one evaluator made of one answer."""

    outcome: Outcome
    score: float | None = None
    reason: str = ""
    failure: Failure | None = None
    rationale: str = ""
    transcript: str = ""
    facts: dict[str, str | int] = {}
    """Notes that hold no case content, such as a tool's version."""
    usage: Usage | None = None
    predicted: str = ""
    """For class metrics, when the verdict is a failure: the digest of the predicted label."""
    labels: tuple[str, str] | None = None
    """The true and the predicted label of that failure, as text. They are case content."""

    @property
    def value(self) -> float | None:
        """The score, 1 for a pass, 0 for a failure, or None if the verdict is missing."""
        return _OUTCOME_VALUES.get(self.outcome, self.score)

    @property
    def outdated(self) -> bool:
        """It found no field under version 0.1, whose paths did not pass through JSON text."""
        return self.facts.get("field") == "absent"


PASSED = Verdict("passed")
MISSING = Verdict("missing")


def failed(reason: str) -> Verdict:
    return Verdict("failed", reason=reason)


class Attempt(Record, frozen=True):
    """One replicate. A failed execution has no verdicts."""

    execution: Execution
    verdicts: dict[str, Verdict] = {}

    def __post_init__(self) -> None:
        # Attempts that pass everything share one dictionary, which saves a fifth of a run's memory.
        if (common := _all_passed(*self.verdicts)) == self.verdicts:
            force_setattr(self, "verdicts", common)


@lru_cache
def _all_passed(*criteria: str) -> dict[str, Verdict]:
    return dict.fromkeys(criteria, PASSED)


GENERATED_ID = "case-"
"""How the id starts of a case whose dataset gave it none."""
_EMPTY: dict[str, str] = {}
"""Shared by the records that have nothing to hold, to save memory."""


class CaseRecord(Record, frozen=True):
    """A case within a run. With no attempts it was never called."""

    id: str
    input_digest: str
    reference_digest: str
    """The digest of everything else that grading may read: reference, metadata and group."""
    reference_files: dict[str, str] = {}
    """The sha256 of each file that the reference names, by the digest of its path."""
    group_id: str | None = None
    slices: dict[str, str] = {}
    excluded: tuple[str, ...] = ()
    """Criteria for which the case has no reference."""
    case: Case | None = None
    attempts: tuple[Attempt, ...] = ()
    """One for each round. Under `replicates: auto`, cases may have different numbers."""
    confirmations: tuple[Attempt, ...] = ()
    """Calls made only because the case had not passed yet. They are in no interval."""
    labels: dict[str, str] = {}
    """The digest of the true label, for each criterion that a class metric reads."""

    def __post_init__(self) -> None:
        force_setattr(self, "reference_files", self.reference_files or _EMPTY)
        force_setattr(self, "slices", self.slices or _EMPTY)
        force_setattr(self, "labels", self.labels or _EMPTY)

    def slice_value(self, key: str) -> str | None:
        """The stored value or, for a key that only a later policy names, the case's own."""
        return self.slices.get(key, self.case.slice_value(key) if self.case else None)

    def same_input(self, other: "CaseRecord") -> bool:
        """Whether the inputs are equal, and so are the contents of the files that they name."""
        if self.input_digest != other.input_digest:
            return False
        own = self._input_files()
        return not own or other._input_files() in (own, set())

    def _input_files(self) -> set[str]:
        media = self.attempts[0].execution.media if self.attempts else ()
        return {item.sha256 for item in media if item.role == "input"}

    def same_reference(self, other: "CaseRecord") -> bool:
        """Whether the references are equal, and so are the files that both runs read."""
        shared = self.reference_files.keys() & other.reference_files.keys()
        return self.reference_digest == other.reference_digest and all(
            self.reference_files[path] == other.reference_files[path] for path in shared
        )

    def graded_like(self, other: "CaseRecord", criterion: str) -> bool:
        """Whether this case's verdicts on `criterion` hold for `other`'s reference too."""
        if criterion in self.excluded or not self.same_reference(other):
            return False
        verdicts = [attempt.verdicts.get(criterion, MISSING) for attempt in self.attempts]
        return not any(verdict.outdated for verdict in verdicts if verdict.facts)

    def first_failure(self, criterion: str | None = None) -> Failure | None:
        """What went wrong in a call, or in grading `criterion` (default: any)."""
        for attempt in (*self.attempts, *self.confirmations):
            verdicts = [v for name, v in attempt.verdicts.items() if criterion in (None, name)]
            for failure in (attempt.execution.failure, *(v.failure for v in verdicts)):
                if failure:
                    return failure
        return None

    @property
    def all_attempts(self) -> tuple[Attempt, ...]:
        """Every call to the case: its replicates, and then those made to confirm a break."""
        return self.attempts + self.confirmations

    @property
    def state(self) -> CaseState:
        return self.state_on(None)

    def state_on(self, criterion: str | None) -> CaseState:
        """Missing if any call or verdict is missing, else failed if any verdict failed."""
        if criterion is None:
            outcomes = {v.outcome for attempt in self.attempts for v in attempt.verdicts.values()}
        else:
            outcomes = {a.verdicts.get(criterion, MISSING).outcome for a in self.attempts}
        unanswered = not self.attempts or any(a.execution.failure for a in self.attempts)
        if unanswered or "missing" in outcomes:
            return "missing"
        return "failed" if "failed" in outcomes else "passed"


class Sample(Record, frozen=True):
    """What an evaluator sees. `expected` is None when the case has none."""

    input: Any
    output: Any
    expected: Any
    metadata: dict[str, Any]
    media: tuple[MediaItem, ...] = ()
    from_table: bool = False
    baseline: Execution | None = None
    """The baseline's answer to the same case, for an evaluator that compares the two."""
