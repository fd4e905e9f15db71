"""Split a suite over several machines, and join the pieces."""

import re
from collections.abc import Sequence
from typing import NamedTuple, Self

import msgspec
from msgspec.structs import replace

from oloproof.gate.suite_changes import suite_changes
from oloproof.model.errors import ConfigError, ExitCode
from oloproof.model.run import EGRESS_CATEGORIES, CacheCounts, Metric, Run
from oloproof.model.values import digest

MAX_SHARDS = 256


class Shard(NamedTuple):
    number: int
    total: int

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(r"\s*(\d{1,4})\s*/\s*(\d{1,4})\s*", text)
        if not match or not 1 <= int(match[1]) <= int(match[2]) <= MAX_SHARDS:
            raise ConfigError(
                f"`{text}` is not a shard. Write I/N, counting from 1, such as 2/4; "
                f"N is at most {MAX_SHARDS}."
            )
        return cls(int(match[1]), int(match[2]))

    def positions(self, cases: int) -> range:
        return range(self.number - 1, cases, self.total)


def merge_runs(pieces: Sequence[Run]) -> Run:
    """Join shards into one run. Each lists every case, so those of a lost shard are missing."""
    first = min(pieces, key=lambda piece: piece.system.version == "unknown")
    cases = list(first.cases)
    seen: set[int] = set()
    for piece in pieces:
        _check_belongs(piece, first, seen)
        seen.update(piece.shards)
        for position, record in enumerate(piece.cases):
            if record.attempts:
                cases[position] = record
    counts = zip(*(msgspec.structs.astuple(piece.cache) for piece in pieces), strict=True)
    return replace(
        first,
        id=_merged_id(pieces),
        cases=tuple(cases),
        status="complete" if all(p.status == "complete" for p in pieces) else "interrupted",
        metrics=tuple(map(_with_all_files, *(piece.metrics for piece in pieces))),
        alignment=None,  # Each shard graded only its own share of the baseline again.
        options=max((piece.options for piece in pieces), key=lambda own: own.baseline_required),
        replicates=max(piece.replicates for piece in pieces),
        budget_spent=any(piece.budget_spent for piece in pieces),
        job=None,
        shards=tuple(sorted(seen)),
        withheld=tuple(c for c in EGRESS_CATEGORIES if any(c in p.withheld for p in pieces)),
        outage=next((piece.outage for piece in pieces if piece.outage), ""),
        cache=CacheCounts(*map(sum, counts)),
    )


def _with_all_files(*copies: Metric) -> Metric:
    """One metric, with the files that its evaluator opened in any shard."""
    return replace(copies[0], files={name: d for m in copies for name, d in m.files.items()})


def _merged_id(pieces: Sequence[Run]) -> str:
    """An id with the newest piece's time. Merging the same pieces again gives the same run."""
    ids = sorted(piece.id for piece in pieces)
    return ids[-1][:-16] + digest(ids)[:16].upper()


def _check_belongs(piece: Run, first: Run, seen: set[int]) -> None:
    """Refuse a piece that is not another shard of the same suite, split and system."""

    def layout(run: Run) -> object:
        ids = [[metric.id for metric in run.metrics], [record.id for record in run.cases]]
        return run.project, run.shard_count, ids

    if not piece.shard_count:
        problem = "is a whole run, not a shard"
    elif layout(piece) != layout(first) or suite_changes(first, piece):
        problem = f"comes from another suite or split than {first.id}"
    elif piece.system.version not in (first.system.version, "unknown"):
        problem = f"tested version `{piece.system.version}`, not `{first.system.version}`"
    elif piece.system.target != first.system.target:
        problem = f"tested `{piece.system.target}`, not `{first.system.target}`"
    elif piece.commit != first.commit:
        problem = f"tested commit `{piece.commit}`, not `{first.commit}`"
    elif seen & set(piece.shards):
        problem = f"repeats shard {min(seen & set(piece.shards))}"
    else:
        return
    raise ConfigError(f"{piece.id} {problem}. Merge each shard of one `--shard I/N` split once.")


def shard_outcome(run: Run) -> tuple[str, ExitCode]:
    """A summary and an exit code. A shard decides nothing, and fails only if it got no answers."""
    called = [record for record in run.cases if record.attempts]
    answered = sum(not all(a.execution.failure for a in record.attempts) for record in called)
    summary = (
        f"Shard {run.shards[0]}/{run.shard_count} ({run.id}): {answered:,} of {len(called):,} "
        f"cases answered. Nothing is decided until the shards are merged. {run.outage}"
    )
    failed = run.outage or (called and not answered)
    return summary.strip(), ExitCode.INSUFFICIENT_EVIDENCE if failed else ExitCode.ALLOW
