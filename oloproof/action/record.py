"""Record the baseline of a commit on a base branch."""

import dataclasses

from msgspec.structs import replace

from oloproof.action.artifacts import (
    RUN_FILE,
    StoredGate,
    leave_report,
    merge_shards,
    store_artifact,
    store_shard,
)
from oloproof.action.base_suite import BaseSuite
from oloproof.action.baseline import find_baseline
from oloproof.action.commands import with_approvals
from oloproof.action.event import Recording, aim, prepare
from oloproof.action.job import Job, JobLog, Subject, definition_of
from oloproof.action.publish import Outcome
from oloproof.egress import restrict, restrict_result
from oloproof.engine.comparison import (
    carry_history,
    compare_runs,
    regraded_for_marks,
    unfit_as_baseline,
)
from oloproof.engine.runner import RunOptions, run_suite
from oloproof.engine.shards import Shard
from oloproof.github.artifacts import runs_on
from oloproof.github.client import GitHubError, annotate
from oloproof.github.commits import CommitHistory
from oloproof.github.pulls import Pull, pulls_of_commit
from oloproof.model.errors import ExitCode
from oloproof.model.policy import GateOptions, Override
from oloproof.model.result import Result
from oloproof.model.run import Egress, Run
from oloproof.report.escape import code, plain
from oloproof.report.markdown import Framing
from oloproof.run_file import encode_run
from oloproof.suite.suite import Suite

_GATING_EVENTS = ("pull_request", "merge_group", "deployment_status")
_MAX_MERGES = 20


def record(job: Job, recording: Recording, subject: Subject) -> Outcome:
    """Run the suite and store the run, even if it fails a rule: a fix is compared with it."""
    egress, shard = job.egress(definition_of(subject)), job.inputs.shard
    line = BaselineLine(job, recording, subject)
    if line.carry_forward(egress):
        note = "The commit touches nothing in `paths`, so the system was not called."
        title = "Baseline carried forward"
        return Outcome.without_run("UNDECIDED", title, note, baseline_sha=recording.sha)
    prepare(job)
    if isinstance(subject, Run):
        run = subject
    elif shard == "merge":
        run = merge_shards(job, subject)
    else:
        options = RunOptions(
            whole=True, shard=shard, wait_s=job.inputs.wait_timeout, observer=JobLog(egress)
        )
        run = run_suite(aim(job, subject, recording.sha, recording.sha), options)
        if shard:
            store_shard(job, run, egress)
            return Outcome.of_shard(run)
    if problem := unfit_as_baseline(run):
        result = restrict_result(compare_runs(run, None), egress)
        title, exit_code = "No baseline was stored", ExitCode.INSUFFICIENT_EVIDENCE
        note = f"The run cannot be a baseline: {code(problem, 500)}."
    else:
        result = line.extend(run, egress)
        title, exit_code, note = "Baseline stored", ExitCode.ALLOW, "No rule blocks a push."
    leave_report(job, result)
    branch = code(recording.branch)
    compared = f"{branch} at {code(recording.sha[:7])}"
    framing = Framing(after=branch, compared=compared, title=title, notes=(note,))
    outcome = Outcome.of_result(result, framing, "" if problem else recording.sha)
    log = f"{outcome.log}\n{title}. {plain(note)}"
    return dataclasses.replace(outcome, exit_code=int(exit_code), title=title, log=log)


class BaselineLine:
    """The baselines that lead up to a commit. Each carries the history of those before it."""

    def __init__(self, job: Job, recording: Recording, subject: Subject) -> None:
        self._job, self._subject, self._sha = job, subject, recording.sha
        self._commits = CommitHistory(job.rest, recording.sha)
        self._previous = find_baseline(
            job, subject, self._commits, recording.branch, recording.sha, wait=False
        )

    def carry_forward(self, egress: frozenset[Egress]) -> bool:
        """Store the previous baseline as this commit's, if nothing since can affect the system."""
        job, previous = self._job, self._previous
        # A scheduled or manual run, like a second run of one commit, is meant to measure afresh.
        is_new = job.rest.workflow.event in ("push", "deployment_status")
        if not (is_new and previous and previous.distance and previous.run.paths):
            return False
        if not BaseSuite(job, self._subject, previous.sha, self._sha, previous).is_unaffected():
            return False
        if not isinstance(job.inputs.shard, Shard):
            store_artifact(job, "baseline", {RUN_FILE: encode_run(restrict(previous.run, egress))})
        return True

    def extend(self, run: Run, egress: frozenset[Egress]) -> Result:
        """Store `run` as the commit's baseline, and return its own result within `egress`."""
        alone = replace(run, commit=self._sha, alignment=None, options=GateOptions())
        result = compare_runs(alone, None)
        previous = self._previous.run if self._previous else None
        regraded = None
        if previous and isinstance(self._subject, Suite):
            regraded = regraded_for_marks(alone, previous, self._subject, JobLog(egress))
        run = carry_history(result, previous, self._overrides_merged(), regraded)
        result = restrict_result(replace(result, run=run), egress)
        store_artifact(self._job, "baseline", {RUN_FILE: encode_run(result.run)})
        return result

    def _overrides_merged(self) -> dict[str, Override]:
        """By rule, the overrides of the pull requests merged since the previous baseline."""
        job, previous = self._job, self._previous
        if previous is None or not any(rule.overridable for rule in previous.run.policy.rules):
            return {}
        overrides: dict[str, Override] = {}
        commits = list(self._commits.line_from(self._sha))[: min(previous.distance, _MAX_MERGES)]
        try:
            for commit in reversed(commits):
                for pull in pulls_of_commit(job.rest, commit):
                    if pull.merged_as == commit:
                        overrides |= _overrides_of(job, pull, commit)
        except GitHubError as error:  # The marks then stay where they are, which is the safe side.
            annotate("warning", f"An override may be missing from the history. {error}")
        allowed = {rule.id for rule in previous.run.policy.rules if rule.overridable}
        return {rule: override for rule, override in overrides.items() if rule in allowed}


def _overrides_of(job: Job, pull: Pull, merged_as: str) -> dict[str, Override]:
    """A writer's comment is the authority. The last stored run only says which rules it cleared."""
    override = with_approvals(GateOptions(), job, pull.number, pull.head_sha).override
    if override is None:
        return {}
    # A merge queue gates the very commit that is then merged.
    for sha in (merged_as, pull.head_sha):
        for run in sorted(runs_on(job.rest, sha), reverse=True):
            stored = StoredGate.of_run(job, run.id) if run.event in _GATING_EVENTS else None
            if stored and stored.terms.overridable:
                return dict.fromkeys(stored.terms.overridable, override)
    return {}
