"""Pass the pieces of a run from a matrix's jobs to the one that decides."""

import re
from contextlib import suppress

from oloproof.action.baselines import read_run_artifact
from oloproof.action.job import RUN_FILE, Job
from oloproof.action.outcome import Outcome
from oloproof.action.results import store_artifact
from oloproof.engine.shards import Shard, merge_runs, shard_outcome
from oloproof.gate.changes import suite_changes
from oloproof.github import artifacts
from oloproof.model.errors import ConfigError, ExitCode, OloproofError
from oloproof.model.run import Egress, Run
from oloproof.privacy.content import restrict
from oloproof.report.inert import code, plain
from oloproof.report.json_result import undecided_json
from oloproof.store.run_file import encode_run
from oloproof.suite.suite import Suite


class NoShardsError(OloproofError):
    exit_code = ExitCode.INSUFFICIENT_EVIDENCE


def _name(job: Job, shard: Shard) -> str:
    return job.artifact(f"shard-{shard.number}-of-{shard.total}")


def withdraw(job: Job, shard: Shard) -> None:
    """After an error, or an earlier attempt's piece would stand in for this one."""
    with suppress(OloproofError):
        store_artifact(job, _name(job, shard), {"failed": b"This shard did not finish.\n"})


def hand_in(job: Job, piece: Run, egress: frozenset[Egress]) -> Outcome:
    store_artifact(
        job,
        _name(job, Shard(piece.shards[0], piece.shard_count)),
        {RUN_FILE: encode_run(restrict(piece, egress))},
    )
    summary, exit_code = shard_outcome(piece)
    return Outcome(
        exit_code=int(exit_code),
        gate="BLOCK" if exit_code else "UNDECIDED",
        title=plain(summary),
        markdown=code(summary, 1000) + "\n",
        json=undecided_json(piece, exit_code),
        log=plain(summary),
    )


def collect(job: Job, suite: Suite) -> Run:
    pattern = re.escape(job.artifact("shard-PIECE")).replace("PIECE", r"\d+-of-\d+", 1)
    pieces = [
        read_run_artifact(files, artifact)
        for name, artifact in artifacts.of_run(job.rest, job.rest.workflow.run_id).items()
        if re.fullmatch(pattern, name)
        and RUN_FILE in (files := artifacts.download(job.rest, artifact))
    ]
    if not pieces:
        raise NoShardsError(
            f"No shard of `{job.name}` was uploaded in this run, so every case is missing. Check "
            "the shard jobs, and that this job `needs` them and has the same `name`."
        )
    run = merge_runs(pieces)
    if suite_changes(run, suite.outline):
        raise ConfigError(
            "The shards ran another suite or policy than this job's. Give every job the same "
            "`config` and `policy`."
        )
    return run
