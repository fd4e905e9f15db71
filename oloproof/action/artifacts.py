"""What a job leaves in the workspace and uploads: results, runs and shards."""

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress

import msgspec

from oloproof.action.job import RUN_FILE, Job, file_name
from oloproof.action.publish import Outcome
from oloproof.egress import restrict
from oloproof.engine.shards import Shard, merge_runs, shard_outcome
from oloproof.files import MB, Content, write_file
from oloproof.gate.decide import decide
from oloproof.gate.suite_changes import suite_changes
from oloproof.github import artifacts
from oloproof.github.artifacts import MAX_ARCHIVE_BYTES, MAX_UNPACKED_BYTES, Artifact, pack, upload
from oloproof.github.client import GitHubError
from oloproof.github.workflow import annotate, set_outputs
from oloproof.model.case import CaseRecord
from oloproof.model.errors import ConfigError, ExitCode, OloproofError
from oloproof.model.policy import GateOptions, Policy
from oloproof.model.result import Result
from oloproof.model.run import Egress, Run
from oloproof.model.values import Record
from oloproof.report.escape import code, plain
from oloproof.report.html import report_html
from oloproof.report.json import undecided_json
from oloproof.run_file import decode_run, encode_run
from oloproof.suite.suite import Suite

FOLDER = "oloproof-results"
REPORT = "report.html"


def leave_file(job: Job, name: str, content: Content) -> str:
    """Returns its path from the workspace, the only form that later steps can use."""
    workspace, path = job.rest.workflow.workspace, f"{FOLDER}/{file_name(job.name)}/{name}"
    write_file(workspace / FOLDER / ".gitignore", b"*\n")
    write_file(workspace / path, content)
    return path


def leave_report(job: Job, result: Result) -> bytes:
    page = report_html(result).encode()
    set_outputs({"report-file": leave_file(job, REPORT, page)})
    return page


def store_artifact(job: Job, name: str, files: Mapping[str, Content]) -> str:
    """Returns a link to it."""
    workflow = job.rest.workflow
    if os.environ.get("OLOPROOF_UPLOAD") == "step":
        # A `run:` step gets no upload token, so the composite action's next step does it.
        paths = [leave_file(job, file, content) for file, content in files.items()]
        set_outputs({"artifact-name": name, "artifact-files": "\n".join(paths)})
        return f"{workflow.run_url()}#artifacts"
    if (archive := pack(files)) is None:
        raise OloproofError(
            f"{name} would be larger than {MAX_ARCHIVE_BYTES // MB} MB packed or "
            f"{MAX_UNPACKED_BYTES // MB} MB unpacked. Leave `raw_outputs` out of `egress`."
        )
    return f"{workflow.run_url()}/artifacts/{upload(workflow, name, archive)}"


BASELINE_FILE = "baseline.json"
TERMS_FILE = "terms.json"


class Terms(Record, frozen=True):
    """How the gate was asked, or why it could not be."""

    version: int
    base_branch: str = ""
    baseline_sha: str = ""
    """Empty for a live baseline."""
    distance: int = 0
    installs: bool = False
    review_changes: bool = True
    accepted_by: str | None = None
    error: tuple[str, int] | None = None

    def decide(self, run: Run, policy: Policy, baseline: Run | None) -> Result:
        options = GateOptions(not self.installs, self.review_changes, self.accepted_by)
        return decide(run, policy, baseline, options)


def attach(job: Job, result: Result, terms: Terms) -> str | None:
    """Returns a link. The decision stands even if the upload fails."""
    files: dict[str, Content] = {
        RUN_FILE: encode_run(result.run),
        TERMS_FILE: msgspec.json.encode(terms),
        REPORT: leave_report(job, result),
    }
    if result.baseline:
        files[BASELINE_FILE] = encode_run(result.baseline)
    try:
        return store_artifact(job, job.artifact("run"), files)
    except OloproofError as error:
        annotate("warning", str(error))
        return None


def attach_error(job: Job, message: str, exit_code: int) -> None:
    """For a relay, which would otherwise leave the last commit's comment standing."""
    terms = Terms(1, error=(message, exit_code))
    with suppress(OloproofError):
        store_artifact(job, job.artifact("run"), {TERMS_FILE: msgspec.json.encode(terms)})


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


def read_run_artifact(
    files: dict[str, bytes],
    artifact: Artifact,
    name: str = RUN_FILE,
    beside: Iterable[CaseRecord] = (),
) -> Run:
    try:
        return decode_run(
            files.get(name, b""), f"{name} in artifact {artifact.id} ({artifact.name})", beside
        )
    except ConfigError as error:
        raise GitHubError(str(error)) from None  # The pull request's configuration is not at fault.
