"""A run: the evidence about one version of a system."""

import os
import time
from typing import Any, Literal, get_args

from oloproof.model.case import CaseRecord, Verdict
from oloproof.model.history import History
from oloproof.model.policy import GateOptions, Policy
from oloproof.model.validation import Validation
from oloproof.model.values import Record

Egress = Literal["raw_inputs", "raw_outputs", "judge_rationales", "error_detail", "artifacts"]
EGRESS_CATEGORIES: tuple[Egress, ...] = get_args(Egress)
RunStatus = Literal["running", "complete", "stopped_early", "interrupted"]

LATENCY = "latency_ms"
CLASS_KINDS = ("precision", "recall", "f1")
MAX_REPLICATES = 100
DEFAULT_CALLS, DEFAULT_CALLS_A_CASE = 5000, 5
"""Under `auto`, a run with no budget of its own may make the larger of these many calls."""


class Metric(Record, frozen=True):
    """An evaluator's criterion, or a number derived from each call."""

    id: str
    kind: Literal["rate", "score", "quantile", "preference", "precision", "recall", "f1"]
    source: str
    """A criterion, `latency_ms`, or a path under `output.` or `reply.`."""
    version: str
    settings: dict[str, Any] = {}
    low: float = 0.0
    high: float = 1.0
    quantile: float | None = None
    judged: bool = False
    """A model grades it, so it decides nothing until it is validated."""
    validation: Validation | None = None
    served_by: str = ""
    """A digest of where its models are. One model may be at several addresses, so this is no
    part of the version, but a change to it is reviewed."""
    lower_is_better: bool = False
    revision: int = 0
    """Of the evaluator's own code. Verdicts from another revision are graded again."""
    files: dict[str, str] = {}
    """The digest of each project file, helper and constant that its Python function used."""

    def edited_files(self, other: "Metric") -> list[str]:
        """List the files that both metrics used, with different contents."""
        return [name for name, own in self.files.items() if other.files.get(name, own) != own]

    @property
    def graded(self) -> bool:
        """Whether the values come from verdicts rather than from measures."""
        return self.source != LATENCY and not self.source.startswith(("output.", "reply."))

    @property
    def span(self) -> float:
        """The most that one case can gain or lose. A preference starts from a tie."""
        return self.high if self.kind == "preference" else self.high - self.low

    @property
    def can_have_mark(self) -> bool:
        """Whether it has per-case values that can be compared from one job to another."""
        return self.kind in ("rate", "score", "quantile") and self.source != LATENCY


class Imported(Record, frozen=True):
    """What is known about results that another tool wrote."""

    tool: str
    stamps: tuple[str, ...] = ()
    """Digests of the files that carry a time, which a later run cannot repeat."""
    model_graded: tuple[str, ...] = ()
    skipped: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()
    cached: int = 0
    unchecked: int = 0
    folded: int = 0


class SystemInfo(Record, frozen=True):
    name: str
    version: str
    target: str = ""


class CacheCounts(Record, frozen=True):
    execution_hits: int = 0
    execution_misses: int = 0
    judgment_hits: int = 0
    judgment_misses: int = 0
    reusable: int = 0
    """Calls that were made although a stored output could have served."""


class Change(Record, frozen=True):
    """One difference between a suite and the one it is measured against."""

    subject: Literal["case", "evaluator", "rule", "setting", "validation"]
    id: str
    action: Literal["added", "removed", "edited", "relaxed", "tightened"]
    weakens: bool = False
    detail: str = ""


class Budget(Record, frozen=True):
    """The most that one run may spend. None is no limit."""

    calls: int | None = None
    tokens: int | None = None


class SuiteDefinition(Record, frozen=True):
    """What a suite measures, without any results."""

    cases: tuple[CaseRecord, ...]
    metrics: tuple[Metric, ...]
    policy: Policy
    replicates: int = 1
    """Calls for each case. Under `auto`, the most that any case of the run has."""
    egress: tuple[Egress, ...] | None = None
    auto: bool = False
    """`replicates: auto`: the number of calls follows from their results."""
    budget: Budget = Budget()
    paths: tuple[str, ...] = ()
    """Globs of the files that can affect the system. Empty means all files."""
    system_settings: dict[str, Any] | None = None
    """The `system` block as it was written, by dotted key. None if it was not recorded."""

    @property
    def stops_early(self) -> bool:
        """Whether a run may end before its last case. Some claims need every case."""
        rules = self.policy.rules
        needs_all = self.auto or any(r.may_be_about_these_cases for r in rules)
        return self.policy.early_stopping and not needs_all

    @property
    def most_calls(self) -> int | None:
        if self.auto and self.budget.calls is None:
            return max(DEFAULT_CALLS, DEFAULT_CALLS_A_CASE * len(self.cases))
        return self.budget.calls

    def source_like(self, other: Metric) -> str | None:
        """What this suite calls another's criterion or measure, if it takes the same one."""
        if not other.graded:
            taken = other.source in (LATENCY, *(metric.source for metric in self.metrics))
            return other.source if taken else None
        wanted = other.version, other.revision
        same = [
            metric.id
            for metric in self.metrics
            if (metric.version, metric.revision) == wanted and not metric.edited_files(other)
        ]
        return other.id if other.id in same else next(iter(same), None)


class Alignment(Record, frozen=True):
    """What a candidate learnt about its baseline, so the comparison repeats anywhere."""

    baseline_id: str | None
    regraded: dict[str, dict[str, tuple[Verdict, ...]]] = {}
    """By case, then criterion: the baseline's outputs under the candidate's grading."""
    changes: tuple[Change, ...] | None = None
    """Set when they were taken against something other than the baseline's own suite."""
    outdated: tuple[str, ...] = ()
    """Cases that the base branch changed or added after the baseline. It is missing those."""


class Run(SuiteDefinition, frozen=True, kw_only=True):
    id: str
    project: str
    created_at: str
    status: RunStatus
    system: SystemInfo
    job: str | None = None
    """Latencies compare only within one job. None when any output was reused."""
    sequential: bool = False
    """Early stopping was on, so bounds must hold at any stopping time."""
    shards: tuple[int, ...] = ()
    shard_count: int = 0
    withheld: tuple[Egress, ...] = ()
    outage: str = ""
    """Why calling was given up, if it was."""
    cache: CacheCounts = CacheCounts()
    alignment: Alignment | None = None
    options: GateOptions = GateOptions()
    """How the run was last decided, so that every later reading gives the same answer."""
    budget_spent: bool = False
    """The run wanted more calls or tokens than its budget allowed."""
    commit: str = ""
    history: History | None = None
    imported: Imported | None = None

    @property
    def lost_shards(self) -> list[int]:
        return [index for index in range(1, self.shard_count + 1) if index not in self.shards]


def unit_of(record: CaseRecord) -> str | tuple[str, str]:
    """Name a case's unit of evidence: its group, or else all the cases identical to it."""
    return record.group_id or (record.input_digest, record.reference_digest)


def new_run_id() -> str:
    """A ULID: ids sort by time."""
    number = time.time_ns() // 1_000_000 << 80 | int.from_bytes(os.urandom(10))
    alphabet = "0123456789ABCDEFGHJKMNPQRSTVWXYZ"
    return "run_" + "".join(alphabet[number >> shift & 31] for shift in range(125, -1, -5))


class Observer:
    """Hears how a run is going. Each front overrides what it shows; this one is silent."""

    def started(self, total: int) -> None:
        """`total` cases are about to run."""

    def round_started(self, number: int, calls: int) -> None:
        """`replicates: auto` calls again. `calls` have been made so far."""

    def advanced(self) -> None:
        """A case has finished."""

    def finished(self) -> None:
        """No more cases will."""

    def notice(self, message: str) -> None:
        """Something the user should know now. It holds no case content."""

    def printed(self, line: str) -> None:
        """User code printed this. It may hold anything."""
