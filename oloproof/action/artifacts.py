"""What a job leaves in the workspace and uploads: results, runs and shards."""

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Self

import msgspec
from msgspec.structs import replace

from oloproof.action.job import Job, file_name
from oloproof.egress import restrict
from oloproof.engine.shards import Shard, merge_runs
from oloproof.files import MB, Content, write_file
from oloproof.gate.suite_changes import suite_changes
from oloproof.github import artifacts
from oloproof.github.artifacts import MAX_ARCHIVE_BYTES, MAX_UNPACKED_BYTES, Artifact, pack, upload
from oloproof.github.client import GitHubError, Stamp, annotate, set_outputs
from oloproof.github.commits import Status
from oloproof.model.case import CaseRecord
from oloproof.model.errors import ConfigError, ExitCode, OloproofError
from oloproof.model.policy import GateOptions
from oloproof.model.result import Result
from oloproof.model.run import Egress, Run
from oloproof.model.values import Record
from oloproof.report.html import report_html
from oloproof.run_file import decode_run, encode_run
from oloproof.suite.suite import Suite

FOLDER = "oloproof-results"
REPORT = "report.html"
RUN_FILE = "run.json"
BASELINE_FILE = "baseline.json"
TERMS_FILE = "terms.json"
TERMS_VERSION = 2


def leave_file(job: Job, name: str, content: Content) -> str:
    """Write a file for later steps, and return its path from the workspace."""
    workspace, path = job.rest.workflow.workspace, f"{FOLDER}/{file_name(job.name)}/{name}"
    write_file(workspace / FOLDER / ".gitignore", b"*\n")
    write_file(workspace / path, content)
    return path


def leave_report(job: Job, result: Result) -> bytes:
    page = report_html(result).encode()
    set_outputs({"report-file": leave_file(job, REPORT, page)})
    return page


def store_artifact(job: Job, kind: str, files: Mapping[str, Content]) -> str:
    """Upload the files as the suite's artifact of that kind, and return a link to it."""
    workflow, name = job.rest.workflow, job.artifact(kind)
    if os.environ.get("OLOPROOF_UPLOAD") == "step":
        # A `run:` step gets no upload token, so the native action's later steps do it. The one
        # for a gate's own run may fail. The one for evidence that later jobs need may not.
        step = "run" if kind == "run" else "evidence"
        paths = [leave_file(job, f"{step}/{file}", content) for file, content in files.items()]
        set_outputs({f"{step}-name": name, f"{step}-files": "\n".join(paths)})
        return f"{workflow.run_url()}#artifacts"
    if (archive := pack(files)) is None:
        raise OloproofError(
            f"{name} would be larger than {MAX_ARCHIVE_BYTES // MB} MB packed or "
            f"{MAX_UNPACKED_BYTES // MB} MB unpacked. Leave `raw_outputs` out of `egress`."
        )
    return f"{workflow.run_url()}/artifacts/{upload(workflow, name, archive)}"


class Terms(Record, frozen=True):
    """What a pull request's run was compared with, or why it could not be decided."""

    version: int
    base_branch: str = ""
    baseline_sha: str = ""
    """Empty for a live baseline."""
    distance: int = 0
    error: tuple[str, int] | None = None
    unaffected: bool = False
    """The change touches nothing in `paths`, so there is no run."""
    stamp: Stamp | None = None
    has_baseline_url: bool = False
    live_cases: int = 0
    """How many cases that the stored baseline lacks were run at `baseline-url`."""
    earlier: tuple[Status, ...] = ()
    """The verdicts of earlier attempts on the commit, oldest first."""
    states: dict[str, str] = {}
    """Each rule's state, which deciding again on the stored run must reproduce."""
    overridable: tuple[str, ...] = ()
    """The rules whose block an override clears."""
    under_review: str = ""
    """A digest of what an acceptance accepts."""


class _Version1Options(Record, frozen=True):
    """The gate's options, which version 1 kept among the terms and not in the run."""

    installs: bool = False
    review_changes: bool = True
    accepted_by: str | None = None


def attach(job: Job, result: Result, terms: Terms) -> str | None:
    """Upload all that the decision rests on, and return a link. A failure is only a warning."""
    files: dict[str, Content] = {
        RUN_FILE: encode_run(result.run),
        TERMS_FILE: msgspec.json.encode(terms),
        REPORT: leave_report(job, result),
    }
    if result.baseline:
        files[BASELINE_FILE] = encode_run(result.baseline)
    try:
        return store_artifact(job, "run", files)
    except OloproofError as error:
        annotate("warning", str(error))
        return None


def attach_terms(job: Job, terms: Terms) -> None:
    """Upload why there is no run, so that a relay replaces the previous commit's comment."""
    with suppress(OloproofError):
        store_artifact(job, "run", {TERMS_FILE: msgspec.json.encode(terms)})


class StoredGate:
    """What an earlier job attached."""

    def __init__(self, job: Job, artifact: Artifact, run_id: int) -> None:
        self._artifact, self._files = artifact, artifacts.download(job.rest, artifact)
        self.link = f"{job.rest.workflow.run_url(run_id)}/artifacts/{artifact.id}"
        try:
            written = self._files.get(TERMS_FILE, b"")
            self.terms = msgspec.json.decode(written, type=Terms)
            self._old = msgspec.json.decode(written, type=_Version1Options)
        except msgspec.DecodeError:
            raise GitHubError(f"{artifact.name} of run {run_id} is not Oloproof's.") from None

    @classmethod
    def of_run(cls, job: Job, run_id: int) -> Self | None:
        artifact = artifacts.of_run(job.rest, run_id).get(job.artifact("run"))
        return cls(job, artifact, run_id) if artifact else None

    @classmethod
    def behind(cls, job: Job, stamp: Stamp) -> Self | None:
        """What was attached by the very attempt that set a commit's status.

        Whoever could forge that could have set the status too, so it is as far to be trusted.
        A fork's artifact, another commit's and another attempt's are all passed over.
        """
        artifact = artifacts.of_run(job.rest, stamp.run_id).get(job.artifact("run"))
        if not (artifact and artifact.is_from(job.rest.workflow.repository_id)):
            return None
        stored = cls(job, artifact, stamp.run_id)
        own = stored.terms.stamp
        return stored if own and own[:2] == stamp[:2] and own.sha.startswith(stamp.sha) else None

    def agrees_with(self, result: Result) -> bool:
        """Whether deciding again gave each rule its old state. Withheld values may prevent it."""
        states = {decision.rule.id: decision.state for decision in result.decisions}
        return self.terms.version == 1 or states == self.terms.states

    def runs(self) -> tuple[Run, Run | None]:
        """The candidate, which remembers how it was decided, and its baseline."""
        run, old = read_run_artifact(self._files, self._artifact), self._old
        if self.terms.version == 1:
            options = GateOptions(not old.installs, old.review_changes, old.accepted_by)
            run = replace(run, options=options)
        if BASELINE_FILE not in self._files:
            return run, None
        return run, read_run_artifact(self._files, self._artifact, BASELINE_FILE, run.cases)


class NoShardsError(OloproofError):
    exit_code = ExitCode.INSUFFICIENT_EVIDENCE


def withdraw_shard(job: Job, shard: Shard) -> None:
    """Upload a failure marker, so that the merge ignores this shard's earlier attempt."""
    with suppress(OloproofError):
        marker = {"failed": b"This shard did not finish.\n"}
        store_artifact(job, f"shard-{shard.number}-of-{shard.total}", marker)


def store_shard(job: Job, piece: Run, egress: frozenset[Egress]) -> None:
    kind = f"shard-{piece.shards[0]}-of-{piece.shard_count}"
    store_artifact(job, kind, {RUN_FILE: encode_run(restrict(piece, egress))})


def merge_shards(job: Job, suite: Suite) -> Run:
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
