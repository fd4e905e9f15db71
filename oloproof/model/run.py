"""A run: evidence about one version of a system. It holds no decision."""

import os
import time
from typing import Any, Literal, get_args

from oloproof.model.evidence import CaseRecord, Verdict
from oloproof.model.labels import Validation
from oloproof.model.policy import Policy
from oloproof.model.record import Record

Egress = Literal["raw_inputs", "raw_outputs", "judge_rationales", "error_detail", "artifacts"]
EGRESS_CATEGORIES: tuple[Egress, ...] = get_args(Egress)
RunStatus = Literal["running", "complete", "stopped_early", "interrupted"]

LATENCY = "latency_ms"


class Metric(Record, frozen=True):
    """An evaluator's criterion, or a number derived from each call."""

    id: str
    kind: Literal["rate", "score", "quantile"]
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

    @property
    def graded(self) -> bool:
        """Whether the values come from verdicts rather than from measures."""
        return self.source != LATENCY and not self.source.startswith(("output.", "reply."))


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


class Outline(Record, frozen=True):
    """What a suite measures, without any results."""

    cases: tuple[CaseRecord, ...]
    metrics: tuple[Metric, ...]
    policy: Policy
    replicates: int = 1
    egress: tuple[Egress, ...] | None = None

    def source_like(self, other: Metric) -> str | None:
        """What this suite calls another's criterion or measure, if it takes the same one."""
        if not other.graded:
            taken = other.source in (LATENCY, *(metric.source for metric in self.metrics))
            return other.source if taken else None
        same = [metric.id for metric in self.metrics if metric.version == other.version]
        return other.id if other.id in same else next(iter(same), None)


class Alignment(Record, frozen=True):
    """What a candidate learnt about its baseline, so the comparison repeats anywhere."""

    baseline_id: str | None
    regraded: dict[str, dict[str, tuple[Verdict, ...]]] = {}
    """By case, then criterion: the baseline's outputs under the candidate's grading."""
    changes: tuple[Change, ...] | None = None
    """Set when they were taken against something other than the baseline's own suite."""


class Run(Outline, frozen=True, kw_only=True):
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

    @property
    def lost_shards(self) -> list[int]:
        return [index for index in range(1, self.shard_count + 1) if index not in self.shards]


def new_run_id() -> str:
    """A ULID: ids sort by time."""
    number = time.time_ns() // 1_000_000 << 80 | int.from_bytes(os.urandom(10))
    alphabet = "0123456789ABCDEFGHJKMNPQRSTVWXYZ"
    return "run_" + "".join(alphabet[number >> shift & 31] for shift in range(125, -1, -5))
